"""The entries of `dataset.joins` and `dataset.events`: the tables that give a log further columns."""

from dataclasses import dataclass
from typing import ClassVar

from autoctr_cli.config.key_types import Names, Text, duration_seconds
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError


@dataclass(frozen=True)
class Join(Checked):
    """An entry of `dataset.joins`: a side table, and how a row of the log finds its row in that table.

    Attributes:
        path: The side table's file, folder or glob.
        key: The log's columns to join on.
        time: The side table's column that says from when a side row holds. A row of the log then gets the
            latest side row that is not newer than itself, which is an as-of join.
        side_key: The side table's names for the `key` columns, if they differ from the log's.
        until: The side table's column that says when a side row stops being valid.
        columns: The column names of a side table that has no header.

    >>> Join("prices.csv", key=("item_id",), time="valid_from").is_timed
    True
    """

    setting: ClassVar[str] = "dataset.joins"

    path: str
    key: Names
    time: str | None = None
    side_key: Names | None = None
    until: str | None = None
    columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.side_key or self.key) != len(self.key):
            raise UserError(f"dataset.joins: key and side_key of {self.path} need equally many columns.")

    @property
    def is_timed(self) -> bool:
        """Whether a row's time decides which side row it gets."""
        return bool(self.time or self.until)


@dataclass(frozen=True)
class EventFile(Checked):
    """An entry of `dataset.events`: a table with many rows for a key, such as each user's orders.

    A row of the log gets aggregates of those events of its key that came before it.

    Attributes:
        path: The table's file, folder or glob.
        key: The log's columns that say whose events a row gets.
        time: The table's column that says when an event happened.
        side_key: The table's names for the `key` columns, if they differ from the log's.
        columns: The column names of a table that has no header.
        values: The table's columns to aggregate. By default they are its numbers and its categories.
        windows: The durations within which events are counted. By default they suit the table's span. If
            the times are plain numbers, so are the windows.

    >>> EventFile("orders.csv", key=("user_id",), time="ordered_at").as_join.is_timed
    True
    """

    setting: ClassVar[str] = "dataset.events"

    path: str
    key: Names
    time: Text
    side_key: Names | None = None
    columns: tuple[str, ...] = ()
    values: tuple[Text, ...] | None = None
    windows: tuple[Text, ...] | None = None

    def __post_init__(self) -> None:
        if len(self.side_key or self.key) != len(self.key):
            raise UserError(f"dataset.events: key and side_key of {self.path} need equally many columns.")
        if not self.time:
            raise UserError(f"dataset.events: name the column of {self.path} that has each event's time.")
        for window in self.windows or ():
            if not (duration_seconds(window) or (window.isdecimal() and int(window))):
                raise UserError(
                    f"dataset.events: the window {window!r} of {self.path} is not a duration such as 10m, 1h "
                    "or 7d."
                )

    @property
    def as_join(self) -> Join:
        """The join by which the table's rows are read, and linked to the log."""
        return Join(self.path, self.key, self.time, self.side_key, columns=self.columns)
