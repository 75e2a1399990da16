"""Propose the designs of the portfolio, and other networks where those do not serve."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import NETWORK, TREES
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.sharing import Sharing
from autoctr_cli.nn.space.space import SpaceExhausted
from autoctr_cli.search.current_features import current_features
from autoctr_cli.search.halving import no_pruning
from autoctr_cli.search.portfolio import Design, designs_of
from autoctr_cli.search.problem import SearchProblem, bare_blocks
from autoctr_cli.search.proposers.searching import (
    REQUIRED_BASELINES,
    MemberProposer,
    expected_seconds,
    is_worth_trying,
    seconds_for_last_network,
)
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.trial import PORTFOLIO, RECIPE, Record, StageName, Trial


class Portfolio(MemberProposer):
    """Proposes each design of the portfolio in order, with the search's `current_features`.

    A design is proposed once, and again whenever those have gained a feature that its trial lacked.
    """

    def __init__(self, problem: SearchProblem) -> None:
        self._designs = designs_of(problem)
        self._ended: list[Trial] = []  # each has its design's number as its `parent`

    def tell(self, record: Record) -> None:
        if record.trial.move == PORTFOLIO:
            self._ended.append(record.trial)

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        if not state.is_over:
            yield from self._untried(state, {design.kind for design in self._designs})

    def _started(self, state: SearchState) -> list[Trial]:
        return [*self._ended, *(trial for trial in state.running if trial.move == PORTFOLIO)]

    def _untried(self, state: SearchState, kinds: set[str]) -> Iterator[Trial]:
        """Yield the trials of the designs of these kinds that have not started with today's features."""
        added = set(current_features(state).added)
        up_to_date = (trial for trial in self._started(state) if added <= set(trial.features.added))
        started = {(trial.parent, trial.label) for trial in up_to_date}
        for number, design in enumerate(self._designs):
            labels = [None] if design.kind == NETWORK else state.problem.labels
            for label in labels:
                if design.kind not in kinds or (str(number), label) in started:
                    continue
                trial = (
                    _network_trial(design, state)
                    if design.kind == NETWORK
                    else _other_trial(design, label, state)
                )
                if trial and state.is_new(trial):
                    yield replace(trial, parent=str(number))


class OpeningPortfolio(Portfolio):
    """The portfolio while it comes before all moves, which is for at most `budget.initial` designs."""

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        designs = {trial.parent for trial in self._started(state)}
        if len(designs) < state.problem.budget.initial:
            yield from super().candidates(state, rng)


class FirstNetwork(Portfolio):
    """Proposes a network while the search has none, since a model and most moves need one."""

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        if state.best_network or state.is_over or any(trial.kind == NETWORK for trial in state.running):
            return
        yield from self._untried(state, {NETWORK})
        trial = _any_network(state, rng)
        state.is_exhausted = trial is None
        if trial:
            yield trial


class RequiredBaselines(Portfolio):
    """Proposes the trees and the linear model that the verdict needs, even once the search is over."""

    def __init__(self, problem: SearchProblem) -> None:
        super().__init__(problem)
        self._counts: Counter[tuple[str, int | None]] = Counter()  # of finished trials, by kind and label

    def tell(self, record: Record) -> None:
        super().tell(record)
        self._counts[record.trial.kind, record.trial.label] += 1

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        counts = self._counts + Counter((trial.kind, trial.label) for trial in state.running)
        lacking = {
            (kind, label)
            for kind, required in REQUIRED_BASELINES.items()
            for label in state.problem.labels
            if counts[kind, label] < required
        }
        trials = self._untried(state, {kind for kind, _ in lacking})
        return (trial for trial in trials if (trial.kind, trial.label) in lacking)


class LastResort(MemberProposer):
    """Keeps a worker busy when no move has a trial.

    Near the deadline it proposes the best network with fewer epochs. Before that, it draws a random network.
    """

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        assert state.problem.ensemble
        best = state.best_network
        if state.is_over:
            return
        if best and expected_seconds(best.trial, state) > state.seconds_left:
            briefer = state.shortened(best.trial, seconds_for_last_network(best.trial, state))
            thresholds = no_pruning(state.data.fidelity)  # any that it had were set for all its epochs
            yield replace(briefer, stage="refine", move=RECIPE, parent=best.trial.name, thresholds=thresholds)
        elif "block" in state.problem.ensemble.moves and (trial := _any_network(state, rng)):
            yield trial


def features_without_embeddings(state: SearchState, kind: str) -> FeatureSet:
    """Return those of the `current_features` that need no embeddings, for trees or a linear model."""
    features = current_features(state)
    return FeatureSet(
        features.counts,
        keys=features.keys,
        half_lives=features.half_lives,
        added=features.added,
        relative=state.problem.first_features.relative if kind == TREES else 0,
    )


def _other_trial(design: Design, label: int | None, state: SearchState) -> Trial:
    features = features_without_embeddings(state, design.kind)
    stage: StageName = "trees" if design.kind == "trees" else "linear"
    return Trial.of_kind(
        stage, design.kind, features, move=PORTFOLIO, options=dict(design.options), label=label
    )


def _network_trial(design: Design, state: SearchState) -> Trial | None:
    """Fit a design to the data, the space and the limits, under a lighter recipe if need be."""
    problem = state.problem
    features = replace(current_features(state), ramps=_pieces(design, problem))
    usual_recipe = problem.recipes.start(state.data.train_rows, design.options, design.passes)
    for recipe in problem.recipes.lighter(usual_recipe):
        space = problem.blocks_under(Candidate(Architecture((), features=features), recipe))
        architecture = space.adopt(design.architecture)
        if design.across and design.across in space.types and (design.architecture.blocks or not space.base):
            with_across = space.adopt(space.with_block_on_top(design.architecture, design.across))
            architecture = with_across if space.admits(with_across) else architecture
        sharing = _sharing(design, architecture, state)
        candidate = Candidate(replace(architecture, features=features, sharing=sharing), recipe)
        is_experts_alone = sharing.experts and not design.architecture.blocks and "mlp" in space.types
        if (is_experts_alone or space.admits(architecture)) and problem.is_allowed(candidate, state.data):
            trial = _usual_trial(candidate, state, design.length)
            # Even one epoch may be too long for a trial, unless nothing else has been trained.
            is_affordable = not state.best_network or is_worth_trying(trial, state, design.length)
            return trial if is_affordable else None
    return None


def _pieces(design: Design, problem: SearchProblem) -> Literal[0, 8, 16, 32, 64]:
    """Return the pieces of a design's piecewise-linear encoding: the base's, or else its own if allowed."""
    if problem.first_features.ramps:
        return problem.first_features.ramps
    has_numbers = bool(problem.data.store.encoder.numeric)
    return design.architecture.features.ramps if has_numbers and problem.features.allows("piecewise") else 0


def _sharing(design: Design, adopted: Architecture, state: SearchState) -> Sharing:
    """Return what the labels share: as the base says, or else the design, or else the best network."""
    base = state.problem.space.base
    if base and base.sharing:
        return adopted.sharing
    sharing = design.architecture.sharing
    if not sharing and state.best_network:
        return state.best_network.trial.architecture.sharing.relinked({})
    return sharing if adopted.blocks == design.architecture.blocks else sharing.relinked({})


def _any_network(state: SearchState, rng: np.random.Generator) -> Trial | None:
    """Return an untried starting network, or else a random one, or None if the space has no more."""
    problem = state.problem
    start = problem.start
    space = problem.blocks_under(start.candidate)

    def trial_with(blocks: Architecture) -> Trial:
        architecture = replace(start.architectures[0], blocks=blocks.blocks, features=problem.first_features)
        return replace(_usual_trial(Candidate(architecture, start.recipes[0]), state), parent="start")

    def is_fresh(blocks: Architecture) -> bool:
        trial = trial_with(blocks)
        return state.is_new(trial) and problem.is_allowed(trial.candidate, state.data)

    for architecture in start.architectures:
        if space.admits(bare_blocks(space, architecture)) and is_fresh(architecture):
            return trial_with(architecture)
    try:
        return trial_with(replace(space, affordable=is_fresh).sample(rng))
    except SpaceExhausted:
        return None


def _usual_trial(candidate: Candidate, state: SearchState, length: float = 1.0) -> Trial:
    trial = Trial.of_network("initial", candidate, move=PORTFOLIO, thresholds=no_pruning(state.data.fidelity))
    return state.shortened(trial, length * state.problem.trial_seconds)
