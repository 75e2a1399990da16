"""Searches and models as mean and spread over their seeds: the paper's Figures 4 and 5 and its tables."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from autoctr_cli.studies.held_out import first_matches
from autoctr_cli.studies.stored_runs import ComparedRun
from autoctr_cli.studies.variants import data_variant, distinct_names, shared_name, variant_names

Repeats = dict[tuple[str, str], list[ComparedRun]]  # runs that differ in their seed only, by data and name
Curves = dict[str, dict[str, dict[int, "Spread"]]]  # by data, name and number of trials


@dataclass(frozen=True)
class Spread:
    """A measure's mean and standard deviation over seeds."""

    mean: float
    sd: float | None  # None for a single run

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)


@dataclass(frozen=True)
class Row:
    """The runs of one variant on one data set."""

    data: str
    name: str
    seeds: tuple[int, ...]
    search_minutes: Spread | None


@dataclass(frozen=True)
class SearchRow(Row):
    """A line of searches.csv."""

    trials: Spread
    best_valid_logloss: Spread
    runs: str = ""  # their folders


@dataclass(frozen=True)
class ModelRow(Row):
    """A line of models.csv."""

    test_logloss: Spread
    test_auc: Spread
    params: Spread | None = None
    macs: Spread | None = None
    runs: str = ""  # their folders


@dataclass(frozen=True)
class BaselineRow(ModelRow):
    """A line of baselines.csv. Trees have no MACs, and no baseline's parameters are stored."""


R = TypeVar("R", bound=Row)


def table_names(runs: Sequence[ComparedRun]) -> dict[Path, str]:
    """The name of each run's table, which it shares with those that have its test rows.

    Searches are scored on validation rows, so they share those too.
    """
    owners = [runs[at].fingerprint for at in first_matches([run.test for run in runs])]
    groups = {key: [run for run, owner in zip(runs, owners, strict=True) if owner == key] for key in owners}
    names = distinct_names({k: shared_name([r.config["dataset"] for r in g]) for k, g in groups.items()})
    found: dict[Path, str] = {}
    for key, group in groups.items():
        found |= {run.folder: names[key] for run in group}
        searches = [run for run in group if run.losses]
        if len(set(firsts := first_matches([run.valid for run in searches]))) > 1:
            for run, at in zip(searches, firsts, strict=True):
                found[run.folder] += f" ({searches[at].fingerprint[:6]})"
    return found


def folder_names(folders: Sequence[Path]) -> dict[Path, str]:
    """As they were typed, but an absolute one begins with the last folder that all of those are in."""
    absolute = [folder for folder in folders if folder.is_absolute()]
    base = Path(os.path.commonpath(absolute or [Path()])).parent
    return {folder: str(folder.relative_to(base) if folder.is_absolute() else folder) for folder in folders}


def group_repeats(
    runs: Sequence[ComparedRun], tables: Mapping[Path, str], folders: Mapping[Path, str]
) -> Repeats:
    """Where settings do not tell two rows apart, their names end with their folders."""
    repeats: Repeats = {}
    for table in dict.fromkeys(tables[run.folder] for run in runs):
        groups = _named_groups([run for run in runs if tables[run.folder] == table])
        uses = Counter(name for name, _ in groups)
        for name, group in groups:
            repeats[table, name if uses[name] == 1 else f"{name} ({_listed(group, folders)})"] = group
    return repeats


def _named_groups(runs: Sequence[ComparedRun]) -> list[tuple[str, list[ComparedRun]]]:
    specs = {
        run.fingerprint: run.config["dataset"] for run in reversed(runs)
    }  # moved files are the same data
    names = variant_names([run.variant | data_variant(specs[run.fingerprint]) for run in runs])
    groups: dict[tuple[Any, ...], list[ComparedRun]] = defaultdict(list)
    for name, run in zip(names, runs, strict=True):
        groups[name, run.fingerprint, frozenset(run.variant.items())].append(run)
    found = []
    for (name, *_), group in groups.items():
        # Models of one seed are no sample of seeds: they are, say, yesterday's and today's.
        apart = not group[0].losses and len({run.config["seed"] for run in group}) < len(group)
        found += [(name, [run]) for run in group] if apart else [(name, group)]
    return found


def _listed(runs: Sequence[ComparedRun], folders: Mapping[Path, str]) -> str:
    return ", ".join(folders[run.folder] for run in runs)


def summarise(cls: type[R], repeats: Repeats, folders: Mapping[Path, str], ranked_by: str) -> list[R]:
    rows = []
    for (data, name), runs in repeats.items():
        seeds = tuple(run.config["seed"] for run in runs)
        minutes = [run.search_seconds / 60 for run in runs if run.search_seconds is not None]
        spreads: dict[str, Any] = {
            key: Spread.of([run.measures[key] for run in runs]) for key in runs[0].measures
        }
        spreads["runs"] = _listed(runs, folders)
        rows.append(cls(data, name, seeds, Spread.of(minutes) if minutes else None, **spreads))
    return sorted(rows, key=lambda row: (row.data, getattr(row, ranked_by).mean))


def progress(searches: Repeats) -> Curves:
    """The best validation logloss so far. A curve ends with its shortest run, so it has all the seeds."""
    curves: Curves = defaultdict(dict)
    for (data, name), runs in searches.items():
        steps = enumerate(zip(*(np.minimum.accumulate(run.losses) for run in runs), strict=False), 1)
        if curve := {trials: Spread.of(best) for trials, best in steps if np.isfinite(best).all()}:
            curves[data][name] = curve
    return curves
