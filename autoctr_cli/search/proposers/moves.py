"""The moves of the default search. A move proposes a good member again, with one thing changed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from autoctr_cli.learners.base import NETWORK, TREES
from autoctr_cli.learners.fitting.trees import neighbour
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.search.halving import no_pruning, thresholds_below
from autoctr_cli.search.proposers.mutations import Mutation, Parent
from autoctr_cli.search.proposers.portfolio import features_without_embeddings
from autoctr_cli.search.proposers.searching import MemberProposer, is_worth_trying
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.trial import Record, StageName, Trial

_BEST_PARENT_PROBABILITY = 0.5  # otherwise the parent is drawn from the blend, which keeps the members unlike
_TREE_NEIGHBOURS = 10  # that are drawn to find one that is untried


class NetworkMove(MemberProposer):
    """Proposes a mutant of a network. `name` becomes the trial's `move`.

    Example::

        move = NetworkMove("block", change_block)
    """

    def __init__(self, name: str, mutation: Mutation) -> None:
        self._name = name
        self._mutation = mutation

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        parent = draw_parent(state, NETWORK, rng)
        if not parent:
            return
        base = state.problem.space.base
        required = set(base.features.parts()) if base else set()
        for candidate in self._mutation(Parent(parent.trial.candidate, state.problem, state.selections, rng)):
            trial = child_of(parent, candidate, self._name, state)
            if (
                state.is_new(trial)
                and required <= set(trial.features.parts())
                and is_worth_trying(trial, state)
            ):
                yield trial


class SingleLabelMove(MemberProposer):
    """Proposes trees or a linear model on the best network's features, or else trees under other options."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        labels = state.problem.labels
        for position in rng.permutation(len(labels)):
            parent = draw_parent(state, self._kind, rng, labels[position])
            if not parent:
                continue
            architecture = replace(
                parent.trial.architecture, features=features_without_embeddings(state, self._kind)
            )
            child = replace(
                parent.trial, architecture=architecture, move=self._kind, parent=parent.trial.name
            )
            choices = [child.options]
            if self._kind == TREES:
                choices += [neighbour(child.options, rng) for _ in range(_TREE_NEIGHBOURS)]
            yield from filter(state.is_new, (replace(child, options=options) for options in choices))


class WeightedMoves(MemberProposer):
    """Draws one of several proposers by fixed weights, and goes on to another if that one has no trial.

    Example::

        moves = WeightedMoves([(NetworkMove("block", change_block), 1.0), (FreshSeed(), 0.5)])
    """

    def __init__(self, weighted: Sequence[tuple[MemberProposer, float]]) -> None:
        self._weighted = weighted

    def tell(self, record: Record) -> None:
        for proposer, _ in self._weighted:
            proposer.tell(record)

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        if state.is_over:
            return
        # Sorting by exponential waiting times draws without replacement, in proportion to the weights.
        for proposer, _ in sorted(self._weighted, key=lambda pair: rng.exponential() / pair[1]):
            yield from proposer.candidates(state, rng)


def draw_parent(
    state: SearchState, kind: str, rng: np.random.Generator, label: int | None = None
) -> Record | None:
    """Return the best member of a kind and label, or equally often one of the blend, drawn by its weight."""
    members = state.history.members(kind, label)
    weights = np.array([state.blend.get(record.trial.name, 0.0) for record in members])
    if rng.random() >= _BEST_PARENT_PROBABILITY and weights.any():
        return members[rng.choice(len(members), p=weights / weights.sum())]
    return state.history.best_member(kind, label)


def child_of(
    parent: Record, candidate: Candidate, move: str, state: SearchState, prunes: bool = True
) -> Trial:
    """Return the trial of a network that a `move` has made from `parent`.

    If `prunes`, halving may stop it, but only under its parent's recipe. Another recipe, such as one with a
    stronger L2, can be far behind at half time and still end ahead.
    """
    stage: StageName = "refine" if candidate.architecture == parent.trial.architecture else "search"
    is_comparable = prunes and candidate.recipe == parent.trial.recipe
    thresholds = thresholds_below(parent) if is_comparable else no_pruning(state.data.fidelity)
    return Trial.of_network(stage, candidate, thresholds=thresholds, move=move, parent=parent.trial.name)
