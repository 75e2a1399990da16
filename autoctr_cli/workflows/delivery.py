"""From finalists to a model on disk: choose its members, judge it, refit it if asked, and describe it."""

import contextlib
import functools
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from autoctr_cli.config.commands import FinalFitSettings, ModelSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.limits import Limits
from autoctr_cli.core.files import adding_files
from autoctr_cli.core.progress import counting_down
from autoctr_cli.evaluation.baselines import Baselines, save_baselines
from autoctr_cli.evaluation.diagnostics import Diagnostics, LabelDiagnostics, MemoryScore, calibration_curve
from autoctr_cli.evaluation.drift import find_drifts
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
from autoctr_cli.model.importance import permutation_importance
from autoctr_cli.model.library import SEARCH_FOLDER, MemberLibrary
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating.all_rows import on_all_rows
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.hardware import scoring_hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.report.pages.model import model_page
from autoctr_cli.report.pages.run import CommandFormatter, Run
from autoctr_cli.report.render import PAGE, write_page
from autoctr_cli.runs.directory import MODEL_INDEX
from autoctr_cli.search.final.baselines import BaselineSuite
from autoctr_cli.search.final.builder import EnsembleBuilder
from autoctr_cli.search.final.finalists import Finalists, Kept
from autoctr_cli.serving.export.latency import ROWS, within_latency
from autoctr_cli.serving.export.onnx_check import require_extra
from autoctr_cli.store.arrays import Store
from autoctr_cli.workflows.setup import Setup

log = logging.getLogger(__name__)

_PAGE_SECONDS, _MAX_IMPORTANCE_SECONDS = 2.0, 60.0
_SHORTENED_WEIGHT = 0.4  # of the networks that the clock cut short, above which the user is told
_REFIT_SHARE, _LATENCY_SECONDS = 0.45, 40.0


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


def check_delivery(settings: ModelSettings) -> None:
    """Before any work is done."""
    if settings.limits.latency_ms:
        require_extra()


def finishing_seconds(settings: ModelSettings, seconds: float) -> float:
    """Of a run's `seconds`, what goes to measuring the model's latency and to training it on all the rows."""
    return (
        min(_LATENCY_SECONDS, seconds / 5) * bool(settings.limits.latency_ms)
        + _REFIT_SHARE * seconds * settings.refit
    )


def write_model(
    folder: Path,
    settings: FinalFitSettings,
    setup: Setup,
    finalists: Finalists,
    rivals: Baselines | BaselineSuite | None,
    memory: tuple[MemoryScore, ...],
    end: float,
    format_command: CommandFormatter | None,
) -> FitResult:
    """Train, write and judge the model. The caller holds the lock of `folder`."""
    workers, widening, kept, timed = (
        setup.workers,
        finalists.widening,
        finalists.kept,
        settings.budget.minutes,
    )
    data = replace(setup.data, store=setup.widened(widening))
    suite, baselines = (rivals, rivals.results) if isinstance(rivals, BaselineSuite) else (None, rivals)
    drifts = find_drifts(*data.splits())
    ledger = _ledger(setup)  # now, so that its time comes out of the training's
    describing, left = (
        describing_seconds(60 * timed if timed else finalists.seconds),
        max(end - time.monotonic(), 0),
    )
    deadline = end - min(describing, left / 4)
    with (
        TemporaryDirectory(".partial", ".", folder) as scratch,
        contextlib.closing(workers.executor),
        counting_down(end),
    ):
        library = _library(data, kept, settings.limits, Path(scratch))
        if not all(map(library.scores_as_stored, library.entries)):
            log.info("The data's encoding has changed since the search, so its members are trained again.")
            kept = None
            finalists = replace(finalists, kept=None)
            library = _library(data, None, settings.limits, Path(scratch))
        if suite:
            suite.adopt(
                library, Counter((r.trial.kind, r.trial.label) for r in (kept.records if kept else ()))
            )
        until = deadline - finishing_seconds(settings, left) * bool(timed)
        blend = EnsembleBuilder(settings, finalists, setup.recipes, library, workers, until).build(suite)
        if not settings.refit:
            workers.executor.close()
        blend, latency = _fast_enough(blend, library, settings, setup)
        model, store = _as_model(blend, library, settings, setup)
        model.ledger = ledger
        # The driver of a cluster of GPUs need not have one.
        hardware = scoring_hardware(
            replace(settings, device="auto") if settings.device == "cuda" else settings
        )
        metrics, test_logits = assess(model, store, hardware, settings.calibrate, drifts, baselines)
        entries, shipped, share = [library.entries[name] for name in blend.weights], model, None
        if settings.refit:
            where = store, setup.variants.log, workers, Path(scratch), settings.seed
            shipped, share = on_all_rows(model, entries, *where, deadline if timed else math.inf)
    test, pairs = store.rows("test"), zip(entries, model.weights, strict=True)
    cut = sum(
        w for each, w in pairs if each.stored.kind == NETWORK and each.fitting.seconds_needed is not None
    )
    finished = functools.partial(replace, shortened=cut > _SHORTENED_WEIGHT, latency_ms=latency, refit=share)
    metrics = finished(metrics, labels={name: finished(each) for name, each in metrics.labels.items()})
    with adding_files(folder, last=MODEL_INDEX) as draft:
        shipped.save(draft)
        if baselines:
            save_baselines(draft, baselines, setup.data.store)
        write_metrics(draft, metrics)
    with _optional("the model's diagnostics"):
        seconds = (max(end - time.monotonic(), describing / 2) if timed else describing) - _PAGE_SECONDS
        seconds = min(max(seconds, 1.0), _MAX_IMPORTANCE_SECONDS)
        importance = permutation_importance(
            model, replace(data, store=store), hardware, seconds, settings.seed
        )
        main, *_ = found = [
            LabelDiagnostics(
                calibration_curve(*own), standard_breakdowns(store.encoder, model.key_columns, *own), drift
            )
            for own, drift in zip(test.by_label(test_logits), drifts, strict=True)
        ]
        labels = dict(zip(metrics.labels, found, strict=False))
        notices = setup.data.store.summary.notices
        Diagnostics(notices, main.calibration, importance, main.breakdowns, main.drift, memory, labels).save(
            folder
        )
    page = None
    with _optional("the report"):
        page = write_page(folder / PAGE, model_page(Run.read(folder, format_command), shipped))
    return FitResult(folder, shipped, metrics, baselines, page, memory, settings.dataset)


def _ledger(setup: Setup) -> Ledger:
    store = setup.data.store
    rows = sum(split.rows for split in store.summary.splits.values())
    return ledger_of_log(setup.variants.log, store.encoder, rows)


def _as_model(
    blend: Blend, library: MemberLibrary, settings: FinalFitSettings, setup: Setup
) -> tuple[Model, Store]:
    """Uncalibrated, with its data. That has the wider memory only if a member reads it."""
    members, store = [library.whole(name).stored for name in blend.weights], setup.data.store
    if not all(stored_features(each).is_in(store.encoder.derived.memory) for each in members):
        store = library.validation.data.store
    rate, scales = settings.dataset.negative_rate, [Calibration()] * len(blend.stacks)
    model = Model(store.encoder, members, settings.blocks.types, scales, rate, blend.label_weights)
    model.key_columns, model.usual = (
        settings.dataset.key_columns,
        usual_shares(model.encoder, store.rows("valid")),
    )
    model.open_memory(store.folder)
    return model, store


def _fast_enough(
    blend: Blend, library: MemberLibrary, settings: FinalFitSettings, setup: Setup
) -> tuple[Blend, float | None]:
    """The blend, or as much of it as meets `limits.latency_ms`."""
    if not (limit := settings.limits.latency_ms):
        return blend, None
    columns = library.validation.data.store.encoder.columns
    chunk, _ = next(setup.variants.log.chunks(columns, train_only=True))
    rows = pa.table({name: chunk.part(0, ROWS).columns[name] for name in columns}).to_pylist()
    blends = library.ever_lighter(blend, settings.ensemble, settings.limits)
    models = [
        functools.partial(lambda each: _as_model(each, library, settings, setup)[0], each) for each in blends
    ]
    chosen, latency = within_latency(models, limit, rows, library.folder)
    return blends[chosen], latency


def describing_seconds(seconds: float) -> float:
    """Of a final fit's time, what goes to the columns' importance and the report."""
    return min(max(seconds / 15, 1.0), _MAX_IMPORTANCE_SECONDS) + _PAGE_SECONDS


def _library(data: TrainingData, kept: Kept | None, limits: Limits, scratch: Path) -> MemberLibrary:
    """With the search's members, but for the networks that break the limits."""
    library = MemberLibrary(Validation(data, bool(kept and kept.folded)), scratch)
    if kept:
        library.adopt(kept.folder / SEARCH_FOLDER, (record.trial.name for record in kept.records))
        entries, library.incumbent = library.entries.items(), kept.records[-1].blend
        library.keep(
            [name for name, each in entries if each.stored.kind != NETWORK or limits.allow(each.fitting.cost)]
        )
    return library


@contextlib.contextmanager
def _optional(what: str) -> Iterator[None]:
    """The model is on disk by now, and nothing that only describes it may fail its run."""
    try:
        yield
    except Exception as error:
        log.warning("The model is saved, but %s could not be written: %r", what, error)
