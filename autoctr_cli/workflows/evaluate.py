"""`autoctr evaluate`: score a model on a labelled log."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoctr_cli import formats
from autoctr_cli.config.commands import EvaluateSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.evaluation.segments import Breakdown, ScoredRows, by_column, standard_breakdowns
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.model.scoring import ScoringStats
from autoctr_cli.report.tables import write_table
from autoctr_cli.runs.directory import choose_folder, new_run, write_manifest_and_config
from autoctr_cli.workflows.input_columns import as_model_spells
from autoctr_cli.workflows.labelled_rows import LabelledRows, score_labelled
from autoctr_cli.workflows.new_rows import open_rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelScores:
    """A model's scores for one label of a log."""

    rows: int  # the number of rows in which the label is known
    metrics: Metrics
    click_rate: float
    breakdowns: tuple[Breakdown, ...]  # the scores by segment
    contradictions: int  # the number of rows that have this label without the label that it follows


@dataclass(frozen=True)
class EvaluateResult:
    """A model's scores on a log, and the run directory that has them."""

    folder: Path
    scores: dict[str, LabelScores]  # by the name of the label
    scored: ScoringStats
    is_multi_label: bool  # whether the model has more than one label, however many of them were scored


def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    """Score the model on the labelled input, and write `metrics.json` and `segments.csv`."""
    folder = choose_folder(settings.out, "evaluate")
    new_rows = open_rows(settings, "evaluate")
    encoder = new_rows.model.encoder
    labelled_rows = score_labelled(settings, new_rows, settings.by)
    scores = {
        encoder.label_names[labelled.label]: _label_scores(encoder, labelled) for labelled in labelled_rows
    }
    result = EvaluateResult(folder, scores, labelled_rows[0].scored, encoder.is_multi_label)

    with new_run(folder):
        write_manifest_and_config(folder, "evaluate", plain(settings), facts={})
        formats.EVALUATION.write(folder / "metrics.json", _metrics_document(result, labelled_rows[0].group))
        segments = _segment_table(result)
        if segments:
            write_table(folder / "segments.csv", segments)
    return result


def _label_scores(encoder: Encoder, labelled: LabelledRows) -> LabelScores:
    """Return one label's overall metrics, its standard breakdowns and those by the columns in `by`."""
    rows = labelled.rows
    metrics = labelled.metrics
    if labelled.group and metrics.gauc is None:
        log.warning("No value of %r has both clicks and non-clicks, so there is no GAUC.", labelled.group)
    if metrics.ranked_requests == 0:
        log.warning("No request has both a click and a non-click, so there are no ranking metrics.")
    scored = ScoredRows(rows, labelled.logits, labelled.relevance)
    breakdowns = standard_breakdowns(encoder, labelled.keys, scored, labelled.ids)
    for name, cells in labelled.columns.items():
        breakdowns += (by_column(encoder, as_model_spells(name, encoder), cells, scored),)
    row_count, _ = rows.counts()
    return LabelScores(row_count, metrics, rows.click_rate, breakdowns, labelled.contradictions)


def _metrics_document(result: EvaluateResult, group: str | None) -> dict[str, Any]:
    """Return the content of `metrics.json`, where `group` is the column of GAUC.

    The scores of the first label are at the top level. A multi-label model also has each label's in `labels`.
    """
    first_scores = next(iter(result.scores.values()))
    document = _plain_scores(first_scores) | {"group": group} | plain(result.scored)
    if result.is_multi_label:
        document["labels"] = {
            name: _plain_scores(scores) | {"contradictions": scores.contradictions}
            for name, scores in result.scores.items()
        }
    return document


def _plain_scores(scores: LabelScores) -> dict[str, Any]:
    return plain(scores.metrics) | {
        "click_rate": scores.click_rate,
        "rows": scores.rows,
        "breakdowns": list(map(plain, scores.breakdowns)),
    }


def _segment_table(result: EvaluateResult) -> list[dict[str, Any]]:
    """Return the lines of `segments.csv`: one for each segment of each breakdown of each label."""
    lines = []
    for name, scores in result.scores.items():
        label_column = {"label": name} if result.is_multi_label else {}
        for breakdown in scores.breakdowns:
            lines += [label_column | {"by": breakdown.by} | plain(segment) for segment in breakdown.segments]
    return lines
