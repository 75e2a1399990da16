"""A trial and its outcome: the vocabulary shared by searchers, executors and the journal."""

from dataclasses import dataclass
from typing import Literal

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate

# tune: recipes, before any architecture. initial and search: architectures, drawn at random and
# then proposed by the searcher. refine: recipes, on the best architecture. reseed: repeats.
# A joint search also has networks that go on to all the rows, trees and the linear model.
StageName = Literal["tune", "initial", "search", "refine", "reseed", "promote", "trees", "linear"]


@dataclass(frozen=True)
class Trial:
    """One training of a candidate, as a stage proposed it."""

    id: int
    stage: StageName
    architecture: Architecture
    recipe: Recipe
    seed: int
    bars: tuple[float | None, ...] = ()  # under halving, the highest logloss that passes each rung

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.architecture, self.recipe)
