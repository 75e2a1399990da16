"""The contract of a proposer, and a base class for those that have a fixed list of trials."""

from abc import ABC, abstractmethod
from collections import deque
from typing import Any, Generic, TypeVar

import numpy as np

from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.executors.jobs import Job
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.search.state import RunState
from autoctr_cli.search.trial import Record, Trial

State = TypeVar("State", bound=RunState, contravariant=True)


class Proposer(ABC, Generic[State]):
    """A source of trials, which the loop asks whenever a worker is free and a phase lists it.

    A trial passes through `ask`, `task`, `receive` and `tell`, in that order. In a search, a proposer's own
    state must follow from the records that it was told, because a resumed search tells it those again.

    Attributes:
        activity: What the progress display says while its trials run.

    Example::

        class Repeats(SearchProposer):
            def ask(self, state, rng):
                leader = state.history.leaderboard.leader()
                return leader and state.numbered(replace(leader.first, stage="reseed"))
    """

    activity = "Searching"

    @abstractmethod
    def ask(self, state: State, rng: np.random.Generator) -> Trial | Job | None:
        """Return a trial to start now, with its id and seed, or None to let the next proposer have a turn.

        Work that trains nothing, such as a feature selection, is returned as a `Job`. The loop always starts
        what it is given. Random draws come from `rng` or from `state.seed`, so that a seed repeats a run.
        """

    def tell(self, record: Record) -> None:
        """Take in the record of a trial that has ended, whoever proposed it."""

    @abstractmethod
    def task(self, trial: Trial, state: State) -> Task:
        """Return the call that trains one of its trials in a worker."""

    @abstractmethod
    def receive(self, trial: Trial, result: Any, state: State) -> Outcome:
        """Keep what is wanted of a task's result, which may be a `Failure`, and return the outcome."""

    @abstractmethod
    def progress(self, state: State) -> tuple[int, int]:
        """Return how many trials of its activity have ended, and the most that there will be."""

    def is_waiting(self, state: State) -> bool:
        """Tell whether the later proposers must wait too, after `ask` has returned None."""
        return False

    def owes_result(self, state: State) -> bool:
        """Tell whether the run cannot do without a result of it, and so goes into the schedule's overtime."""
        return False

    def seconds_needed(self, state: State) -> float:
        """Return the least time in which it is of any use, for a phase that may borrow time."""
        return 0.0


class ListProposer(Proposer[State]):
    """A proposer of a fixed list of trials, which it draws up at its first turn and hands out in order."""

    def __init__(self) -> None:
        self._waiting: deque[Trial] | None = None
        self._started: set[Trial] = set()
        self._ended = 0

    @abstractmethod
    def trials(self, state: State) -> list[Trial]:
        """Return the list, with each trial's id and seed."""

    def is_ready(self, state: State) -> bool:
        """Tell whether the list can be drawn up yet."""
        return True

    def should_start(self, trial: Trial, state: State) -> bool:
        """Tell whether a trial is still wanted when its turn comes. If not, it is skipped for good."""
        return True

    def ask(self, state: State, rng: np.random.Generator) -> Trial | None:
        if self._waiting is None:
            if not self.is_ready(state):
                return None
            self._waiting = deque(self.trials(state))
        while self._waiting:
            trial = self._waiting.popleft()
            if self.should_start(trial, state):
                self._started.add(trial)
                return trial
        return None

    def tell(self, record: Record) -> None:
        self._ended += record.trial in self._started

    def progress(self, state: State) -> tuple[int, int]:
        return self._ended, len(self._started) + len(self._waiting or ())


def failed(failure: Failure) -> Outcome:
    """Return the outcome of a trial whose task failed."""
    return Outcome("failed", error=failure.reason)
