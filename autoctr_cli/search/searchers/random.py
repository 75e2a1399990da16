"""Random search, the simplest of the paper's baseline searchers (Appendix B.1)."""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.search.searchers.base import Searcher
from autoctr_cli.search.trial import Trial


class RandomSearch(Searcher):
    """The searcher `random`. It draws the genes of every block at random, and ignores all scores."""

    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        """Return a random architecture that is neither finished nor running."""
        return self.space.sample(rng, self.taken(pending))
