"""A model's scores on parts of the rows: by a column, by day, and for new and known users and items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from autoctr_cli.config.dataset import KeyColumns
from autoctr_cli.core.metrics import auc, logloss
from autoctr_cli.data.io.cells import NO_NUMBER
from autoctr_cli.data.schema.fields import MISSING, RESERVED
from autoctr_cli.data.schema.time_numbers import written_in_digits
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows

MAX_VALUES, MAX_PERIODS, BINS = 20, 31, 10
EMPTY = "(empty)"
_PERIODS = {"day": "D", "week": "W", "month": "M", "year": "Y"}
_REAL_TIMES = 1e8, 5e9  # 1973 to 2128; other numbers only give an order
_DAY_SECONDS = 86400


@dataclass(frozen=True)
class Segment:
    """The scores of some rows. The counts ignore weights, and a score that is not defined is None."""

    name: str
    rows: int
    clicks: int
    logloss: float | None = None
    calibration: float | None = None  # predicted clicks over observed clicks
    auc: float | None = None


@dataclass(frozen=True)
class Breakdown:
    """Segments that hold each row once."""

    by: str  # a column, a period such as "day", or "user" or "item"
    segments: tuple[Segment, ...]


def standard_breakdowns(
    encoder: Encoder,
    keys: KeyColumns,
    rows: Rows,
    logits: np.ndarray,
    ids: Mapping[str, np.ndarray] | None = None,
) -> tuple[Breakdown, ...]:
    """By day, user and item, as far as the keys allow. They name no category.

    `ids` has the user and item columns' ids, for rows that have no features.
    """
    found = [] if rows.times is None else [_by_period(rows.times, rows, logits)]
    for by, column in (("user", keys.user), ("item", keys.item)):
        for field, span in zip(encoder.categorical, encoder.spans, strict=True):
            if field.name == column and field.reading.kind == "category":
                own = rows.ids(span.start) if ids is None else ids[field.name]
                # A cache has ids for values that are too rare for the model.
                known = (own >= RESERVED) & (own < RESERVED + len(field.values))
                codes = np.where(own == MISSING, 2, ~known)
                found.append(_breakdown(by, ("known", "new or rare", EMPTY), codes, rows, logits))
    return tuple(each for each in found if each)


def by_column(
    encoder: Encoder, column: str, cells: pa.ChunkedArray, rows: Rows, logits: np.ndarray
) -> Breakdown:
    """By the commonest values, or by quantiles if there are many and they are no categories but numbers."""
    coded = cells.dictionary_encode().combine_chunks()
    values, codes = coded.dictionary, coded.indices.to_numpy()
    categorical = column in {v.name for v in encoder.categorical} - {c.name for c in encoder.numeric}
    if len(values) > MAX_VALUES and not categorical and (numbers := _numbers(values)) is not None:
        return _breakdown(column, *_quantiles(numbers[codes]), rows, logits)
    common = np.argsort(-np.bincount(codes), kind="stable")[:MAX_VALUES]
    places = np.full(len(values), len(common))
    places[common] = np.arange(len(common))
    names = [name or EMPTY for name in values.take(common).to_pylist()]
    return _breakdown(column, [*names, f"({len(values) - len(common):,} more)"], places[codes], rows, logits)


def _numbers(values: pa.Array) -> np.ndarray | None:
    missing = pc.is_in(pc.ascii_lower(values), pa.array(NO_NUMBER))
    try:
        text = pc.if_else(missing, None, pc.replace_substring(values, ",", "."))
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _quantiles(numbers: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Each bin is named for the least and the greatest number in it."""
    present = ~np.isnan(numbers)
    tops = np.unique(np.quantile(numbers[present], np.arange(1, BINS + 1) / BINS, method="inverted_cdf"))
    codes = np.searchsorted(tops, numbers)  # NaN comes after all
    lows = pd.Series(numbers[present]).groupby(codes[present]).min()
    ends = {*lows, *tops}
    spec = next(s for s in (".10g", ".17g") if len({f"{end:{s}}" for end in ends}) == len(ends))
    names = [f"{a:{spec}}" + f" to {b:{spec}}" * bool(a < b) for a, b in zip(lows, tops, strict=True)]
    return [*names, EMPTY], codes


def _by_period(times: np.ndarray, rows: Rows, logits: np.ndarray) -> Breakdown | None:
    """In UTC, by the shortest period that gives few enough segments. A week is named for its Monday."""
    codes, moments = pd.factorize(times)
    if (moments := _unix_times(moments)) is None:
        return None
    places, days = pd.factorize((moments // _DAY_SECONDS).astype(np.int64))
    for by, unit in _PERIODS.items():  # noqa: B007
        starts = (days - (days + 3) % 7 if unit == "W" else days).astype("datetime64[D]")
        periods, period = np.unique(
            starts if unit == "W" else starts.astype(f"datetime64[{unit}]"), return_inverse=True
        )
        if len(periods) <= MAX_PERIODS:
            break
    codes = np.append(period[places], len(periods))[codes]  # a missing time has the code -1
    return _breakdown(by, [*map(str, periods), EMPTY], codes, rows, logits)


def _unix_times(moments: np.ndarray) -> np.ndarray | None:
    """`row_times` leaves 20240331 as it is, and takes 202403311405 for thousandths of a second."""
    if not len(moments):
        return None
    for scale in (1, 1000):
        numbers = np.round(moments * scale)
        if (
            np.isfinite(written_in_digits(numbers[:100])).all()
            and np.isfinite(found := written_in_digits(numbers)).all()
        ):
            return found
    return moments if _REAL_TIMES[0] <= moments.min() and moments.max() < _REAL_TIMES[1] else None


def _breakdown(by: str, names: Sequence[str], codes: np.ndarray, rows: Rows, logits: np.ndarray) -> Breakdown:
    parts = ((name, np.flatnonzero(codes == code)) for code, name in enumerate(names))
    return Breakdown(by, tuple(_segment(name, at, rows, logits[at]) for name, at in parts if len(at)))


def _segment(name: str, at: np.ndarray, rows: Rows, logits: np.ndarray) -> Segment:
    labels, weights = rows.clicks[at], None if rows.weights is None else rows.weights[at]
    counts = name, *rows.counts(at)
    if weights is not None and not weights.any():
        return Segment(*counts)
    counted = labels if weights is None else labels[weights > 0]
    rate, predicted = (float(np.average(each, weights=weights)) for each in (labels, expit(logits)))
    ranking = auc(labels, logits, weights) if counted.any() and not counted.all() else None
    return Segment(*counts, logloss(labels, logits, weights), predicted / rate if rate else None, ranking)
