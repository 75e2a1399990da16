"""The contract of a searcher."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from autoctr_cli.config.searchers import NoOptions
from autoctr_cli.core.checked import find_class, parse
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.trial import Trial

# Stored runs name a built-in searcher by its key here, so its class is free to move.
_BUILT_IN = {
    "evo": "autoctr_cli.search.searchers.evolution:Evolution",
    "random": "autoctr_cli.search.searchers.random:RandomSearch",
    "rl": "autoctr_cli.search.searchers.reinforce:Reinforce",
    "lanas": "autoctr_cli.search.searchers.lanas:Lanas",
    "lanas_plus": "autoctr_cli.search.searchers.lanas:LanasPlus",
    "grow": "autoctr_cli.search.searchers.grow:Grow",
}


class Searcher(ABC):
    """A proposer of architectures. Its state follows from what it was told, so a journal restores it."""

    Options: ClassVar[type] = NoOptions  # a dataclass of the keys in its config
    parallel: ClassVar[bool] = True  # whether it may be asked while trials are pending
    initial_sample: ClassVar[bool] = True  # whether random architectures come before its first proposal

    def __init__(self, space: Space, options: Any) -> None:
        self.space, self.options = space, options
        self.history: list[tuple[Trial, Outcome]] = []
        self.scored: list[tuple[Trial, Outcome]] = []  # the history without its failures
        self._vectors: list[np.ndarray] = []

    def tell(self, trial: Trial, outcome: Outcome) -> None:
        self.history.append((trial, outcome))
        if outcome.status == "ok":
            self.scored.append((trial, outcome))

    @abstractmethod
    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        """An admitted architecture that is neither told nor pending. `rng` is the only source of chance."""

    def taken(self, pending: Sequence[Trial]) -> set[str]:
        return {trial.architecture.key for trial in (*(told for told, _ in self.history), *pending)}

    def losses(self) -> np.ndarray:
        return np.array([outcome.valid_logloss for _, outcome in self.scored])

    def vectors(self) -> np.ndarray:
        new = self.scored[len(self._vectors) :]
        self._vectors += [self.space.vector(trial.architecture) for trial, _ in new]
        return np.array(self._vectors)


def read_searcher(config: Mapping[str, Any]) -> tuple[type[Searcher], Any]:
    """The class that the `searcher` config group names, and its checked options."""
    options = dict(config)
    cls = find_class(str(options.pop("kind", "")), _BUILT_IN, Searcher, "searcher.kind")
    return cls, parse(cls.Options, options, "searcher")
