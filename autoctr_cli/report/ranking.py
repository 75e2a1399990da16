"""Tables and sentences about the order within requests, for the terminal and the pages."""

from collections.abc import Mapping

from autoctr_cli.evaluation.baselines import Scores
from autoctr_cli.evaluation.intervals import RankingComparison
from autoctr_cli.evaluation.verdict import RankingVerdict
from autoctr_cli.report.page import Table
from autoctr_cli.report.wording import baseline_name, named_metrics, ranking_text, score_text

RANKING_HEADINGS = ("request AUC", "NDCG@10", "MRR")
RANKING_LEGEND = (
    "Request AUC is the AUC within a request. NDCG@10 rewards clicks in the first ten places, and MRR is the "
    "reciprocal rank of the first click. Each is a plain mean over the requests that have a click and a "
    "non-click, and higher is better."
)
WITHOUT_POSITION = (
    "Logloss and calibration include the effect of the position in which a row was shown. AUC and the "
    "ranking metrics leave it out, since it is not known when candidates are ranked."
)
SEGMENT_RANKING_LEGEND = "A segment's ranking metrics are those of the whole requests with a click in it."

_EVERY_REQUEST_CLICKED = (
    "Every request has a click. Part of a gain in logloss is only that, and ranking shows the rest."
)
_OUTCOMES = {
    "won": "the model won against",
    "tied": "the model tied with",
    "lost": "the model lost to",
    "mixed": "the model won by one metric and lost by the other against",
    "undecided": "undecided against",
}


def outcome_text(result: str, baseline: str) -> str:
    """Return a verdict as a clause, such as `the model tied with LightGBM`."""
    return f"{_OUTCOMES[result]} {baseline_name(baseline)}"


def ranking_verdict_lines(verdict: RankingVerdict) -> tuple[str, str]:
    """Return a sentence with the verdict on ranking, and one with the differences behind it."""
    return (
        f"Ranking: {outcome_text(verdict.result, verdict.baseline)}, the best ranker on the validation rows.",
        f"Difference: {ranking_text(verdict)}.",
    )


def ranking_remarks(comparison: RankingComparison | None, disagreement: str | None) -> list[str]:
    """Return what a reader must know to weigh a result in logloss against the one in ranking."""
    remarks = [disagreement] if disagreement else []
    if comparison and comparison.every_request_clicked:
        remarks.append(_EVERY_REQUEST_CLICKED)
    return remarks


def ranking_table(baselines: Mapping[str, Scores], model: Scores | None = None) -> Table | None:
    """Return the ranking metrics of the model and then of each baseline, or None if the data has none.

    The baselines come in order of their AUC within the validation requests.
    """
    ranked = sorted(baselines.items(), key=lambda item: -(item[1].valid.request_auc or 0))
    if model:
        ranked.insert(0, ("autoctr", model))
    rows = []
    for name, scores in ranked:
        splits = (named_metrics(scores.valid), named_metrics(scores.test))
        cells = [optional_score(split.get(heading)) for split in splits for heading in RANKING_HEADINGS]
        if any(cells):
            rows.append((name, *cells))
    headings = [f"{split} {heading}" for split in ("valid", "test") for heading in RANKING_HEADINGS]
    return Table(("model", *headings), rows) if rows else None


def optional_score(score: float | None) -> str:
    """Return a score as the cell of a table, which is empty if it was not measured."""
    return "" if score is None else score_text(score)
