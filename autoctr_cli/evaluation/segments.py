"""Score a model on segments of the rows: by a column, by period, and for new and known users and items."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from autoctr_cli.config.dataset import KeyColumns
from autoctr_cli.core.checked import Omitted
from autoctr_cli.core.metrics import auc, logloss
from autoctr_cli.core.ranking import RequestScores
from autoctr_cli.data.io.cells import MISSING_WORDS
from autoctr_cli.data.schema.fields import MISSING, RESERVED
from autoctr_cli.data.schema.time_numbers import written_in_digits
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows

EMPTY = "(empty)"  # the name of the segment whose rows have no value
KNOWN = "known"  # of the segment of the users or items that are in the model's vocabulary
NEW = "new or rare"  # of the segment of the others

_MAX_VALUES = 20  # that get a segment each; the rarer ones share one
_MAX_PERIODS = 31  # so that a month is still shown by day
_QUANTILE_BINS = 10
_PERIOD_UNITS = {"day": "D", "week": "W", "month": "M", "year": "Y"}  # NumPy's codes, from the shortest on
# Numbers from 1973 to 2128 are taken for Unix times. Any others only give an order, and have no calendar.
_FIRST_UNIX_TIME = 1e8
_LAST_UNIX_TIME = 5e9
_PROBED_TIMES = 100  # are enough to rule out quickly that a column spells dates in digits
_DAY_SECONDS = 86400
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and Monday is 0


@dataclass(frozen=True)
class Segment:
    """The scores of some of the rows, such as those of one day.

    The counts ignore the rows' weights. A score is None if it is undefined, as the AUC is without a click.

    A request's rows may lie in several segments. The ranking metrics are those of the whole requests that
    have a click in this one, such as the requests in which a new item was clicked.

    >>> Segment("2024-03-21", rows=40, clicks=0, logloss=0.02).auc is None
    True
    """

    name: str
    rows: int
    clicks: int
    logloss: float | None = None
    calibration: float | None = None  # predicted clicks divided by observed clicks
    auc: float | None = None
    request_auc: Omitted[float] = None
    ndcg: Omitted[float] = None
    mrr: Omitted[float] = None
    ranked_requests: Omitted[int] = None


@dataclass(frozen=True)
class Breakdown:
    """A division of the rows into segments. Each row is in exactly one, and no segment is empty.

    Example::

        breakdown = by_column(encoder, "country", cells, ScoredRows(rows, logits, relevance))
        worst = max(breakdown.segments, key=lambda segment: segment.logloss or 0)
    """

    by: str  # a column, a period such as "day", or "user" or "item"
    segments: tuple[Segment, ...]


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Rows of a single label with a model's predictions, from which any segment can be scored.

    >>> rows = Rows(None, np.uint8([[0], [1], [1]]))
    >>> logits = np.array([-1.0, 1.0, -2.0])
    >>> ScoredRows(rows, logits, relevance=logits).segment("the first two", np.arange(2)).auc
    1.0
    """

    rows: Rows
    logits: np.ndarray  # [rows], as shown
    relevance: np.ndarray  # the same without the positions' terms

    def breakdown(self, by: str, names: Sequence[str], segment_of_row: np.ndarray) -> Breakdown:
        """Score each segment that has rows. `segment_of_row` [rows] holds positions in `names`."""
        segments = []
        for number, name in enumerate(names):
            positions = np.flatnonzero(segment_of_row == number)
            if len(positions):
                segments.append(self._with_ranking(self.segment(name, positions), positions))
        return Breakdown(by, tuple(segments))

    def segment(self, name: str, positions: np.ndarray) -> Segment:
        """Score the rows at `positions`, without regard to their requests."""
        rows = self.rows
        labels = rows.clicks[positions]
        logits = self.logits[positions]
        weights = None if rows.weights is None else rows.weights[positions]
        row_count, click_count = rows.counts(positions)
        if weights is not None and not weights.any():
            return Segment(name, row_count, click_count)
        observed_rate = float(np.average(labels, weights=weights))
        predicted_rate = float(np.average(expit(logits), weights=weights))
        weighted_labels = labels if weights is None else labels[weights > 0]
        has_both_classes = weighted_labels.any() and not weighted_labels.all()
        return Segment(
            name,
            row_count,
            click_count,
            logloss=logloss(labels, logits, weights),
            calibration=predicted_rate / observed_rate if observed_rate else None,
            auc=auc(labels, self.relevance[positions], weights) if has_both_classes else None,
        )

    def _with_ranking(self, segment: Segment, positions: np.ndarray) -> Segment:
        """Add the mean scores of the requests that have a click among the rows at `positions`."""
        rows = self.rows
        if rows.requests is None:
            return segment
        is_click = (rows.clicks[positions] == 1) & (rows.given_weights[positions] > 0)
        is_in_segment = np.isin(self._ranking.requests, rows.units[positions[is_click]])
        return replace(segment, **self._ranking.means(is_in_segment))

    @functools.cached_property
    def _ranking(self) -> RequestScores:
        return self.rows.ranking(self.relevance)


def standard_breakdowns(
    encoder: Encoder, keys: KeyColumns, scored: ScoredRows, ids: Mapping[str, np.ndarray] | None = None
) -> tuple[Breakdown, ...]:
    """Break the scores down by period, and by whether the model knows the user and the item.

    A breakdown is left out if the data lacks its column. None reveals a value of a categorical column.

    Args:
        encoder: The model's encoder, which tells which users and items the model knows.
        keys: The names of the user and item columns.
        scored: The rows, with the model's predictions.
        ids: The encoded ids [rows] of the user and item columns by name, if the rows have no features.
    """
    rows = scored.rows
    breakdowns = []
    if rows.times is not None:
        by_period = _by_period(rows.times, scored)
        if by_period:
            breakdowns.append(by_period)
    for role, column in (("user", keys.user), ("item", keys.item)):
        for field, span in zip(encoder.categorical, encoder.spans, strict=True):
            if field.name == column and field.reading.kind == "category":
                column_ids = rows.ids(span.start) if ids is None else ids[field.name]
                breakdowns.append(_by_familiarity(role, column_ids, len(field.values), scored))
    return tuple(breakdowns)


def by_column(encoder: Encoder, column: str, cells: pa.ChunkedArray, scored: ScoredRows) -> Breakdown:
    """Break the scores down by any column, whose `cells` are given as text with one for each row.

    The 20 commonest values get a segment each, and the others share one. A column of more than 20 different
    numbers is cut into deciles instead, unless the model reads it only as a category.
    """
    coded = cells.dictionary_encode().combine_chunks()
    values = coded.dictionary
    value_of_row = coded.indices.to_numpy()
    categories = {field.name for field in encoder.categorical} - {number.name for number in encoder.numeric}
    if len(values) > _MAX_VALUES and column not in categories:
        numbers = _as_numbers(values)
        if numbers is not None:
            names, bin_of_row = _quantile_bins(numbers[value_of_row])
            return scored.breakdown(column, names, bin_of_row)
    commonest = np.argsort(-np.bincount(value_of_row), kind="stable")[:_MAX_VALUES]
    segment_of_value = np.full(len(values), len(commonest))
    segment_of_value[commonest] = np.arange(len(commonest))
    names = [name or EMPTY for name in values.take(commonest).to_pylist()]
    names.append(f"({len(values) - len(commonest):,} more)")
    return scored.breakdown(column, names, segment_of_value[value_of_row])


def _by_familiarity(role: str, ids: np.ndarray, known_count: int, scored: ScoredRows) -> Breakdown:
    """Break the scores down by whether each row's id is among the `known_count` values that the model has."""
    # Cached rows also have ids for values that were too rare for the model. Those come after the known ones.
    is_known = (ids >= RESERVED) & (ids < RESERVED + known_count)
    segment_of_row = np.select([ids == MISSING, is_known], [2, 0], default=1)
    return scored.breakdown(role, (KNOWN, NEW, EMPTY), segment_of_row)


def _as_numbers(values: pa.Array) -> np.ndarray | None:
    """Parse text as float64, with NaN for a missing value. Return None if any other value is no number."""
    is_missing = pc.is_in(pc.ascii_lower(values), pa.array(MISSING_WORDS))
    try:
        text = pc.if_else(is_missing, None, pc.replace_substring(values, ",", "."))
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _quantile_bins(numbers: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Cut numbers into deciles. Return the bins' names, and the position of each number's bin among them.

    A bin is named for the least and the greatest number in it. The last bin is that of the missing numbers.
    """
    is_present = ~np.isnan(numbers)
    shares = np.arange(1, _QUANTILE_BINS + 1) / _QUANTILE_BINS
    highs = np.unique(np.quantile(numbers[is_present], shares, method="inverted_cdf"))
    bins = np.searchsorted(highs, numbers)  # NaN sorts after every number
    lows = pd.Series(numbers[is_present]).groupby(bins[is_present]).min()
    ends = {*lows, *highs}
    short_forms_differ = len({f"{end:.10g}" for end in ends}) == len(ends)
    spec = ".10g" if short_forms_differ else ".17g"  # 17 digits tell any two floats apart
    names = [
        f"{low:{spec}} to {high:{spec}}" if low < high else f"{low:{spec}}"
        for low, high in zip(lows, highs, strict=True)
    ]
    return [*names, EMPTY], bins


def _by_period(times: np.ndarray, scored: ScoredRows) -> Breakdown | None:
    """Break the scores down by day, week, month or year in UTC. Return None if the times are no dates."""
    time_of_row, distinct_times = pd.factorize(times)
    unix_times = _unix_times(distinct_times)
    if unix_times is None:
        return None
    day_of_time, days = pd.factorize((unix_times // _DAY_SECONDS).astype(np.int64))
    length, periods, period_of_day = _shortest_periods(days)
    # A missing time has the code -1, so it picks the item that is appended here.
    period_of_time = np.append(period_of_day[day_of_time], len(periods))
    return scored.breakdown(length, [*map(str, periods), EMPTY], period_of_time[time_of_row])


def _shortest_periods(days: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
    """Group days since 1970 by the shortest period that gives at most `_MAX_PERIODS` groups, or else by year.

    Return the period's name, the distinct periods as dates, and the position of each day's period among them.
    """
    for length, unit in _PERIOD_UNITS.items():
        if length == "week":  # it is named for its Monday, whereas NumPy's weeks begin on Thursdays
            starts = (days - (days + _EPOCH_WEEKDAY) % 7).astype("datetime64[D]")
        else:
            starts = days.astype("datetime64[D]").astype(f"datetime64[{unit}]")
        periods, period_of_day = np.unique(starts, return_inverse=True)
        if len(periods) <= _MAX_PERIODS:
            break
    return length, periods, period_of_day


def _unix_times(times: np.ndarray) -> np.ndarray | None:
    """Convert values of `Rows.times` to Unix seconds. Return None if they only give an order.

    Dates that are written in digits need a second look, since `row_times` cares only for their order. It
    leaves 20240331 as it is, and divides 202403311405 by 1000 because it takes that for milliseconds.
    """
    if not len(times):
        return None
    for scale in (1, 1000):
        digits = np.round(times * scale)
        if np.isfinite(written_in_digits(digits[:_PROBED_TIMES])).all():
            seconds = written_in_digits(digits)
            if np.isfinite(seconds).all():
                return seconds
    return times if times.min() >= _FIRST_UNIX_TIME and times.max() < _LAST_UNIX_TIME else None
