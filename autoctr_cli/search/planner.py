"""Decide the next trial of a search from its finished and running ones."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import Budget
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.evaluation.trial import StageName, Trial
from autoctr_cli.runs.journal import FILES, TRIALS, Record
from autoctr_cli.search.halving import as_projected, bars, projected
from autoctr_cli.search.leaderboard import ScoredCandidate, contenders
from autoctr_cli.search.starts import find_start
from autoctr_cli.searchers.base import Searcher
from autoctr_cli.searchers.tuner import RecipeResult, propose_recipe
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.limits import Limits
from autoctr_cli.space.space import Space, SpaceExhausted
from autoctr_cli.space.spec import SpaceSpec
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.recipe_space import RecipeSpace

_INITIAL_SHARE = 1 / 3  # of the architecture trials, when the budget is small
_LEADERS, _RUNS_EACH = 4, 3


@dataclass(frozen=True)
class Brief:
    """What a search is asked to do."""

    bench: Workbench
    outline: SpaceSpec
    recipes: RecipeSpace
    limits: Limits
    budget: Budget
    workers: int
    seed: int


class Planner:
    """Stages follow one another without waiting for each other's last trials."""

    def __init__(self, brief: Brief, new_searcher: Callable[[Space], Searcher]) -> None:
        self.brief, self._new_searcher = brief, new_searcher
        self.records: list[Record] = []
        self._nominal = self._late_seconds = 0.0
        self._searcher: Searcher | None = None
        self._workers = brief.workers  # the most so far, since a cluster can grow
        self.exhausted = False
        self._round_start = 0  # a new architecture, as after a larger budget, reopens the last two stages
        budget, tunes = brief.budget, bool(brief.recipes.free)
        # A recipe tuned on warm embeddings would not suit the final fit, which starts cold.
        shares = (budget.tune, budget.refine) if tunes and not brief.bench.fidelity.warm else (0.0, 0.0)
        self._tune, self._refine = shares
        cap = budget.trial_seconds(brief.workers, brief.bench.fidelity.stretch) if tunes else math.inf
        self._start = find_start(brief.bench, brief.outline, brief.recipes, brief.limits, cap)
        first = brief.bench.nominal_seconds(self._start.architectures[0], self._start.recipes[0])
        self._trial_seconds = max(cap, 2 * first)

    def tell(self, record: Record) -> None:
        trial = record.trial
        self.records.append(record)
        outcome = record.outcome
        if trial.stage in ("refine", "reseed"):
            self._late_seconds += outcome.seconds / self._workers
        else:
            self._nominal += self.brief.bench.nominal_seconds(
                trial.architecture, trial.recipe, outcome.rows_seen
            )
        if FILES[trial.stage] == TRIALS:
            self._round_start = len(self.records)
            self._searcher_for(trial.recipe).tell(trial, projected(outcome, self.records))

    def next(self, running: Sequence[Trial], elapsed: float) -> Trial | None:
        """None means that nothing can start until a running trial ends."""
        self._workers = max(self._workers, len(running) + 1)
        spent, budget = self._spent(elapsed), self.brief.budget
        trials = [record.trial for record in self.records] + list(running)
        searched = [trial for trial in trials if FILES[trial.stage] == TRIALS]
        later = [r.trial for r in self.records[self._round_start :]] + list(running)
        stages = [trial.stage for trial in later]
        trial = None
        if not searched and spent < self._tune and len(trials) < budget.count(self._tune):
            trial = self._recipe_trial("tune", self._start.architectures[0], self._start.recipes, running)
        ranked = contenders(self.records)
        closing = self._closing(elapsed, ranked)
        in_time = not searched or (spent < 1 - self._refine - budget.reseed and not closing)
        if not trial and in_time and len(searched) < budget.trials and not self.exhausted:
            trial = self._architecture_trial(searched, running, spent)
            if not trial and not self.exhausted:
                return None
        if trial or not ranked:
            return trial
        if not closing and stages.count("refine") < budget.count(self._refine):
            begun = (t.architecture for t in later if t.stage == "refine")
            trial = self._recipe_trial("refine", next(begun, ranked[0].architecture), (), running)
        if not trial and stages.count("reseed") < budget.count(budget.reseed):
            trial = self._reseed_trial(running)
        return trial

    def _closing(self, elapsed: float, ranked: Sequence[ScoredCandidate]) -> bool:
        """The end of the real time belongs to the fresh seeds, and is long enough for one to finish."""
        budget, share = self.brief.budget, self.brief.budget.reseed
        if ranked and share:
            leader = self.brief.bench.nominal_seconds(ranked[0].architecture, ranked[0].recipe)
            share = max(share, min(2.4 * leader / budget.seconds, share + self._refine))
        return elapsed >= (1 - share) * budget.seconds

    def _spent(self, elapsed: float) -> float:
        """The share of the time that has gone to tuning and architectures.

        One CPU worker has to repeat its trials for a seed, so it goes by nominal time, and by the
        clock only on a machine much slower than the reference.
        """
        elapsed -= self._late_seconds
        alone = self._workers == 1 and self.brief.bench.hardware.kind == "cpu"
        nominal = alone and self._nominal >= 0.75 * elapsed - 5
        return (self._nominal if nominal else elapsed) / self.brief.budget.seconds

    def _within_limits(self, recipe: Recipe, architecture: Architecture) -> bool:
        limits = self.brief.limits
        return limits == Limits() or limits.allow(self.brief.bench.final_cost(architecture, recipe))

    def _affordable(self, recipe: Recipe, architecture: Architecture) -> bool:
        bench = self.brief.bench
        return (
            math.isinf(self._trial_seconds)
            or bench.nominal_seconds(architecture, recipe) <= self._trial_seconds
        )

    def _searcher_for(self, recipe: Recipe) -> Searcher:
        """All architecture trials share one recipe, which the first of them fixes."""
        if self._searcher is None:
            space = replace(
                self.brief.outline.space(self.brief.bench.features(recipe).columns),
                affordable=functools.partial(self._affordable, recipe),
                within_limits=functools.partial(self._within_limits, recipe),
                forced_drop=self._start.architectures[0].drop,
            )
            self._searcher = self._new_searcher(space)
        return self._searcher

    def _architecture_trial(
        self, searched: list[Trial], running: Sequence[Trial], spent: float
    ) -> Trial | None:
        budget = self.brief.budget
        tuned = contenders(self.records) if not searched else []
        recipe = searched[0].recipe if searched else tuned[0].recipe if tuned else self._start.recipes[0]
        searcher = self._searcher_for(recipe)
        space, pending = searcher.space, [trial for trial in running if FILES[trial.stage] == TRIALS]
        number = self._free_id("search", running)
        rng = stream(self.brief.seed, "architecture", number)
        share = 1 - self._tune - self._refine - budget.reseed
        sampling = searcher.initial_sample and all(trial.stage == "initial" for trial in searched)
        initial = sampling and (
            len(searched) < 2
            or (
                len(searched) < min(budget.initial, round(_INITIAL_SHARE * budget.trials))
                and spent < self._tune + _INITIAL_SHARE * share
            )
        )
        if pending and not initial and not searcher.parallel:
            return None
        try:
            if not initial:
                return self._trial("search", _checked_proposal(searcher, pending, rng), recipe, running)
            taken = searcher.taken(pending)
            known = (
                space.adopt(a) for a in self._start.architectures if self.brief.recipes.free or space.base
            )
            fresh = next((a for a in known if a.key not in taken and space.admits(a)), None)
            return self._trial("initial", fresh or space.sample(rng, taken), recipe, running)
        except SpaceExhausted:
            self.exhausted = True
            return None

    def _recipe_trial(
        self, stage: StageName, architecture: Architecture, starts: Sequence[Recipe], running: Sequence[Trial]
    ) -> Trial | None:
        tried = [
            RecipeResult(
                record.trial.recipe, record.outcome.valid_logloss, record.trial.architecture != architecture
            )
            for record in as_projected(self.records)
            if record.trial.architecture == architecture or record.trial.stage == "tune"
        ]

        def suits(recipe: Recipe) -> bool:
            # Without bins, numeric data has no embeddings, and a block that reads them would vanish.
            columns = self.brief.bench.features(recipe).columns.without(architecture.drop)
            whole = architecture.pruned(columns.raw_inputs(architecture.groups)) == architecture
            return (
                whole and self._within_limits(recipe, architecture) and self._affordable(recipe, architecture)
            )

        rng = stream(self.brief.seed, "recipe", self._free_id(stage, running))
        pending = [trial.recipe for trial in running if trial.architecture == architecture]
        recipe = propose_recipe(self.brief.recipes, starts, tried, pending, suits, rng)
        return self._trial(stage, architecture, recipe, running) if recipe else None

    def _reseed_trial(self, running: Sequence[Trial]) -> Trial | None:
        """Race the leaders: one whose mean falls behind makes way for the next."""
        runs = {
            leader: len(leader.losses)
            + sum((t.architecture, t.recipe) == (leader.architecture, leader.recipe) for t in running)
            for leader in contenders(self.records)[:_LEADERS]
        }
        leader = min(runs, key=runs.__getitem__)
        if runs[leader] >= _RUNS_EACH:
            return None
        return self._trial("reseed", leader.architecture, leader.recipe, running)

    def _trial(
        self, stage: StageName, architecture: Architecture, recipe: Recipe, running: Sequence[Trial]
    ) -> Trial:
        number = self._free_id(stage, running)
        seed, fidelity = derive_seed(self.brief.seed, FILES[stage], number), self.brief.bench.fidelity
        return Trial(number, stage, architecture, recipe, seed, bars(stage, self.records, fidelity))

    def _free_id(self, stage: StageName, running: Sequence[Trial]) -> int:
        """The lowest unused id, so that a resumed run takes up the ids of interrupted trials."""
        trials = itertools.chain((record.trial for record in self.records), running)
        used = {trial.id for trial in trials if FILES[trial.stage] == FILES[stage]}
        return next(number for number in itertools.count() if number not in used)


def _checked_proposal(searcher: Searcher, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
    """A user's searcher is held to the space and the limits like any other."""
    asked = searcher.ask(pending, rng)
    architecture = searcher.space.adopt(asked)
    if architecture.key in searcher.taken(pending) or not searcher.space.admits(architecture):
        raise UserError(
            f"searcher: {type(searcher).__name__} proposed {asked.describe()}, which was tried already or is "
            "outside the space or the limits. Check a proposal with self.taken and self.space.admits."
        )
    return architecture
