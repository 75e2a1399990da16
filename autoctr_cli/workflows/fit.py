"""`autoctr fit`: search, final fit, baselines and verdict inside one budget."""

import logging
import shlex
import shutil
import time
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from autoctr_cli.config.commands import FinalFitSettings, FitSettings, SearchSettings
from autoctr_cli.config.search import Budget, TimeBudget
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.progress import counting_down
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import TREES
from autoctr_cli.learners.fitting.designs import OtherDesign
from autoctr_cli.model.library import SEARCH_FOLDER
from autoctr_cli.model.model import is_model
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.report.pages.run import CommandFormatter
from autoctr_cli.runs.directory import has_begun, read_config, read_manifest
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.search.final.baselines import BaselineSuite
from autoctr_cli.search.final.builder import scoring_seconds, will_distil
from autoctr_cli.search.final.finalists import MIN_FINAL_SECONDS, FinalistFinder, Finalists
from autoctr_cli.search.joint.loop import RIVAL_SHARE
from autoctr_cli.search.journal import read_records
from autoctr_cli.search.starts import find_start
from autoctr_cli.workflows.delivery import (
    FitResult,
    check_delivery,
    describing_seconds,
    finishing_seconds,
    write_model,
)
from autoctr_cli.workflows.final_fit import (
    given_baselines,
    start_baselines,
    worth_of_memory,
)
from autoctr_cli.workflows.resume import resumable_run, resumed_manifest, run_folder, with_searcher_defaults
from autoctr_cli.workflows.search import NothingFinished, joint_options, search_in
from autoctr_cli.workflows.setup import Setup, training_setup, with_split
from autoctr_cli.workflows.tracking import tracked

log = logging.getLogger(__name__)

_START_UP_SECONDS = 8.0  # what Python and its imports take before and after this module's clock
_SEARCH_SHARE, _MIN_SEARCH_SHARE = 2 / 3, 0.25
_JOINT_SHARE, _DISTILLING_SHARE, _BASELINES_SHARE = 0.85, 0.25, 0.08
_DESCRIBED = 0.5  # of a joint search's time, by which its model's description is sized
_UNTIMED_SECONDS = 600.0  # by which LightGBM plans, where the user set no time


def fit(settings: FitSettings, format_command: CommandFormatter | None = None) -> FitResult:
    settings = with_split(with_searcher_defaults(settings))
    folder = run_folder(settings, "fit")
    _refuse_finished(folder)
    check_delivery(settings)
    with tracked(settings.tracking, folder), training_setup(settings, settings.blocks.types) as setup:
        data, deadline = setup.data, setup.started + settings.budget.seconds - _START_UP_SECONDS
        earlier = _Earlier.read(folder, settings, setup) if settings.resume else _Earlier()
        base = earlier.place(settings.base)
        space = earlier.space or StoredSpace.find(settings.blocks, base, settings.dataset, data)
        start = find_start(data, space.spec(settings.blocks), setup.recipes, settings.limits)
        given = given_baselines(earlier.place(settings.baselines), setup)
        cost_model, timed = setup.workers.cost_model, settings.budget.minutes is not None
        first = start.within(settings.budget.seconds, data, cost_model, setup.recipes).candidate
        if deadline - time.monotonic() < 5:
            raise UserError("budget.minutes leaves no time to train once the data is encoded. Raise it.")
        most = _JOINT_SHARE if settings.is_joint else _SEARCH_SHARE
        spent = min(earlier.seconds, most * (deadline - time.monotonic()))
        deadline -= spent
        with resumable_run(folder, "fit", settings, setup, cost_model=cost_model), counting_down(deadline):
            _refuse_finished(folder)  # another process may have finished it before the lock was taken
            seconds = settings.budget.seconds if timed else _UNTIMED_SECONDS
            memory = worth_of_memory(setup, settings.budget.seconds)
            searched_kinds = _searched_rivals(settings, setup)
            rivals = given or start_baselines(settings, setup, seconds, timed, searched_kinds)
            if settings.is_joint and isinstance(rivals, BaselineSuite):
                rivals.run_rest(_BASELINES_SHARE)
            left = max(deadline - time.monotonic(), 1.0) + spent
            minutes = _search_seconds(left, settings, setup, first) / 60 if timed else None
            budget = earlier.budget or replace(settings.budget, minutes=minutes)
            inner = str(folder / "search")
            resume = inner if earlier.space else None
            searching = _stage(settings, SearchSettings, out=inner, resume=resume, budget=budget, base=base)
            sized = TimeBudget(minutes and minutes * (_DESCRIBED if settings.is_joint else 1))
            final = _stage(settings, FinalFitSettings, budget=sized, base=None)  # its networks hold the base
            try:
                searched = search_in(folder / "search", searching, setup, settings.ensemble).run.folder
                finalists = FinalistFinder(str(searched), final, data, setup.recipes).from_run(cost_model)
            except NothingFinished:
                log.warning(
                    "No trial finished in time, so the model is the starting network. Raise budget.minutes."
                )
                finalists = Finalists([first], False, MIN_FINAL_SECONDS)
            end = deadline if timed else time.monotonic() + finalists.seconds
            result = write_model(folder, final, setup, finalists, rivals, memory, end, format_command)
            shutil.rmtree(Path(inner, SEARCH_FOLDER), ignore_errors=True)  # the model has those it needs
            return result


@dataclass(frozen=True)
class _Earlier:
    """What a fit had done when it was interrupted."""

    started_in: Path = Path()
    space: StoredSpace | None = None  # of its search, if that had begun
    seconds: float = 0.0  # that the search's finished trials took
    budget: Budget | None = None  # the search's, unless the fit's has changed

    @classmethod
    def read(cls, folder: Path, settings: FitSettings, setup: Setup) -> "_Earlier":
        started_in = Path(resumed_manifest(folder, "fit", setup)["started_in"])
        if not has_begun(search := folder / "search"):
            return cls(started_in)
        space = parse(StoredSpace, read_manifest(search, "search")["space"], str(search))
        asked, given = (
            parse(Budget, read_config(run, "fit", "search").get("budget"), str(run))
            for run in (folder, search)
        )
        seconds = max((record.elapsed for record in read_records(search)), default=0.0)
        return cls(started_in, space, seconds, given if asked == settings.budget else None)

    def place(self, path: str | None) -> str | None:
        """A path that was typed in another working directory. Any other value stays as it is."""
        if path is None or path in ("auto", "none") or Path(path).exists():
            return path
        return str(there) if (there := self.started_in / path).exists() else path


def _refuse_finished(folder: Path) -> None:
    if is_model(folder):
        cure = f"To train its networks again: autoctr final-fit run={shlex.quote(str(folder))}"
        raise UserError(f"resume: {folder} is finished, and holds its model. {cure}")


def _search_seconds(left: float, settings: FitSettings, setup: Setup, first: Candidate) -> float:
    """A joint search leaves only what it takes to score, describe and distil its model.

    Any other gets two thirds of the time, or less where the final fit needs more to get through the data.
    """
    data, cost_model = setup.data, setup.workers.cost_model
    left -= finishing_seconds(settings, left)
    if settings.is_joint:
        after = scoring_seconds(cost_model.seconds(data, first, data.held_out_rows), settings.ensemble)
        after += describing_seconds(_DESCRIBED * left)
        after += _DISTILLING_SHARE * left * will_distil(settings.ensemble, setup.recipes, data)
    else:
        after = max((1 - _SEARCH_SHARE) * left, MIN_FINAL_SECONDS, 2.5 * cost_model.seconds(data, first))
    return max(left - after, _MIN_SEARCH_SHARE * left)


def _searched_rivals(settings: FitSettings, setup: Setup) -> set[str]:
    """A trial has one worker's threads. Where whole trees need more, the rival gets all the cores."""
    kinds = set[str](joint_options(settings).members if settings.is_joint else ())
    trees = OtherDesign(TREES, FeatureSet(), {}).on(setup.data)
    slow = sum(each.seconds(setup.data) for each in trees) > RIVAL_SHARE * settings.budget.seconds
    return kinds - {TREES} if slow and setup.workers.count > 1 else kinds


def _stage(settings: FitSettings, cls: Any, **changes: Any) -> Any:
    """The settings of one of the stages."""
    shared = {f.name: getattr(settings, f.name) for f in fields(cls) if hasattr(settings, f.name)}
    return cls(**shared | changes)
