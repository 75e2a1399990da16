"""Encode one column: standardise and bin its numbers, or look up the ids of its categories."""

import bisect
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.checked import Checked
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.fields import MISSING, RESERVED, UNKNOWN, FieldType

FINE_BINS = 64  # the number of quantile bins of each numeric column, as `Encoded.bins` holds them
COARSE_BINS = 8  # the number of bins of a numeric column that is used like a category, as in a count feature
RARE_BELOW = 2  # no vocabulary has a value that training saw less often than this
DENSE_LIMIT = 100.0  # in standard deviations; clipping here keeps a wild value from overflowing the network

# How far a bin's cut lies from one training value towards the next. It is near the middle but irrational,
# because the exact middle may occur as a value: midway between 9.98 and 10 is a price too.
_CUT_POSITION = math.sqrt(0.2)
_ROOM_ABOVE = 1e-3  # the gap assumed above the greatest value, relative to it; it covers a float16's rounding
# The standard normal quantiles that a column's minimum, inner edges and maximum are mapped to.
_NORMAL_SCORES = [NormalDist().inv_cdf((rank + 0.5) / (FINE_BINS + 1)) for rank in range(FINE_BINS + 1)]

# Arrow looks up a key faster than a dict does, but it hashes the whole vocabulary anew in each call. That
# pays while the vocabulary has no more than so many values for each key, plus a number that costs little.
_BULK_VALUES_PER_KEY = 4
_BULK_CHEAP_VALUES = 1000

# A dictionary-encoded column: a result for each distinct cell, and each row's index [rows] into the results.
Coded = tuple[np.ndarray, np.ndarray]


def coarse_bins(bins: Any, count: int = COARSE_BINS) -> Any:
    """Merge the fine bins of an array or a tensor into bins from 1 to `count`. Missing values keep bin 0.

    >>> coarse_bins(np.array([0, 1, 8, 9, 64])).tolist()
    [0, 1, 1, 2, 8]
    """
    return (bins * count + (FINE_BINS - 1)) // FINE_BINS


@dataclass(frozen=True)
class NumericColumn(Checked):
    """The fitted encoding of one numeric input, as a standardised number and as a quantile bin.

    The standardised number is `(squash(value) - mean) / scale`, where `squash` applies the `transform`:

    - `quantile` maps the training distribution to a standard normal one, by interpolating between quantiles.
    - `log_square` maps a value above 2 to floor(ln(value)^2), and leaves smaller values as they are.

    >>> price = NumericColumn("price", "quantile", edges=tuple(range(1, 64)), low=0, high=64)
    >>> values = np.array([0.5, 32, 1000, np.nan])
    >>> price.dense(values).round(1).tolist()
    [-2.2, 0.0, 2.4, 0.0]
    >>> price.bins(values).tolist()
    [1, 32, 64, 0]
    """

    name: str  # the log's column; all the components of a column of vectors have the same name
    transform: Literal["quantile", "log_square"]
    edges: tuple[float, ...]  # the FINE_BINS - 1 inner quantiles of the sampled training values
    low: float  # the least of those values
    high: float  # the greatest of them
    mean: float = 0.0  # the mean of the transformed training values
    scale: float = 1.0  # their standard deviation
    cuts: tuple[float, ...] = ()  # the inclusive upper end of each bin but the last; by default the `edges`

    def __post_init__(self) -> None:
        if not self.cuts:
            object.__setattr__(self, "cuts", self.edges)

    @property
    def is_sound(self) -> bool:
        """Whether the parameters are complete, finite and in order, as a damaged file's may not be."""
        knots = [self.low, *self.edges, self.high]
        finite = np.isfinite([*knots, *self.cuts, self.mean, self.scale]).all()
        complete = len(self.edges) == len(self.cuts) == FINE_BINS - 1
        ordered = knots == sorted(knots) and list(self.cuts) == sorted(self.cuts)
        return bool(finite and complete and ordered and self.scale > 0)

    def dense(self, values: np.ndarray) -> np.ndarray:
        """Return the standardised number of each raw value, clipped to DENSE_LIMIT. NaN means missing."""
        return np.clip((self.squash(values) - self.mean) / self.scale, -DENSE_LIMIT, DENSE_LIMIT)

    def bins(self, values: np.ndarray) -> np.ndarray:
        """Return the quantile bin of each raw value, from 1 to FINE_BINS, and 0 for NaN."""
        return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.cuts, values))

    def approximate_values(self, dense: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """Invert the encoding: return float64 raw values that would give about these `dense` and `bins`.

        Both arguments and the result have the shape [rows]. A value that was missing becomes NaN.
        """
        if self.transform == "quantile":
            knots, scores = self.normal_scores
            values = np.interp(dense * self.scale + self.mean, scores, knots)
        else:  # `log_square` rounds down, so the bin is the more precise of the two
            values = np.array([np.nan, *self.edges, self.high])[bins]
        return np.where(bins == 0, np.nan, values)

    def encode_value(self, value: float) -> tuple[float, int]:
        """Return what `dense` and `bins` give for a single value, which must not be missing.

        This is plain Python for the sake of serving, where NumPy's overhead would take as long as the model.
        """
        if self.transform == "log_square":
            squashed = math.floor(math.log(value) ** 2) if value > 2 else value
        else:
            knots, scores = self.normal_scores
            above = bisect.bisect(knots, value)  # the position of the first greater knot
            if above == 0:
                squashed = scores[0]
            elif above == len(knots):
                squashed = scores[-1]
            else:
                slope = (scores[above] - scores[above - 1]) / (knots[above] - knots[above - 1])
                squashed = slope * (value - knots[above - 1]) + scores[above - 1]
        dense = min(max((squashed - self.mean) / self.scale, -DENSE_LIMIT), DENSE_LIMIT)
        return dense, 1 + bisect.bisect_left(self.cuts, value)

    def squash(self, values: np.ndarray) -> np.ndarray:
        """Apply the `transform` to raw values, without standardising the result. NaN becomes 0."""
        if self.transform == "log_square":
            values = np.nan_to_num(values)
            return np.where(values > 2, np.floor(np.log(np.maximum(values, 2)) ** 2), values)
        return np.nan_to_num(np.interp(values, *self.normal_scores))

    @functools.cached_property
    def normal_scores(self) -> tuple[list[float], list[float]]:
        """The knots of the `quantile` transform: the distinct quantiles, and the normal score of each.

        A value that fills several quantiles gets the mean of their scores.
        """
        knots, knot_of_quantile = np.unique([self.low, *self.edges, self.high], return_inverse=True)
        scores = np.bincount(knot_of_quantile, _NORMAL_SCORES) / np.bincount(knot_of_quantile)
        return knots.tolist(), scores.tolist()


def cuts_between(values: np.ndarray, edges: Sequence[float]) -> tuple[float, ...]:
    """Return `NumericColumn.cuts`: a point between each edge and the next greater one of the `values`.

    Each edge must be one of the `values`. A cut at the edge itself would separate 9.989999771 from 9.99,
    although the first is the same price after a detour through float32.
    """
    distinct = np.unique(values)
    beyond = distinct[-1] + max(abs(distinct[-1]), 1) * _ROOM_ABOVE
    following = np.append(distinct, beyond)[distinct.searchsorted(edges, "right")]
    return tuple((edges + (following - edges) * _CUT_POSITION).tolist())


@dataclass(frozen=True)
class Vocabulary:
    """The values that one categorical field knows, and their ids.

    Id 0 (UNKNOWN) stands for any value that is not listed, id 1 (MISSING) for an empty cell, and `values[i]`
    has the id i + 2. The values are sorted by falling count. A member that ignores rare values therefore
    keeps a prefix of the ids, and all members can share one encoding whatever their thresholds.

    >>> site = Vocabulary("site", pa.array(["news", "games"]), counts=np.array([9, 4]))
    >>> site.ids(pa.array(["games", "", "blog", "news"])).tolist()
    [3, 1, 0, 2]
    >>> site.size(rare_below=5)
    3
    """

    name: str  # the log's column, which may give other fields too
    values: pa.Array  # the keys, as strings
    counts: np.ndarray  # [values]: how often each occurs in the training rows
    reading: FieldType = field(default_factory=FieldType)  # how the column's cells become keys

    @property
    def key(self) -> str:
        """The name that is unique among an encoder's fields, such as `category of site` or `hour of time`."""
        return f"{self.reading.kind} of {self.name}"

    def size(self, rare_below: int) -> int:
        """Return the number of ids that remain if values seen fewer than `rare_below` times are unknown.

        The two reserved ids are included.
        """
        return RESERVED + len(self.counts) - int(np.searchsorted(self.counts[::-1], rare_below))

    def coded(self, chunk: Chunk) -> Coded:
        """Return the ids [slots, distinct cells] of this field in a chunk, and each row's index into them."""
        keys, codes = cells.by_value(chunk, self.name, self.reading.keys)
        return self.reading.spread(self.ids(keys.values), keys.lengths), codes

    def ids(self, keys: pa.Array) -> np.ndarray:
        """Return the id of each key as int32 [keys], by whichever lookup is faster for so many keys."""
        if len(self.values) <= _BULK_VALUES_PER_KEY * len(keys) + _BULK_CHEAP_VALUES:
            return self.ids_in_bulk(keys)
        ids = map(self.index.get, keys.to_pylist(), itertools.repeat(UNKNOWN))
        return np.fromiter(ids, np.int32, len(keys))

    def ids_in_bulk(self, keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Return the id of each key as int32 [keys]. Each call builds a hash table of the vocabulary."""
        positions = pc.index_in(keys, self._keys_from_missing())
        return pc.add(positions, MISSING).fill_null(UNKNOWN).to_numpy().astype(np.int32)

    @functools.cached_property
    def index(self) -> dict[str, int]:
        """The id of each known key, including the empty key of a missing value."""
        return dict(zip(self._keys_from_missing().to_pylist(), itertools.count(MISSING)))

    def _keys_from_missing(self) -> pa.Array:
        """Return the keys in the order of their ids, starting at the id MISSING."""
        return pa.concat_arrays([pa.array([""]), self.values])
