"""The append-only record of finished trials, which is all the state that a search has."""

import json
import os
from dataclasses import dataclass, fields
from pathlib import Path

from autoctr_cli.errors import UserError
from autoctr_cli.files import without_version
from autoctr_cli.schema import parse, plain
from autoctr_cli.training.trial import Outcome, Stage, Trial

FORMAT = 1
TRIALS = "trials.jsonl"
# Ids count from 0 within each file.
FILES: dict[Stage, str] = {
    "tune": "recipes.jsonl",
    "initial": TRIALS,
    "search": TRIALS,
    "refine": "recipes.jsonl",
    "reseed": "reseeds.jsonl",
}


@dataclass(frozen=True)
class Record:
    trial: Trial
    outcome: Outcome
    elapsed: float  # the run's seconds when the trial ended, over all its sittings


def read_records(folder: Path) -> list[Record]:
    """All whole lines, in the order in which their trials ended."""
    records = [
        _parse_line(line, f"{folder / name}, line {number}")
        for name in dict.fromkeys(FILES.values())
        for number, line in enumerate(_whole_lines(folder / name).splitlines(), 1)
    ]
    return sorted(records, key=lambda record: record.elapsed)


def trim_torn_lines(folder: Path) -> None:
    """Drop the half of a line that a crash or a full disk left. The caller holds the run's lock."""
    for name in set(FILES.values()):
        if (folder / name).exists():
            os.truncate(folder / name, len(_whole_lines(folder / name)))


def append_record(folder: Path, record: Record) -> None:
    line = {"format": FORMAT, **plain(record.trial), **plain(record.outcome), "elapsed": record.elapsed}
    with (folder / FILES[record.trial.stage]).open("ab") as file:
        file.write(json.dumps(line).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def _whole_lines(path: Path) -> bytes:
    content = path.read_bytes() if path.exists() else b""
    return content[: content.rfind(b"\n") + 1]


def _parse_line(line: bytes, source: str) -> Record:
    try:
        content = without_version(json.loads(line), FORMAT, source)
    except ValueError:
        raise UserError(f"{source} is damaged. Remove the line to go on without that trial.") from None
    parts = {
        name: {f.name: content[f.name] for f in fields(cls) if f.name in content}
        for name, cls in (("trial", Trial), ("outcome", Outcome))
    }
    return parse(Record, {**parts, "elapsed": content.get("elapsed")}, source)
