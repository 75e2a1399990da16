"""Scores by segment as tables, for the terminal and the page alike."""

from collections.abc import Iterable

from autoctr_cli.evaluation.segments import Breakdown, Segment
from autoctr_cli.report.page import Table

_COLUMNS = ("rows", "clicks", "logloss", "calibration", "AUC")


def segment_tables(breakdowns: Iterable[Breakdown]) -> list[Table]:
    return [Table((each.by, *_COLUMNS), [_row(segment) for segment in each.segments]) for each in breakdowns]


def _row(segment: Segment) -> tuple[str, ...]:
    scores = ("" if x is None else f"{x:.5f}" for x in (segment.logloss, segment.calibration, segment.auc))
    return segment.name, f"{segment.rows:,}", f"{segment.clicks:,}", *scores
