"""Random search."""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.search.searchers.base import Searcher
from autoctr_cli.search.trial import Trial


class RandomSearch(Searcher):
    """A searcher that samples the space, and learns nothing."""

    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        return self.space.sample(rng, self.taken(pending))
