"""Record how the rows of a log find their row in a side table. A model stores this with the table."""

from dataclasses import dataclass

from autoctr_cli.config.dialect import TimeForm
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.aggregation import Aggregation
from autoctr_cli.data.schema.join_keys import KeyReading

EVENTS_OF = "events of "  # begins the description of a table of events


@dataclass(frozen=True)
class Link(Checked):
    """The log's columns by which a side table is joined, and how the cells of both sides are read.

    Example::

        # Each row gets the row of `items` that has its item_id, and that was valid at its shown_at.
        Link("items", keys=("item_id",), readings=(KeyReading("number"),), time="shown_at")
    """

    name: str  # the side table's name, taken from its file's
    keys: tuple[str, ...]  # the log's columns that make up the key
    readings: tuple[KeyReading, ...]  # one for each column of the key
    time: str | None = None  # the log's time column, if a row gets the side row that was valid at its time
    calendar: bool = True  # whether the times are dates. Any other numbers are compared as they are
    time_form: TimeForm | None = None  # what the log's times say about their zone
    aggregation: Aggregation | None = None  # for a table of `dataset.events`, what is computed from them

    def __post_init__(self) -> None:
        if len(self.readings) != len(self.keys):
            raise UserError(f"The side table {self.name} needs one reading for each column of its key.")

    def describe(self) -> str:
        """Return words such as `items on item_id`, or `events of orders on user_id`."""
        return f"{EVENTS_OF if self.aggregation else ''}{self.name} on {', '.join(self.keys)}"
