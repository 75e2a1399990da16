"""Find the numbers and the outcomes of a sample that are worth aggregating over a key's earlier rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.keys import combine_hashes
from autoctr_cli.features.softening import Softening

if TYPE_CHECKING:
    from autoctr_cli.features.sample import Sample
    from autoctr_cli.features.schema import Key

_SURVEYED_ROWS = 50_000
_MAX_NUMBERS = 6
_MAX_OWNERS = 24  # the columns that are asked whether they determine an outcome
_LEAST_PAIRS = 20  # of rows with one value of a key, from which it can be told that they agree
_AGREEMENT = 0.9  # a number belongs to a key if this share of such pairs agrees on it
# The rows of a session share a total if successive rows agree so much more often than any two of a key's
# value, and by more than chance, which is this margin over the root of the pairs.
_RUN_EXCESS = 0.15
_CHANCE_MARGIN = 2.0
_DRIFT = 0.8  # a number whose correlation with the time is above this tells little but the date
# The bends, in multiples of the mean size. On KuaiRand's play times, both together explain half as much again
# as the first alone, since the second tells a skip from a glance.
_HIGH_BEND = 2.0
_LOW_BEND = 1 / 8


@dataclass(frozen=True)
class NumberSummary:
    """What a sample shows of a column's numbers.

    Attributes:
        column: Its name.
        softenings: One that only bends the tail, and unless it has two values, one that shows the low end.
        varied_share: The share of the rows that have a number, and another than the commonest.
        owners: Those of the user and the item that determine it, as an item does its price.
    """

    column: str
    softenings: tuple[Softening, ...]
    varied_share: float
    owners: tuple[str, ...] = ()


def summarise_numbers(sample: "Sample", columns: Sequence[str], owners: Sequence[str]) -> list[NumberSummary]:
    """Summarise the first of some numeric `columns`. `owners` are the user and the item, if there are any."""
    rows = _SurveyedRows(sample)
    encoded = sample.parts[0].encoded.take(rows.positions)
    summaries = []
    for name in columns[:_MAX_NUMBERS]:
        position = sample.encoder.number(name)
        bins = encoded.bins[:, position]
        numbers = sample.encoder.numeric[position].approximate_values(encoded.dense[:, position], bins)
        if rows.vary(numbers):
            summaries.append(_summary(name, numbers, [key for key in owners if rows.agree((key,), numbers)]))
    return summaries


def summarise_outcomes(
    sample: "Sample", ranking: Sequence[str], owners: Sequence[str]
) -> list[NumberSummary]:
    """Summarise the outcome columns that are numbers of single rows, beginning with those that vary most.

    A column that a key determines is a total of that key, such as an item's clicks over its lifetime. One
    that a run of a key's rows shares is the total of a session or a day. An earlier row's cell would then
    tell of later rows, so it is left out. So are the columns of an aggregated log.
    """
    if not (sample.cells and sample.cells.outcomes) or sample.encoder.impressions:
        return []
    rows = _SurveyedRows(sample)
    fields = [name for name in ranking if name in sample.fields]
    keys: list[Key] = [(name,) for name in fields[:_MAX_OWNERS]]
    if len(owners) > 1:
        keys.append(tuple(owners))
    summaries = []
    for name in sample.cells.outcomes:
        numbers = sample.outcome_numbers(name)[rows.positions]
        is_total = any(rows.agree(key, numbers) or rows.agree_in_runs(key, numbers) for key in keys)
        if rows.vary(numbers) and not is_total:
            summaries.append(_summary(name, numbers, owners=()))
    return sorted(summaries, key=lambda summary: -summary.varied_share)


class _SurveyedRows:
    """The latest of a sample's training rows, in order of time. Its methods take a number for each."""

    def __init__(self, sample: "Sample") -> None:
        part = sample.parts[0]
        self.positions = np.argsort(part.times[: part.first_scored or None], kind="stable")[-_SURVEYED_ROWS:]
        self._times = part.times[self.positions]
        self._codes = sample.codes[0]
        self._pairs: Callable[[Key, bool], np.ndarray] = functools.cache(self._paired_rows)

    def vary(self, numbers: np.ndarray) -> bool:
        """Tell whether the numbers differ between the rows, and not merely with the date."""
        is_known = ~np.isnan(numbers)
        if len(np.unique(numbers[is_known])) < 2:
            return False
        times = self._times[is_known]
        return not (np.ptp(times) and abs(np.corrcoef(times, numbers[is_known])[0, 1]) > _DRIFT)

    def agree(self, key: "Key", numbers: np.ndarray) -> bool:
        """Tell whether successive rows of a key's value nearly always have the same number."""
        agreements = _agreements(numbers, self._pairs(key, True))
        return bool(len(agreements) >= _LEAST_PAIRS and agreements.mean() > _AGREEMENT)

    def agree_in_runs(self, key: "Key", numbers: np.ndarray) -> bool:
        """Tell whether successive rows of a key's value agree far more often than any two of its rows."""
        successive = _agreements(numbers, self._pairs(key, True))
        any_two = _agreements(numbers, self._pairs(key, False))
        pairs = min(len(successive), len(any_two))
        if pairs < _LEAST_PAIRS:
            return False
        return bool(successive.mean() - any_two.mean() > max(_RUN_EXCESS, _CHANCE_MARGIN / np.sqrt(pairs)))

    def _paired_rows(self, key: "Key", successive: bool) -> np.ndarray:
        """Return the positions [2, pairs] of each row and the next, or a random, one with its key's value."""
        count = len(self.positions)
        hashes = combine_hashes(count, (self._codes[name][self.positions] for name in key))
        ranks = np.arange(count) if successive else stream(0, "pairs of rows").permutation(count)
        order = np.lexsort((ranks, hashes))
        pairs = np.array([order[:-1], order[1:]])
        is_pair = hashes[pairs[0]] == hashes[pairs[1]]
        if np.ptp(self._times):  # a row that was logged twice agrees with itself
            is_pair &= self._times[pairs[0]] != self._times[pairs[1]]
        return pairs[:, is_pair]


def _agreements(numbers: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Tell of each of the `pairs` of rows whether they have the same number.

    Pairs in which both rest at the usual value are left out, since a rare event would seem to agree.
    """
    first, second = np.nan_to_num(numbers, nan=np.inf)[pairs]
    return (first == second)[_is_unusual(numbers)[pairs].any(0)]


def _is_unusual(numbers: np.ndarray) -> np.ndarray:
    """Mask the rows that have a number, and another than the commonest. NaN may be the commonest."""
    distinct, counts = np.unique(numbers, return_counts=True)
    return ~np.isnan(numbers) & (numbers != distinct[counts.argmax()])


def _summary(column: str, numbers: np.ndarray, owners: Sequence[str]) -> NumberSummary:
    known = numbers[~np.isnan(numbers)]
    sizes = np.abs(known[known != 0])
    mean_size = float(np.minimum(sizes, np.quantile(sizes, 0.99, method="lower")).mean())
    bends = [_HIGH_BEND] if len(np.unique(known)) == 2 else [_HIGH_BEND, _LOW_BEND]
    softenings = tuple(Softening.of(known, bend * mean_size) for bend in bends)
    return NumberSummary(column, softenings, float(_is_unusual(numbers).mean()), tuple(owners))
