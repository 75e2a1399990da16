"""LaNAS and LaNAS+ of the paper's Appendix B.1: UCB picks a region, and a rollout draws from it."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from autoctr_cli.config.searchers import TreeOptions, TreePlusOptions
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.search.searchers.base import Searcher
from autoctr_cli.search.searchers.partition import Partition
from autoctr_cli.search.trial import Trial

_MUTANTS = 20


class Lanas(Searcher):
    """A tree search that picks a region by UCB, and samples from it by rejection."""

    Options: ClassVar[type] = TreeOptions
    options: TreeOptions
    parallel = False  # a trial has to end before its leaf's statistics change
    _fitted = 0, Partition({})  # on so many trials

    def ask(self, pending: Sequence[Trial], rng: Generator) -> Architecture:
        taken = self.taken(pending)
        if not self.scored:
            return self.space.sample(rng, taken)
        leaves = self.tree().leaves(self.vectors())
        leaf = self.choose_leaf(leaves, pending)
        return self._roll_out(leaf, np.flatnonzero(leaves == leaf), taken, rng)

    def tree(self) -> Partition:
        """Learnt from the initial sample, and again after every `update_every` further trials."""
        later = sum(trial.stage != "initial" for trial, _ in self.scored)
        count = len(self.scored) - later % self.options.update_every
        if count != self._fitted[0]:
            history = self.vectors()[:count], self.losses()[:count]
            self._fitted = count, Partition.fit(*history, self.options.depth, self.options.ridge)
        return self._fitted[1]

    def choose_leaf(self, leaves: np.ndarray, pending: Sequence[Trial]) -> int:
        """`leaves` are those of the scored trials."""
        return self._by_bound(leaves, self.losses())

    def _by_bound(self, leaves: np.ndarray, losses: np.ndarray) -> int:
        # UCB expects values from 0 to 1. The best real loss is worth 1, and the median a half.
        best, median = np.quantile(self.losses(), [0, 0.5])
        values = 1 - (losses - best) / (2 * (median - best) or 1)
        return self.tree().choose(leaves, values, self.options.exploration)

    def _roll_out(self, leaf: int, members: np.ndarray, taken: set[str], rng: Generator) -> Architecture:
        return self._inside(leaf, (self.space.sample(rng, taken) for _ in range(self.options.tries)))

    def _inside(self, leaf: int, candidates: Iterable[Architecture]) -> Architecture:
        """The first candidate in the leaf's region, or else the one that comes closest."""
        tree, misses = self.tree(), {}
        for candidate in candidates:
            misses[candidate] = tree.closeness(self.space.vector(candidate), leaf)
            if misses[candidate][0] == leaf.bit_length():
                return candidate
        return max(misses, key=misses.__getitem__)


class LanasPlus(Lanas):
    """LaNAS with virtual losses for running trials, and with mutation in place of rejection sampling."""

    Options = TreePlusOptions
    options: TreePlusOptions
    parallel = True

    def choose_leaf(self, leaves: np.ndarray, pending: Sequence[Trial]) -> int:
        """A running trial counts as a visit with a virtual loss: the mean of its leaf."""
        losses = self.losses()
        running = [self.tree().leaves(self.space.vector(trial.architecture)[None])[0] for trial in pending]
        virtual = [losses[leaves == leaf].mean() if leaf in leaves else losses.mean() for leaf in running]
        return self._by_bound(np.array([*leaves, *running]), np.array([*losses, *virtual]))

    def _roll_out(self, leaf: int, members: np.ndarray, taken: set[str], rng: Generator) -> Architecture:
        """Mutate the best of a random part of the region's architectures."""
        if len(members):
            rivals = rng.permutation(members)[: max(1, round(self.options.candidates * len(members)))]
            parent = self.scored[rivals[self.losses()[rivals].argmin()]][0].architecture
            if children := self.space.neighbours(parent, _MUTANTS, rng, taken):
                return self._inside(leaf, children)
        return super()._roll_out(leaf, members, taken, rng)
