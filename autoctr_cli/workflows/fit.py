"""`autoctr fit`: search, final fit, baselines and verdict inside one budget."""

import logging
import time
from dataclasses import fields, replace
from typing import Any

from autoctr_cli.config.commands import FinalFitSettings, FitSettings, SearchSettings
from autoctr_cli.config.search import TimeBudget
from autoctr_cli.core.errors import UserError
from autoctr_cli.ensemble.finalists import MIN_FINAL_SECONDS, FinalistFinder, Finalists
from autoctr_cli.report.pages.run import CommandFormatter
from autoctr_cli.runs.directory import choose_folder, how_to_finish, new_run
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.search.starts import find_start
from autoctr_cli.workflows.final_fit import (
    FitResult,
    given_baselines,
    start_baselines,
    worth_of_memory,
    write_model,
)
from autoctr_cli.workflows.resume import with_searcher_defaults
from autoctr_cli.workflows.search import NothingFinished, search_in
from autoctr_cli.workflows.setup import record_run, training_setup

log = logging.getLogger(__name__)

_START_UP_SECONDS = 8.0  # what Python and its imports take before and after this module's clock
_SEARCH_SHARE, _MIN_SEARCH_SHARE = 2 / 3, 0.25
_UNTIMED_SECONDS = 600.0  # by which LightGBM plans, where the user set no time


def fit(settings: FitSettings, format_command: CommandFormatter | None = None) -> FitResult:
    folder, settings = choose_folder(settings.out, "fit"), with_searcher_defaults(settings)
    with training_setup(settings, settings.blocks.types) as setup:
        data, deadline = setup.data, setup.started + settings.budget.seconds - _START_UP_SECONDS
        spec = StoredSpace.find(settings.blocks, settings.base, settings.dataset, data).spec(settings.blocks)
        start = find_start(data, spec, setup.recipes, settings.limits)
        given = given_baselines(settings.baselines, data.store)
        cost_model, timed = setup.workers.cost_model, settings.budget.minutes is not None
        first = start.within(settings.budget.seconds, data, cost_model, setup.recipes).candidate
        if deadline - time.monotonic() < 5:
            raise UserError("budget.minutes leaves no time to train once the data is encoded. Raise it.")
        with new_run(folder):
            record_run(folder, "fit", settings, data.store, setup.workers, cost_model=cost_model)
            seconds = settings.budget.seconds if timed else _UNTIMED_SECONDS
            memory = worth_of_memory(setup, settings.budget.seconds)
            rivals = given or start_baselines(settings, setup, seconds, timed)
            left = max(deadline - time.monotonic(), 1.0)
            minutes = _search_seconds(left, cost_model.seconds(data, first)) / 60 if timed else None
            budget = replace(settings.budget, minutes=minutes)
            searching = _stage(settings, SearchSettings, out=str(folder / "search"), budget=budget)
            # The search's networks hold the base already.
            final = _stage(settings, FinalFitSettings, budget=TimeBudget(minutes), base=None)
            try:
                searched = search_in(folder / "search", searching, setup).run.folder
                finalists = FinalistFinder(str(searched), final, data, setup.recipes).from_run(cost_model)
            except NothingFinished:
                log.warning(
                    "No trial finished in time, so the model is the starting network. Raise budget.minutes."
                )
                finalists = Finalists([first], False, MIN_FINAL_SECONDS)
            try:
                end = deadline if timed else time.monotonic() + finalists.seconds
                return write_model(folder, final, setup, finalists, rivals, memory, end, format_command)
            except KeyboardInterrupt:
                log.warning("The search is kept.%s", how_to_finish(folder))
                raise


def _search_seconds(left: float, first_network: float) -> float:
    """Two thirds of the time, or less where the final fit needs more to get through the data."""
    final = max(MIN_FINAL_SECONDS, 2.5 * first_network)
    return max(min(_SEARCH_SHARE * left, left - final), _MIN_SEARCH_SHARE * left)


def _stage(settings: FitSettings, cls: Any, **changes: Any) -> Any:
    """The settings of one of the stages."""
    shared = {f.name: getattr(settings, f.name) for f in fields(cls) if hasattr(settings, f.name)}
    return cls(**shared | changes)
