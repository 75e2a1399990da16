"""The members that a final fit trains, from which the model's are chosen."""

import functools
import logging
import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.errors import RunError
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.ensemble.selection import choose_members
from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.executors.jobs import Job
from autoctr_cli.members.base import StoredMember
from autoctr_cli.members.fitting import Learner
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.training.data import TrainingData

log = logging.getLogger(__name__)

_LEAST_SECONDS = 5.0  # for the first member


@dataclass(frozen=True)
class LibraryEntry:
    """A fitted member, with what choosing it takes."""

    stored: StoredMember
    cost: Cost
    valid_logits: np.ndarray
    seconds: float
    shortened: bool


class MemberLibrary:
    """Fitted members of any kind. Weights wait on disk, since a dozen tables need not fit into memory."""

    def __init__(self, data: TrainingData, hardware: Hardware, seed: int, scratch: Path) -> None:
        self.data, self.hardware, self.seed, self._scratch = data, hardware, seed, scratch
        self.entries: list[LibraryEntry] = []
        self._started = self._failed = 0
        self._pace = 1.0  # measured over expected seconds
        self._cause = "the time ran out. Raise budget.minutes"

    def job(
        self, activity: str, learner: Learner, expected: float, deadline: float, may_overrun: bool = False
    ) -> Job:
        """Fit one more member, if its `expected` seconds end before `deadline`.

        The first is always started. It is squeezed into the time unless it `may_overrun`, but never into
        so little that it learns nothing, as when its worker was slow to start.
        """

        def start() -> Task | None:
            left, first = deadline - time.monotonic(), self._started == self._failed
            if not first and self._pace * expected > left:
                return None
            self._started += 1
            until = math.inf if first and may_overrun else time.time() + left
            seed, least = derive_seed(self.seed, "final", self._started), _LEAST_SECONDS * first
            return functools.partial(_fit, learner, self.data, self.hardware, seed, until, least)

        return Job(activity, start, functools.partial(self._finish, expected))

    def choose(self, size: int, limits: Limits) -> list[LibraryEntry]:
        """The best ensemble's entries, with their weights."""
        if not self.entries:
            raise RunError(f"No network was trained: {self._cause}.")
        _, valid = self.data.splits()
        logits, costs = [each.valid_logits for each in self.entries], [each.cost for each in self.entries]
        chosen = choose_members(valid.labels, logits, costs, size, limits, valid.weights)
        return [_with_weights(self.entries[n], (self._scratch / str(n)).read_bytes()) for n in chosen]

    def _finish(self, expected: float, result: LibraryEntry | Failure) -> None:
        if isinstance(result, Failure):
            log.warning("A finalist failed: %s", result.reason)
            self._failed, self._cause = self._failed + 1, result.reason
            return
        (self._scratch / str(len(self.entries))).write_bytes(result.stored.weights)
        self.entries.append(_with_weights(result, b""))
        self._pace = (self._pace + result.seconds / expected) / 2


def _with_weights(entry: LibraryEntry, weights: bytes) -> LibraryEntry:
    return replace(entry, stored=replace(entry.stored, weights=weights))


def _fit(
    learner: Learner, data: TrainingData, hardware: Hardware, seed: int, until: float, least: float
) -> LibraryEntry:
    """`until` is on the wall clock. A part of the time is kept for the last validation."""
    started = time.time()
    fitted = learner(data, hardware, seed, max(0.85 * (until - started), least))
    member, logits = fitted.member, fitted.logits(data.splits()[1], hardware)
    return LibraryEntry(member.dump(), member.cost, logits, time.time() - started, fitted.shortened)
