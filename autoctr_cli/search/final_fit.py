"""What a final fit is asked to do, and its state. `proposers.finalists` has the trials that it runs."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass

from autoctr_cli.config.commands import FinalFitSettings
from autoctr_cli.core.errors import UserError
from autoctr_cli.executors.workers import Workers
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.model.blend import Blend
from autoctr_cli.model.library import MemberLibrary
from autoctr_cli.model.student import MAX_TEACHING_ROWS, TEACHERS
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search.baselines import BaselineSuite
from autoctr_cli.search.finalists import Finalists
from autoctr_cli.search.schedule import NetworkTimes, Schedule, final_fit_schedule
from autoctr_cli.search.state import RunState

_NETWORKS_PER_PLACE = 1.5  # that are trained for each place in the ensemble, so that the blend has a choice


@dataclass(frozen=True)
class FinalTime:
    """The time of a final fit. Unless the user has set `budget.minutes`, it is only a guide.

    Attributes:
        end: The moment, on `time.monotonic()`, by which the model should be written and described.
        planned_seconds: The final fit's whole time, by which the description of the model is sized.
    """

    end: float
    planned_seconds: float

    @classmethod
    def from_now(cls, seconds: float) -> "FinalTime":
        """Return the time of a final fit that begins now."""
        return cls(time.monotonic() + seconds, seconds)

    @property
    def seconds_left(self) -> float:
        """The seconds until `end`, which are negative once it has passed."""
        return self.end - time.monotonic()


@dataclass(frozen=True)
class FinalFit:
    """What a final fit is asked to do.

    Attributes:
        settings: The command's keys.
        finalists: What to train.
        recipes: The hyperparameters that are pinned, and those that may be tuned.
        library: The members so far, which the new ones join.
        workers: What the trials run on.
    """

    settings: FinalFitSettings
    finalists: Finalists
    recipes: RecipeSpace
    library: MemberLibrary
    workers: Workers

    @property
    def data(self) -> TrainingData:
        """All the training rows."""
        return self.library.validation.data

    @property
    def is_timed(self) -> bool:
        """Whether the user has set a time."""
        return self.settings.budget.minutes is not None

    @property
    def has_network(self) -> bool:
        """Whether the library has a network, without which there is no model."""
        return bool(self.library.ranked(NETWORK))

    @property
    def distils(self) -> bool:
        """Whether the members only teach the model's one network."""
        return will_distil(self.settings.ensemble, self.recipes, self.data)

    @functools.cached_property
    def networks_wanted(self) -> int:
        """The number of networks to train. Beside a search's fully trained ones, only better ones count."""
        searched = self.finalists.searched
        if searched and searched.fully_trained.intersection(self.library.ranked(NETWORK)):
            return searched.late_leaders
        return TEACHERS if self.distils else int(_NETWORKS_PER_PLACE * self.settings.ensemble)

    @property
    def tunes(self) -> bool:
        """Whether a recipe has to be found before the networks are trained."""
        return bool(self.finalists.needs_tuning and self.recipes.free and self.networks_wanted)

    def within_limits(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return the candidates that meet the limits, under a lighter recipe if theirs is only a guess."""
        limits = self.settings.limits
        allowed = []
        costs = []
        for architecture, recipe in candidates:
            for lighter in self.recipes.lighter(recipe) if self.finalists.needs_tuning else [recipe]:
                costs.append(self.data.final_cost(architecture, lighter))
                if limits.allow(costs[-1]):
                    allowed.append(Candidate(architecture, lighter))
                    break
        if not allowed:
            raise UserError(f"No finalist meets the limits on the full data. {limits.advice_to_raise(costs)}")
        return list(dict.fromkeys(allowed))


class FinalState(RunState):
    """The state of a final fit.

    Attributes:
        fit: What it is asked to do.
        candidates: The networks to train, the best first. Tuning gives them its best recipe so far.
        pace: The real seconds that members have lately taken for each planned one.
        cause: Why there is no network, if it ends without one.
        teacher: The blend that its students learn from, once they have begun.
    """

    def __init__(self, fit: FinalFit, candidates: list[Candidate], final_schedule: Schedule) -> None:
        super().__init__(final_schedule, fit.settings.seed)
        self.fit = fit
        self.candidates = candidates
        self.pace = 1.0
        self.cause = "the time ran out. Raise budget.minutes"
        self.teacher: Blend | None = None

    @property
    def needs_first_network(self) -> bool:
        """Whether no network has been trained, and none is being trained."""
        is_training = any(trial.stage == "final" and trial.kind == NETWORK for trial in self.running)
        return not (self.fit.has_network or is_training)

    def teacher_of(self, blend: Blend) -> Blend | None:
        """Return the blend that taught this one's network, or None if that is no student."""
        students = {record.trial.name for record in self.records if record.trial.stage == "student"}
        return self.teacher if students.intersection(blend.weights) else None


def start_final_fit(fit: FinalFit, suite: BaselineSuite | None, final_time: FinalTime) -> FinalState:
    """Return the state with which a final fit begins, which has its schedule.

    Args:
        fit: What to train.
        suite: The baselines, of which any that are pending are trained beside the finalists.
        final_time: When it should end.
    """
    candidates = fit.within_limits(fit.finalists.candidates)
    schedule = final_fit_schedule(
        fit.settings,
        final_time.seconds_left,
        final_time.planned_seconds,
        network_times(candidates[0], fit.data, fit.workers.cost_model),
        is_timed=fit.is_timed,
        workers=fit.workers.executor.workers,
        tunes=fit.tunes,
        distils=fit.distils,
        has_baselines=bool(suite and suite.pending),
    )
    return FinalState(fit, candidates, schedule)


def network_times(candidate: Candidate, data: TrainingData, cost_model: CostModel) -> NetworkTimes:
    """Return what a network takes on this data by the cost model."""
    return NetworkTimes(
        cost_model.seconds(data, candidate), cost_model.seconds(data, candidate, data.held_out_rows)
    )


def will_distil(size: int, recipes: RecipeSpace, data: TrainingData) -> bool:
    """Tell whether a model of `size` networks is distilled. A student needs a recipe of its own."""
    return size == 1 and bool(recipes.free) and data.train_rows <= MAX_TEACHING_ROWS
