"""The records of how many rows and clicks each split has, as stores and manifests keep them."""

from dataclasses import dataclass

from autoctr_cli.core.checked import Checked


@dataclass(frozen=True)
class Aggregated(Checked):
    """The totals of a split of an aggregated log, whose rows count clicks out of impressions."""

    rows: int  # as the user's files have them
    impressions: float
    clicks: float


@dataclass(frozen=True)
class SplitSize(Checked):
    """How many rows and clicks a split has.

    An aggregated row is stored as parts with one outcome each. This one has 3 clicks in 100 impressions:

    >>> size = SplitSize(rows=2, clicks=1, aggregated=Aggregated(rows=1, impressions=100, clicks=3))
    >>> size.log_rows, size.click_rate
    (1, 0.03)
    """

    rows: int  # the stored rows, so each part of an aggregated row counts
    clicks: int  # the stored rows whose label is 1
    aggregated: Aggregated | None = None  # None unless the log is aggregated

    @property
    def log_rows(self) -> int:
        """The number of rows as the user's files have them."""
        return self.aggregated.rows if self.aggregated else self.rows

    @property
    def click_rate(self) -> float:
        """The clicks per impression. `dataset.weight` is ignored."""
        if self.aggregated:
            return self.aggregated.clicks / self.aggregated.impressions
        return self.clicks / self.rows


@dataclass(frozen=True)
class LabelSummary(Checked):
    """The counts of one label of a multi-label data set.

    >>> LabelSummary({"train": SplitSize(rows=200, clicks=10)}).splits["train"].click_rate
    0.05
    """

    splits: dict[str, SplitSize]  # these count only the rows in which the label is known
    contradictions: int = 0  # the rows in which it is 1 although the label that it follows is 0
