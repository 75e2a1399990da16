"""Decide which stage of a search proposes the next trial."""

from collections.abc import Iterator, Sequence

from autoctr_cli.search.history import History
from autoctr_cli.search.journal import Record
from autoctr_cli.search.problem import SearchProblem
from autoctr_cli.search.stages import ArchitectureStage, RecipeStage, ReseedStage, Stage
from autoctr_cli.search.trial import Trial


class Planner:
    """Divides the time among the stages, which follow one another without waiting for their last trials."""

    def __init__(self, problem: SearchProblem) -> None:
        self.problem, self.history = problem, History()
        self._tune, self._refine = (RecipeStage(problem, self.history, name) for name in ("tune", "refine"))
        self.architectures = ArchitectureStage(problem, self.history)
        self._reseed = ReseedStage(problem, self.history)
        self._planned = self._late_seconds = 0.0  # seconds by the cost model, and by the clock
        self._workers = problem.workers  # the most so far, since a cluster can grow

    @property
    def exhausted(self) -> bool:
        """Whether no architecture is left to try."""
        return self.architectures.exhausted

    def tell(self, record: Record) -> None:
        trial, outcome, problem = record.trial, record.outcome, self.problem
        if trial.stage in ("refine", "reseed"):
            self._late_seconds += outcome.seconds / self._workers
        else:
            self._planned += problem.cost_model.seconds(problem.data, trial.candidate, outcome.rows_seen)
        self.history.add(record)
        projected = self.history.halving.tell(record)
        for stage in (self._tune, self.architectures, self._refine, self._reseed):
            stage.tell(projected)

    def ask(self, running: Sequence[Trial], elapsed: float) -> Trial | None:
        """None means that nothing can start until a running trial ends."""
        self._workers = max(self._workers, len(running) + 1)
        spent = self._spent(elapsed)
        turns = self._turns(running, spent, self._closing(elapsed))
        return next(filter(None, (stage.ask(running, spent) for stage in turns)), None)

    def _turns(self, running: Sequence[Trial], spent: float, closing: bool) -> Iterator[Stage]:
        """The stages that may propose now, each if those before it have nothing."""
        budget, searched = self.problem.shares, self.architectures.count(running)
        if not searched and spent < budget.tune:
            yield self._tune
        in_time = not searched or (spent < 1 - budget.refine - budget.reseed and not closing)
        if in_time and searched < budget.trials and not self.architectures.exhausted:
            yield self.architectures
            if not self.architectures.exhausted:  # its searcher waits for a running trial
                return
        if any(self.history.leaderboard.leaders()):
            yield from (self._reseed,) if closing else (self._refine, self._reseed)

    def _closing(self, elapsed: float) -> bool:
        """The end of the real time belongs to the fresh seeds, and is long enough for one to finish."""
        budget, share = self.problem.shares, self.problem.budget.reseed
        if share and (leader := next(self.history.leaderboard.leaders(), None)):
            seconds = self.problem.cost_model.seconds(self.problem.data, leader.candidate)
            share = max(share, min(2.4 * seconds / budget.seconds, share + budget.refine))
        return elapsed >= (1 - share) * budget.seconds

    def _spent(self, elapsed: float) -> float:
        """The share of the time that has gone to tuning and architectures.

        One CPU worker has to repeat its trials for a seed, so it goes by the cost model, and by the
        clock only when the machine is much slower than that says.
        """
        elapsed -= self._late_seconds
        planned = self._workers == 1 and self.problem.on_cpu and self._planned >= 0.75 * elapsed - 5
        return (self._planned if planned else elapsed) / self.problem.budget.seconds
