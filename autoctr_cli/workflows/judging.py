"""Make a model of a blend, hold it to its latency limit, and score and diagnose it on the test rows."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from autoctr_cli.evaluation.baselines import Baselines
from autoctr_cli.evaluation.diagnostics import Diagnostics, LabelDiagnostics, MemoryScore, calibration_curve
from autoctr_cli.evaluation.drift import Drift, find_drifts
from autoctr_cli.evaluation.model_metrics import ModelMetrics
from autoctr_cli.evaluation.segments import ScoredRows, standard_breakdowns
from autoctr_cli.features.encoding.surprises import usual_shares
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.learners.derived import stored_features
from autoctr_cli.model.assessment import assess
from autoctr_cli.model.blend import Blend
from autoctr_cli.model.calibration import Calibration
from autoctr_cli.model.entries import LibraryEntry
from autoctr_cli.model.importance import permutation_importance
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import Hardware, scoring_hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.search.final_fit import FinalFit
from autoctr_cli.search.findings import model_findings
from autoctr_cli.serving.export.latency import LATENCY_ROWS, within_latency
from autoctr_cli.store.arrays import Store
from autoctr_cli.workflows.setup import Setup

_SHORTENED_WEIGHT = 0.4  # of the networks that the clock cut short, above which the user is told


@dataclass(frozen=True)
class JudgedModel:
    """A calibrated model with its scores, before any refit."""

    model: Model
    blend: Blend  # that it was made of
    data: TrainingData  # with the memory that the model reads
    entries: list[LibraryEntry]  # of its members, in their order
    metrics: ModelMetrics
    test_logits: np.ndarray  # [test rows, labels]
    test_relevance: np.ndarray  # the same without the positions' terms
    drifts: list[Drift | None]  # of each label's click rate
    hardware: Hardware  # that the driver scores on


def judge(
    blend: Blend, fit: FinalFit, setup: Setup, ledger: Ledger, baselines: Baselines | None
) -> JudgedModel:
    """Make a model of the blend, calibrate it, and score it beside the baselines."""
    settings = fit.settings
    if not settings.refit:
        setup.workers.executor.close()  # which frees their memory, and their cores for timing the model
    blend, latency_ms = _fast_enough(blend, fit, setup)
    model, store = _as_model(blend, fit, setup)
    model.ledger = ledger
    # The driver of a cluster of GPUs need not have one.
    hardware = scoring_hardware(replace(settings, device="auto") if settings.device == "cuda" else settings)
    drifts = find_drifts(*fit.data.splits())
    metrics, test_logits, test_relevance = assess(
        model, store, hardware, settings.calibrate, drifts, baselines
    )
    entries = [fit.library.entries[name] for name in blend.weights]
    shortened_weight = sum(
        weight
        for entry, weight in zip(entries, model.weights, strict=True)
        if entry.stored.kind == NETWORK and entry.report.seconds_needed is not None
    )
    metrics = with_facts(metrics, shortened=shortened_weight > _SHORTENED_WEIGHT, latency_ms=latency_ms)
    data = replace(fit.data, store=store)
    return JudgedModel(model, blend, data, entries, metrics, test_logits, test_relevance, drifts, hardware)


def diagnose(
    judged: JudgedModel,
    setup: Setup,
    memory: tuple[MemoryScore, ...],
    search: Path | None,
    seconds: float,
    seed: int,
) -> Diagnostics:
    """Return each label's calibration curve and segments, and the columns' importance within `seconds`.

    The result also has the features that the `search` in that folder found.
    """
    model = judged.model
    store = judged.data.store
    importance = permutation_importance(model, judged.data, judged.hardware, seconds, seed)
    by_label = []
    test = store.rows("test")
    for label, (rows, logits) in enumerate(test.by_label(judged.test_logits)):
        scored = ScoredRows(rows, logits, judged.test_relevance[test.known(label), label])
        breakdowns = standard_breakdowns(model.encoder, model.key_columns, scored)
        by_label.append(LabelDiagnostics(calibration_curve(rows, logits), breakdowns, judged.drifts[label]))
    main = by_label[0]
    labels = dict(zip(judged.metrics.labels, by_label, strict=False))
    notices = setup.data.store.summary.notices
    features = model_findings(model, search, importance.rises if importance else {})
    return Diagnostics(
        notices, main.calibration, importance, main.breakdowns, main.drift, memory, labels, features
    )


def with_facts(metrics: ModelMetrics, **facts: Any) -> ModelMetrics:
    """Return the metrics with these fields set, in all and for each label."""
    labels = {name: replace(of_label, **facts) for name, of_label in metrics.labels.items()}
    return replace(metrics, labels=labels, **facts)


def _as_model(blend: Blend, fit: FinalFit, setup: Setup) -> tuple[Model, Store]:
    """Return the blend as an uncalibrated model, and its data with only the features that it reads."""
    settings = fit.settings
    members = [fit.library.load(name).stored for name in blend.weights]
    store = setup.data.store
    read = FeatureSet.memory_of_all(map(stored_features, members))
    if not read.is_in(store.encoder.derived.memory):
        store = setup.variants.with_only(fit.data.store, read.added)
    calibrations = [Calibration()] * len(blend.stacks)
    negative_rate = settings.dataset.negative_rate
    model = Model(
        store.encoder, members, settings.blocks.types, calibrations, negative_rate, blend.label_weights
    )
    model.key_columns = settings.dataset.key_columns
    model.usual = usual_shares(model.encoder, store.rows("valid"))
    model.open_memory(store.folder)
    return model, store


def _fast_enough(blend: Blend, fit: FinalFit, setup: Setup) -> tuple[Blend, float | None]:
    """Return as much of the blend as meets `limits.latency_ms`, with its measured milliseconds for a row."""
    limits = fit.settings.limits
    if not limits.latency_ms:
        return blend, None
    columns = fit.data.store.encoder.columns
    chunk, _ = next(setup.variants.log.chunks(columns, train_only=True))
    rows = pa.table({name: chunk.part(0, LATENCY_ROWS).columns[name] for name in columns}).to_pylist()
    blends = fit.library.ever_lighter(blend, fit.settings.ensemble, limits)

    def model_of(lighter: Blend) -> Model:
        return _as_model(lighter, fit, setup)[0]

    models = [functools.partial(model_of, lighter) for lighter in blends]
    chosen, latency_ms = within_latency(models, limits.latency_ms, rows, fit.library.folder)
    return blends[chosen], latency_ms
