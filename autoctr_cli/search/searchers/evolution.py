"""The paper's searcher: multi-objective evolution whose mutations a ranker guides."""

import math
from collections.abc import Sequence

import numpy as np

from autoctr_cli.config.searchers import EvolutionOptions
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.search.searchers.guider import GuidedSearcher
from autoctr_cli.search.searchers.selection import parent_probabilities, survivors
from autoctr_cli.search.trial import Trial

_PARENT_TRIES = 10


class Evolution(GuidedSearcher):
    """Evolution that mutates a survivor, drawn by its rank, and proposes the guider's best mutant."""

    Options = EvolutionOptions
    options: EvolutionOptions

    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        taken = self.taken(pending)
        population = self.population()
        for _ in range(_PARENT_TRIES if population else 0):
            chances = parent_probabilities(len(population), self.options.intensity)
            parent = population[rng.choice(len(population), p=chances)]
            if children := self.space.neighbours(parent, self.options.neighbours, rng, taken):
                return self.best_of(children, self.options.guider)
        return self.space.sample(rng, taken)

    def population(self) -> list[Architecture]:
        """The survivors, from the worst loss to the best."""
        if not self.scored:
            return []
        evolved = np.cumsum([trial.stage != "initial" for trial, _ in self.scored])
        ages = evolved[-1] - evolved  # the initial architectures share one age
        # A small budget has a small initial sample. The population starts at that size and grows.
        initial = sum(trial.stage == "initial" for trial, _ in self.history)
        size = min(self.options.population, max(initial, len(self.history) // 3, 1))
        max_age = (self.options.max_age or math.inf) * size / self.options.population
        losses, costs = self.losses(), np.array([outcome.macs for _, outcome in self.scored])
        kept = survivors(ages, losses, costs, size, max_age, self.options.weights)
        return [self.scored[i][0].architecture for i in sorted(kept, key=lambda i: -losses[i])]
