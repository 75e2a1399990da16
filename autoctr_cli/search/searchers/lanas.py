"""LaNAS and LaNAS+, the paper's two Monte Carlo tree searches (Appendix B.1; settings in Appendix C.2).

LaNAS is Latent Action Neural Architecture Search (Wang et al., 2019). It learns a binary tree that divides
the space into better and worse regions, which is in `partition`.
"""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from autoctr_cli.config.searchers import TreeOptions, TreePlusOptions
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.search.searchers.base import Searcher
from autoctr_cli.search.searchers.partition import Partition
from autoctr_cli.search.trial import Trial

_MUTANTS = 20  # neighbours of its parent among which LaNAS+ looks for one that stays in the region


class Lanas(Searcher):
    """The searcher `lanas`. It makes each proposal in three steps.

    1. Learning: fit the tree of regions to the scored trials, unless the last fit is recent enough.
    2. Selection: descend from the root to a leaf by the upper confidence bound (UCB).
    3. Rollout: draw random architectures until one lies in that leaf's region. Some regions are almost never
       hit, so after `options.tries` draws the closest one is taken.

    Example::

        searcher = Lanas(space, TreeOptions(depth=3))
        for trial, outcome in finished:
            searcher.tell(trial, outcome)
        proposal = searcher.ask([], rng)
    """

    Options: ClassVar[type] = TreeOptions
    options: TreeOptions
    parallel = False  # UCB would choose the same leaf again and again until a trial ends

    _tree = Partition({})
    _tree_trials = 0  # how many scored trials `_tree` was fitted on

    def ask(self, pending: Sequence[Trial], rng: Generator) -> Architecture:
        """Return an architecture from the most promising region, or a random one before the first score."""
        taken = self.taken(pending)
        if not self.scored:
            return self.space.sample(rng, taken)
        leaves = self.tree().leaves(self.vectors())
        leaf = self.choose_leaf(leaves, pending)
        return self._roll_out(leaf, np.flatnonzero(leaves == leaf), taken, rng)

    def tree(self) -> Partition:
        """Return the tree, as fitted to the initial sample and refitted every `update_every` trials."""
        searched_count = sum(trial.stage != "initial" for trial, _ in self.scored)
        count = len(self.scored) - searched_count % self.options.update_every
        if count != self._tree_trials:
            vectors = self.vectors()[:count]
            losses = self.losses()[:count]
            self._tree = Partition.fit(vectors, losses, self.options.depth, self.options.ridge)
            self._tree_trials = count
        return self._tree

    def choose_leaf(self, leaves: np.ndarray, pending: Sequence[Trial]) -> int:
        """Return the leaf to sample from next. `leaves` [trials] has the leaf of each scored trial."""
        return self._leaf_by_ucb(leaves, self.losses())

    def _leaf_by_ucb(self, leaves: np.ndarray, losses: np.ndarray) -> int:
        """Return the leaf that UCB reaches, given the leaf and the logloss of each visit."""
        # Loglosses differ so little that UCB's exploration term would swamp them. So they are rescaled: the
        # best real loss is worth 1, and the median 0.5.
        best, median = np.quantile(self.losses(), [0, 0.5])
        scale = 2 * (median - best) or 1
        values = 1 - (losses - best) / scale
        return self.tree().choose(leaves, values, self.options.exploration)

    def _roll_out(self, leaf: int, members: np.ndarray, taken: set[str], rng: Generator) -> Architecture:
        """Draw an architecture from the leaf's region by rejection sampling.

        `members` are the positions in `scored` of the trials in that region. Only LaNAS+ uses them.
        """
        draws = (self.space.sample(rng, taken) for _ in range(self.options.tries))
        return self._first_in_region(leaf, draws)

    def _first_in_region(self, leaf: int, candidates: Iterable[Architecture]) -> Architecture:
        """Return the first candidate in the leaf's region, or else the one that comes closest to it."""
        tree = self.tree()
        leaf_level = leaf.bit_length()
        closeness: dict[Architecture, tuple[int, float]] = {}
        for candidate in candidates:
            closeness[candidate] = tree.closeness(self.space.vector(candidate), leaf)
            level_reached, _ = closeness[candidate]
            if level_reached == leaf_level:
                return candidate
        return max(closeness, key=lambda candidate: closeness[candidate])


class LanasPlus(Lanas):
    """The searcher `lanas_plus`: LaNAS with the two changes of Appendix B.1.

    1. The rollout is evolutionary. It mutates a good architecture of the chosen region, which is quicker than
       rejection sampling and builds on what has been found.
    2. Running trials count as visits with a *virtual loss*. That steers further proposals to other leaves, so
       trials can run in parallel.
    """

    Options = TreePlusOptions
    options: TreePlusOptions
    parallel = True

    def choose_leaf(self, leaves: np.ndarray, pending: Sequence[Trial]) -> int:
        """Return the leaf to sample from next, with each `pending` trial counted as a visit.

        A pending trial's virtual loss is the mean logloss of its leaf (Appendix C.2), or that of all trials
        if the leaf has none. `leaves` [trials] has the leaf of each scored trial.
        """
        losses = self.losses()
        pending_leaves = [self._leaf_of(trial.architecture) for trial in pending]
        virtual_losses = [
            losses[leaves == leaf].mean() if leaf in leaves else losses.mean() for leaf in pending_leaves
        ]
        return self._leaf_by_ucb(np.array([*leaves, *pending_leaves]), np.array([*losses, *virtual_losses]))

    def _leaf_of(self, architecture: Architecture) -> int:
        return int(self.tree().leaves(self.space.vector(architecture)[None])[0])

    def _roll_out(self, leaf: int, members: np.ndarray, taken: set[str], rng: Generator) -> Architecture:
        """Mutate the winner of a tournament among the region's trials, at the positions `members`.

        The share `options.candidates` of them take part. If the region has no trial, or the winner has no
        untried neighbour, this falls back on rejection sampling.
        """
        if len(members):
            tournament_size = max(1, round(self.options.candidates * len(members)))
            entrants = rng.permutation(members)[:tournament_size]
            winner, _ = self.scored[entrants[self.losses()[entrants].argmin()]]
            if children := self.space.neighbours(winner.architecture, _MUTANTS, rng, taken):
                return self._first_in_region(leaf, children)
        return super()._roll_out(leaf, members, taken, rng)
