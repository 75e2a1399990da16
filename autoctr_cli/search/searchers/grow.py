"""A searcher that builds architectures up one component at a time.

The disclosure lists gradually adding components as the seventh advantage of its techniques, but gives no
algorithm for it. The beam search here is our own.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from autoctr_cli.config.searchers import GrowOptions
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.search.searchers.guider import GuidedSearcher
from autoctr_cli.search.trial import Trial

_PARENT_TRIES = 30  # scored architectures that are tried as the parent, in case the first cannot grow
_BEAM_PROBABILITY = 0.5  # of a geometric draw: each member of the beam is half as likely as the one before


class Grow(GuidedSearcher):
    """The searcher `grow`: a beam search that adds one block or one link to one of the best architectures.

    It needs no random initial sample. It starts from the *root*, which is the user's base architecture or
    else no block at all:

    1. A base is first tried by itself.
    2. The next `options.seedlings` proposals each add one block to the root.
    3. From then on, the parent is drawn from the *beam*, the `options.beam` architectures with the lowest
       logloss.

    The proposal is the one that the guider ranks highest of `options.candidates` extensions of the parent.

    Example::

        searcher = Grow(space, GrowOptions())
        first = searcher.ask([], rng)  # it has one block, in a space without a base
    """

    Options = GrowOptions
    options: GrowOptions
    initial_sample = False

    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        """Return an extension of the first parent that can still grow, or else a random architecture."""
        taken = self.taken(pending)
        root = self.space.express((), self.space.forced_drop)
        if root.key not in taken and self.space.admits(root):  # a space admits its root only if it is a base
            return root
        for parent in self._parents(root, len(taken), rng):
            if children := self.space.extensions(parent, self.options.candidates, rng, taken):
                return self.best_of(children, "rank")
        return self.space.sample(rng, taken)

    def _parents(self, root: Architecture, tried: int, rng: np.random.Generator) -> Iterator[Architecture]:
        """Yield parents in the order in which to try them. `tried` architectures have been proposed so far.

        A member of the beam is followed by the architectures that rank after it, and last by the root.
        """
        base_trials = 1 if self.space.base else 0
        if tried < base_trials + self.options.seedlings:
            yield root
        positions = np.argsort(self.losses(), kind="stable")
        best_first = [self.scored[position][0].architecture for position in positions]
        beam_size = min(self.options.beam, max(len(best_first), 1))
        first = (int(rng.geometric(_BEAM_PROBABILITY)) - 1) % beam_size
        yield from best_first[first : first + _PARENT_TRIES]
        yield root
