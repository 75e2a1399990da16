"""The networks that a final fit trains, from which the model's are chosen."""

import functools
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr_cli.blocks.base import Cost
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import RunError
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.ensemble.model import Member, pack_weights
from autoctr_cli.ensemble.selection import choose_members
from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.executors.jobs import Job
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.limits import Limits
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.loop import Trained

log = logging.getLogger(__name__)

Design = tuple[Architecture, Recipe]
Trainer = Callable[[Architecture, Recipe, int, float], Trained]  # as Workbench.train

_REPEAT_PENALTY = 2.5  # in ranks: a design's next seed comes before a design this much further down
_LEAST_SECONDS = 5.0  # for the first network


@dataclass(frozen=True)
class Candidate:
    member: Member
    cost: Cost
    valid_logits: np.ndarray
    seconds: float
    shortened: bool


class Pool:
    """Weights wait on disk in `scratch`, since a dozen tables need not fit into memory."""

    def __init__(self, bench: Workbench, seed: int, scratch: Path) -> None:
        self._bench, self._seed, self._scratch = bench, seed, scratch
        self.candidates: list[Candidate] = []
        self._started = self._failed = 0
        self._pace = 1.0  # measured over nominal seconds
        self._cause = "the time ran out. Raise budget.minutes"

    def jobs(self, designs: Sequence[Design], count: int, deadline: float, patient: bool) -> list[Job]:
        """Train `count` networks, the better designs on more seeds, as far as they fit before `deadline`.

        The first is always started. It is squeezed into the time, unless the pool is `patient`, but never
        into so little that it learns nothing, as when its worker was slow to start.
        """
        order = sorted(
            (rank + _REPEAT_PENALTY * repeat, rank) for rank in range(len(designs)) for repeat in range(count)
        )
        return [
            self.job(designs[rank], self._bench.train, 1.0, deadline, patient) for _, rank in order[:count]
        ]

    def job(
        self, design: Design, trainer: Trainer, effort: float, deadline: float, patient: bool = False
    ) -> Job:
        """`effort` is how many times the design's ordinary training `trainer` takes."""
        nominal = effort * self._bench.nominal_seconds(*design)

        def start() -> Task | None:
            left, first = deadline - time.monotonic(), self._started == self._failed
            if not first and self._pace * nominal > left:
                return None
            self._started += 1
            until = math.inf if first and patient else time.time() + left
            seed = derive_seed(self._seed, "final", self._started)
            return functools.partial(_train, trainer, design, seed, until, _LEAST_SECONDS * first)

        return Job("Training the finalists", start, functools.partial(self._finish, nominal))

    def choose(self, size: int, limits: Limits) -> list[int]:
        if not self.candidates:
            raise RunError(f"No network was trained: {self._cause}.")
        valid = self._bench.store.rows("valid")
        logits, costs = [c.valid_logits for c in self.candidates], [c.cost for c in self.candidates]
        return choose_members(valid.labels, logits, costs, size, limits, valid.weights)

    def shortened(self, numbers: Sequence[int]) -> bool:
        return any(self.candidates[number].shortened for number in numbers)

    def member(self, number: int) -> Member:
        return replace(self.candidates[number].member, weights=(self._scratch / str(number)).read_bytes())

    def _finish(self, nominal: float, result: Candidate | Failure) -> None:
        if isinstance(result, Failure):
            log.warning("A finalist failed: %s", result.reason)
            self._failed, self._cause = self._failed + 1, result.reason
            return
        (self._scratch / str(len(self.candidates))).write_bytes(result.member.weights)
        self.candidates.append(replace(result, member=replace(result.member, weights=b"")))
        self._pace = (self._pace + result.seconds / nominal) / 2


def _train(trainer: Trainer, design: Design, seed: int, until: float, least: float) -> Candidate:
    """`until` is on the wall clock. A part of the time is kept for the last validation."""
    started = time.time()
    trained = trainer(*design, seed, max(0.85 * (until - started), least))
    member = Member(*design, pack_weights(trained.network))
    return Candidate(
        member, trained.network.plan.cost, trained.valid_logits, time.time() - started, trained.shortened
    )
