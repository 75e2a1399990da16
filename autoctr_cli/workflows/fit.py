"""`autoctr fit`: the baselines, a search, the model and its verdict, inside one budget.

`search.schedule` shows how the minutes are divided among these steps.
"""

import logging
import shlex
import shutil
import time
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from autoctr_cli.config.commands import FinalFitSettings, FitSettings, SearchSettings
from autoctr_cli.config.search import Budget, TimeBudget
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.progress import counting_down
from autoctr_cli.evaluation.baselines import Baselines
from autoctr_cli.learners.base import TREES
from autoctr_cli.learners.fitting.trees import TreeLearner
from autoctr_cli.model.library import SEARCH_FOLDER
from autoctr_cli.model.model import is_model
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.report.pages.run import CommandFormatter
from autoctr_cli.runs.directory import can_be_resumed, read_config, read_manifest
from autoctr_cli.search import schedule
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.search.baselines import BaselineSuite
from autoctr_cli.search.final_fit import network_times
from autoctr_cli.search.finalists import FinalistFinder, Finalists
from autoctr_cli.search.journal import read_records
from autoctr_cli.search.loop import run_list
from autoctr_cli.search.proposers.baselines import OtherBaselines
from autoctr_cli.search.proposers.finalists import will_distil
from autoctr_cli.search.starts import find_start
from autoctr_cli.search.state import RunState
from autoctr_cli.workflows.delivery import FitResult, check_delivery, write_model
from autoctr_cli.workflows.final_fit import given_baselines, start_baselines, worth_of_memory
from autoctr_cli.workflows.resume import resumable_run, resumed_manifest, run_folder, with_searcher_defaults
from autoctr_cli.workflows.search import NothingFinished, joint_options, search_in
from autoctr_cli.workflows.setup import Setup, record_schedule, training_setup, with_split
from autoctr_cli.workflows.tracking import tracked

log = logging.getLogger(__name__)

_Settings = TypeVar("_Settings", SearchSettings, FinalFitSettings)
_SEARCH = "search"  # the folder of a fit's search, inside its own


def fit(settings: FitSettings, format_command: CommandFormatter | None = None) -> FitResult:
    """Run the `fit` command. `format_command` spells the command line that the report shows."""
    settings = with_split(with_searcher_defaults(settings))
    folder = run_folder(settings, "fit")
    _refuse_finished(folder)
    check_delivery(settings)
    with tracked(settings.tracking, folder), training_setup(settings, settings.blocks.types) as setup:
        plan = _make_plan(folder, settings, setup)
        run = resumable_run(folder, "fit", settings, setup, cost_model=setup.workers.cost_model)
        with run, counting_down(plan.deadline):
            _refuse_finished(folder)  # another process may have finished it before the lock was taken
            memory = worth_of_memory(setup, settings.budget.seconds)
            baselines = plan.given_baselines or _train_baselines(folder, settings, setup)
            finalists, final_settings = _search(folder, settings, setup, plan)
            end = plan.deadline if settings.budget.minutes else time.monotonic() + finalists.seconds
            result = write_model(
                folder, final_settings, setup, finalists, baselines, memory, end, format_command
            )
            shutil.rmtree(
                folder / _SEARCH / SEARCH_FOLDER, ignore_errors=True
            )  # the model has those it needs
            return result


@dataclass(frozen=True)
class _Interrupted:
    """What a fit had done when it was interrupted. The defaults stand for a new fit."""

    started_in: Path = Path()  # its working directory
    space: StoredSpace | None = None  # of its search, if that had begun
    seconds: float = 0.0  # that the search's finished trials took
    budget: Budget | None = None  # the search's own, unless the fit's has changed since

    @classmethod
    def read(cls, folder: Path, settings: FitSettings, setup: Setup) -> "_Interrupted":
        started_in = Path(resumed_manifest(folder, "fit", setup)["started_in"])
        search = folder / _SEARCH
        if not can_be_resumed(search):
            return cls(started_in)
        space = parse(StoredSpace, read_manifest(search, "search")["space"], str(search))
        fit_budget = parse(Budget, read_config(folder, "fit").get("budget"), str(folder))
        search_budget = parse(Budget, read_config(search, "search").get("budget"), str(search))
        seconds = max((record.elapsed for record in read_records(search)), default=0.0)
        return cls(started_in, space, seconds, search_budget if fit_budget == settings.budget else None)

    def locate(self, value: str | None) -> str | None:
        """Return a path that was typed in the earlier working directory. Any other value stays as it is."""
        if value is None or value in ("auto", "none") or Path(value).exists():
            return value
        path = self.started_in / value
        return str(path) if path.exists() else value


@dataclass(frozen=True)
class _Plan:
    """What a fit works out before it makes its run, so that a mistake in the keys leaves no folder behind."""

    interrupted: _Interrupted
    first_network: Candidate  # by which the time after the search is sized
    given_baselines: Baselines | None
    charged_seconds: float  # of an interrupted search, which count towards the budget
    deadline: float  # on `time.monotonic()`; infinite without a time limit


def _make_plan(folder: Path, settings: FitSettings, setup: Setup) -> _Plan:
    data = setup.data
    interrupted = _Interrupted.read(folder, settings, setup) if settings.resume else _Interrupted()
    base = interrupted.locate(settings.base)
    space = interrupted.space or StoredSpace.find(settings.blocks, base, settings.dataset, data)
    start = find_start(data, space.spec(settings.blocks), setup.recipes, settings.limits)
    baselines = given_baselines(interrupted.locate(settings.baselines), setup)
    first = start.within(settings.budget.seconds, data, setup.workers.cost_model, setup.recipes).candidate
    deadline = setup.started + settings.budget.seconds - schedule.START_UP_SECONDS
    seconds_left = deadline - time.monotonic()
    if seconds_left < schedule.MIN_TRAINING_SECONDS:
        raise UserError("budget.minutes leaves no time to train once the data is encoded. Raise it.")
    charged = schedule.charged_search_seconds(interrupted.seconds, seconds_left, settings.is_joint)
    return _Plan(interrupted, first, baselines, charged, deadline - charged)


def _train_baselines(folder: Path, settings: FitSettings, setup: Setup) -> BaselineSuite | None:
    """Train the baselines that come before the search. The default search leaves no time for any after it."""
    is_timed = settings.budget.minutes is not None
    seconds = settings.budget.seconds if is_timed else schedule.UNTIMED_SECONDS
    suite = start_baselines(
        folder, settings, setup, seconds, is_timed, _kinds_left_to_search(settings, setup)
    )
    if suite and settings.is_joint:
        early = schedule.early_baselines_schedule(seconds)
        record_schedule(folder, early)
        run_list(setup.workers.executor, RunState(early, settings.seed), OtherBaselines(suite, early.name))
        suite.pending.clear()
    return suite


def _search(
    folder: Path, settings: FitSettings, setup: Setup, plan: _Plan
) -> tuple[Finalists, FinalFitSettings]:
    """Search for the time that the later steps can spare. Return the result and its final fit's keys."""
    minutes, reserves = _search_time(settings, setup, plan)
    search_folder = folder / _SEARCH
    search_settings = _settings_of_step(
        SearchSettings,
        settings,
        out=str(search_folder),
        resume=str(search_folder) if plan.interrupted.space else None,
        budget=plan.interrupted.budget or replace(settings.budget, minutes=minutes),
        base=plan.interrupted.locate(settings.base),
    )
    final_budget = TimeBudget(minutes and schedule.final_fit_minutes(minutes, settings.is_joint))
    # The search's networks hold the base already.
    final_settings = _settings_of_step(FinalFitSettings, settings, budget=final_budget, base=None)
    try:
        result = search_in(search_folder, search_settings, setup, settings.ensemble, reserves)
    except NothingFinished:
        log.warning("No trial finished in time, so the model is the starting network. Raise budget.minutes.")
        return Finalists([plan.first_network], False, schedule.MIN_FINAL_SECONDS), final_settings
    record_schedule(folder, result.schedule)
    finder = FinalistFinder(str(search_folder), final_settings, setup.data, setup.recipes)
    return finder.from_run(setup.workers.cost_model), final_settings


def _search_time(settings: FitSettings, setup: Setup, plan: _Plan) -> tuple[float | None, schedule.Reserves]:
    """Return the search's minutes, with those before an interruption, and what is kept back for after it."""
    if settings.budget.minutes is None:
        return None, schedule.NO_RESERVES
    seconds = max(plan.deadline - time.monotonic(), 1.0) + plan.charged_seconds
    distils = will_distil(settings.ensemble, setup.recipes, setup.data)
    times = network_times(plan.first_network, setup.data, setup.workers.cost_model)
    reserves = schedule.search_reserves(settings, seconds, settings.is_joint, distils, times)
    return (seconds - reserves.total) / 60, reserves


def _kinds_left_to_search(settings: FitSettings, setup: Setup) -> set[str]:
    """Return the kinds of member whose best in the search stands in for a baseline.

    A trial has one worker's threads. Where whole trees need more, LightGBM is trained apart, on all of them.
    """
    options = joint_options(settings)
    kinds = set[str](options.members if options else ())
    labels = setup.data.store.encoder.member_labels
    tree_seconds = sum(
        TreeLearner(label=label).seconds(setup.data, setup.workers.cost_model) for label in labels
    )
    if tree_seconds > schedule.required_trees_seconds(settings.budget) and setup.workers.count > 1:
        kinds.discard(TREES)
    return kinds


def _settings_of_step(cls: type[_Settings], settings: FitSettings, **changes: Any) -> _Settings:
    """Return the settings of the search or of the final fit, with the keys that they share with the fit."""
    shared = {
        field.name: getattr(settings, field.name) for field in fields(cls) if hasattr(settings, field.name)
    }
    return cls(**shared | changes)


def _refuse_finished(folder: Path) -> None:
    if is_model(folder):
        advice = f"To train its networks again: autoctr final-fit run={shlex.quote(str(folder))}"
        raise UserError(f"resume: {folder} is finished, and holds its model. {advice}")
