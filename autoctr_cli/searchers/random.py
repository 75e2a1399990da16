"""Random search."""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.evaluation.trial import Trial
from autoctr_cli.searchers.base import Searcher
from autoctr_cli.space.architecture import Architecture


class RandomSearch(Searcher):
    """A searcher that samples the space, and learns nothing."""

    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        return self.space.sample(rng, self.taken(pending))
