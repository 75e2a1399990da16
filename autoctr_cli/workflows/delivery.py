"""From finalists to a model on disk, with its report.

The steps are in `final_members`, `judging` and `refit_all_rows`. This file puts them in order and writes.
"""

import contextlib
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from autoctr_cli.config.commands import FinalFitSettings, ModelSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.files import adding_files
from autoctr_cli.core.progress import counting_down
from autoctr_cli.evaluation.baselines import Baselines, save_baselines
from autoctr_cli.evaluation.diagnostics import MemoryScore
from autoctr_cli.evaluation.model_metrics import ModelMetrics, write_metrics
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.training_log import ledger_of_log
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import Inputs
from autoctr_cli.model.model import Model
from autoctr_cli.report.pages.model import model_page
from autoctr_cli.report.pages.run import CommandFormatter, Run
from autoctr_cli.report.render import PAGE, write_page
from autoctr_cli.runs.directory import MODEL_INDEX
from autoctr_cli.search.baselines import BaselineSuite
from autoctr_cli.search.final_fit import FinalTime, start_final_fit
from autoctr_cli.search.finalists import Finalists
from autoctr_cli.search.schedule import importance_seconds
from autoctr_cli.serving.export.onnx_check import require_extra
from autoctr_cli.store.arrays import Store
from autoctr_cli.workflows.final_members import gather_members, train_and_blend
from autoctr_cli.workflows.judging import diagnose, judge, with_facts
from autoctr_cli.workflows.refit_all_rows import refit_on_all_rows
from autoctr_cli.workflows.setup import Setup, record_schedule

log = logging.getLogger(__name__)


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
class Groundwork:
    """What a model needs beside its members. It is made before them, and so needs no time kept back.

    Attributes:
        ledger: The impressions of the training log, from `training_ledger`.
        memory: What the memory was measured to add, for the report.
        baselines: Those of an earlier run, or this run's, of which some may still be pending.
    """

    ledger: Ledger
    memory: tuple[MemoryScore, ...]
    baselines: Baselines | BaselineSuite | None


def training_ledger(setup: Setup, store: Store) -> Ledger:
    """Return the ledger by which a model of `store` will recognise its training rows. This reads the log."""
    rows = sum(split.rows for split in store.summary.splits.values())
    return ledger_of_log(setup.variants.log, store.encoder, rows)


def check_delivery(settings: ModelSettings) -> None:
    """Refuse a missing extra that only the delivery would need, before any work is done."""
    if settings.limits.latency_ms:
        require_extra()


def write_model(
    folder: Path,
    settings: FinalFitSettings,
    setup: Setup,
    finalists: Finalists,
    groundwork: Groundwork,
    final_time: FinalTime,
    format_command: CommandFormatter | None,
) -> FitResult:
    """Train what the finalists still need, and then judge, write and describe the model.

    Args:
        folder: Where the model goes. The caller holds its lock.
        settings: The keys of the final fit.
        setup: The data and the workers.
        finalists: What the model is made of.
        groundwork: Its ledger, and what it is compared with.
        final_time: When to be done.
        format_command: Spells the command line that the report shows.
    """
    baselines = groundwork.baselines
    suite = None
    if isinstance(baselines, BaselineSuite):
        suite = baselines
        baselines = suite.results
    with (
        TemporaryDirectory(".partial", ".", folder) as scratch,
        contextlib.closing(setup.workers.executor),
        counting_down(final_time.end),
    ):
        fit = gather_members(settings, setup, finalists, suite, Path(scratch))
        state = start_final_fit(fit, suite, final_time)
        record_schedule(folder, state.schedule)
        blend = train_and_blend(state, suite)
        judged = judge(blend, fit, setup, groundwork.ledger, baselines)
        model = judged.model
        if _needs_new_ledger(model, setup.data.store):
            model.ledger = training_ledger(setup, judged.data.store)
        metrics = judged.metrics
        if settings.refit:
            deadline = final_time.end - state.schedule.reserves.describing if fit.is_timed else math.inf
            teacher = state.teacher_of(judged.blend)
            model, refitted_weight = refit_on_all_rows(folder, judged, teacher, fit, setup, deadline)
            metrics = with_facts(metrics, refit=refitted_weight)
    with adding_files(folder, last=MODEL_INDEX) as draft:
        model.save(draft)
        if baselines:
            save_baselines(draft, baselines, setup.data.store)
        write_metrics(draft, metrics)
    with _optional("the model's diagnostics"):
        seconds_left = final_time.seconds_left if fit.is_timed else None
        seconds = importance_seconds(final_time.planned_seconds, seconds_left)
        diagnose(judged, setup, groundwork.memory, finalists.search_folder, seconds, settings.seed).save(
            folder
        )
    page = None
    with _optional("the report"):
        page = write_page(folder / PAGE, model_page(Run.read(folder, format_command), model))
    return FitResult(folder, model, metrics, baselines, page, groundwork.memory, settings.dataset)


def _needs_new_ledger(model: Model, first_store: Store) -> bool:
    """Tell whether the model's memory has outgrown the ledger that was built before the search."""
    if set(model.encoder.columns) - set(first_store.encoder.columns):  # a ledger goes by the rows' columns
        return True
    design = model.encoder.derived.kept_memory
    first_design = first_store.encoder.derived.memory
    if _time_and_inputs(design) == _time_and_inputs(first_design):
        return False
    # It also goes by the memory's time and keys. To credit a late outcome, it remembers the cells that the
    # memory reads of each impression.
    return bool(design and design.added) or bool(model.ledger.remembered)


def _time_and_inputs(design: MemoryDesign | None) -> tuple[str | None, Inputs] | None:
    return (design.time, design.inputs) if design else None


@contextlib.contextmanager
def _optional(what: str) -> Iterator[None]:
    """Turn an error into a warning. The model is on disk by now, and describing it must not fail the run."""
    try:
        yield
    except Exception as error:
        log.warning("The model is saved, but %s could not be written: %r", what, error)
