"""The paper's own searcher: multi-objective evolution with mutations guided by a ranker (Section 4)."""

import math
from collections.abc import Sequence

import numpy as np

from autoctr_cli.config.searchers import EvolutionOptions
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.search.searchers.guider import GuidedSearcher
from autoctr_cli.search.searchers.selection import parent_probabilities, survivors
from autoctr_cli.search.trial import Trial

_PARENT_TRIES = 10  # parents without an untried neighbour, after which a random architecture is proposed
_TRIALS_PER_SURVIVOR = 3  # a population that starts small grows by one member for so many trials


class Evolution(GuidedSearcher):
    """The searcher `evo`. Each proposal is one turn of the loop in the paper's Figure 2.

    1. Survivor selection (Section 4.1, Equation 1) picks a population from the finished trials, by their age,
       their logloss and their cost.
    2. Parent selection (Section 4.2, Equation 2) draws one member, and favours those with a low logloss.
    3. Guided mutation (Section 4.3) generates untried neighbours that differ from the parent in one gene, and
       proposes the one that the guider ranks highest.

    Example::

        searcher = Evolution(space, EvolutionOptions(population=50))
        for trial, outcome in finished:
            searcher.tell(trial, outcome)
        child = searcher.ask([], rng)
    """

    Options = EvolutionOptions
    options: EvolutionOptions

    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        """Return the guider's favourite mutant of a parent, or a random architecture if there is none."""
        taken = self.taken(pending)
        population = self.population()
        if population:
            probabilities = parent_probabilities(len(population), self.options.intensity)
            for _ in range(_PARENT_TRIES):
                parent = population[rng.choice(len(population), p=probabilities)]
                if children := self.space.neighbours(parent, self.options.neighbours, rng, taken):
                    return self.best_of(children, self.options.guider)
        return self.space.sample(rng, taken)

    def population(self) -> list[Architecture]:
        """Return the survivors of Equation 1, ordered from the highest logloss to the lowest.

        That is the order of Equation 2's ranks. An architecture's cost is its multiply-accumulates per row.
        """
        if not self.scored:
            return []
        size = self._population_size()
        # The age threshold q shrinks in proportion with the population p.
        max_age = (self.options.max_age or math.inf) * size / self.options.population
        losses = self.losses()
        costs = np.array([outcome.macs for _, outcome in self.scored])
        positions = survivors(self._ages(), losses, costs, size, max_age, self.options.weights)
        worst_first = sorted(positions, key=lambda position: -losses[position])
        return [self.scored[position][0].architecture for position in worst_first]

    def _ages(self) -> np.ndarray:
        """Return, for each scored trial, how many evolved architectures were scored after it.

        The initial sample does not count, so its architectures share one age, as Section 4.1 requires.
        """
        evolved_so_far = np.cumsum([trial.stage != "initial" for trial, _ in self.scored])
        return evolved_so_far[-1] - evolved_so_far

    def _population_size(self) -> int:
        """Return the present size of the population, which is at most `options.population`.

        A small budget has a smaller initial sample than the paper's. The population starts at the size of
        that sample and then grows, so that survivor selection still discards something in a short search.
        """
        initial_count = sum(trial.stage == "initial" for trial, _ in self.history)
        grown_size = len(self.history) // _TRIALS_PER_SURVIVOR
        return min(self.options.population, max(initial_count, grown_size, 1))
