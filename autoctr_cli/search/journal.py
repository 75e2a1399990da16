"""The append-only record of finished trials, which is all the state that a search has."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from autoctr_cli import formats
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.runs.lines import append_line, read_lines, trim_torn_line
from autoctr_cli.search.trial import StageName, Trial

TRIALS, MEMBERS = "trials.jsonl", "members.jsonl"
# Ids count from 0 within each file.
FILES: dict[StageName, str] = {
    "tune": "recipes.jsonl",
    "initial": TRIALS,
    "search": TRIALS,
    "refine": "recipes.jsonl",
    "reseed": "reseeds.jsonl",
    "promote": MEMBERS,
    "trees": MEMBERS,
    "linear": MEMBERS,
}


@dataclass(frozen=True)
class Record:
    """One line of the journal: a trial and how it ended."""

    trial: Trial
    outcome: Outcome
    elapsed: float  # the run's seconds when the trial ended, over all its resumptions


R = TypeVar("R", bound=Record)


def trial_name(trial: Trial) -> str:
    """An architecture trial's id, or that of a recipe trial after an `r`."""
    return str(trial.id) if FILES[trial.stage] == TRIALS else f"r{trial.id}"


def read_records(folder: Path) -> list[Record]:
    """Of the networks that were searched."""
    return read_files(folder, (name for name in FILES.values() if name != MEMBERS), Record, Trial)


def read_files(folder: Path, names: Iterable[str], record: type[R], trial: type[Trial]) -> list[R]:
    """All whole lines, in the order in which their trials ended."""

    def read(content: dict[str, Any], source: str) -> R:
        own, of_trial, of_outcome = (
            {f.name: content[f.name] for f in fields(cls) if f.name in content}
            for cls in (record, trial, Outcome)
        )
        return parse(record, own | {"trial": of_trial, "outcome": of_outcome}, source)

    lines = (line for name in dict.fromkeys(names) for line in read_lines(folder / name, formats.JOURNAL))
    return sorted((read(*line) for line in lines), key=lambda each: each.elapsed)


def architecture_trials(records: list[Record]) -> list[Record]:
    return [record for record in records if FILES[record.trial.stage] == TRIALS]


def trim_torn_lines(folder: Path) -> None:
    for name in set(FILES.values()):
        trim_torn_line(folder / name)


def append_record(folder: Path, record: Record) -> None:
    own = plain(record)
    append_line(
        folder / FILES[record.trial.stage], formats.JOURNAL, own.pop("trial") | own.pop("outcome") | own
    )
