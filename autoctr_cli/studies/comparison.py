"""Summarise searches and models over their seeds, as the paper's Figures 4 and 5 and its tables do."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from autoctr_cli.core.checked import Omitted
from autoctr_cli.studies.held_out import first_matches
from autoctr_cli.studies.stored_runs import ComparedRun
from autoctr_cli.studies.variants import (
    SHOWN_DIGITS,
    data_variant,
    distinct_names,
    shared_name,
    variant_names,
)

Repeats = dict[tuple[str, str], list[ComparedRun]]  # runs that differ in their seed only, by data and name
Curves = dict[str, dict[str, dict[int, "Spread"]]]  # by data, name and number of trials


@dataclass(frozen=True)
class Spread:
    """A measure's mean and standard deviation over seeds."""

    mean: float
    sd: float | None  # None for a single run

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        """Return the mean and the sample standard deviation of one value for each seed."""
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
    test_request_auc: Omitted[Spread] = None
    test_ndcg: Omitted[Spread] = None
    test_mrr: Omitted[Spread] = None
    params: Spread | None = None
    macs: Spread | None = None
    runs: str = ""  # their folders


@dataclass(frozen=True)
class BaselineRow(ModelRow):
    """A line of baselines.csv. Trees have no MACs, and no baseline's parameters are stored."""


R = TypeVar("R", bound=Row)


def table_names(runs: Sequence[ComparedRun]) -> dict[Path, str]:
    """Return the name of each run's table, by the run's folder. Runs share one if they share their test rows.

    Searches are scored on validation rows, so they have to share those too.
    """
    groups: dict[str, list[ComparedRun]] = defaultdict(list)  # by the fingerprint of one of them
    for run, first in zip(runs, first_matches([run.test for run in runs]), strict=True):
        groups[runs[first].fingerprint].append(run)
    names = distinct_names(
        {
            fingerprint: shared_name([run.config["dataset"] for run in group])
            for fingerprint, group in groups.items()
        }
    )
    tables: dict[Path, str] = {}
    for fingerprint, group in groups.items():
        tables |= {run.folder: names[fingerprint] for run in group}
        searches = [run for run in group if run.losses]
        firsts = first_matches([run.valid for run in searches])
        if len(set(firsts)) > 1:
            for run, first in zip(searches, firsts, strict=True):
                tables[run.folder] += f" ({searches[first].fingerprint[:SHOWN_DIGITS]})"
    return tables


def folder_names(folders: Sequence[Path]) -> dict[Path, str]:
    """Return each folder as it was typed. Absolute ones begin with the last folder that all those are in."""
    absolute = [folder for folder in folders if folder.is_absolute()]
    base = Path(os.path.commonpath(absolute or [Path()])).parent
    return {folder: str(folder.relative_to(base) if folder.is_absolute() else folder) for folder in folders}


def group_repeats(
    runs: Sequence[ComparedRun], tables: Mapping[Path, str], folders: Mapping[Path, str]
) -> Repeats:
    """Group the runs that differ only in their seed, by their table and a name for their settings.

    `tables` and `folders` are the results of `table_names` and `folder_names`. Where the settings do not tell
    two groups apart, their names end with their folders.
    """
    repeats: Repeats = {}
    for table in dict.fromkeys(tables[run.folder] for run in runs):
        groups = _named_groups([run for run in runs if tables[run.folder] == table])
        uses = Counter(name for name, _ in groups)
        for name, group in groups:
            distinct_name = name if uses[name] == 1 else f"{name} ({_listed(group, folders)})"
            repeats[table, distinct_name] = group
    return repeats


def _named_groups(runs: Sequence[ComparedRun]) -> list[tuple[str, list[ComparedRun]]]:
    # Moved files are still the same data, so the first run of each fingerprint describes it for all.
    specs = {run.fingerprint: run.config["dataset"] for run in reversed(runs)}
    names = variant_names([run.variant | data_variant(specs[run.fingerprint]) for run in runs])
    groups: dict[tuple[Any, ...], list[ComparedRun]] = defaultdict(list)
    for name, run in zip(names, runs, strict=True):
        groups[name, run.fingerprint, frozenset(run.variant.items())].append(run)
    named = []
    for (name, *_), group in groups.items():
        # Models of one seed are no sample of seeds: they are, say, yesterday's and today's.
        repeats_a_seed = not group[0].losses and len({run.config["seed"] for run in group}) < len(group)
        named += [(name, [run]) for run in group] if repeats_a_seed else [(name, group)]
    return named


def _listed(runs: Sequence[ComparedRun], folders: Mapping[Path, str]) -> str:
    return ", ".join(folders[run.folder] for run in runs)


def summarise(cls: type[R], repeats: Repeats, folders: Mapping[Path, str], ranked_by: str) -> list[R]:
    """Return a row of the class `cls` for each group, sorted by table and by the measure `ranked_by`."""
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
    """Return each group's best validation logloss after each number of trials.

    A curve ends with its shortest run, so that every point has all the seeds.
    """
    curves: Curves = defaultdict(dict)
    for (data, name), runs in searches.items():
        best_so_far = zip(*(np.minimum.accumulate(run.losses) for run in runs), strict=False)
        curve = {
            trials: Spread.of(best) for trials, best in enumerate(best_so_far, 1) if np.isfinite(best).all()
        }
        if curve:
            curves[data][name] = curve
    return curves
