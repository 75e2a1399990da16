"""Tables and sentences about the labels of a multi-label log, for the terminal and the pages."""

from collections.abc import Mapping, Sequence

from autoctr_cli.evaluation.model_metrics import ModelMetrics
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.report.page import Table
from autoctr_cli.report.ranking import RANKING_HEADINGS, optional_score
from autoctr_cli.report.wording import interval_text, score_text
from autoctr_cli.store.classes import LabelSummary


def label_counts(labels: Mapping[str, LabelSummary], splits: Sequence[str]) -> Table:
    """Return, for each label and split, the number of rows in which it is known and its positive rate."""
    headings = [f"{split} {measure}" for split in splits for measure in ("rows", "rate")]
    rows = []
    for name, summary in labels.items():
        row = [name]
        for split in splits:
            size = summary.splits[split]
            row += [f"{size.log_rows:,}", f"{size.click_rate:.2%}"]
        rows.append(row)
    return Table(("label", *headings), rows)


def verdicts_table(metrics: ModelMetrics) -> Table:
    """Return a row for each label, with its test scores and, if there is one, its verdict."""
    headings = ["label", "test logloss", "test AUC"]
    comparison_headings = ["best baseline", "its logloss", "difference, 95% CI", "verdict"]
    has_verdicts = any(label.verdict for label in metrics.labels.values())
    rows = []
    for name, label in metrics.labels.items():
        row = [name, score_text(label.test.logloss), score_text(label.test.auc)]
        verdict = label.verdict
        if verdict:
            baseline_loss = score_text(label.test.logloss - verdict.difference.mean)
            row += [verdict.baseline, baseline_loss, interval_text(verdict.difference), verdict.result]
        elif has_verdicts:
            row += ["" for _ in comparison_headings]
        rows.append(row)
    return Table(headings + comparison_headings if has_verdicts else headings, rows)


def ranking_verdicts_table(metrics: ModelMetrics) -> Table | None:
    """Return a row for each label with its ranking metrics and that verdict, or None without requests."""
    rows = []
    for name, label in metrics.labels.items():
        test = label.test
        if test.ranked_requests:
            ranking = label.verdict.ranking if label.verdict else None
            verdict = (ranking.baseline, ranking.result) if ranking else ("", "")
            rows.append((name, *map(optional_score, (test.request_auc, test.ndcg, test.mrr)), *verdict))
    return Table(("label", *RANKING_HEADINGS, "best baseline", "verdict"), rows) if rows else None


def followed_label(encoder: Encoder, label: int) -> str | None:
    """Return the name of the label that must be positive before the one at position `label` can be."""
    earlier = encoder.labels[label].follows
    return None if earlier is None else encoder.labels[earlier].name


def follows_sentences(encoder: Encoder, label: int, contradictions: int | None) -> list[str]:
    """Explain how a label that follows another is predicted. Any other label gets no sentence.

    `contradictions` counts the rows in which it is positive although the earlier label is not.
    """
    earlier = followed_label(encoder, label)
    if earlier is None:
        return []
    name = encoder.label_names[label]
    return [
        f"This label can only follow {earlier}, so the model and the baselines predict it as "
        f"P({earlier}) times P({name} | {earlier}). Rows that contradict this: {contradictions or 0:,}."
    ]
