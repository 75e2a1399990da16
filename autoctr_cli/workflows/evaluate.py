"""`autoctr evaluate`: score a model on a labelled log."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoctr_cli import formats
from autoctr_cli.config.commands import EvaluateSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.evaluation.segments import Breakdown, by_column, standard_breakdowns
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.model.scoring import ScoringStats
from autoctr_cli.report.tables import write_table
from autoctr_cli.runs.directory import choose_folder, describe, new_run
from autoctr_cli.store.groups import among
from autoctr_cli.workflows.new_rows import LabelledRows, open_rows, score_labelled

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelScores:
    """One label's scores on a log."""

    rows: int  # in which it is known
    metrics: Metrics
    click_rate: float
    breakdowns: tuple[Breakdown, ...]
    contradictions: int

    def content(self) -> dict[str, Any]:
        breakdowns = list(map(plain, self.breakdowns))
        return plain(self.metrics) | {
            "click_rate": self.click_rate,
            "rows": self.rows,
            "breakdowns": breakdowns,
        }


@dataclass(frozen=True)
class EvaluateResult:
    """A model's scores on a log."""

    folder: Path
    scores: dict[str, LabelScores]  # by label
    scored: ScoringStats
    is_multi_label: bool  # whether the model is


def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    folder, new = choose_folder(settings.out, "evaluate"), open_rows(settings, "evaluate")
    encoder, found = new.model.encoder, score_labelled(settings, new, settings.by)
    scores = {encoder.label_names[each.label]: _scores(encoder, each) for each in found}
    content = next(iter(scores.values())).content() | {"group": found[0].group} | plain(found[0].scored)
    if encoder.is_multi_label:
        content["labels"] = {n: x.content() | {"contradictions": x.contradictions} for n, x in scores.items()}
    lines = [
        ({"label": name} if encoder.is_multi_label else {}) | {"by": breakdown.by} | plain(segment)
        for name, each in scores.items()
        for breakdown in each.breakdowns
        for segment in breakdown.segments
    ]
    with new_run(folder):
        describe(folder, "evaluate", plain(settings), {})
        formats.EVALUATION.write(folder / "metrics.json", content)
        if lines:
            write_table(folder / "segments.csv", lines)
    return EvaluateResult(folder, scores, found[0].scored, encoder.is_multi_label)


def _scores(encoder: Encoder, found: LabelledRows) -> LabelScores:
    rows, logits, metrics = found.rows, found.logits, found.metrics
    if found.group and metrics.gauc is None:
        log.warning("No value of %r has both clicks and non-clicks, so there is no GAUC.", found.group)
    breakdowns = standard_breakdowns(encoder, found.keys, rows, logits, found.ids)
    for name, cells in found.columns.items():
        column = next(iter(among([name], encoder.features)), name)
        breakdowns += (by_column(encoder, column, cells, rows, logits),)
    return LabelScores(rows.counts()[0], metrics, rows.click_rate, breakdowns, found.contradictions)
