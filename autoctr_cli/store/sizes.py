"""How many rows and clicks each split has."""

from dataclasses import dataclass

from autoctr_cli.core.checked import Checked


@dataclass(frozen=True)
class Aggregated(Checked):
    """What the rows of an aggregated log add up to."""

    rows: int
    impressions: float
    clicks: float


@dataclass(frozen=True)
class SplitSize(Checked):
    """How many rows and clicks a split has. Each part of an aggregated row is stored as a row."""

    rows: int
    clicks: int
    aggregated: Aggregated | None = None

    @property
    def log_rows(self) -> int:
        """The number of rows as the user's files have them."""
        return self.aggregated.rows if self.aggregated else self.rows

    @property
    def click_rate(self) -> float:
        if self.aggregated:
            return self.aggregated.clicks / self.aggregated.impressions
        return self.clicks / self.rows


@dataclass(frozen=True)
class LabelSummary(Checked):
    """The rows of a multi-label data set in which one label is known."""

    splits: dict[str, SplitSize]
    contradictions: int = 0  # rows that have it without the label that it follows
