"""The headline of a model's page: its verdicts, the evidence for them, and its main figures."""

from autoctr_cli.evaluation.baselines import BaselineScores
from autoctr_cli.evaluation.model_metrics import ModelMetrics
from autoctr_cli.evaluation.verdict import Verdict
from autoctr_cli.report.joint_tables import networks_gain_sentence
from autoctr_cli.report.page import Headline
from autoctr_cli.report.ranking import RANKING_HEADINGS, outcome_text, ranking_remarks
from autoctr_cli.report.wording import (
    baseline_name,
    interval_text,
    named_metrics,
    ranking_text,
    relative_change,
    score_text,
)

# For each result: how the headline opens, and what it says of the difference.
_VERDICTS = {
    "won": ("The model beat", ", which is statistically significant"),
    "tied": ("The model tied with", ", which is not statistically significant"),
    "lost": ("The model lost to", ", which is statistically significant"),
    "undecided": ("Undecided against", ""),
}


def model_headline(metrics: ModelMetrics, baselines: BaselineScores) -> Headline:
    """Return the verdict against the best baseline, with the evidence for it and the main figures."""
    verdict = metrics.verdict
    if not verdict:
        why = "Only the base rate was trained" if baselines.baselines else "The baselines were left out"
        detail = f"{why}, so it is not known whether a simpler model would do as well."
        return Headline(
            "No verdict: the model was not compared with a baseline.", detail, "", _figures(metrics)
        )
    opening, significance = _VERDICTS[verdict.result]
    baseline_loss = metrics.test.logloss - verdict.difference.mean
    sentences = [
        *ranking_remarks(verdict.ranking, verdict.disagreement),
        *filter(None, [verdict.cause]),
        f"The model's test logloss is {score_text(metrics.test.logloss)} against the baseline's "
        f"{score_text(baseline_loss)}: {relative_change(verdict.difference, baseline_loss)}{significance}.",
        f"The 95% confidence interval of the difference is {interval_text(verdict.difference)}. It treats "
        f"the test {verdict.resampled} as independent samples, and does not cover variation between seeds.",
        "The best baseline was chosen on the validation rows.",
    ]
    if verdict.over_trees:
        sentences.append(networks_gain_sentence(verdict.over_trees))
    title = f"{opening} the best baseline, {baseline_name(verdict.baseline)}."
    tone: str = verdict.result
    if verdict.ranking:
        outcome = outcome_text(verdict.ranking.result, verdict.ranking.baseline)
        title = f"{title.removesuffix('.')}, in logloss. In ranking, {outcome}."
        sentences.append(
            f"Against {baseline_name(verdict.ranking.baseline)}, which ranked the validation requests best, "
            f"the model differs in {ranking_text(verdict.ranking)}."
        )
        tone = "" if verdict.disagreement else tone
    return Headline(title, " ".join(sentences + _out_of_reach(verdict, baselines)), tone, _figures(metrics))


def _out_of_reach(verdict: Verdict, baselines: BaselineScores) -> list[str]:
    """Name the baselines that were cut short without making the comparison unfair."""
    cut_short = [name for name, scores in baselines.baselines.items() if scores.cut_short]
    names = [name for name in cut_short if name not in verdict.cut_short]
    return [f"Cut short, but too far behind to affect the verdict: {', '.join(names)}."] if names else []


def _figures(metrics: ModelMetrics) -> dict[str, str]:
    """Return the test scores and serving costs that stand below the headline."""
    figures = {"Test logloss": score_text(metrics.test.logloss), "Test AUC": score_text(metrics.test.auc)}
    if metrics.test.gauc is not None:
        figures["Test GAUC"] = score_text(metrics.test.gauc)
    named = named_metrics(metrics.test)
    figures |= {f"Test {name}": score_text(named[name]) for name in RANKING_HEADINGS if name in named}
    figures["Networks"] = str(metrics.networks)
    figures["Parameters"] = f"{metrics.params:,}"
    figures["MACs per row"] = f"{metrics.macs:,}"
    return figures
