"""The paper's searcher: multi-objective evolution whose mutations a ranker guides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.schema import Checked, Count, Natural, NonNegative
from autoctr_cli.searchers import guider
from autoctr_cli.searchers.base import Searcher
from autoctr_cli.searchers.selection import parent_probabilities, survivors
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.space import Space
from autoctr_cli.training.trial import Outcome, Trial

_PARENT_TRIES = 10


@dataclass(frozen=True)
class EvolutionOptions(Checked):
    population: Count = 100  # p
    max_age: Count | None = 200  # q
    age_weight: NonNegative = 1.0  # mu_1
    loss_weight: NonNegative = 0.1  # mu_2
    cost_weight: NonNegative = 0.1  # mu_3
    intensity: Natural = 10  # lambda
    neighbours: Count = 100


class Evolution(Searcher):
    Options = EvolutionOptions
    options: EvolutionOptions

    def __init__(self, space: Space, options: EvolutionOptions) -> None:
        super().__init__(space, options)
        self._scored: list[tuple[Trial, Outcome]] = []
        self._vectors: list[np.ndarray] = []

    def tell(self, trial: Trial, outcome: Outcome) -> None:
        super().tell(trial, outcome)
        if outcome.status == "ok":
            self._scored.append((trial, outcome))
            self._vectors.append(self.space.vector(trial.architecture))

    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        taken = self.taken(pending)
        population = self.population()
        for _ in range(_PARENT_TRIES if population else 0):
            rank = rng.choice(
                len(population), p=parent_probabilities(len(population), self.options.intensity)
            )
            if children := self.space.neighbours(population[rank], self.options.neighbours, rng, taken):
                return self._most_promising(children)
        return self.space.sample(rng, taken)

    def population(self) -> list[Architecture]:
        """The survivors, from the worst loss to the best."""
        if not self._scored:
            return []
        evolved = np.cumsum([trial.stage != "initial" for trial, _ in self._scored])
        ages = evolved[-1] - evolved  # the initial architectures share one age
        # A small budget has a small initial sample. The population starts at that size and grows.
        initial = sum(trial.stage == "initial" for trial, _ in self.history)
        size = min(self.options.population, max(initial, len(self.history) // 3, 1))
        max_age = (self.options.max_age or math.inf) * size / self.options.population
        weights = (self.options.age_weight, self.options.loss_weight, self.options.cost_weight)
        losses, costs = self._losses(), np.array([outcome.macs for _, outcome in self._scored])
        kept = survivors(ages, losses, costs, size, max_age, weights)
        return [self._scored[i][0].architecture for i in sorted(kept, key=lambda i: -losses[i])]

    def _most_promising(self, children: list[Architecture]) -> Architecture:
        """The children come in random order, which breaks ties."""
        if len(self._scored) < guider.MIN_HISTORY:
            return children[0]
        candidates = np.array([self.space.vector(child) for child in children])
        return children[guider.rank_candidates(np.array(self._vectors), self._losses(), candidates).argmax()]

    def _losses(self) -> np.ndarray:
        return np.array([outcome.valid_logloss for _, outcome in self._scored])
