"""The append-only record of finished trials, which is all the state that a search has."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from autoctr_cli.core.checked import parse, plain
from autoctr_cli.evaluation.trial import Outcome, StageName, Trial
from autoctr_cli.runs.lines import append_line, read_lines, trim_torn_line

FORMAT = 1
TRIALS = "trials.jsonl"
# Ids count from 0 within each file.
FILES: dict[StageName, str] = {
    "tune": "recipes.jsonl",
    "initial": TRIALS,
    "search": TRIALS,
    "refine": "recipes.jsonl",
    "reseed": "reseeds.jsonl",
}


@dataclass(frozen=True)
class Record:
    """One line of the journal: a trial and how it ended."""

    trial: Trial
    outcome: Outcome
    elapsed: float  # the run's seconds when the trial ended, over all its resumptions


def trial_name(trial: Trial) -> str:
    """An architecture trial's id, or that of a recipe trial after an `r`."""
    return str(trial.id) if FILES[trial.stage] == TRIALS else f"r{trial.id}"


def read_records(folder: Path) -> list[Record]:
    """All whole lines, in the order in which their trials ended."""
    lines = (line for name in dict.fromkeys(FILES.values()) for line in read_lines(folder / name, FORMAT))
    return sorted((_parse_line(*line) for line in lines), key=lambda record: record.elapsed)


def architecture_trials(records: list[Record]) -> list[Record]:
    return [record for record in records if FILES[record.trial.stage] == TRIALS]


def trim_torn_lines(folder: Path) -> None:
    for name in set(FILES.values()):
        trim_torn_line(folder / name)


def append_record(folder: Path, record: Record) -> None:
    line = {**plain(record.trial), **plain(record.outcome), "elapsed": record.elapsed}
    append_line(folder / FILES[record.trial.stage], FORMAT, line)


def _parse_line(content: dict[str, Any], source: str) -> Record:
    parts = {
        name: {f.name: content[f.name] for f in fields(cls) if f.name in content}
        for name, cls in (("trial", Trial), ("outcome", Outcome))
    }
    return parse(Record, {**parts, "elapsed": content.get("elapsed")}, source)
