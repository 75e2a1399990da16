"""`autoctr evaluate`: score a model on a labelled log."""

import logging
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import EvaluateSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.files import write_document
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.data.store.groups import among
from autoctr_cli.ensemble.scoring import ScoringStats
from autoctr_cli.evaluation.segments import Breakdown, by_column, standard_breakdowns
from autoctr_cli.report.tables import write_table
from autoctr_cli.runs.directory import choose_folder, describe, new_run
from autoctr_cli.workflows.new_rows import open_rows, score_labelled

log = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True)
class EvaluateResult:
    """A model's scores on a log."""

    folder: Path
    metrics: Metrics
    click_rate: float
    scored: ScoringStats
    breakdowns: tuple[Breakdown, ...] = ()


def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    folder, new = choose_folder(settings.out, "evaluate"), open_rows(settings, "evaluate")
    encoder, found = new.model.encoder, score_labelled(settings, new, settings.by)
    rows, logits, metrics = found.rows, found.logits, found.metrics
    if found.group and metrics.gauc is None:
        log.warning("No value of %r has both clicks and non-clicks, so there is no GAUC.", found.group)
    breakdowns = standard_breakdowns(encoder, found.keys, rows, logits, found.ids)
    for name, cells in found.columns.items():
        column = next(iter(among([name], encoder.features)), name)
        breakdowns += (by_column(encoder, column, cells, rows, logits),)
    with new_run(folder):
        describe(folder, "evaluate", plain(settings), {})
        content = plain(metrics) | {"group": found.group, "click_rate": rows.click_rate} | plain(found.scored)
        write_document(
            folder / "metrics.json", FORMAT, content | {"breakdowns": list(map(plain, breakdowns))}
        )
        if breakdowns:
            lines = ({"by": each.by} | plain(segment) for each in breakdowns for segment in each.segments)
            write_table(folder / "segments.csv", lines)
    return EvaluateResult(folder, metrics, rows.click_rate, found.scored, breakdowns)
