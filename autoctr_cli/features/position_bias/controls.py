"""Choose the controls: the columns, and pairs of columns, within whose values the slots are compared.

A control is an array [rows] that numbers each row's *cell* from 0, such as its item, its bin of prices, or
its pair of user and category. A slot says much more about the old ranker's score than a click says about
relevance, so the pairs are chosen by how well they predict the slot.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows

_LIST_SLOTS = 3  # the first entries of a list, each of which is taken as a column
_BINS_PER_COARSE_BIN = 8  # in a pair, a number has so many times fewer bins
_PERIODS = 16  # the log is cut into so many parts, since an item's appeal and its slot may drift together
_MAX_COLUMNS = 12
_MAX_PAIRS = 6
_MAX_PAIRED_COLUMNS = 40  # many, since a user or a category may matter in a pair and not by itself
_SCREENED_ROWS = 20_000_000  # over all the pairs; with many columns, each pair is screened on fewer rows
_SHORTLISTED_PAIRS = 20
_MIN_Z_SCORE = 2
_MIN_PAIR_Z_SCORE = 3  # low, since a needless pair costs only precision, and a missing one gives a bias
# Each cell uses up one row, as a degree of freedom. A control may use this share of those that are left.
_MAX_CELL_SHARE = 0.75
_MIN_WITHIN_REQUEST_SHARE = 0.1  # of the slots' variance; with less, the slot is a trait of whole requests
_SWEEPS = 2  # through the columns, to take their own effects out of the slots before pairs are tested


class _Column(NamedTuple):
    """The cells of one column."""

    single: np.ndarray  # as a control by itself
    paired: np.ndarray  # as one of a pair


class _Explained(NamedTuple):
    """By how much more than chance some cells explain a variable."""

    z_score: float
    share: float  # of the variance


@dataclass(frozen=True)
class _Variable:
    """A number for each row, from which the means of cells are taken away. Its own mean is 0."""

    values: np.ndarray
    impressions: np.ndarray | None  # how many each row stands for, if the log is aggregated

    @property
    def weighted(self) -> np.ndarray:
        return self.values if self.impressions is None else self.values * self.impressions

    @property
    def sum_of_squares(self) -> float:
        return float(self.weighted @ self.values)

    def select(self, mask: np.ndarray) -> "_Variable":
        return _Variable(self.values[mask], None if self.impressions is None else self.impressions[mask])

    def within(self, cells: np.ndarray) -> "_Variable":
        """Return each row's difference from the mean of its cell."""
        means = np.bincount(cells, self.weighted) / np.bincount(cells, self.impressions).clip(min=1e-9)
        return _Variable(self.values - means[cells], self.impressions)

    def explained_by(self, cells: np.ndarray) -> _Explained:
        """Make a one-way analysis of variance."""
        total = self.sum_of_squares
        if not total:
            return _Explained(0.0, 0.0)
        sizes = np.bincount(cells, self.impressions)
        is_filled = sizes > 0
        between = np.sum(np.bincount(cells, self.weighted)[is_filled] ** 2 / sizes[is_filled])
        degrees = is_filled.sum()
        share = between / total - degrees / sizes.sum()
        return _Explained(share * sizes.sum() / np.sqrt(2 * degrees), share)


def choose_controls(rows: Rows, encoder: Encoder, depths: np.ndarray) -> list[np.ndarray]:
    """Return the controls of a flat store's rows with one label. `depths` [rows] says how far down each was.

    The first control is the request, if it can be one, and otherwise a single cell with all the rows.
    """
    everything = np.zeros(len(rows), np.intp)
    slots = _Variable(depths, rows.impressions).within(everything)
    clicks = _Variable(rows.clicks.astype(float), rows.impressions).within(everything)
    requests = _request_cells(rows)
    if slots.within(requests).sum_of_squares < _MIN_WITHIN_REQUEST_SHARE * slots.sum_of_squares:
        requests = everything
    slots = slots.within(requests)

    columns = _columns(rows, encoder, requests)
    z_scores = [
        max(slots.explained_by(column.single).z_score, clicks.explained_by(column.single).z_score)
        for column in columns
    ]
    strongest = np.argsort(z_scores)[::-1]
    controls = [requests]
    for number in strongest[:_MAX_COLUMNS]:
        cells = columns[number].single
        if z_scores[number] > _MIN_Z_SCORE and _can_join(cells, controls):
            controls.append(cells)
    for control in controls * _SWEEPS:
        slots = slots.within(control)
    paired_columns = [columns[number].paired for number in strongest[:_MAX_PAIRED_COLUMNS]]
    return _with_pairs(controls, _promising_pairs(paired_columns, slots, rows.units), slots)


def cell_count(control: np.ndarray) -> int:
    """Return the number of a control's cells."""
    return int(control.max()) + 1


def _request_cells(rows: Rows) -> np.ndarray:
    """Return a cell for each request. The rows that have no other in their request share one cell."""
    units = rows.units
    log_rows_of_unit = np.bincount(units, np.diff(rows.log_rows, prepend=-1))
    return _numbered(np.where(log_rows_of_unit[units] > 1, units, -1))


def _columns(rows: Rows, encoder: Encoder, requests: np.ndarray) -> list[_Column]:
    """Return the cells of the numbers, of the categories, and of the rows' places in the log."""
    features = rows.take()
    periods = _numbered(np.arange(len(rows)) * _PERIODS // len(rows))
    columns = [_Column(periods, periods)]
    for bins in features.bins.T:
        coarse_bins = np.ceil(bins / _BINS_PER_COARSE_BIN).astype(np.intp)  # a missing value keeps bin 0
        columns.append(_Column(_numbered(bins), _numbered(coarse_bins)))
    for span in encoder.spans:
        for ids in features.ids[:, span][:, :_LIST_SLOTS].T:
            # Users with a single request share the unknown id, and yet each has tastes of their own.
            told_apart = np.where(ids == UNKNOWN, -1 - requests, ids)
            columns.append(_Column(_numbered(ids), _numbered(told_apart)))
    return columns


def _promising_pairs(columns: list[np.ndarray], slots: _Variable, units: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the cells of the pairs that explain most of the `slots` in a sample of units, the best first."""
    pairs = list(itertools.combinations(range(len(columns)), 2))
    is_sampled = units % math.ceil(len(pairs) * len(units) / _SCREENED_ROWS) == 0
    sampled_columns = [_numbered(cells[is_sampled]) for cells in columns]
    sampled_slots = slots.select(is_sampled)
    shares = {}
    for first, second in pairs:
        explained = sampled_slots.explained_by(_paired(sampled_columns[first], sampled_columns[second]))
        if explained.z_score > _MIN_Z_SCORE:
            shares[first, second] = explained.share
    for first, second in sorted(shares, key=shares.__getitem__, reverse=True)[:_SHORTLISTED_PAIRS]:
        yield _numbered(_paired(columns[first], columns[second]))


def _with_pairs(
    controls: list[np.ndarray], pairs: Iterable[np.ndarray], slots: _Variable
) -> list[np.ndarray]:
    """Return the controls with each of the pairs that explains the `slots` beyond those before it."""
    widened = list(controls)
    for cells in pairs:
        if slots.explained_by(cells).z_score > _MIN_PAIR_Z_SCORE and _can_join(cells, widened):
            widened.append(cells)
            slots = slots.within(cells)
        if len(widened) == len(controls) + _MAX_PAIRS:
            break
    return widened


def _can_join(cells: np.ndarray, controls: list[np.ndarray]) -> bool:
    """Return whether a new control leaves rows enough to compare, and is not implied by an earlier one."""
    free_rows = len(cells) - sum(map(cell_count, controls))
    if cell_count(cells) > _MAX_CELL_SHARE * free_rows:
        return False
    return not any(_implies(control, cells) for control in controls)


def _implies(control: np.ndarray, cells: np.ndarray) -> bool:
    """Return whether all the rows of a control's cell share their `cells`, as a request's share the user."""
    cell_by_control = np.empty(cell_count(control), np.intp)
    cell_by_control[control] = cells
    return bool((cell_by_control[control] == cells).all())


def _paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cells of two columns together. Some numbers may stay unused, if that saves time."""
    cells = first * cell_count(second) + second
    return cells if cell_count(cells) <= len(cells) else _numbered(cells)


def _numbered(values: np.ndarray) -> np.ndarray:
    """Number the distinct values from 0."""
    return pd.factorize(values)[0]
