"""Searches and models as mean and spread over their seeds: the paper's Figures 4 and 5 and its tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from autoctr_cli.studies.stored_runs import ComparedRun
from autoctr_cli.studies.variants import variant_names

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


@dataclass(frozen=True)
class ModelRow(Row):
    """A line of models.csv."""

    test_logloss: Spread
    test_auc: Spread
    params: Spread
    macs: Spread


R = TypeVar("R", bound=Row)


def group_repeats(runs: Sequence[ComparedRun], data_names: Mapping[str, str]) -> Repeats:
    repeats: Repeats = defaultdict(list)
    for fingerprint in dict.fromkeys(run.fingerprint for run in runs):
        on_data = [run for run in runs if run.fingerprint == fingerprint]
        for name, run in zip(variant_names([run.variant for run in on_data]), on_data, strict=True):
            repeats[data_names[fingerprint], name].append(run)
    return repeats


def summarise(cls: type[R], repeats: Repeats, ranked_by: str) -> list[R]:
    rows = []
    for (data, name), runs in repeats.items():
        seeds = tuple(run.config["seed"] for run in runs)
        minutes = [run.search_seconds / 60 for run in runs if run.search_seconds is not None]
        spreads = {key: Spread.of([run.measures[key] for run in runs]) for key in runs[0].measures}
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
