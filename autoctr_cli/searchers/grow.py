"""The disclosure's gradual search: each architecture is an earlier one with one more component."""

from collections.abc import Iterator, Sequence

import numpy as np

from autoctr_cli.config.searchers import GrowOptions
from autoctr_cli.evaluation.trial import Trial
from autoctr_cli.searchers.base import Searcher
from autoctr_cli.searchers.guider import GuidedChoice
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.space import Space

_PARENT_TRIES = 30


class Grow(Searcher):
    Options = GrowOptions
    options: GrowOptions
    initial_sample = False

    def __init__(self, space: Space, options: GrowOptions) -> None:
        super().__init__(space, options)
        self._guide = GuidedChoice(self, "rank")

    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        taken, space = self.taken(pending), self.space
        root = space.express((), space.forced_drop)
        if root.key not in taken and space.admits(root):  # a base, by itself
            return root
        for parent in self._parents(root, len(taken), rng):
            if children := space.extensions(parent, self.options.candidates, rng, taken):
                return self._guide.most_promising(children)
        return space.sample(rng, taken)

    def _parents(self, root: Architecture, tried: int, rng: np.random.Generator) -> Iterator[Architecture]:
        """One of the beam, each half as likely as the one before it. Then others, in case it cannot grow."""
        if tried < self.options.seedlings + bool(self.space.base):
            yield root
        ranked = [self.scored[i][0].architecture for i in np.argsort(self.losses(), kind="stable")]
        first = (int(rng.geometric(0.5)) - 1) % min(self.options.beam, max(len(ranked), 1))
        yield from ranked[first : first + _PARENT_TRIES]
        yield root
