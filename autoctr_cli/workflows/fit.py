"""`autoctr fit`: the baselines, a search, the model and its verdict, inside one budget.

`search.schedule` shows how the minutes are divided among these steps.
"""

import logging
import math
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
from autoctr_cli.search.final_fit import FinalTime, network_times, will_distil
from autoctr_cli.search.finalists import FinalistFinder, Finalists
from autoctr_cli.search.journal import read_records
from autoctr_cli.search.loop import run_list
from autoctr_cli.search.proposers.baselines import OtherBaselines
from autoctr_cli.search.starts import find_start
from autoctr_cli.search.state import RunState
from autoctr_cli.workflows.delivery import FitResult, Groundwork, check_delivery, training_ledger, write_model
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
        with run, counting_down(plan.clock.deadline):
            _refuse_finished(folder)  # another process may have finished it before the lock was taken
            groundwork = Groundwork(
                training_ledger(setup, setup.data.store),
                worth_of_memory(setup, settings.budget.seconds),
                plan.given_baselines or _train_baselines(folder, settings, setup),
            )
            # The search's networks hold the base already.
            final_settings = _settings_of_step(
                FinalFitSettings, settings, budget=TimeBudget(settings.budget.minutes), base=None
            )
            search_minutes, reserves = plan.clock.divide(groundwork.baselines)
            finalists = _search(folder, settings, final_settings, setup, plan, search_minutes, reserves)
            final_time = plan.clock.final_time(search_minutes, finalists)
            result = write_model(
                folder, final_settings, setup, finalists, groundwork, final_time, format_command
            )
            # The model has copies of the members that it needs.
            shutil.rmtree(folder / _SEARCH / SEARCH_FOLDER, ignore_errors=True)
            return result


@dataclass(frozen=True)
class _Interrupted:
    """What a fit had done when it was interrupted. The defaults stand for a new fit."""

    started_in: Path = Path()  # its working directory
    space: StoredSpace | None = None  # of its search, if that had begun
    seconds: float = 0.0  # that the search's finished trials took
    budget: Budget | None = None  # the search's own, unless a key that sizes it has changed since

    @classmethod
    def read(cls, folder: Path, settings: FitSettings, setup: Setup) -> "_Interrupted":
        started_in = Path(resumed_manifest(folder, "fit", setup)["started_in"])
        search = folder / _SEARCH
        if not can_be_resumed(search):
            return cls(started_in)
        space = parse(StoredSpace, read_manifest(search, "search")["space"], str(search))
        earlier = parse(FitSettings, read_config(folder, "fit"), str(folder))
        search_budget = parse(Budget, read_config(search, "search").get("budget"), str(search))
        seconds = max((record.elapsed for record in read_records(search)), default=0.0)
        # Under its old budget, the search goes on to the very trials that it would have made.
        is_sized_alike = _keys_that_size_the_search(earlier) == _keys_that_size_the_search(settings)
        return cls(started_in, space, seconds, search_budget if is_sized_alike else None)

    def locate(self, value: str | None) -> str | None:
        """Return a path that was typed in the earlier working directory. Any other value stays as it is."""
        if value is None or value in ("auto", "none") or Path(value).exists():
            return value
        path = self.started_in / value
        return str(path) if path.exists() else value


def _keys_that_size_the_search(settings: FitSettings) -> tuple[object, ...]:
    """Return those of the keys that may change on resume which decide how much time the search gets."""
    return settings.budget, settings.ensemble, settings.refit, settings.limits.latency_ms


class _Clock:
    """A fit's time, which it divides between the search and the steps after it.

    Args:
        settings: The fit's keys.
        setup: The data, the workers, and the moment at which the command began.
        network: A typical network of the model, by which the later steps are sized.
        searched_seconds: What the search has taken before an interruption.

    Attributes:
        deadline: When the command should end, on `time.monotonic()`. It is infinite without a time limit.
    """

    def __init__(
        self, settings: FitSettings, setup: Setup, network: Candidate, searched_seconds: float
    ) -> None:
        self._settings = settings
        self._distils = will_distil(settings.ensemble, setup.recipes, setup.data)
        self._times = network_times(network, setup.data, setup.workers.cost_model)
        self._charged_seconds = 0.0  # of the searched seconds, which count towards the budget
        self.deadline = math.inf
        if settings.budget.minutes is None:
            return
        end_of_budget = setup.started + settings.budget.seconds - schedule.START_UP_SECONDS
        seconds = end_of_budget - time.monotonic()
        if seconds < schedule.MIN_TRAINING_SECONDS:
            raise UserError("budget.minutes leaves no time to train once the data is encoded. Raise it.")
        self._charged_seconds = schedule.charged_search_seconds(
            searched_seconds, seconds, settings.is_joint, self._reserves(seconds)
        )
        self.deadline = end_of_budget - self._charged_seconds

    def divide(self, baselines: Baselines | BaselineSuite | None) -> tuple[float | None, schedule.Reserves]:
        """Return the search's minutes, with those before an interruption, and what is kept for after it."""
        if self._settings.budget.minutes is None:
            return None, schedule.NO_RESERVES
        seconds = max(self.deadline - time.monotonic(), 1.0) + self._charged_seconds
        reserves = self._reserves(seconds)
        if isinstance(baselines, BaselineSuite):
            # However little time is left, the search keeps half of it.
            kept_back = min(baselines.seconds_after_search, (seconds - reserves.total) / 2)
            reserves = replace(reserves, final_fit=reserves.final_fit + kept_back)
        return (seconds - reserves.total) / 60, reserves

    def final_time(self, search_minutes: float | None, finalists: Finalists) -> FinalTime:
        """Return the time of the final fit, which begins now, after a search that had so many minutes."""
        if search_minutes is None:
            return FinalTime.from_now(finalists.seconds)
        planned_seconds = schedule.planned_final_seconds(60 * search_minutes, self._settings.is_joint)
        return FinalTime(self.deadline, planned_seconds)

    def _reserves(self, seconds: float) -> schedule.Reserves:
        settings = self._settings
        return schedule.search_reserves(settings, seconds, settings.is_joint, self._distils, self._times)


@dataclass(frozen=True)
class _Plan:
    """What a fit works out before it makes its run, so that a mistake in the keys leaves no folder behind."""

    interrupted: _Interrupted
    first_network: Candidate  # which becomes the model if no trial finishes
    given_baselines: Baselines | None
    clock: _Clock


def _make_plan(folder: Path, settings: FitSettings, setup: Setup) -> _Plan:
    data = setup.data
    interrupted = _Interrupted.read(folder, settings, setup) if settings.resume else _Interrupted()
    base = interrupted.locate(settings.base)
    space = interrupted.space or StoredSpace.find(settings.blocks, base, settings.dataset, data)
    start = find_start(data, space.spec(settings.blocks), setup.recipes, settings.limits)
    baselines = given_baselines(interrupted.locate(settings.baselines), setup)
    first = start.within(settings.budget.seconds, data, setup.workers.cost_model, setup.recipes).candidate
    return _Plan(interrupted, first, baselines, _Clock(settings, setup, first, interrupted.seconds))


def _train_baselines(folder: Path, settings: FitSettings, setup: Setup) -> BaselineSuite | None:
    """Train the baselines that come before the search. Only those that build on it come after it."""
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
    folder: Path,
    settings: FitSettings,
    final_settings: FinalFitSettings,
    setup: Setup,
    plan: _Plan,
    minutes: float | None,
    reserves: schedule.Reserves,
) -> Finalists:
    """Search for so many `minutes` in all, and return what the final fit starts from."""
    search_folder = folder / _SEARCH
    search_settings = _settings_of_step(
        SearchSettings,
        settings,
        out=str(search_folder),
        resume=str(search_folder) if plan.interrupted.space else None,
        budget=plan.interrupted.budget or replace(settings.budget, minutes=minutes),
        base=plan.interrupted.locate(settings.base),
    )
    try:
        result = search_in(search_folder, search_settings, setup, settings.ensemble, reserves)
    except NothingFinished:
        log.warning("No trial finished in time, so the model is the starting network. Raise budget.minutes.")
        return Finalists([plan.first_network], False, schedule.MIN_FINAL_SECONDS)
    record_schedule(folder, result.schedule)
    finder = FinalistFinder(str(search_folder), final_settings, setup.data, setup.recipes)
    return finder.from_run(setup.workers.cost_model)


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
