"""`autoctr fit`: search, final fit, baselines and verdict inside one budget."""

import logging
import time
from dataclasses import fields, replace
from typing import Any

from autoctr_cli.config.commands import FinalFitSettings, FitSettings, SearchSettings, TimeBudget
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.progress import Watcher, unwatched
from autoctr_cli.ensemble.finalists import Origin, from_run
from autoctr_cli.report.pages.run import CommandFormatter
from autoctr_cli.runs.directory import choose_folder, how_to_finish, new_run
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.search.starts import find_start
from autoctr_cli.training.data import Workbench
from autoctr_cli.workflows.final_fit import FitResult, deliver, given_baselines
from autoctr_cli.workflows.search import NothingFinished, search
from autoctr_cli.workflows.setup import record_run

log = logging.getLogger(__name__)

_START_UP_SECONDS = 8.0  # what Python and its imports take before and after this module's clock
_SEARCH_SHARE, _MIN_SEARCH_SHARE = 2 / 3, 0.25
_MIN_FINAL_SECONDS = 30.0


def fit(
    settings: FitSettings, watch: Watcher = unwatched, format_command: CommandFormatter | None = None
) -> FitResult:
    settings.worker_count()  # waiting for a cluster's first worker is no part of the budget
    deadline = time.monotonic() + settings.budget.seconds - _START_UP_SECONDS
    folder = choose_folder(settings.out, "fit")
    bench = settings.workbench(settings.blocks.types)
    recipes = settings.recipes().fitted_to(bench.store.encoder)
    outline = StoredSpace.find(settings.blocks, settings.base, settings.dataset, bench).outline(
        settings.blocks
    )
    start = find_start(bench, outline, recipes, settings.limits, settings.budget.seconds)
    fallback = Origin([(start.architectures[0], start.recipes[0])], False, _MIN_FINAL_SECONDS)
    given = given_baselines(settings.baselines, bench)
    if (left := deadline - time.monotonic()) < 5:
        raise UserError("budget.minutes leaves no time to train once the data is encoded. Raise it.")
    timed = settings.budget.minutes is not None
    minutes = _search_seconds(left, bench, fallback) / 60 if timed else None
    searching = _narrowed(
        settings, SearchSettings, out=str(folder / "search"), budget=replace(settings.budget, minutes=minutes)
    )
    unset = dict.fromkeys(("run", "architecture", "base", "trial"))  # the search's networks hold the base
    final = _narrowed(settings, FinalFitSettings, budget=TimeBudget(minutes=minutes), **unset)
    with new_run(folder):
        record_run(folder, "fit", settings, bench.store, {})
        try:
            origin = from_run(search(searching, watch, bench.store).folder, final, bench, recipes)
        except NothingFinished:
            log.warning(
                "No trial finished in time, so the model is the starting network. Raise budget.minutes."
            )
            origin = fallback
        end = deadline if timed else time.monotonic() + origin.seconds
        try:
            return deliver(folder, final, bench, origin, given, end, watch, format_command)
        except KeyboardInterrupt:
            log.warning("The search is kept.%s", how_to_finish(folder))
            raise


def _search_seconds(left: float, bench: Workbench, start: Origin) -> float:
    """Two thirds of the time, or less where the final fit needs more to get through the data."""
    final = max(_MIN_FINAL_SECONDS, 2.5 * bench.nominal_seconds(*start.designs[0]))
    return max(min(_SEARCH_SHARE * left, left - final), _MIN_SEARCH_SHARE * left)


def _narrowed(settings: FitSettings, cls: Any, **changes: Any) -> Any:
    """The settings of one of the stages."""
    return cls(
        **{f.name: changes[f.name] if f.name in changes else getattr(settings, f.name) for f in fields(cls)}
    )
