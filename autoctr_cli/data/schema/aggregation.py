"""Record what is computed from a table of events. A model stores this with the events, in their `Link`."""

from dataclasses import dataclass
from typing import Literal

from autoctr_cli.core.checked import Checked


@dataclass(frozen=True)
class Aggregate(Checked):
    """One column that a row of the log gets from the earlier events of its key.

    Attributes:
        name: The column's name in the log.
        kind: `count` counts the events. `mean`, `recent` and `latest` are of a number: its mean over all the
            events, over the last few, and at the last. `category` is the latest cell of any other column.
        source: The column of the events that it is computed from. A count has none.
        window: For how many microseconds an event is counted once it is known, or None if for ever.

    >>> Aggregate("orders.mean_amount", "mean", source="amount").is_number
    True
    """

    name: str
    kind: Literal["count", "mean", "recent", "latest", "category"]
    source: str | None = None
    window: int | None = None

    @property
    def is_number(self) -> bool:
        """Whether its cells are numbers."""
        return self.kind != "category"


@dataclass(frozen=True)
class Aggregation(Checked):
    """The aggregates of a table of events, which are either all counts or none, and when an event is known.

    Attributes:
        aggregates: The columns that the table adds to the log.
        entry: The table's position in `dataset.events`.
        columns: The file's columns other than its key and its time. Their cells tell events apart.
        resolution: The microseconds to which the events' times are cut. An event may have happened that much
            later than its cell says, so it is not known before then.
        lag: The further microseconds that pass before an event is known, which are `dataset.refresh`.
    """

    aggregates: tuple[Aggregate, ...]
    entry: int
    columns: tuple[str, ...]
    resolution: int
    lag: int

    @property
    def sources(self) -> dict[str, bool]:
        """The columns of the events that are read, each with whether it holds numbers."""
        return {aggregate.source: aggregate.is_number for aggregate in self.aggregates if aggregate.source}
