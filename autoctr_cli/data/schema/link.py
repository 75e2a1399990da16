"""How the rows of a log find their row in a side table. A model stores it with the table."""

from dataclasses import dataclass

from autoctr_cli.config.dataset import TimeForm
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.join_keys import KeyReading


@dataclass(frozen=True)
class Link(Checked):
    """The log's columns by which a side table is joined, and how both sides' cells are read."""

    name: str  # of the table, from that of its file
    keys: tuple[str, ...]  # the log's columns
    readings: tuple[KeyReading, ...]  # one for each of them
    time: str | None = None  # the log's column, in a join as of a time
    calendar: bool = True  # whether the times are dates. Any other numbers are compared as they are
    time_form: TimeForm | None = None  # that of the log's times

    def __post_init__(self) -> None:
        if len(self.readings) != len(self.keys):
            raise UserError(f"The side table {self.name} needs one reading for each column of its key.")
