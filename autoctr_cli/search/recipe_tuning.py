"""Tune the recipe of one given architecture: for a final fit, or for a baseline network."""

import time
from dataclasses import dataclass

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import RunError
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.learners.base import FittedMember
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.fitting.network import NetworkLearner
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import Diverged
from autoctr_cli.nn.training.recipe_space import RecipeSpace, rescale_recipe
from autoctr_cli.search import schedule
from autoctr_cli.search.fidelity import MIN_SUBSAMPLE_ROWS, affordable_rows
from autoctr_cli.search.searchers.tuner import RecipeResult, propose_recipe
from autoctr_cli.search.starts import StartingPoint

_FEW_RECIPES = 3  # a baseline network that has no time for so many would be a straw man
_SCORING_PASS = 0.5  # to score a row, against training on it


class RecipeTuner:
    """Proposes recipes for one architecture, one at a time, on as many rows as `seconds` allow.

    Attributes:
        data: The rows for its trials, which are a subsample of a large log.
        tried: The results so far.

    Example::

        tuner = RecipeTuner(architecture, recipes, Limits(), cost_model, data, seed=0, seconds=60)
        while recipe := tuner.ask(deadline - time.monotonic(), rng):
            tuner.tell(recipe, validation_logloss(architecture, recipe, tuner.data))
    """

    def __init__(
        self,
        architecture: Architecture,
        recipes: RecipeSpace,
        limits: Limits,
        cost_model: CostModel,
        whole: TrainingData,
        seed: int,
        seconds: float,
    ) -> None:
        self._architecture = architecture
        self._recipes = recipes
        self._limits = limits
        self._cost_model = cost_model
        self._all_rows = whole.train_rows
        self._trial_seconds = seconds / schedule.MIN_TUNING_TRIALS
        first = Candidate(architecture, recipes.portfolio(whole.train_rows)[0])
        self.data = whole.subsample(affordable_rows(whole, cost_model, first, self._trial_seconds), seed)
        self.tried: list[RecipeResult] = []
        portfolio = [
            next(filter(self._is_within_limits, recipes.lighter(recipe)), recipe)
            for recipe in recipes.portfolio(self.data.train_rows)
        ]
        start = StartingPoint([architecture], portfolio)
        self._starts = start.within(self._trial_seconds, self.data, cost_model, recipes).recipes

    @property
    def best(self) -> RecipeResult | None:
        """The result with the lowest logloss, or None while no trial has succeeded."""
        scored = (result for result in self.tried if result.loss is not None)
        return min(scored, key=lambda result: result.loss or 0.0, default=None)

    def ask(self, seconds_left: float, rng: np.random.Generator) -> Recipe | None:
        """Return the next recipe, or None if tuning is over. Until one has succeeded, time is no object."""
        if len(self.tried) >= schedule.MAX_TUNING_TRIALS:
            return None
        most = min(seconds_left, schedule.LONG_TRIAL * self._trial_seconds)
        has_result = self.best is not None

        def is_affordable(recipe: Recipe) -> bool:
            seconds = self._cost_model.seconds(self.data, Candidate(self._architecture, recipe))
            return self._is_within_limits(recipe) and (seconds <= most or not has_result)

        return propose_recipe(self._recipes, self._starts, self.tried, (), is_affordable, rng)

    def tell(self, recipe: Recipe, loss: float | None) -> None:
        """Take in a recipe's validation logloss, which is None if its training failed."""
        self.tried.append(RecipeResult(recipe, loss))

    def for_all_rows(self, recipe: Recipe) -> Recipe:
        """Return the recipe that does on all the training rows what this one does on `data`."""
        return self._recipes.enforce(rescale_recipe(recipe, self.data.train_rows, self._all_rows))

    def _is_within_limits(self, recipe: Recipe) -> bool:
        return self._limits.allow(self.data.plan(self._architecture, recipe).cost)


@dataclass(frozen=True)
class TunedNetworkLearner(Learner):
    """A baseline network: a published architecture under the best recipe that its time allows finding.

    Like the LightGBM baseline, it does all its tuning inside one task.
    """

    architecture: Architecture
    recipes: RecipeSpace
    cost_model: CostModel

    adapts_to_time = True

    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        candidate = self._first_candidate(data)
        scoring = _SCORING_PASS * self.cost_model.seconds(data, candidate, data.held_out_rows)
        seconds = max(schedule.BEFORE_DEADLINE * seconds - scoring, seconds / 2)
        deadline = time.monotonic() + seconds
        fitted = None
        note = "the given hyperparameters"
        if self.recipes.free:
            tuner, fitted = self._tune(data, hardware, seed, self._tuning_share(data, seconds) * seconds)
            assert tuner.best
            candidate = candidate._replace(recipe=tuner.for_all_rows(tuner.best.recipe))
            count = len(tuner.tried)
            note = f"the best of {count} hyperparameter {'setting' if count == 1 else 'settings'}"
            if tuner.data.train_rows < data.train_rows:
                fitted = None
        fitted = fitted or NetworkLearner(candidate).fit(data, hardware, seed, deadline - time.monotonic())
        needed = fitted.seconds_needed
        if needed:  # tuning would take its share of any further time
            needed = max(2 * needed, 1.5 * seconds)
        return FittedMember(fitted.member, note + fitted.note, needed)

    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        """Return the time for the few recipes that a fair comparison needs."""
        return _FEW_RECIPES * cost_model.seconds(data, self._first_candidate(data), rows_seen)

    def _first_candidate(self, data: TrainingData) -> Candidate:
        return Candidate(self.architecture, self.recipes.portfolio(data.train_rows)[0])

    def _tuning_share(self, data: TrainingData, seconds: float) -> float:
        """A large log is tuned on a subsample, so time must be kept for training on all of it."""
        is_slow = (
            self.cost_model.seconds(data, self._first_candidate(data)) > seconds / schedule.MIN_TUNING_TRIALS
        )
        if is_slow and data.train_rows > MIN_SUBSAMPLE_ROWS:
            return schedule.SUBSAMPLE_TUNING_SHARE_OF_BASELINE
        return schedule.TUNING_SHARE_OF_BASELINE

    def _tune(
        self, data: TrainingData, hardware: Hardware, seed: int, seconds: float
    ) -> tuple[RecipeTuner, FittedMember]:
        """Return the tuner when it is done, and the network of its best trial."""
        deadline = time.monotonic() + seconds
        tuner = RecipeTuner(self.architecture, self.recipes, Limits(), self.cost_model, data, seed, seconds)
        best = None
        while recipe := tuner.ask(deadline - time.monotonic(), stream(seed, "tune", len(tuner.tried))):
            learner = NetworkLearner(Candidate(self.architecture, recipe))
            trial_seed = derive_seed(seed, len(tuner.tried))
            try:
                fitted = learner.fit(tuner.data, hardware, trial_seed, deadline - time.monotonic())
            except Diverged:
                tuner.tell(recipe, None)
                continue
            _, valid = tuner.data.splits()
            tuner.tell(recipe, valid.logloss(fitted.validation_logits(valid, hardware)))
            if tuner.best is tuner.tried[-1]:
                best = fitted
        if not best:
            raise RunError("no recipe trained it without diverging")
        return tuner, best
