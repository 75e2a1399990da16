"""Scores by segment as tables, for the terminal and the page alike."""

from collections.abc import Iterable

from autoctr_cli.evaluation.segments import Breakdown, Segment
from autoctr_cli.report.page import Table

_COLUMNS = ("rows", "clicks", "logloss", "calibration", "AUC")


def segment_tables(breakdowns: Iterable[Breakdown]) -> list[Table]:
    """Return a table for each column that the scores are broken down by, with a row for each segment."""
    return [
        Table((breakdown.by, *_COLUMNS), [_row(segment) for segment in breakdown.segments])
        for breakdown in breakdowns
    ]


def _row(segment: Segment) -> tuple[str, ...]:
    scores = (segment.logloss, segment.calibration, segment.auc)
    cells = ["" if score is None else f"{score:.5f}" for score in scores]
    return segment.name, f"{segment.rows:,}", f"{segment.clicks:,}", *cells
