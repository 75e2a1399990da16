"""`autoctr evaluate`: score a model on a labelled log."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import logit

from autoctr_cli.config.commands import EvaluateSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import write_document
from autoctr_cli.core.metrics import Metrics, score
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk, column_names, locate
from autoctr_cli.data.store.groups import among
from autoctr_cli.ensemble.scoring import ScoringStats
from autoctr_cli.runs.directory import choose_folder, describe, new_run
from autoctr_cli.workflows.new_rows import NewRows, open_rows

log = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True)
class EvaluateResult:
    """A model's scores on a log."""

    folder: Path
    metrics: Metrics
    click_rate: float
    scored: ScoringStats


def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    folder, rows = choose_folder(settings.out, "evaluate"), open_rows(settings, "evaluate")
    encoder, rate = rows.model.encoder, settings.dataset.negative_rate
    label, weight = _outcome_columns(settings, rows)
    if rate is None and rows.model.negative_rate < 1:
        log.warning(
            "These rows are taken to have all their non-clicks. If they are sampled "
            "as the training rows were, add dataset.negative_rate=%g.",
            rows.model.negative_rate,
        )

    def outcomes(chunk: Chunk, probabilities: np.ndarray) -> tuple[np.ndarray, ...]:
        weights = [cells.weights(chunk, weight)] if weight else []
        logits = (logit(probabilities) - math.log(rate or 1)).astype(np.float32)
        return cells.labels(chunk, label, encoder.label_is_count), logits, *weights

    parts = list(rows.scoring.map(outcomes, [label, *filter(None, [weight])], keep_blank=False))
    if not parts:
        raise UserError(f"input: {settings.input} has no rows.")
    labels, logits, *rest = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    weights = rest[0].astype(np.float64) if rest else None
    counted = labels if weights is None else labels[weights > 0]
    if not 0 < (clicks := int(counted.sum())) < len(counted):
        raise UserError(
            f"{settings.input} has {clicks} clicks in {len(counted)} rows of column {label!r}. "
            "The scores need both classes."
        )
    metrics, click_rate = score(labels, logits, weights), float(np.average(labels, weights=weights))
    with new_run(folder):
        describe(folder, "evaluate", plain(settings), {})
        content = plain(metrics) | {"click_rate": click_rate} | plain(rows.scoring.scored)
        write_document(folder / "metrics.json", FORMAT, content)
    return EvaluateResult(folder, metrics, click_rate, rows.scoring.scored)


def _outcome_columns(settings: EvaluateSettings, rows: NewRows) -> tuple[str, str | None]:
    """The label, and the weight if the log has one."""
    encoder, path = rows.model.encoder, rows.inputs[0]
    label = settings.dataset.label or encoder.dialect.label
    names = column_names(path, rows.dialect, encoder.columns)
    try:
        locate(label, names, path)
    except UserError as error:
        raise UserError(f"{error} Name the label column with dataset.label=NAME, or use `predict`.") from None
    if settings.dataset.weight or not encoder.weight:
        return label, settings.dataset.weight
    if among([encoder.weight], names):
        return label, encoder.weight
    log.warning("%s has no column %r, so all rows weigh the same.", path, encoder.weight)
    return label, None
