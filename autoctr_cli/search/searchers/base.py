"""The contract of a searcher, and the look-up of a searcher's class from the config."""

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
    """A search algorithm that proposes architectures, through an ask-and-tell interface.

    The search calls `ask` for an architecture, trains it, and passes the outcome to `tell`. A subclass has to
    implement only `ask`. Its state must follow from the trials that it was told, because a resumed search
    rebuilds it by telling it the finished trials again.

    Attributes:
        Options: The dataclass that checks the keys of this searcher's config. An instance of it is `options`.
        parallel: Whether `ask` may be called while other trials are still running.
        initial_sample: Whether the search begins with random architectures, before the first `ask`
            (Section 6.2.2). Their trials have the stage "initial".
        space: The architectures that may be proposed.
        history: Every finished trial with its outcome, in the order in which they were told.
        scored: The entries of `history` that did not fail, and so have a validation logloss.

    >>> class HillClimbing(Searcher):
    ...     def ask(self, pending, rng):
    ...         taken = self.taken(pending)
    ...         if self.scored:
    ...             best, _ = self.scored[self.losses().argmin()]
    ...             for child in self.space.neighbours(best.architecture, 1, rng, taken):
    ...                 return child
    ...         return self.space.sample(rng, taken)
    >>> from autoctr_cli.config.recipe import Recipe
    >>> from autoctr_cli.nn.blocks.catalogue import block_types
    >>> space = Space(block_types({"mlp": {"units": [32, 64]}, "fm": {}}), ("dense", "sparse"))
    >>> searcher = HillClimbing(space, NoOptions())
    >>> rng = np.random.default_rng(0)
    >>> first = searcher.ask([], rng)
    >>> searcher.tell(Trial(0, "search", first, Recipe(), seed=0), Outcome("ok", valid_logloss=0.45))
    >>> searcher.ask([], rng) != first
    True
    """

    Options: ClassVar[type] = NoOptions
    parallel: ClassVar[bool] = True
    initial_sample: ClassVar[bool] = True

    def __init__(self, space: Space, options: Any) -> None:
        self.space = space
        self.options = options
        self.history: list[tuple[Trial, Outcome]] = []
        self.scored: list[tuple[Trial, Outcome]] = []
        self._vectors: list[np.ndarray] = []  # those of the first entries of `scored`, computed on demand

    def tell(self, trial: Trial, outcome: Outcome) -> None:
        """Record a finished trial, whether it succeeded or failed. An override must call `super().tell`."""
        self.history.append((trial, outcome))
        if outcome.status == "ok":
            self.scored.append((trial, outcome))

    @abstractmethod
    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        """Return the next architecture to train: one that `space` admits and whose key is not `taken`.

        `pending` holds the trials that are still running. Draw random numbers only from `rng`, so that the
        search can be reproduced from its seed.
        """

    def taken(self, pending: Sequence[Trial]) -> set[str]:
        """Return the keys of all finished and `pending` architectures, which must not be proposed again."""
        finished = [trial for trial, _ in self.history]
        return {trial.architecture.key for trial in (*finished, *pending)}

    def losses(self) -> np.ndarray:
        """Return the validation logloss of each entry of `scored`, with shape [trials]."""
        return np.array([outcome.valid_logloss for _, outcome in self.scored])

    def vectors(self) -> np.ndarray:
        """Return the architecture vector (Section 3.2) of each entry of `scored`, as [trials, entries]."""
        not_yet_encoded = self.scored[len(self._vectors) :]
        self._vectors += [self.space.vector(trial.architecture) for trial, _ in not_yet_encoded]
        return np.array(self._vectors)


def find_searcher(name: str, key: str) -> type[Searcher]:
    """Import the searcher with this built-in name, or at `package.module:Class`. An error names `key`."""
    return find_class(name, _BUILT_IN, Searcher, key)


def read_searcher(config: Mapping[str, Any]) -> tuple[type[Searcher], Any]:
    """Return the class that the `searcher` config group names, and its checked options.

    The key `kind` is the name of a built-in searcher, or `package.module:Class`. The other keys fill that
    class's `Options`.
    """
    options = dict(config)
    kind = str(options.pop("kind", ""))
    searcher_class = find_searcher(kind, "searcher.kind")
    return searcher_class, parse(searcher_class.Options, options, "searcher")
