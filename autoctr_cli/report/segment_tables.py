"""Scores by segment as tables, for the terminal and the page alike."""

from collections.abc import Iterable

from autoctr_cli.evaluation.segments import Breakdown, Segment
from autoctr_cli.report.page import Table
from autoctr_cli.report.ranking import RANKING_HEADINGS

_COLUMNS = ("rows", "clicks", "logloss", "calibration", "AUC")


def segment_tables(breakdowns: Iterable[Breakdown]) -> list[Table]:
    """Return a table for each column that the scores are broken down by, with a row for each segment."""
    tables = []
    for breakdown in breakdowns:
        has_ranking = any(segment.ranked_requests for segment in breakdown.segments)
        headings = (breakdown.by, *_COLUMNS, *(RANKING_HEADINGS if has_ranking else ()))
        tables.append(Table(headings, [_row(segment, has_ranking) for segment in breakdown.segments]))
    return tables


def _row(segment: Segment, has_ranking: bool) -> tuple[str, ...]:
    scores = [segment.logloss, segment.calibration, segment.auc]
    if has_ranking:
        scores += [segment.request_auc, segment.ndcg, segment.mrr]
    cells = ["" if score is None else f"{score:.5f}" for score in scores]
    return segment.name, f"{segment.rows:,}", f"{segment.clicks:,}", *cells
