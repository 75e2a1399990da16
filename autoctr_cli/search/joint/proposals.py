"""Turn a kind of move into the trial that it stands for now."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.selection import Selection
from autoctr_cli.learners.base import LINEAR, NETWORK, TREES
from autoctr_cli.learners.fitting.trees import neighbour
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.sharing import Sharing
from autoctr_cli.nn.space.space import SpaceExhausted
from autoctr_cli.nn.training.recipe_space import carry_over
from autoctr_cli.search.joint.guide import Guide
from autoctr_cli.search.joint.mutations import Mutator, bare, space_of
from autoctr_cli.search.joint.portfolio import Design
from autoctr_cli.search.joint.problem import JointProblem
from autoctr_cli.search.joint_journal import PORTFOLIO, PROMOTE, SCREENED, SEED, JointRecord, JointTrial
from autoctr_cli.search.starts import find_start
from autoctr_cli.search.trial import StageName

_GUIDED = ("block", "recipe", "key", "drop", "history", "half_life", "embedding", "cross", "sharing")
_TREE_TRIES = 10
_PROMOTION_SHARE = 0.3  # of the time, at most, for each


class Proposals:
    """Its trials have neither an id nor a seed yet. Its state follows from what it was told."""

    def __init__(self, problem: JointProblem) -> None:
        self.problem, self.data, self._guide = problem, problem.data, Guide(problem)
        self.screens: list[Selection] = []
        self.scored: dict[str, list[JointRecord]] = {NETWORK: [], TREES: [], LINEAR: []}  # but for promotions
        self.blend: Mapping[str, float] = {}
        self._tried: set[object] = set()

    def tell(self, record: JointRecord) -> None:
        self._tried |= _marks(record.trial)
        self.blend = record.blend
        if record.held_out_logloss is not None and record.trial.move != PROMOTE:
            self.scored[record.trial.kind].append(record)

    def of_label(self, kind: str, label: int | None) -> list[JointRecord]:
        return [record for record in self.scored[kind] if record.trial.label == label]

    def best(self, kind: str, label: int | None = None) -> JointRecord | None:
        return min(self.of_label(kind, label), key=_loss, default=None)

    def propose(
        self, move: str, running: Sequence[JointTrial], rng: np.random.Generator
    ) -> JointTrial | None:
        taken = self._taken(running)
        if move == PORTFOLIO:
            return next(self.designs(running), None)
        if move in (TREES, LINEAR):
            trials = self._others(move, rng)
        elif not (parent := self.best(NETWORK) if move == SCREENED else self._parent(NETWORK, rng)):
            return None
        elif move == SEED:
            return replace(
                parent.trial, stage="reseed", move=SEED, parent=parent.trial.name, bars=self._no_bars
            )
        else:
            trials = self._mutants(move, parent, rng)
        return next((each for each in trials if _identity(each) not in taken and self._suits(each)), None)

    def designs(self, running: Sequence[JointTrial]) -> Iterator[JointTrial]:
        """Those of the portfolio that are still to be tried, with the best network's features and sharing."""
        taken, problem = self._taken(running), self.problem
        for number, design in enumerate(problem.designs):
            for label in [None] if design.kind == NETWORK else problem.labels:
                trial = None if (PORTFOLIO, str(number), label) in taken else self._design(design, label)
                if trial and _identity(trial) not in taken:
                    yield replace(trial, parent=str(number))

    def fallback(self, running: Sequence[JointTrial], rng: np.random.Generator) -> JointTrial | None:
        """A network for a space or for limits that admit none of the portfolio, or once mutations run out."""
        problem, taken = self.problem, self._taken(running)
        start = find_start(problem.data, problem.space, problem.recipes, problem.limits)
        first, space = start.architectures[0], space_of(problem, start.candidate)

        def trial(architecture: Architecture) -> JointTrial:
            own = replace(first, blocks=architecture.blocks, features=problem.first_features)
            return self._network("initial", self.shortened(Candidate(own, start.recipes[0])), parent="start")

        def fresh(architecture: Architecture) -> bool:
            return _identity(each := trial(architecture)) not in taken and self._allowed(each.candidate)

        known = (each for each in start.architectures if space.admits(bare(space, each)) and fresh(each))
        try:
            return trial(next(known, None) or replace(space, affordable=fresh).sample(rng))
        except SpaceExhausted:
            return None

    def promotion(
        self, running: Sequence[JointTrial], kept: Sequence[str], seconds: float
    ) -> JointTrial | None:
        """The best network of the subsample that has not gone on to all the rows, within `seconds`."""
        problem, taken = self.problem, self._taken(running)
        ranked = sorted(
            self.scored[NETWORK], key=lambda each: (-self.blend.get(each.trial.name, 0), _loss(each))
        )
        for trial in (each.trial for each in ranked):
            if trial.name in kept and (PROMOTE, trial.name, None) not in taken:
                recipe = problem.recipes.enforce(
                    carry_over(trial.recipe, problem.data.train_rows, problem.whole.train_rows)
                )
                promoted = replace(
                    trial, stage="promote", recipe=recipe, move=PROMOTE, parent=trial.name, bars=()
                )
                return self.within(promoted, min(seconds, _PROMOTION_SHARE * problem.budget.seconds))
        return None

    def within(self, trial: JointTrial, seconds: float) -> JointTrial:
        """With as many of its epochs as fit, if they are free to change."""
        share = min(seconds / self.problem.seconds(trial, self.data), 1.0)
        epochs = trial.recipe.epochs if share == 1 else max(1, int(share * trial.recipe.usual_epochs))
        return replace(trial, recipe=self.problem.recipes.enforce(replace(trial.recipe, epochs=epochs)))

    def shortened(self, candidate: Candidate) -> Candidate:
        return self.within(self._network("initial", candidate), self.problem.trial_seconds).candidate

    def _design(self, design: Design, label: int | None) -> JointTrial | None:
        problem, best = self.problem, self.best(NETWORK)
        if design.kind != NETWORK:
            return self._other(design.kind, self._shared_features, design.options, label)
        ramps = (
            design.architecture.features.ramps if problem.derives and self.data.store.encoder.numeric else 0
        )
        features = replace(best.trial.architecture.features if best else problem.first_features, ramps=ramps)
        for recipe in problem.recipes.lighter(
            problem.recipes.start(self.data.train_rows, design.options, design.passes)
        ):
            space = space_of(problem, Candidate(Architecture((), features=features), recipe))
            architecture = space.adopt(design.architecture)
            sharing = design.architecture.sharing or (
                best.trial.architecture.sharing.relinked({}) if best else Sharing()
            )
            sharing = sharing if architecture.blocks == design.architecture.blocks else sharing.relinked({})
            candidate = Candidate(replace(architecture, features=features, sharing=sharing), recipe)
            experts_alone = sharing.experts and not design.architecture.blocks and "mlp" in space.types
            if (experts_alone or space.admits(architecture)) and self._allowed(candidate):
                trial = self._network("initial", self.shortened(candidate))
                # An epoch may be too much for a trial, unless nothing else has been trained.
                return trial if not best or self._suits(trial) else None
        return None

    def _mutants(self, move: str, parent: JointRecord, rng: np.random.Generator) -> Iterator[JointTrial]:
        found = Mutator(self.problem, self.screens, parent.trial.candidate, rng).mutants(move)
        for each in self._guide.ranked(found, self.scored[NETWORK]) if move in _GUIDED else found:
            stage: StageName = "refine" if each.architecture == parent.trial.architecture else "search"
            trial = self._network(stage, each, move=move, parent=parent.trial.name)
            if move == SCREENED:
                yield self.within(trial, 1.5 * self.problem.trial_seconds)
            else:
                yield replace(trial, bars=_bars(parent)) if each.recipe == parent.trial.recipe else trial

    def _others(self, kind: str, rng: np.random.Generator) -> Iterator[JointTrial]:
        """The same on the best network's features, if those are new to it, or else other trees."""
        labels = self.problem.labels
        for label in rng.permutation(len(labels)).tolist() if labels[1:] else labels:
            if not (parent := self._parent(kind, rng, label)):
                continue
            options = parent.trial.options
            for each in [options, *(neighbour(options, rng) for _ in range(_TREE_TRIES * (kind == TREES)))]:
                trial = self._other(kind, self._shared_features, each, label)
                yield replace(trial, move=kind, parent=parent.trial.name)

    def _parent(self, kind: str, rng: np.random.Generator, label: int | None = None) -> JointRecord | None:
        """The best, or as often a member of the blend by its weight."""
        scored, best = self.of_label(kind, label), self.best(kind, label)
        weights = np.array([self.blend.get(each.trial.name, 0.0) for each in scored])
        if rng.random() < 0.5 and weights.any():
            return scored[rng.choice(len(scored), p=weights / weights.sum())]
        return best

    @property
    def _shared_features(self) -> FeatureSet:
        """Those of the best network that are no matter of embeddings."""
        own = (
            best.trial.architecture.features if (best := self.best(NETWORK)) else self.problem.first_features
        )
        return FeatureSet(own.counts, keys=own.keys, half_lives=own.half_lives, added=own.added)

    @functools.cached_property
    def _no_bars(self) -> tuple[None, ...]:
        return (None,) * len(self.problem.data.fidelity.rungs)

    def _network(self, stage: StageName, candidate: Candidate, **facts: Any) -> JointTrial:
        return JointTrial(0, stage, *candidate, 0, self._no_bars, **facts)

    def _other(
        self, kind: Any, features: FeatureSet, options: Mapping[str, Any], label: int | None
    ) -> JointTrial:
        architecture = Architecture((), features=features)
        return JointTrial(0, kind, architecture, Recipe(), 0, options=dict(options), label=label)

    def _allowed(self, candidate: Candidate) -> bool:
        """Without bins, numeric data has no embeddings, and a block that reads them would vanish."""
        (architecture, recipe), limits = candidate, self.problem.limits
        columns = self.data.under(architecture.features).features(recipe).columns.without(architecture.drop)
        whole = architecture.pruned(columns.raw_inputs(architecture.groups)) == architecture
        return whole and (limits == Limits() or limits.allow(self.data.final_cost(architecture, recipe)))

    def _suits(self, trial: JointTrial) -> bool:
        if trial.kind != NETWORK:
            return True
        problem, best = self.problem, self.best(NETWORK)
        most = 1.5 * max(problem.trial_seconds, problem.seconds(best.trial, self.data) if best else 0)
        return self._allowed(trial.candidate) and problem.seconds(trial, self.data) <= most

    def _taken(self, running: Sequence[JointTrial]) -> set[object]:
        return self._tried.union(*map(_marks, running))


def _identity(trial: JointTrial) -> object:
    return trial.kind, trial.candidate, tuple(sorted(trial.options.items())), trial.label


def _marks(trial: JointTrial) -> set[object]:
    return {_identity(trial), (trial.move, trial.parent, trial.label)}


def _loss(record: JointRecord) -> float:
    return record.held_out_logloss or 0.0


def _bars(parent: JointRecord) -> tuple[float | None, ...]:
    """At each rung, a mutant may be twice as far from its parent's last score as the parent was."""
    rungs, last = parent.outcome.rungs, parent.outcome.valid_logloss or 0.0
    bars = [loss + max(loss - last, 0.005 * last) for loss in rungs]
    return (*bars, *[None] * (len(parent.trial.bars) - len(bars)))
