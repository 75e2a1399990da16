"""What a model's page says once `autoctr update` has changed the model."""

from pathlib import Path

from autoctr_cli import formats
from autoctr_cli.core.checked import parse
from autoctr_cli.evaluation.verdict import disagreement
from autoctr_cli.model.updating.comparison import Comparison
from autoctr_cli.report.page import Headline, Sections, Table
from autoctr_cli.report.wording import interval_text, named_metrics, ranking_text, score_text
from autoctr_cli.runs.directory import UPDATE_FILE

RANKING_HEADINGS = ("request AUC", "NDCG@10", "MRR")  # as `named_metrics` has them
_VERDICTS = {
    "won": "The updated model beat the model that it started from.",
    "tied": "The updated model tied with the model that it started from.",
    "lost": "The updated model lost to the model that it started from.",
    "undecided": "The data cannot tell whether the updated model beats the model that it started from.",
}


def lead_with_update(folder: Path, fit_headline: Headline, fit_scores: Sections) -> tuple[Headline, Sections]:
    """Return the headline and the score sections of an updated model's page.

    The folder still holds the scores of the original fit, which describe other weights. The page therefore
    opens with what the update measured, and each section of the fit says in its title whose it is.
    """
    path = folder / UPDATE_FILE
    content = formats.UPDATE.read(path)
    comparison: Comparison | None = parse(Comparison | None, content.get("comparison"), str(path))  # type: ignore[arg-type]
    sections: Sections = {}
    if comparison:
        headline = _headline(comparison, refit=bool(content.get("refit")))
        sections["Scores of the update"] = [_scores_table(comparison)]
    else:
        cure = "Score it on newer rows with `autoctr evaluate`."
        headline = Headline("The model was updated without training, and has not been scored since.", cure)
    sections["Original fit: Verdict"] = [f"{fit_headline.verdict} {fit_headline.detail}"]
    sections |= {f"Original fit: {title}": parts for title, parts in fit_scores.items()}
    return headline, sections


def _headline(comparison: Comparison, refit: bool) -> Headline:
    """Return the update's verdict. `refit` says whether the model then trained on the held-out rows."""
    difference = comparison.interval.difference
    detail = (
        f"On the update's newest {comparison.rows:,} rows, its logloss is "
        f"{score_text(comparison.new.logloss)} against {score_text(comparison.old.logloss)}. "
        f"The 95% confidence interval of the difference is {interval_text(difference)}."
    )
    if ranking := comparison.ranking:
        detail += f" Within requests, the differences are: {ranking_text(ranking)}."
        if remark := disagreement(comparison.interval.result, ranking.result):
            detail += f" {remark}"
    if refit:
        detail += " The model was then trained on those rows too."
    figures = {
        "Held-out logloss": score_text(comparison.new.logloss),
        "Held-out AUC": score_text(comparison.new.auc),
    }
    return Headline(_VERDICTS[comparison.interval.result], detail, comparison.interval.result, figures)


def _scores_table(comparison: Comparison) -> Table:
    """Return the scores before and after the update, for each label."""
    has_ranking = all(compared.ranking for compared in (comparison, *comparison.labels.values()))
    headings = ("logloss", "AUC", *(RANKING_HEADINGS if has_ranking else ()), "calibration")
    rows = []
    for label, compared in (comparison.labels or {"": comparison}).items():
        for name, scores in (("before this update", compared.old), ("updated", compared.new)):
            numbers = (named_metrics(scores)[heading] for heading in headings)
            rows.append((f"{label}, {name}" if label else name, *map(score_text, numbers)))
    return Table(("model", *headings), rows)
