"""From finalists to a model on disk: choose its members, judge it, refit it if asked, and describe it."""

import contextlib
import functools
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from autoctr_cli.config.commands import FinalFitSettings, ModelSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.limits import Limits
from autoctr_cli.core.files import adding_files
from autoctr_cli.core.progress import counting_down
from autoctr_cli.evaluation.baselines import Baselines, save_baselines
from autoctr_cli.evaluation.diagnostics import Diagnostics, LabelDiagnostics, MemoryScore, calibration_curve
from autoctr_cli.evaluation.drift import Drift, find_drifts
from autoctr_cli.evaluation.model_metrics import ModelMetrics, write_metrics
from autoctr_cli.evaluation.segments import standard_breakdowns
from autoctr_cli.features.encoding.surprises import usual_shares
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.training_log import ledger_of_log
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.learners.derived import stored_features
from autoctr_cli.model.assessment import assess
from autoctr_cli.model.blend import Blend
from autoctr_cli.model.calibration import Calibration
from autoctr_cli.model.entries import LibraryEntry
from autoctr_cli.model.importance import permutation_importance
from autoctr_cli.model.library import SEARCH_FOLDER, MemberLibrary
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating.all_rows import store_of_all_rows
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.hardware import Hardware, scoring_hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.report.pages.model import model_page
from autoctr_cli.report.pages.run import CommandFormatter, Run
from autoctr_cli.report.render import PAGE, write_page
from autoctr_cli.runs.directory import MODEL_INDEX
from autoctr_cli.search.baselines import BaselineSuite
from autoctr_cli.search.final_fit import start_final_fit, train_and_blend
from autoctr_cli.search.finalists import Finalists, SearchedMembers
from autoctr_cli.search.loop import run_list
from autoctr_cli.search.proposers.finalists import FinalFit
from autoctr_cli.search.proposers.refit import Refit
from autoctr_cli.search.schedule import importance_seconds, list_schedule
from autoctr_cli.search.state import RunState
from autoctr_cli.serving.export.latency import LATENCY_ROWS, within_latency
from autoctr_cli.serving.export.onnx_check import require_extra
from autoctr_cli.store.arrays import Store
from autoctr_cli.workflows.setup import Setup, record_schedule

log = logging.getLogger(__name__)

_SHORTENED_WEIGHT = 0.4  # of the networks that the clock cut short, above which the user is told


@dataclass(frozen=True)
class FitResult:
    """A model that was written, with its scores."""

    folder: Path
    model: Model
    metrics: ModelMetrics
    baselines: Baselines | None
    page: Path | None  # None if it could not be written
    memory: tuple[MemoryScore, ...]
    dataset: DatasetSpec  # with its split decided


@dataclass(frozen=True)
class _Judged:
    """A calibrated model with its scores, before any refit."""

    model: Model
    data: TrainingData  # with the memory that the model reads
    entries: list[LibraryEntry]  # of its members, in their order
    metrics: ModelMetrics
    test_logits: np.ndarray  # [test rows, labels]
    drifts: list[Drift | None]  # of each label's click rate
    hardware: Hardware  # that the driver scores on


def check_delivery(settings: ModelSettings) -> None:
    """Refuse a missing extra that only the delivery would need, before any work is done."""
    if settings.limits.latency_ms:
        require_extra()


def write_model(
    folder: Path,
    settings: FinalFitSettings,
    setup: Setup,
    finalists: Finalists,
    baselines: Baselines | BaselineSuite | None,
    memory: tuple[MemoryScore, ...],
    end: float,
    format_command: CommandFormatter | None,
) -> FitResult:
    """Train what the finalists still need, and then judge, write and describe the model.

    Args:
        folder: Where the model goes. The caller holds its lock.
        settings: The keys of the final fit.
        setup: The data and the workers.
        finalists: What the model is made of.
        baselines: Those of an earlier run, or this run's, of which some may still be pending.
        memory: What the memory was measured to add, for the report.
        end: When to be done, on `time.monotonic()`. Without `budget.minutes`, it is only a guide.
        format_command: Spells the command line that the report shows.
    """
    suite = baselines if isinstance(baselines, BaselineSuite) else None
    baseline_results = baselines.results if isinstance(baselines, BaselineSuite) else baselines
    is_timed = settings.budget.minutes is not None
    planned_seconds = settings.budget.seconds if is_timed else finalists.seconds
    ledger = _ledger(setup)  # now, so that its time comes out of the training's
    with (
        TemporaryDirectory(".partial", ".", folder) as scratch,
        contextlib.closing(setup.workers.executor),
        counting_down(end),
    ):
        fit = _gather_members(settings, setup, finalists, suite, Path(scratch))
        state = start_final_fit(fit, suite, end, planned_seconds)
        record_schedule(folder, state.schedule)
        judged = _judge(train_and_blend(state, suite), fit, setup, ledger, baseline_results)
        model = judged.model
        metrics = judged.metrics
        if settings.refit:
            deadline = end - state.schedule.reserves.describing if is_timed else math.inf
            model, refitted_weight = _refit(folder, judged, setup, Path(scratch), settings.seed, deadline)
            metrics = _with_facts(metrics, refit=refitted_weight)
    with adding_files(folder, last=MODEL_INDEX) as draft:
        model.save(draft)
        if baseline_results:
            save_baselines(draft, baseline_results, setup.data.store)
        write_metrics(draft, metrics)
    with _optional("the model's diagnostics"):
        seconds = importance_seconds(planned_seconds, end - time.monotonic() if is_timed else None)
        _diagnose(judged, setup, memory, seconds, settings.seed).save(folder)
    page = None
    with _optional("the report"):
        page = write_page(folder / PAGE, model_page(Run.read(folder, format_command), model))
    return FitResult(folder, model, metrics, baseline_results, page, memory, settings.dataset)


def _ledger(setup: Setup) -> Ledger:
    store = setup.data.store
    rows = sum(split.rows for split in store.summary.splits.values())
    return ledger_of_log(setup.variants.log, store.encoder, rows)


def _gather_members(
    settings: FinalFitSettings, setup: Setup, finalists: Finalists, suite: BaselineSuite | None, scratch: Path
) -> FinalFit:
    """Return the final fit with the members that its search has left. The best stand in for baselines."""
    data = replace(setup.data, store=setup.widen(finalists.widening))
    library = _library(data, finalists.searched, settings.limits, scratch)
    if not all(map(library.scores_as_stored, library.entries)):
        log.info("The data's encoding has changed since the search, so its members are trained again.")
        finalists = replace(finalists, searched=None)
        library = _library(data, None, settings.limits, scratch)
    if suite:
        suite.adopt(library, finalists.searched.records if finalists.searched else ())
    return FinalFit(settings, finalists, setup.recipes, library, setup.workers)


def _library(
    data: TrainingData, searched: SearchedMembers | None, limits: Limits, scratch: Path
) -> MemberLibrary:
    """Return a library of the search's members, without provisional networks and those beyond the limits."""
    if not searched:
        return MemberLibrary(Validation(data), scratch)
    library = MemberLibrary(Validation(data, searched.folded), scratch)
    library.adopt(searched.folder / SEARCH_FOLDER, (record.trial.name for record in searched.records))
    library.incumbent = searched.records[-1].blend

    def is_deliverable(entry: LibraryEntry) -> bool:
        is_too_large = entry.stored.kind == NETWORK and not limits.allow(entry.report.cost)
        return not (entry.report.is_provisional or is_too_large)

    library.keep([name for name, entry in library.entries.items() if is_deliverable(entry)])
    return library


def _judge(blend: Blend, fit: FinalFit, setup: Setup, ledger: Ledger, baselines: Baselines | None) -> _Judged:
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
    metrics, test_logits = assess(model, store, hardware, settings.calibrate, drifts, baselines)
    entries = [fit.library.entries[name] for name in blend.weights]
    shortened_weight = sum(
        weight
        for entry, weight in zip(entries, model.weights, strict=True)
        if entry.stored.kind == NETWORK and entry.report.seconds_needed is not None
    )
    metrics = _with_facts(metrics, shortened=shortened_weight > _SHORTENED_WEIGHT, latency_ms=latency_ms)
    return _Judged(model, replace(fit.data, store=store), entries, metrics, test_logits, drifts, hardware)


def _as_model(blend: Blend, fit: FinalFit, setup: Setup) -> tuple[Model, Store]:
    """Return the blend as an uncalibrated model, and its data. The memory is wider only if need be."""
    settings = fit.settings
    members = [fit.library.load(name).stored for name in blend.weights]
    store = setup.data.store
    if not all(stored_features(member).is_in(store.encoder.derived.memory) for member in members):
        store = fit.data.store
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


def _refit(
    folder: Path, judged: _Judged, setup: Setup, scratch: Path, seed: int, deadline: float
) -> tuple[Model, float]:
    """Return the model trained again on all the rows, and the weight of the members that had the time."""
    all_rows = replace(judged.data, store=store_of_all_rows(judged.data.store, setup.variants.log, scratch))
    reports = [entry.report for entry in judged.entries]
    refit = Refit(judged.model, reports, judged.data.train_rows, all_rows, setup.workers.hardware)
    schedule = list_schedule("refit", max(deadline - time.monotonic(), 0.0))
    record_schedule(folder, schedule)
    run_list(setup.workers.executor, RunState(schedule, seed), refit)
    return refit.refitted_model(), refit.refitted_weight


def _diagnose(
    judged: _Judged, setup: Setup, memory: tuple[MemoryScore, ...], seconds: float, seed: int
) -> Diagnostics:
    """Return each label's calibration curve and segments, and the columns' importance within `seconds`."""
    model = judged.model
    store = judged.data.store
    importance = permutation_importance(model, judged.data, judged.hardware, seconds, seed)
    by_label = []
    for (rows, logits), drift in zip(
        store.rows("test").by_label(judged.test_logits), judged.drifts, strict=True
    ):
        breakdowns = standard_breakdowns(store.encoder, model.key_columns, rows, logits)
        by_label.append(LabelDiagnostics(calibration_curve(rows, logits), breakdowns, drift))
    main = by_label[0]
    labels = dict(zip(judged.metrics.labels, by_label, strict=False))
    notices = setup.data.store.summary.notices
    return Diagnostics(notices, main.calibration, importance, main.breakdowns, main.drift, memory, labels)


def _with_facts(metrics: ModelMetrics, **facts: Any) -> ModelMetrics:
    """Return the metrics with these fields set, in all and for each label."""
    labels = {name: replace(of_label, **facts) for name, of_label in metrics.labels.items()}
    return replace(metrics, labels=labels, **facts)


@contextlib.contextmanager
def _optional(what: str) -> Iterator[None]:
    """Turn an error into a warning. The model is on disk by now, and describing it must not fail the run."""
    try:
        yield
    except Exception as error:
        log.warning("The model is saved, but %s could not be written: %r", what, error)
