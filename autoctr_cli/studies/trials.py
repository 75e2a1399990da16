"""Train each architecture of a study at each level, and journal the outcomes."""

import functools
import itertools
import logging
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli import formats
from autoctr_cli.core.checked import Natural, parse, plain
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.executors.base import Failure, FailureStreak, Task
from autoctr_cli.executors.workers import Workers
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.runs.lines import append_line, read_lines, trim_torn_line
from autoctr_cli.search.loop import run_list
from autoctr_cli.search.proposers.base import ListProposer, failed
from autoctr_cli.search.schedule import list_schedule
from autoctr_cli.search.state import RunState
from autoctr_cli.search.training import Evaluator
from autoctr_cli.search.trial import Trial
from autoctr_cli.studies.design import StudyDesign

log = logging.getLogger(__name__)

JOURNAL = "outcomes.jsonl"

Outcomes = dict[tuple[int, int], Outcome]  # by the positions of the architecture and the level


@dataclass(frozen=True)
class _Line:
    """A line of the study's journal."""

    architecture: Natural
    level: Natural
    outcome: Outcome


def read_outcomes(folder: Path) -> tuple[Outcomes, set[int]]:
    """Return the journal's successful outcomes, and the positions of the architectures that have failed."""
    lines = [parse(_Line, *line) for line in read_lines(folder / JOURNAL, formats.STUDY_JOURNAL)]
    outcomes = {
        (line.architecture, line.level): line.outcome for line in lines if line.outcome.status == "ok"
    }
    return outcomes, {line.architecture for line in lines if line.outcome.status != "ok"}


def run_trials(
    folder: Path, design: StudyDesign, data: TrainingData, workers: Workers, seed: int, seconds: float
) -> Outcomes:
    """Train what the journal lacks, for at most `seconds`, and return all the successful outcomes."""
    trim_torn_line(folder / JOURNAL)
    study = _StudyTrials(folder, design, data, workers.hardware)
    run_list(workers.executor, RunState(list_schedule("study", seconds), seed), study)
    return study.outcomes


class _StudyTrials(ListProposer[RunState]):
    """Proposes one architecture after another at all its levels, so an unfinished study is a smaller one.

    A trial's id is the position of its architecture. An architecture that fails is dropped until the study is
    resumed, and then comes last.
    """

    activity = "Training the architectures"

    def __init__(self, folder: Path, design: StudyDesign, data: TrainingData, hardware: Hardware) -> None:
        super().__init__()
        self.outcomes, self._failed_before = read_outcomes(folder)
        self._folder = folder
        self._design = design
        self._data = data
        self._hardware = hardware
        self._levels: dict[Trial, int] = {}  # the position of each trial's level
        self._failed: set[int] = set()
        self._streak = FailureStreak()

    def trials(self, state: RunState) -> list[Trial]:
        design = self._design
        numbers = sorted(range(len(design.architectures)), key=self._failed_before.__contains__)
        for number, position in itertools.product(numbers, range(len(design.levels))):
            if (number, position) not in self.outcomes:
                level = design.levels[position]
                seed = derive_seed(state.seed, "study", number, position)
                impassable = (0.0,) * len(level.fidelity.rungs)  # a level with a rung always stops there
                trial = Trial(number, "study", design.architectures[number], level.recipe, seed, impassable)
                self._levels[trial] = position
        return list(self._levels)

    def should_start(self, trial: Trial, state: RunState) -> bool:
        return trial.id not in self._failed

    def task(self, trial: Trial, state: RunState) -> Task:
        level = self._design.levels[self._levels[trial]]
        evaluator = Evaluator(replace(self._data, fidelity=level.fidelity), self._hardware)
        return functools.partial(evaluator.evaluate, trial)

    def receive(self, trial: Trial, result: Outcome | Failure, state: RunState) -> Outcome:
        position = self._levels[trial]
        outcome = failed(result) if isinstance(result, Failure) else result
        append_line(self._folder / JOURNAL, formats.STUDY_JOURNAL, plain(_Line(trial.id, position, outcome)))
        if outcome.status == "ok":
            self.outcomes[trial.id, position] = outcome
            self._streak.note(None)
        elif trial.id not in self._failed:
            self._failed.add(trial.id)
            rows = self._design.levels[position].rows
            log.warning("Architecture %d failed on %d rows: %s", trial.id, rows, outcome.error)
            self._streak.note(outcome.error)
        return outcome
