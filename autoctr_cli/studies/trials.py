"""Train each architecture of a study at each level, and journal the outcomes."""

import functools
import itertools
import logging
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli import formats
from autoctr_cli.core.checked import Natural, parse, plain
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.executors.base import Failure, FailureStreak
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.workers import Workers
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.runs.lines import append_line, read_lines, trim_torn_line
from autoctr_cli.search.evaluator import Evaluator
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
    """The successful outcomes, and the architectures that have failed."""
    lines = [parse(_Line, *line) for line in read_lines(folder / JOURNAL, formats.STUDY_JOURNAL)]
    outcomes = {(x.architecture, x.level): x.outcome for x in lines if x.outcome.status == "ok"}
    return outcomes, {x.architecture for x in lines if x.outcome.status != "ok"}


def run_trials(
    folder: Path, design: StudyDesign, data: TrainingData, workers: Workers, seed: int, deadline: float
) -> Outcomes:
    """The successful outcomes. What the journal lacks is trained, and then what failed in it.

    Architectures go one after another, so a study that is cut short is a smaller study. One that fails
    is dropped until the study is resumed.
    """
    trim_torn_line(folder / JOURNAL)
    outcomes, failed_before = read_outcomes(folder)
    streak, failed = FailureStreak(), set[int]()

    def job(number: int, position: int) -> Job:
        level, own_seed = design.levels[position], derive_seed(seed, "study", number, position)
        impassable = (0.0,) * len(level.fidelity.rungs)
        trial = Trial(number, "initial", design.architectures[number], level.recipe, own_seed, impassable)

        def finish(result: Outcome | Failure) -> None:
            outcome = Outcome("failed", error=result.reason) if isinstance(result, Failure) else result
            append_line(folder / JOURNAL, formats.STUDY_JOURNAL, plain(_Line(number, position, outcome)))
            if outcome.status == "ok":
                outcomes[number, position] = outcome
                streak.note(None)
            elif number not in failed:
                failed.add(number)
                log.warning("Architecture %d failed on %d rows: %s", number, level.rows, outcome.error)
                streak.note(outcome.error)

        evaluator = Evaluator(replace(data, fidelity=level.fidelity), workers.hardware)
        task = functools.partial(evaluator.evaluate, trial)
        return Job("Training the architectures", lambda: None if number in failed else task, finish)

    numbers = sorted(range(len(design.architectures)), key=failed_before.__contains__)
    cells = itertools.product(numbers, range(len(design.levels)))
    run_jobs(workers.executor, [job(*cell) for cell in cells if cell not in outcomes], lambda: deadline)
    return outcomes
