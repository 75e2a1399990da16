"""`autoctr final-fit`: train a search's result on all the data, write the model and judge it."""

import contextlib
import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from autoctr_cli.config.commands import BaselinesSettings, FinalFitSettings, ModelSettings
from autoctr_cli.config.limits import Limits
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import adding_files
from autoctr_cli.core.progress import counting_down
from autoctr_cli.data.features.surprises import usual_shares
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.data.store.cache import same_rows
from autoctr_cli.ensemble.assessment import assess
from autoctr_cli.ensemble.baselines import BaselineSuite, default_baselines
from autoctr_cli.ensemble.builder import EnsembleBuilder
from autoctr_cli.ensemble.calibration import Calibration
from autoctr_cli.ensemble.finalists import FinalistFinder, Finalists, Kept
from autoctr_cli.ensemble.importance import permutation_importance
from autoctr_cli.ensemble.library import SEARCH_FOLDER, MemberLibrary
from autoctr_cli.ensemble.memory_value import memory_scores
from autoctr_cli.ensemble.model import Model
from autoctr_cli.ensemble.validation import Validation
from autoctr_cli.evaluation.baselines import Baselines, load_baselines, save_baselines
from autoctr_cli.evaluation.diagnostics import Diagnostics, MemoryScore, calibration_curve
from autoctr_cli.evaluation.drift import find_drift
from autoctr_cli.evaluation.model_metrics import ModelMetrics, write_metrics
from autoctr_cli.evaluation.segments import standard_breakdowns
from autoctr_cli.evaluation.verdict import judge
from autoctr_cli.members.base import NETWORK
from autoctr_cli.members.derived import stored_features
from autoctr_cli.model.derivation import is_covered
from autoctr_cli.model.hardware import scoring_hardware
from autoctr_cli.report.pages.model import model_page
from autoctr_cli.report.pages.run import CommandFormatter, Run
from autoctr_cli.report.render import PAGE, write_page
from autoctr_cli.runs.directory import MODEL_INDEX, choose_folder, new_run
from autoctr_cli.training.data import TrainingData
from autoctr_cli.workflows.refit import as_refit
from autoctr_cli.workflows.setup import Setup, record_run, training_setup

log = logging.getLogger(__name__)

_PAGE_SECONDS, _MAX_IMPORTANCE_SECONDS = 2.0, 60.0
_SHORTENED_WEIGHT = 0.4  # of the networks that the clock cut short, above which the user is told
_MEMORY_ROWS_A_SECOND = 3000
_LIGHTGBM_TUNING_SHARE = 0.08


@dataclass(frozen=True)
class FitResult:
    """A model that was written, with its scores."""

    folder: Path
    model: Model
    metrics: ModelMetrics
    baselines: Baselines | None
    page: Path | None  # None if it could not be written
    memory: tuple[MemoryScore, ...]


def final_fit(settings: FinalFitSettings, format_command: CommandFormatter | None = None) -> FitResult:
    if (settings.run is None) == (settings.architecture is None):
        raise UserError(
            "Give either run=DIR, a search or a model, or architecture=FILE or a baseline's name."
        )
    if settings.trial is not None and settings.run is None:
        raise UserError("trial names a trial of a search. Add run=DIR.")
    named = settings.run or settings.architecture or ""
    source = Path(named).expanduser() if settings.run else None
    folder = choose_folder(settings.out, "final-fit", source)
    if source:
        settings = replace(settings, dataset=as_refit(settings.dataset, source))
    with training_setup(settings, settings.blocks.types) as setup:
        started, store, workers = time.monotonic(), setup.data.store, setup.workers
        finder = FinalistFinder(named, settings, setup.data, setup.recipes)
        finalists = finder.from_run(workers.cost_model) if source else finder.from_architecture()
        given = given_baselines(settings.baselines, store)
        if finalists.search and not same_rows(finalists.search.fingerprint, store.summary.fingerprint):
            log.warning("This is not the data that %s searched. Its result is transferred.", settings.run)
        timed = settings.budget.minutes is not None
        seconds = 60 * settings.budget.minutes if settings.budget.minutes else finalists.seconds
        with new_run(folder, source), counting_down(started + seconds if timed else math.inf):
            facts = {"search": finalists.search, "cost_model": workers.cost_model}
            record_run(folder, "final-fit", settings, store, workers, **facts)
            memory = worth_of_memory(setup, seconds if timed else math.inf)
            kinds = {record.trial.kind for record in finalists.kept.records} if finalists.kept else ()
            rivals = given or start_baselines(settings, setup, seconds, timed, kinds)
            deadline = (started if timed else time.monotonic()) + seconds
            return write_model(folder, settings, setup, finalists, rivals, memory, deadline, format_command)


def start_baselines(
    settings: ModelSettings, setup: Setup, seconds: float, timed: bool, searched: Collection[str] = ()
) -> BaselineSuite | None:
    """Train LightGBM, so that nothing else can take its time, unless trees are `searched`."""
    if settings.baselines != "auto":
        return None
    names = default_baselines(BaselinesSettings.models)
    suite = BaselineSuite(names, setup.data, setup.recipes, setup.workers, settings.seed, seconds)
    suite.leave_to_search(searched)
    suite.run_lightgbm(_LIGHTGBM_TUNING_SHARE, timed)
    return suite


def worth_of_memory(setup: Setup, seconds: float) -> tuple[MemoryScore, ...]:
    """The kind that the model does not have is measured only where that takes little of the `seconds`."""
    return memory_scores(
        setup.variants, setup.workers, setup.data.train_rows <= _MEMORY_ROWS_A_SECOND * seconds
    )


def given_baselines(setting: str | None, store: Store) -> Baselines | None:
    """The baselines of an earlier run, if the `baselines` key names one."""
    if setting is None or setting in ("auto", "none"):
        return None
    return load_baselines(Path(setting).expanduser(), store)


def write_model(
    folder: Path,
    settings: FinalFitSettings,
    setup: Setup,
    finalists: Finalists,
    rivals: Baselines | BaselineSuite | None,
    memory: tuple[MemoryScore, ...],
    deadline: float,
    format_command: CommandFormatter | None,
) -> FitResult:
    """Train, write and judge the model. The caller holds the lock of `folder`."""
    workers, widening = setup.workers, finalists.widening
    data = replace(setup.data, store=setup.widened(widening.keys, widening.half_lives))
    suite, baselines = (rivals, rivals.results) if isinstance(rivals, BaselineSuite) else (None, rivals)
    drift = find_drift(*data.splits())
    notices = setup.data.store.notices()  # now, so that its time comes out of the training's
    describing, end = describing_seconds(60 * (settings.budget.minutes or finalists.seconds / 60)), deadline
    deadline -= min(describing, max(deadline - time.monotonic(), 0) / 4)
    with (
        TemporaryDirectory(".partial", ".", folder) as scratch,
        contextlib.closing(workers.executor),
        counting_down(end),
    ):
        library = _library(data, finalists.kept, settings.limits, Path(scratch))
        if suite:
            suite.adopt(
                library,
                Counter(each.trial.kind for each in (finalists.kept.records if finalists.kept else ())),
            )
        chosen = EnsembleBuilder(settings, finalists, setup.recipes, library, workers, deadline).build(suite)
    (entries, weights), rate = zip(*chosen, strict=True), settings.dataset.negative_rate
    if all(is_covered(stored_features(each.stored), setup.data.store.encoder) for each in entries):
        data = setup.data
    store = data.store
    model = Model(
        store.encoder, [each.stored for each in entries], settings.blocks.types, Calibration(), rate, weights
    )
    model.key_columns = settings.dataset.key_columns
    model.usual = usual_shares(model.encoder, store.rows("valid"))
    model.open_memory(store.folder)
    # The driver of a cluster of GPUs need not have one.
    hardware = scoring_hardware(replace(settings, device="auto") if settings.device == "cuda" else settings)
    metrics, test_logits, without_networks = assess(model, store, hardware, settings.calibrate, drift)
    test = store.rows("test")
    verdict = judge(test, test_logits, baselines, without_networks) if baselines else None
    cut = sum(
        w for each, w in chosen if each.stored.kind == NETWORK and each.fitting.seconds_needed is not None
    )
    metrics, page = replace(metrics, verdict=verdict, shortened=cut > _SHORTENED_WEIGHT), None
    with adding_files(folder, last=MODEL_INDEX) as draft:
        model.save(draft)
        if baselines:
            save_baselines(draft, baselines, setup.data.store)
        write_metrics(draft, metrics)
    with _optional("the model's diagnostics"):
        left = max(end - time.monotonic(), describing / 2) if settings.budget.minutes else describing
        seconds = min(max(left - _PAGE_SECONDS, 1.0), _MAX_IMPORTANCE_SECONDS)
        importance = permutation_importance(model, data, hardware, seconds, settings.seed)
        segments = standard_breakdowns(store.encoder, model.key_columns, test, test_logits)
        Diagnostics(notices, calibration_curve(test, test_logits), importance, segments, drift, memory).save(
            folder
        )
    with _optional("the report"):
        page = write_page(folder / PAGE, model_page(Run.read(folder, format_command), model))
    return FitResult(folder, model, metrics, baselines, page, memory)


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
