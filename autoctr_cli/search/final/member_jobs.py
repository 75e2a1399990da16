"""Fit further members of a library as jobs, as long as the time allows."""

import functools
import logging
import math
import time

from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.executors.jobs import Job
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.learners.fitting import Learner
from autoctr_cli.model.entries import LibraryEntry, fit_entry
from autoctr_cli.model.library import MemberLibrary
from autoctr_cli.nn.hardware import Hardware

log = logging.getLogger(__name__)

LEAST_SECONDS = 5.0  # for the first network


class MemberJobs:
    """Jobs that learn from one another how fast the machine is."""

    def __init__(self, library: MemberLibrary, hardware: Hardware, seed: int) -> None:
        self._library, self._hardware, self._seed = library, hardware, seed
        self._started, self._failed = len(library.ranked(NETWORK)), 0
        self._pace = 1.0  # measured over expected seconds
        self.cause = "the time ran out. Raise budget.minutes"  # of there being no member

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
            seed, data = derive_seed(self._seed, "final", self._started), self._library.validation.data
            return functools.partial(
                fit_entry, learner, data, False, self._hardware, seed, until, LEAST_SECONDS * first
            )

        return Job(activity, start, functools.partial(self._finish, expected))

    def _finish(self, expected: float, result: LibraryEntry | Failure) -> None:
        if isinstance(result, Failure):
            log.warning("A finalist failed: %s", result.reason)
            self._failed, self.cause = self._failed + 1, result.reason
            return
        self._library.drop_folds()
        self._library.add(f"final-{len(self._library.entries):02d}", result)
        self._pace = (self._pace + result.fitting.outcome.seconds / expected) / 2
