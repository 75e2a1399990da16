"""What proposers read: the records so far, the running trials and the time, and in a search much more."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.executors.jobs import Job
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.training.data import Fidelity, TrainingData
from autoctr_cli.search import journal
from autoctr_cli.search.ensemble import Ensemble
from autoctr_cli.search.fidelity import FOLDED_COST
from autoctr_cli.search.gains import has_converged
from autoctr_cli.search.history import History, identity
from autoctr_cli.search.problem import SearchProblem
from autoctr_cli.search.schedule import KEEPING_UP, KEEPING_UP_SLACK, Clock, Schedule
from autoctr_cli.search.training import learner_of
from autoctr_cli.search.trial import JOURNAL_FILES, Record, StageName, Trial

_PACE_PRIOR_SECONDS = 1.0  # added to a kind's planned and real seconds, so that short trials set no pace


class RunState:
    """The state of any run of the loop. Its clock starts when it is created.

    Attributes:
        schedule: How the run spends its time.
        seed: Decides the random draws of the proposers.
        history: The trials that have ended.
        running: The trials that have started and not ended.
        jobs: The other tasks that have started and not ended, such as a feature selection.
        journal: The folder to which records are appended, or None if the run keeps no journal.

    >>> from autoctr_cli.search.schedule import list_schedule
    >>> RunState(list_schedule("refit"), seed=0).seconds_left
    inf
    """

    journal: Path | None = None

    def __init__(self, schedule: Schedule, seed: int) -> None:
        self.schedule = schedule
        self.seed = seed
        self.history = History()
        self.running: list[Trial] = []
        self.jobs: list[Job] = []
        self._began = time.monotonic()

    @property
    def records(self) -> list[Record]:
        """The records of the trials that have ended, in that order."""
        return self.history.records

    @property
    def elapsed(self) -> float:
        """The seconds since the run began, including those before it was resumed."""
        return time.monotonic() - self._began

    @property
    def deadline(self) -> float:
        """The end of the schedule, on `time.monotonic()`."""
        return self._began + self.schedule.seconds

    @property
    def seconds_left(self) -> float:
        """The seconds until the deadline, which are infinite if there is none."""
        return self.schedule.seconds - self.elapsed

    @property
    def best_logloss(self) -> float | None:
        """The score that the progress display shows, if there is one."""
        return None

    def seconds_left_of(self, phase_name: str) -> float:
        """Return the seconds until the named phase ends by the wall clock."""
        end = self.schedule.start_of(phase_name) + self.schedule.phase(phase_name).share
        return end * self.schedule.seconds - self.elapsed

    def progress(self) -> Mapping[Clock, float]:
        """Return the share of the time that has gone, by each clock that the schedule may use."""
        return {"wall": self.elapsed / self.schedule.seconds if self.schedule.seconds else math.inf}

    def started(self, *stages: StageName) -> int:
        """Return how many trials of these stages have ended or are running."""
        ended = sum(self.history.ended[stage] for stage in stages)
        return ended + sum(trial.stage in stages for trial in self.running)

    def numbered(self, trial: Trial) -> Trial:
        """Return the trial with the next free id of its series, and the seed that follows from that."""
        number = self.history.free_id(trial.series, self.running)
        return replace(trial, id=number, seed=derive_seed(self.seed, trial.series, number))

    def blend_with(self, record: Record) -> Record:
        """Return a new record with the best blend after its trial, if this run keeps a blend up to date."""
        return record

    def add(self, record: Record) -> None:
        """Take in the record of a trial that has ended."""
        self.history.add(record)

    def save(self) -> None:
        """Bring the files up to date that follow from the journal."""


class SearchState(RunState):
    """The state of a search, which it restores from the journal in `folder`. The caller holds that lock.

    Attributes:
        problem: What the search is asked to do.
        data: The problem's data, with the features that the search has added to the memory.
        widening: All that the memory has been widened to hold.
        selections: The result of each round of feature selection.
        ensemble: The members and their blend, or None in a search for one architecture.
        is_exhausted: Whether the space has no further network that meets the limits.

    Example::

        state = SearchState(problem, folder)
        if state.best_network and state.seconds_left > 60:
            child = replace(state.best_network.trial, stage="reseed")
    """

    journal: Path

    def __init__(self, problem: SearchProblem, folder: Path) -> None:
        super().__init__(problem.schedule, problem.seed)
        self.problem = problem
        self.journal = folder
        self.data = problem.data
        self.widening = FeatureSet()
        self.ensemble: Ensemble | None = None
        self.is_exhausted = False
        self._planned: dict[str, float] = defaultdict(float)  # the cost model's seconds, by kind of trial
        self._taken: dict[str, float] = defaultdict(float)  # their real seconds
        self._planned_early = 0.0  # the cost model's seconds without refining and re-seeding
        self._taken_late = 0.0  # the clock's seconds for refining and re-seeding
        self._most_workers = problem.workers  # a cluster can grow
        self._saved_best: Architecture | None = None
        self._restore()

    @property
    def blend(self) -> Mapping[str, float]:
        """The weight of each member of the latest blend, by the name of its trial."""
        return self.records[-1].blend if self.records else {}

    @property
    def best_network(self) -> Record | None:
        """The network with the lowest held-out logloss, in a search that keeps members."""
        return self.history.best_member(NETWORK)

    @property
    def best_logloss(self) -> float | None:
        """The logloss of the blend, or in a search for one architecture that of the best network."""
        if self.ensemble:
            return self.records[-1].blend_logloss if self.records else None
        best = self.history.leaderboard.best()
        return best.loss if best else None

    @property
    def architectures(self) -> int:
        """The number of started trials that count towards `budget.trials`."""
        return self.started("initial", "search")

    @property
    def is_over(self) -> bool:
        """Whether the search explores no further, because its trials are used up or no longer gain."""
        return self.architectures >= self.problem.budget.trials or has_converged(self.records)

    def progress(self) -> Mapping[Clock, float]:
        """Return the share of the time that has gone by each clock. `schedule.Clock` explains them."""
        self._most_workers = max(self._most_workers, len(self.running) + 1)
        seconds = self.schedule.seconds
        planned = sum(self._planned.values())
        taken = sum(self._taken.values())
        work = max(planned, KEEPING_UP * taken - KEEPING_UP_SLACK) / self.problem.workers
        steady = self.elapsed - self._taken_late
        is_repeatable = self._most_workers == 1 and self.problem.hardware.kind == "cpu"
        if is_repeatable and self._planned_early >= KEEPING_UP * steady - KEEPING_UP_SLACK:
            steady = self._planned_early
        return {"wall": self.elapsed / seconds, "work": work / seconds, "steady": max(steady, 0.0) / seconds}

    def is_new(self, trial: Trial) -> bool:
        """Tell whether no trial like this one has ended or is running."""
        key = identity(trial)
        return key not in self.history.identities and all(key != identity(other) for other in self.running)

    def started_in_round(self, stage: StageName) -> list[Trial]:
        """Return the trials of a stage that are running, or have ended since the last new architecture."""
        return [trial for trial in (*self.history.latest_round, *self.running) if trial.stage == stage]

    def data_for(self, trial: Trial) -> TrainingData:
        """Return the rows that a trial trains on. The search's fidelity is for networks until promotion."""
        if trial.stage == "promote" or learner_of(trial).adapts_to_time:
            return replace(self.data, fidelity=Fidelity())
        return self.data

    def planned_seconds(self, trial: Trial, rows_seen: int | None = None) -> float:
        """Return a trial's seconds by the cost model, which are the same in every repeat of a run."""
        seconds = learner_of(trial).seconds(self.data_for(trial), self.problem.cost_model, rows_seen)
        return FOLDED_COST * seconds if self.problem.folded else seconds

    def pace(self, kind: str) -> float:
        """Return how many real seconds the trials of this kind have taken for each planned one."""
        return (_PACE_PRIOR_SECONDS + self._taken[kind]) / (_PACE_PRIOR_SECONDS + self._planned[kind])

    def shortened(self, trial: Trial, seconds: float) -> Trial:
        """Return a network's trial with as many of its epochs as fit into `seconds`, if they may change."""
        share = seconds / self.planned_seconds(trial)
        epochs = trial.recipe.epochs if share >= 1 else max(1, int(share * trial.recipe.usual_epochs))
        return replace(trial, recipe=self.problem.recipes.enforce(replace(trial.recipe, epochs=epochs)))

    def lacks_features(self, trial: Trial) -> bool:
        """Tell whether the memory has to be widened for a trial, and that has not been tried yet."""
        if trial.features.is_in(self.data.store.encoder.derived.memory):
            return False
        return FeatureSet.memory_of_all([self.widening, trial.features]) != self.widening

    def widen(self, features: FeatureSet) -> None:
        """Go on with data whose memory holds these features. It is derived here unless the cache has it."""
        self.widening = features
        if self.problem.features.widen:
            self.data = replace(self.problem.data, store=self.problem.features.widen(features))

    def blend_with(self, record: Record) -> Record:
        return self.ensemble.blend_with(record) if self.ensemble else record

    def add(self, record: Record) -> None:
        super().add(record)
        trial = record.trial
        outcome = record.outcome
        planned = self.planned_seconds(trial, outcome.rows_seen or None)
        self._planned[trial.kind] += planned
        self._taken[trial.kind] += outcome.seconds or planned
        if trial.stage in ("refine", "reseed"):
            self._taken_late += outcome.seconds / self._most_workers
        else:
            self._planned_early += planned

    def save(self) -> None:
        """Write the best architecture, and delete the members that no final fit will want."""
        if self.ensemble:
            self.ensemble.prune()
        best = self.history.leaderboard.best()
        if best and best.first.architecture != self._saved_best:
            self._saved_best = best.first.architecture
            self._saved_best.save(self.journal / journal.BEST_FILE)

    def _restore(self) -> None:
        journal.trim_torn_lines(self.journal)
        records = journal.read_records(self.journal)
        self.selections = journal.read_selections(self.journal)
        if self.problem.ensemble:
            self.widen(journal.read_widening(self.journal, records))
            self.ensemble = Ensemble(self.problem, self.data, self.journal, records)
            for name in JOURNAL_FILES.values():
                (self.journal / name).touch()
        for record in records:
            self.add(record)
        self.save()
        self._began = time.monotonic() - (records[-1].elapsed if records else 0.0)
