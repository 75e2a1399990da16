"""The disclosure's gradual search: each architecture is an earlier one with one more component."""

from collections.abc import Iterator, Sequence

import numpy as np

from autoctr_cli.config.searchers import GrowOptions
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.search.searchers.guider import GuidedSearcher
from autoctr_cli.search.trial import Trial

_PARENT_TRIES = 30


class Grow(GuidedSearcher):
    """A beam search that adds one block or one link to one of the best architectures."""

    Options = GrowOptions
    options: GrowOptions
    initial_sample = False

    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        taken, space = self.taken(pending), self.space
        root = space.express((), space.forced_drop)
        if root.key not in taken and space.admits(root):  # a base, by itself
            return root
        for parent in self._parents(root, len(taken), rng):
            if children := space.extensions(parent, self.options.candidates, rng, taken):
                return self.best_of(children, "rank")
        return space.sample(rng, taken)

    def _parents(self, root: Architecture, tried: int, rng: np.random.Generator) -> Iterator[Architecture]:
        """One of the beam, each half as likely as the one before it. Then others, in case it cannot grow."""
        if tried < self.options.seedlings + bool(self.space.base):
            yield root
        ranked = [self.scored[i][0].architecture for i in np.argsort(self.losses(), kind="stable")]
        first = (int(rng.geometric(0.5)) - 1) % min(self.options.beam, max(len(ranked), 1))
        yield from ranked[first : first + _PARENT_TRIES]
        yield root
