"""What is fitted for one column: the transform and bins of numbers, or the vocabulary of a field."""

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

FINE_BINS = 64
COARSE_BINS = 8  # by which a number counts as a category in a key
RARE_BELOW = 2  # a vocabulary has no value that was seen less often
DENSE_LIMIT = 100.0  # standard deviations; keeps a wild value from overflowing the network
_CUT_POSITION = math.sqrt(0.2)  # near the middle, but not on it: midway between 9.98 and 10 is a price too
_ROOM_ABOVE = 1e-3  # relative to the greatest value; it allows for the rounding of a float16
_NORMAL_SCORES = [NormalDist().inv_cdf((n + 0.5) / (FINE_BINS + 1)) for n in range(FINE_BINS + 1)]

Coded = tuple[np.ndarray, np.ndarray]  # a column's distinct values, and each row's position among them


def coarse_bins(bins: Any, count: int = COARSE_BINS) -> Any:
    """Merge fine bins, in an array or a tensor, into `count` quantiles from 1 up. Missing stays 0."""
    return (bins * count + (FINE_BINS - 1)) // FINE_BINS


@dataclass(frozen=True)
class NumericColumn(Checked):
    """The fitted transform and quantile bins of a column of numbers."""

    name: str  # which the numbers of one vector share
    transform: Literal["quantile", "log_square"]
    edges: tuple[float, ...]  # the FINE_BINS - 1 inner quantiles
    low: float
    high: float
    mean: float = 0.0
    scale: float = 1.0
    cuts: tuple[float, ...] = ()  # where each bin but the last ends; by default at its edge

    def __post_init__(self) -> None:
        if not self.cuts:
            object.__setattr__(self, "cuts", self.edges)

    @property
    def is_sound(self) -> bool:
        knots = [self.low, *self.edges, self.high]
        finite = np.isfinite([*knots, *self.cuts, self.mean, self.scale]).all()
        complete = len(self.edges) == len(self.cuts) == FINE_BINS - 1
        ordered = knots == sorted(knots) and list(self.cuts) == sorted(self.cuts)
        return bool(finite and complete and ordered and self.scale > 0)

    def dense(self, values: np.ndarray) -> np.ndarray:
        return np.clip((self.squash(values) - self.mean) / self.scale, -DENSE_LIMIT, DENSE_LIMIT)

    def bins(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.cuts, values))

    def approximate_values(self, dense: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """Return float64 numbers that would be encoded as these, and NaN for those that were missing."""
        if self.transform == "quantile":
            knots, scores = self.normal_scores
            values = np.interp(dense * self.scale + self.mean, scores, knots)
        else:  # this transform rounds, and the bin says more
            values = np.array([np.nan, *self.edges, self.high])[bins]
        return np.where(bins == 0, np.nan, values)

    def of_one(self, value: float) -> tuple[float, int]:
        """`dense` and `bins` of a number that is not missing. NumPy would take as long as a model does."""
        knots, scores = self.normal_scores
        if self.transform == "log_square":
            squashed = math.floor(math.log(value) ** 2) if value > 2 else value
        elif 0 < (at := bisect.bisect(knots, value)) < len(knots):
            slope = (scores[at] - scores[at - 1]) / (knots[at] - knots[at - 1])
            squashed = slope * (value - knots[at - 1]) + scores[at - 1]
        else:
            squashed = scores[-1 if at else 0]
        dense = min(max((squashed - self.mean) / self.scale, -DENSE_LIMIT), DENSE_LIMIT)
        return dense, 1 + bisect.bisect_left(self.cuts, value)

    def squash(self, values: np.ndarray) -> np.ndarray:
        if self.transform == "log_square":
            values = np.nan_to_num(values)
            return np.where(values > 2, np.floor(np.log(np.maximum(values, 2)) ** 2), values)
        return np.nan_to_num(np.interp(values, *self.normal_scores))

    @functools.cached_property
    def normal_scores(self) -> tuple[list[float], list[float]]:
        """The distinct quantiles, and the normal score of each. Equal quantiles have the mean of theirs."""
        knots, group = np.unique([self.low, *self.edges, self.high], return_inverse=True)
        return knots.tolist(), (np.bincount(group, _NORMAL_SCORES) / np.bincount(group)).tolist()


def cuts_between(values: np.ndarray, edges: Sequence[float]) -> tuple[float, ...]:
    """Return a cut between each edge, which is one of the `values`, and the next greater value.

    A cut at the edge itself would part 9.99 from 9.989999771, which is the same price after a float32.
    """
    distinct = np.unique(values)
    beyond = distinct[-1] + max(abs(distinct[-1]), 1) * _ROOM_ABOVE
    following = np.append(distinct, beyond)[distinct.searchsorted(edges, "right")]
    return tuple((edges + (following - edges) * _CUT_POSITION).tolist())


@dataclass(frozen=True)
class Vocabulary:
    """A field's values by falling training count, so that any rarity threshold keeps a prefix."""

    name: str  # of its column, which may have other fields
    values: pa.Array
    counts: np.ndarray
    reading: FieldType = field(default_factory=FieldType)

    @property
    def key(self) -> str:
        """The field's name among an encoder's, such as `hour of time`. One column may give several fields."""
        return f"{self.reading.kind} of {self.name}"

    def size(self, rare_below: int) -> int:
        """The number of ids, reserved ones included, once rare values count as unknown."""
        return RESERVED + len(self.counts) - int(np.searchsorted(self.counts[::-1], rare_below))

    def coded(self, chunk: Chunk) -> Coded:
        keys, codes = cells.by_value(chunk, self.name, self.reading.keys)
        return self.reading.spread(self.ids(keys.values), keys.lengths), codes

    def ids(self, keys: pa.Array) -> np.ndarray:
        """Arrow is quicker for each key, but hashes the whole vocabulary anew in each call."""
        if len(self.values) <= 4 * len(keys) + 1000:
            return self.ids_in_bulk(keys)
        found = map(self.index.get, keys.to_pylist(), itertools.repeat(UNKNOWN))
        return np.fromiter(found, np.int32, len(keys))

    def ids_in_bulk(self, keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return pc.add(pc.index_in(keys, self._keys()), MISSING).fill_null(UNKNOWN).to_numpy().astype(np.int32)

    @functools.cached_property
    def index(self) -> dict[str, int]:
        """The id of each key but the unknown ones."""
        return dict(zip(self._keys().to_pylist(), itertools.count(MISSING)))

    def _keys(self) -> pa.Array:
        return pa.concat_arrays([pa.array([""]), self.values])
