"""The files in which a search records its work. They are all the state that it needs to resume.

Trials and feature selections are appended one line at a time. `trial.JOURNAL_FILES` says which file has the
trials of each stage.
"""

from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from autoctr_cli import formats
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.selection import Selection
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.runs.lines import append_line, read_lines, trim_torn_line
from autoctr_cli.search.trial import JOURNAL_FILES, Record, Trial

BEST_FILE = "best.json"
_SELECTIONS_FILE = "screens.jsonl"
_WIDENING_FILE = "widening.json"
_THRESHOLDS_KEY = "bars"  # under which a line has `Trial.thresholds`


def append_record(folder: Path, record: Record) -> None:
    """Append a record as one flat line, and wait until it is on disk."""
    content = plain(record)
    line = content.pop("trial") | content.pop("outcome") | content
    line[_THRESHOLDS_KEY] = line.pop("thresholds")
    append_line(folder / record.trial.series, formats.JOURNAL, line)


def read_records(folder: Path) -> list[Record]:
    """Return the records of all a search's trials, in the order in which the trials ended."""
    files = dict.fromkeys(JOURNAL_FILES.values())
    lines = (line for name in files for line in read_lines(folder / name, formats.JOURNAL))
    return sorted((_parse_record(*line) for line in lines), key=lambda record: record.elapsed)


def searched_networks(records: Iterable[Record]) -> list[Record]:
    """Return the records without those of trees, linear models and promotions."""
    return [record for record in records if record.trial.is_searched_network]


def architecture_trials(records: Iterable[Record]) -> list[Record]:
    """Return the records of the trials that `budget.trials` counts."""
    return [record for record in records if record.trial.is_new_architecture]


def append_selection(folder: Path, selection: Selection) -> None:
    """Append the result of one round of feature selection."""
    append_line(folder / _SELECTIONS_FILE, formats.SELECTIONS, plain(selection))


def read_selections(folder: Path) -> list[Selection]:
    """Return the result of each round of feature selection, the earliest first."""
    return [parse(Selection, *line) for line in read_lines(folder / _SELECTIONS_FILE, formats.SELECTIONS)]


def write_widening(folder: Path, features: FeatureSet) -> None:
    """Record all that the search has added to the data's memory."""
    formats.WIDENING.write(folder / _WIDENING_FILE, plain(features))


def read_widening(folder: Path, records: Iterable[Record]) -> FeatureSet:
    """Return all that a search has added to the data's memory, and all that its `records` read from it."""
    path = folder / _WIDENING_FILE
    added = formats.WIDENING.load(FeatureSet, path) if path.exists() else FeatureSet()
    return FeatureSet.memory_of_all([added, *(record.trial.features for record in records)])


def trim_torn_lines(folder: Path) -> None:
    """Remove any line that a crash left incomplete. The caller holds the run's lock."""
    for name in {*JOURNAL_FILES.values(), _SELECTIONS_FILE}:
        trim_torn_line(folder / name)


def _parse_record(line: dict[str, Any], source: str) -> Record:
    """Rebuild the nested record from a flat line. An error names the `source`."""

    def part(cls: type) -> dict[str, Any]:
        return {field.name: line[field.name] for field in fields(cls) if field.name in line}

    trial = part(Trial) | {"thresholds": line.get(_THRESHOLDS_KEY, ())}
    return parse(Record, part(Record) | {"trial": trial, "outcome": part(Outcome)}, source)
