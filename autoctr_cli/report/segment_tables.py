"""Scores by segment as tables and sentences, for the terminal and the page alike."""

from collections.abc import Iterable

from autoctr_cli.evaluation.segments import KNOWN, NEW, Breakdown, Segment
from autoctr_cli.report.page import Table
from autoctr_cli.report.ranking import RANKING_HEADINGS

_COLUMNS = ("rows", "clicks", "logloss", "calibration", "AUC")
_LEAST_NEW_SHARE = 0.05  # of the rows. Fewer new items or users are left to the tables


def segment_tables(breakdowns: Iterable[Breakdown]) -> list[Table]:
    """Return a table for each column that the scores are broken down by, with a row for each segment."""
    tables = []
    for breakdown in breakdowns:
        has_ranking = any(segment.ranked_requests for segment in breakdown.segments)
        headings = (breakdown.by, *_COLUMNS, *(RANKING_HEADINGS if has_ranking else ()))
        tables.append(Table(headings, [_row(segment, has_ranking) for segment in breakdown.segments]))
    return tables


def newcomer_sentences(breakdowns: Iterable[Breakdown]) -> list[str]:
    """Set the scores of new items against those of known ones, and likewise for users, if many are new."""
    by_role = {breakdown.by: breakdown.segments for breakdown in breakdowns}
    sentences = []
    for role in ("item", "user"):
        segments = {segment.name: segment for segment in by_role.get(role, ())}
        if NEW not in segments:
            continue
        share = segments[NEW].rows / sum(segment.rows for segment in segments.values())
        if KNOWN not in segments:
            sentences.append(f"All the {role}s of the test rows are new to the model.")
        elif share >= _LEAST_NEW_SHARE:
            scores = _paired_scores(segments[NEW], segments[KNOWN])
            sentences.append(f"New/known {role}s ({share:.0%} new): {scores}.")
    return sentences


def _paired_scores(new: Segment, known: Segment) -> str:
    pairs = {"logloss": (new.logloss, known.logloss), "calibration": (new.calibration, known.calibration)}
    if new.ranked_requests or known.ranked_requests:
        pairs["request AUC"] = (new.request_auc, known.request_auc)
    else:
        pairs["AUC"] = (new.auc, known.auc)
    return ", ".join(
        f"{name} {pair[0]:.3f}/{pair[1]:.3f}" for name, pair in pairs.items() if None not in pair
    )


def _row(segment: Segment, has_ranking: bool) -> tuple[str, ...]:
    scores = [segment.logloss, segment.calibration, segment.auc]
    if has_ranking:
        scores += [segment.request_auc, segment.ndcg, segment.mrr]
    cells = ["" if score is None else f"{score:.5f}" for score in scores]
    return segment.name, f"{segment.rows:,}", f"{segment.clicks:,}", *cells
