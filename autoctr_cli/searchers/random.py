"""Random search."""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.searchers.base import Searcher
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.training.trial import Trial


class RandomSearch(Searcher):
    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        return self.space.sample(rng, self.taken(pending))
