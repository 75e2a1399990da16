"""`autoctr final-fit`: train a search's result on all the data, write the model and judge it."""

import contextlib
import functools
import logging
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr_cli.blocks.base import Cost
from autoctr_cli.config.commands import FinalFitSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.progress import Watcher, unwatched
from autoctr_cli.data.store.cache import same_rows
from autoctr_cli.ensemble.baselines import Lineup
from autoctr_cli.ensemble.builder import Finale, Order
from autoctr_cli.ensemble.calibration import Calibration, calibrate
from autoctr_cli.ensemble.finalists import Origin, from_architecture, from_run
from autoctr_cli.ensemble.library import Pool
from autoctr_cli.ensemble.model import Model
from autoctr_cli.evaluation.baselines import Baselines, load_baselines, save_baselines
from autoctr_cli.evaluation.diagnostics import (
    Diagnostics,
    calibration_curve,
    data_notices,
    importance_seconds,
    permutation_importance,
)
from autoctr_cli.evaluation.model_metrics import ModelMetrics, write_metrics
from autoctr_cli.evaluation.verdict import judge
from autoctr_cli.model.measure import measure_cost
from autoctr_cli.report.pages.model import model_page
from autoctr_cli.report.pages.run import CommandFormatter, Run
from autoctr_cli.report.render import PAGE, write_page
from autoctr_cli.runs.directory import choose_folder, new_run
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.loop import predict_rows
from autoctr_cli.workflows.setup import record_run

log = logging.getLogger(__name__)

_PAGE_SECONDS = 2.0


@dataclass(frozen=True)
class FitResult:
    folder: Path
    model: Model
    report: ModelMetrics
    baselines: Baselines | None
    page: Path | None  # None if it could not be written


def final_fit(
    settings: FinalFitSettings, watch: Watcher = unwatched, format_command: CommandFormatter | None = None
) -> FitResult:
    if (settings.run is None) == (settings.architecture is None):
        raise UserError(
            "Give either run=DIR, a search or a model, or architecture=FILE or a baseline's name."
        )
    if settings.trial is not None and settings.run is None:
        raise UserError("trial names a trial of a search. Add run=DIR.")
    search = Path(settings.run).expanduser() if settings.run else None
    folder = choose_folder(settings.out, "final-fit", search)
    bench = settings.workbench(settings.blocks.types)
    started, recipes = time.monotonic(), settings.recipes().fitted_to(bench.store.encoder)
    if search:
        origin = from_run(search, settings, bench, recipes)
        if origin.search and not same_rows(origin.search.fingerprint, bench.store.summary.fingerprint):
            log.warning("This is not the data that %s searched. Its result is transferred.", settings.run)
    else:
        origin = from_architecture(settings.architecture or "", settings, bench, recipes)
    minutes = settings.budget.minutes
    given = given_baselines(settings.baselines, bench)
    with new_run(folder, search):
        record_run(folder, "final-fit", settings, bench.store, {"search": plain(origin.search)})
        deadline = started + (60 * minutes if minutes else origin.seconds)
        return deliver(folder, settings, bench, origin, given, deadline, watch, format_command)


def given_baselines(setting: str | None, bench: Workbench) -> Baselines | None:
    """The baselines of an earlier run, if the `baselines` key names one."""
    if setting in (None, "auto", "none"):
        return None
    return load_baselines(Path(setting or "").expanduser(), bench.store)


def deliver(
    folder: Path,
    settings: FinalFitSettings,
    bench: Workbench,
    origin: Origin,
    baselines: Baselines | None,
    deadline: float,
    watch: Watcher,
    format_command: CommandFormatter | None,
) -> FitResult:
    """Train, write and judge the model. The caller holds the lock of `folder`."""
    recipes = settings.recipes().fitted_to(bench.store.encoder)
    notices = data_notices(bench.store)  # now, so that its time comes out of the training's
    allowance = importance_seconds(settings.budget.minutes or origin.seconds / 60)
    reserve = min(allowance + _PAGE_SECONDS, max(deadline - time.monotonic(), 0) / 4)
    order = Order(
        designs=origin.designs,
        retune=origin.retune,
        recipes=recipes,
        block_types=settings.blocks.types,
        ensemble=settings.ensemble,
        limits=settings.limits,
        seed=settings.seed,
        deadline=deadline - reserve,
        patient=settings.budget.minutes is None,
    )
    lineup = Lineup(bench, recipes, settings.seed) if settings.baselines == "auto" else None
    with (
        tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=folder) as scratch,
        contextlib.closing(settings.new_executor()) as executor,
    ):
        pool = Pool(bench, settings.seed, Path(scratch))
        members, shortened = Finale(order, bench, executor, pool, watch).run(lineup)
    baselines = lineup.results if lineup else baselines
    model = Model(
        bench.store.encoder, members, settings.blocks.types, Calibration(), settings.dataset.negative_rate
    )
    report, test_logits = _finish(model, bench, baselines, settings)
    report = replace(report, shortened=shortened)
    model.save(folder)
    if baselines:
        save_baselines(folder, baselines, bench.store)
    write_metrics(folder, report)
    with _optional("the model's diagnostics"):
        curve = calibration_curve(bench.store.rows("test"), test_logits)
        shuffled = permutation_importance(model, bench, settings.scoring_hardware(), allowance, settings.seed)
        Diagnostics(notices, curve, shuffled).save(folder)
    page = None
    with _optional("the report"):
        page = write_page(folder / PAGE, model_page(Run.read(folder, format_command), model))
    return FitResult(folder, model, report, baselines, page)


@contextlib.contextmanager
def _optional(what: str) -> Iterator[None]:
    """The model is on disk by now, and nothing that only describes it may fail its run."""
    try:
        yield
    except Exception as error:
        log.warning("The model is saved, but %s could not be written: %r", what, error)


def _finish(
    model: Model, bench: Workbench, baselines: Baselines | None, settings: FinalFitSettings
) -> tuple[ModelMetrics, np.ndarray]:
    """Calibrate the model and score it as `predict` will run it. The test rows are read last."""
    hardware = settings.scoring_hardware()
    hardware.activate()
    cost = sum(map(measure_cost, model.networks), Cost())
    predict = functools.partial(model.logits, hardware=hardware)
    valid, test = bench.store.rows("valid"), bench.store.rows("test")
    valid_logits = predict_rows(predict, valid)
    if settings.calibrate:
        model.calibration = calibrate(valid.labels, valid_logits, valid.weights)
    test_logits = predict_rows(predict, test)
    report = ModelMetrics(
        valid=valid.score(model.calibration.apply(valid_logits)),
        test=test.score(test_logits),
        macs=cost.macs,
        params=cost.params,
        networks=len(model.networks),
        best_possible_test_logloss=(bench.store.summary.best_logloss or {}).get("test"),
        verdict=judge(test.labels, test_logits, baselines, settings.seed, test.weights)
        if baselines
        else None,
        left_out=tuple(model.left_out),
        negative_rate=model.negative_rate,
    )
    return report, test_logits
