"""The one loop: ask a proposer for a trial, run it on the executor, blend, journal it, and tell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic

from autoctr_cli.core.progress import Status
from autoctr_cli.core.seeds import stream
from autoctr_cli.executors.base import Executor, FailureStreak, Task, drive
from autoctr_cli.executors.jobs import Job
from autoctr_cli.search.journal import append_record
from autoctr_cli.search.proposers.base import Proposer, State
from autoctr_cli.search.state import RunState
from autoctr_cli.search.trial import Record, Trial


def run_loop(executor: Executor, state: State, proposers: Mapping[str, Proposer[State]]) -> None:
    """Keep the workers busy under `state.schedule`, until its time is up or no proposer has a trial left.

    `proposers` has one for each name in the schedule's phases. They are first told the records that the state
    already has, so a search goes on where its journal ends.

    Example::

        state = SearchState(problem, folder)
        run_loop(workers.executor, state, search_proposers(problem))
        best = state.history.leaderboard.best()
    """
    drive(executor, _Loop(state, proposers))


def run_list(executor: Executor, state: RunState, proposer: Proposer[RunState]) -> None:
    """Run the loop with the one proposer of a `list_schedule`."""
    run_loop(executor, state, {state.schedule.name: proposer})


@dataclass(frozen=True)
class _Started(Generic[State]):
    """Work that a worker has been given, with the proposer that asked for it."""

    proposer: Proposer[State]
    proposal: Trial | Job


class _Loop(Generic[State]):
    """The loop's steps, in the form of the `Work` that `drive` takes."""

    def __init__(self, state: State, proposers: Mapping[str, Proposer[State]]) -> None:
        self._state = state
        self._proposers = proposers
        self._failures = FailureStreak()
        self._latest: _Started[State] | None = None
        for record in state.records:
            self._tell(record)

    def next(self) -> tuple[_Started[State], Task] | None:
        """Ask the proposers of the open phases in turn, and return the first proposal with its task."""
        state = self._state
        rng = stream(state.seed, "proposal", len(state.records) + len(state.running))
        for proposer in self._open_proposers():
            proposal = proposer.ask(state, rng)
            if proposal:
                return self._start(proposer, proposal)
            if proposer.is_waiting(state):
                break
        return None

    def done(self, started: _Started[State], result: Any) -> None:
        """Take a task's result, which is a `Failure` if the task failed."""
        state = self._state
        proposal = started.proposal
        if isinstance(proposal, Job):
            state.jobs.remove(proposal)
            proposal.finish(result)
            return
        state.running.remove(proposal)
        outcome = started.proposer.receive(proposal, result, state)
        record = state.blend_with(Record(proposal, outcome, state.elapsed))
        if state.journal:
            append_record(state.journal, record)
        state.add(record)
        self._tell(record)
        if state.journal:
            state.save()
            # A fixed list ends by itself, but a search would go on failing.
            self._failures.note(outcome.error)

    def tick(self) -> float:
        """Report progress, and return the deadline on `time.monotonic()`."""
        state = self._state
        if self._latest:
            proposer = self._latest.proposer
            proposal = self._latest.proposal
            activity = proposal.activity if isinstance(proposal, Job) else proposer.activity
            done, total = proposer.progress(state)
            Status(activity, done, total, state.best_logloss, max(state.seconds_left, 0.0)).report()
        is_owed_a_result = any(proposer.owes_result(state) for proposer in self._proposers.values())
        return state.deadline + (state.schedule.overtime if is_owed_a_result else 0.0)

    def _open_proposers(self) -> list[Proposer[State]]:
        """Return the proposers of the present phase in their order, and then those of the later phases."""
        state = self._state
        needs = {
            phase.name: max(self._proposers[name].seconds_needed(state) for name in phase.proposers)
            for phase in state.schedule.phases
            if phase.may_borrow
        }
        phases = state.schedule.open_phases(state.progress(), needs)
        names = dict.fromkeys(name for phase in phases for name in phase.proposers)
        return [self._proposers[name] for name in names]

    def _start(self, proposer: Proposer[State], proposal: Trial | Job) -> tuple[_Started[State], Task]:
        if isinstance(proposal, Job):
            task = proposal.start()
            assert task, "a proposer offers only a job that will run"
            self._state.jobs.append(proposal)
        else:
            task = proposer.task(proposal, self._state)
            self._state.running.append(proposal)
        self._latest = _Started(proposer, proposal)
        return self._latest, task

    def _tell(self, record: Record) -> None:
        for proposer in self._proposers.values():
            proposer.tell(record)
