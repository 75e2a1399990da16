"""The two ways to write a log other than as one labelled row for each impression.

With `dataset.candidates`, a row is a request and lists what it showed. With `dataset.outcomes`, the rows
have no label, and the clicks or purchases are in files of their own.
"""

from dataclasses import dataclass

from autoctr_cli.config.key_types import FilledText, Names, Text, duration_seconds
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError

# The columns of the rows that `dataset.candidates` makes, where no key names them.
DEFAULT_ITEM = "item_id"
DEFAULT_REQUEST = "request_id"


@dataclass(frozen=True)
class Candidates(Checked):
    """The value of `dataset.candidates`: where a row lists its request's candidates, and which were clicked.

    Attributes:
        column: The column of lists.
        clicked: The column that lists the clicked candidates.
        label_after: In place of `clicked`, the text between a candidate and its label, as `-` in `N123-1`.
        separator: The text between the candidates of a list. By default it is detected.
        item: The new column of the candidates. By default it is `dataset.item`.
        label: The new column of their labels. By default it is `dataset.label`.
        request: The column of the requests' ids, which the file may have. By default `dataset.request`.

    >>> Candidates("impressions", label_after="-").has_labels
    True
    """

    column: FilledText
    clicked: FilledText | None = None
    label_after: FilledText | None = None
    separator: FilledText | None = None
    item: FilledText | None = None
    label: FilledText | None = None
    request: FilledText | None = None

    def __post_init__(self) -> None:
        if self.clicked and self.label_after:
            raise UserError("dataset.candidates: set clicked or label_after, not both.")
        if self.clicked and self.clicked.casefold() == self.column.casefold():
            raise UserError("dataset.candidates: clicked must be another column than the list of candidates.")
        if self.label_after and self.label_after == self.separator:
            raise UserError("dataset.candidates: label_after cannot also be the separator of the list.")

    @property
    def has_labels(self) -> bool:
        """Whether the lists say what was clicked. If not, the labels come from `dataset.outcomes`."""
        return bool(self.clicked or self.label_after)


@dataclass(frozen=True, kw_only=True)
class CandidateLists(Checked):
    """`Candidates` with all its names settled, as a `Dialect` and so a model keeps it."""

    column: str
    clicked: str | None
    label_after: str | None
    separator: str | None
    item: str
    label: str | None  # None if the lists have no labels
    request: str
    position: str | None  # the column that gets a candidate's place in its list, unless the file has it
    graded: bool  # whether any value can be a label, as under `dataset.positive`, and not only 0, 1 and so on

    @property
    def list_columns(self) -> list[str]:
        """The file's columns of lists, which the new rows do not have."""
        return [self.column, *filter(None, [self.clicked])]


@dataclass(frozen=True)
class OutcomeFile(Checked):
    """An entry of `dataset.outcomes`: a file with one row for each click or purchase.

    Attributes:
        path: The file, folder or glob.
        key: The log's columns by which an outcome finds its impression.
        time: The file's column that says when the outcome happened.
        window: How long after an impression an outcome is still attributed to it, such as 30m.
        label: The label that the file gives. By default it is the main label.
        side_key: The file's names for the `key` columns, if they differ from the log's.
        columns: The column names of a file that has no header.

    >>> OutcomeFile("clicks.csv", key=("request_id", "item_id"), time="click_time", window="10m").seconds
    600.0
    """

    path: str
    key: Names
    time: Text
    window: Text
    label: Text = ""
    side_key: Names | None = None
    columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.side_key or self.key) != len(self.key):
            raise UserError(f"dataset.outcomes: key and side_key of {self.path} need equally many columns.")
        if duration_seconds(self.window) is None:
            raise UserError(
                f"dataset.outcomes: the window {self.window!r} of {self.path} is not a duration. "
                "Give it a unit, as in 30s, 1h or 7d."
            )

    @property
    def seconds(self) -> float:
        """The `window` in seconds."""
        return duration_seconds(self.window) or 0.0
