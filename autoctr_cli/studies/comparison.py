"""Searches and models as mean and spread over their seeds: the paper's Figures 4 and 5 and its tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from autoctr_cli.studies.variants import Variant, variant_names


@dataclass(frozen=True)
class Spread:
    mean: float
    sd: float | None  # None for a single run

    @classmethod
    def of(cls, values: Sequence[float] | np.ndarray) -> "Spread":
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)


@dataclass(frozen=True)
class Run:
    data: str
    variant: Variant
    seed: int
    search_seconds: float | None


@dataclass(frozen=True)
class SearchRun(Run):
    losses: tuple[float, ...]  # of each architecture trial as it ended; infinite if it failed


@dataclass(frozen=True)
class ModelRun(Run):
    logloss: float  # on the test rows
    auc: float
    params: int
    macs: int


@dataclass(frozen=True)
class Row:
    data: str
    name: str
    seeds: tuple[int, ...]
    search_minutes: Spread | None


@dataclass(frozen=True)
class SearchRow(Row):
    trials: Spread
    best_valid_logloss: Spread


@dataclass(frozen=True)
class ModelRow(Row):
    test_logloss: Spread
    test_auc: Spread
    params: Spread
    macs: Spread


@dataclass(frozen=True)
class Point:
    """The best validation logloss among the first `trials` architectures."""

    data: str
    name: str
    trials: int
    best_valid_logloss: Spread


R = TypeVar("R", bound=Run)


def search_rows(runs: Sequence[SearchRun]) -> list[SearchRow]:
    rows = (
        SearchRow(
            **vars(row),
            trials=Spread.of([len(run.losses) for run in group]),
            best_valid_logloss=Spread.of([min(run.losses) for run in group]),
        )
        for row, group in _groups(runs)
    )
    return sorted(rows, key=lambda row: (row.data, row.best_valid_logloss.mean))


def model_rows(runs: Sequence[ModelRun]) -> list[ModelRow]:
    rows = (
        ModelRow(
            **vars(row),
            test_logloss=Spread.of([run.logloss for run in group]),
            test_auc=Spread.of([run.auc for run in group]),
            params=Spread.of([run.params for run in group]),
            macs=Spread.of([run.macs for run in group]),
        )
        for row, group in _groups(runs)
    )
    return sorted(rows, key=lambda row: (row.data, row.test_logloss.mean))


def progress(runs: Sequence[SearchRun]) -> list[Point]:
    """A group's curve ends with its shortest run, so that every point has all the seeds."""
    points = []
    for row, group in _groups(runs):
        steps = zip(*(np.minimum.accumulate(run.losses) for run in group), strict=False)
        points += [
            Point(row.data, row.name, trials, Spread.of(best))
            for trials, best in enumerate(steps, 1)
            if np.isfinite(best).all()
        ]
    return points


def _groups(runs: Sequence[R]) -> Iterator[tuple[Row, list[R]]]:
    groups: defaultdict[tuple[str, str], list[R]] = defaultdict(list)
    for data in dict.fromkeys(run.data for run in runs):
        on_data = [run for run in runs if run.data == data]
        for name, run in zip(variant_names([run.variant for run in on_data]), on_data, strict=True):
            groups[data, name].append(run)
    for (data, name), group in groups.items():
        minutes = [run.search_seconds / 60 for run in group if run.search_seconds is not None]
        yield (
            Row(data, name, tuple(run.seed for run in group), Spread.of(minutes) if minutes else None),
            group,
        )
