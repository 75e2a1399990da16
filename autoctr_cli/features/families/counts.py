"""Counts: the training rows and clicks of some keys' values, as a frozen table inside a member."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor, nn

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.core.cost import Cost
from autoctr_cli.features.base import Reads
from autoctr_cli.features.encoding.columns import COARSE_BINS, RARE_BELOW, coarse_bins
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.graph_feature import GraphFeature, GraphState
from autoctr_cli.features.layout import Column, NumberColumn
from autoctr_cli.features.schema import MAX_KEY_COLUMNS, Key, Schema, key_name
from autoctr_cli.features.smoothing import prior_counts, smoothed_odds
from autoctr_cli.features.visibility import Visibility

if TYPE_CHECKING:
    from autoctr_cli.features.sample import Sample

_QUANTITIES = ("rows", "clicks", "rate")
_PERIODS = 10  # into which the training rows of a log with a time are cut
_LEAST_SPREAD = 0.1  # which is added to each column's, so that a nearly constant one is not blown up
_PRIME = 2**31 - 1  # hashes stay below it, so that their products fit into ONNX's int64
_GENERATOR = 48271  # whose powers are the hash's factors


@dataclass(frozen=True)
class KeyCounts(Checked, GraphFeature):
    """The log(1 + rows), log(1 + clicks) and smoothed log-odds of a row's value, for each key and label.

    A key's columns are single categories or numbers, and a number counts by its eighth. All the keys of a
    member share one table. A training row sees the earlier tenths of the rows, or without a time the other
    nine of ten folds.

    >>> [column.name for column in KeyCounts(keys=(("ad",),)).columns()]
    ['training clicks by ad: rows', 'training clicks by ad: clicks', 'training clicks by ad: rate']
    """

    keys: tuple[Key, ...]
    labels: Count = 1

    @classmethod
    def of(cls, encoder: Encoder, keys: Sequence[Key]) -> Self:
        """Return the counts of those keys whose columns the data has, for all its labels."""
        usable = set(_usable_columns(encoder))
        return cls(tuple(key for key in keys if set(key) <= usable), len(encoder.chains))

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        return [cls((key,)) for key in schema.keys(_key_columns(schema))]

    def refinements(self, schema: Schema) -> Iterable[Self]:
        return [type(self)((key,)) for key in schema.longer_keys(self.keys[0], _key_columns(schema))]

    def reads(self) -> Reads:
        return Reads(key=list(dict.fromkeys(name for key in self.keys for name in key)))

    def describe(self) -> str:
        return f"training clicks by {', '.join(map(key_name, self.keys))}"

    def explain(self) -> str:
        alike = ", or the same ".join(" and ".join(key) for key in self.keys)
        return f"How many training rows have the same {alike}, and how often they were clicked."

    def identity(self) -> Hashable:
        return KeyCounts, frozenset(map(frozenset, self.keys))

    def columns(self) -> tuple[Column, ...]:
        columns = []
        for key in self.keys:
            group = f"training clicks by {key_name(key)}"
            for label in range(self.labels):
                prefix = f"{group}, label {label}" if label else group
                columns += [
                    NumberColumn(f"{prefix}: {name}", group, key[0], name == "rate") for name in _QUANTITIES
                ]
        return tuple(columns)

    def sample_values(self, sample: "Sample") -> np.ndarray:
        (key,) = self.keys
        prior = torch.from_numpy(_prior(np.array(sample.click_rate)))
        return _count_columns(torch.from_numpy(sample.counts(key)), prior).numpy()

    def restore(self, encoder: Encoder, tensors: Mapping[str, Tensor]) -> "CountTable":
        return CountTable(_KeyHashes(encoder, self.keys), tensors)

    def fit(self, encoder: Encoder, train: Rows) -> tuple["CountTable", np.ndarray]:
        key_hashes = _KeyHashes(encoder, self.keys)
        hashes = train.predict(lambda encoded: key_hashes(encoded).int().numpy())
        amounts = np.column_stack(train.outcomes())
        if train.times is None:
            visibility = Visibility.other_folds(train)
            scales = np.ones(len(train))
        else:
            visibility = Visibility.earlier_periods(train.times, _PERIODS)
            scales = 1 / np.maximum(visibility.earlier_shares(), 1 / len(train))
        seen = np.empty((*hashes.shape, amounts.shape[1]), np.float32)
        values = []
        totals = []
        for number, column in enumerate(hashes.T):
            distinct, codes = np.unique(column, return_inverse=True)
            seen[:, number] = visibility.sums(codes, amounts)
            values.append(distinct.astype(np.int64))
            totals.append(_totals(codes, amounts))
        distinct, first = np.unique(np.concatenate(values), return_index=True)
        click_rates = np.tile([rows.click_rate for rows in train.each_label()], len(self.keys))
        prior = torch.from_numpy(_prior(click_rates))
        scale = torch.from_numpy(scales.astype(np.float32)[:, None])
        columns = _count_columns(_by_key_and_label(torch.from_numpy(seen)), prior, scale).flatten(1)
        standard = torch.stack([columns.mean(0), columns.std(0) + _LEAST_SPREAD])
        tensors = _hash_table(distinct, np.concatenate(totals)[first])
        tensors |= {"prior": prior, "scale": torch.ones(1), "standard": standard}
        return CountTable(key_hashes, tensors), ((columns - standard[0]) / standard[1]).half().numpy()

    def greatest_cost(self, encoder: Encoder, train_rows: int) -> Cost:
        sizes = {field.name: field.size(RARE_BELOW) for field in encoder.categorical}
        values = (math.prod(sizes.get(name, COARSE_BINS + 1) for name in key) for key in self.keys)
        return _table_cost(sum(min(count, train_rows) for count in values), self.labels)


class CountTable(GraphState):
    """A hash table of rows and clicks, made of operators that ONNX has.

    Values lie in the order of their buckets, so each is within a short window of its bucket's start.
    """

    starts: Tensor  # [buckets]
    window: Tensor  # the offsets from 0 up to the size of the largest bucket
    hashes: Tensor  # [values and one window of padding]
    sums: Tensor  # [the same, 2 * labels]: the rows and the clicks of each label
    prior: Tensor  # [2, keys * labels], or [2] for all alike: the rows and the clicks that smooth a rate
    scale: Tensor  # [1]: the rows that it was fitted on, as a share of those that it has counted since
    standard: Tensor  # [2, columns]: the mean and the spread of each column

    def __init__(self, key_hashes: "_KeyHashes", tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.key_hashes = key_hashes
        for name in ("starts", "window", "hashes", "sums", "prior", "scale", "standard"):
            self.register_buffer(name, tensors[name])

    @property
    def cost(self) -> Cost:
        return _table_cost(len(self.starts), self.sums.shape[1] // 2)

    def forward(self, encoded: Encoded) -> Tensor:
        hashes = self.key_hashes(encoded)
        starts = self.starts[_buckets(hashes, len(self.starts))].long()
        matches = (self.hashes[starts.unsqueeze(2) + self.window] == hashes.int().unsqueeze(2)).long()
        sums = nn.functional.embedding(starts + (matches * self.window).sum(2), self.sums)
        sums = _by_key_and_label(sums * matches.sum(2, keepdim=True))
        columns = _count_columns(sums, self.prior, self.scale).flatten(1)
        return (columns - self.standard[0]) / self.standard[1]

    def observe(self, rows: Rows, amounts: np.ndarray) -> None:
        """Add the rows to the table, under the same prior and standardisation."""
        new_hashes = self.key_hashes(rows.take()).numpy()
        held = len(self.starts)
        hashes = np.concatenate([self.hashes[:held].numpy(), new_hashes.ravel()])
        sums = np.vstack([self.sums[:held].numpy(), amounts.repeat(new_hashes.shape[1], 0)])
        distinct, codes = np.unique(hashes, return_inverse=True)
        rows_before = self.sums[:, 0].sum()
        for name, tensor in _hash_table(distinct, _totals(codes, sums)).items():
            setattr(self, name, tensor)
        self.scale = self.scale * rows_before / self.sums[:, 0].sum()


class _KeyHashes(nn.Module):
    """Turns encoded rows into int64 hashes [rows, keys]. Stored tables hold them, so they never change."""

    def __init__(self, encoder: Encoder, keys: Sequence[Key]) -> None:
        super().__init__()
        names = [name for name in _usable_columns(encoder) if any(name in key for key in keys)]
        fields = {name: field for name in names if (field := encoder.category(name)) is not None}
        self._slots = torch.tensor([encoder.slot(name) for name in fields]).long()
        self._known = torch.tensor([encoder.categorical[field].size(RARE_BELOW) for field in fields.values()])
        self._numbers = torch.tensor([encoder.number(name) for name in names[len(fields) :]]).long()
        places, factors = np.zeros((2, len(keys), MAX_KEY_COLUMNS), np.int64)
        for number, key in enumerate(keys):
            for position, name in enumerate(key):
                places[number, position] = names.index(name)
                exponent = 7 + MAX_KEY_COLUMNS * number + position  # the first powers are too small to mix
                factors[number, position] = pow(_GENERATOR, exponent, _PRIME) // 2
        self._places = torch.tensor(places.ravel())
        self._factors = torch.tensor(factors)

    def forward(self, encoded: Encoded) -> Tensor:
        codes = []
        if len(self._slots):
            ids = torch.as_tensor(encoded.ids).index_select(1, self._slots).long()
            codes.append(ids * (ids < self._known))
        if len(self._numbers):
            codes.append(coarse_bins(torch.as_tensor(encoded.bins).index_select(1, self._numbers).long()))
        parts = (torch.cat(codes, 1) + 1).index_select(1, self._places).unflatten(1, self._factors.shape)
        return (parts * self._factors).sum(2) % _PRIME


def _count_columns(sums: Tensor, prior: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """Turn rows and clicks [..., 2] into the three columns [..., 3].

    The counts are brought to one `scale`, since growing ones would tell the date.
    """
    rows, clicks = sums.unbind(-1)
    odds = smoothed_odds(rows, clicks, prior[1], prior[0] - prior[1])
    return torch.stack([rows * scale + 1, clicks * scale + 1, odds], -1).log()


def _by_key_and_label(sums: Tensor) -> Tensor:
    """Reshape [rows, keys, 2 * labels] to [rows, keys * labels, 2]."""
    return sums.flatten(1).unflatten(1, (-1, 2))


def _prior(click_rates: np.ndarray) -> np.ndarray:
    clicks, misses = prior_counts(click_rates)
    return np.array([clicks + misses, clicks], np.float32)


def _totals(codes: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(codes, amount) for amount in amounts.T])


def _hash_table(hashes: np.ndarray, sums: np.ndarray) -> dict[str, Tensor]:
    """Return the buffers of a `CountTable` that hold these distinct hashes, and the sums of each."""
    buckets = _buckets(torch.tensor(hashes), len(hashes)).numpy()
    order = np.argsort(buckets, kind="stable")
    sizes = np.bincount(buckets, minlength=len(hashes))
    longest = sizes.max()
    arrays = {
        "starts": (sizes.cumsum() - sizes).astype(np.int32),
        "window": np.arange(longest),
        "hashes": np.pad(hashes[order], (0, longest), constant_values=-1).astype(np.int32),
        "sums": np.pad(sums[order], ((0, longest), (0, 0))).astype(np.float32),
    }
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _buckets(hashes: Tensor, count: int) -> Tensor:
    """Return each hash's bucket. It is squared, since the hashes of neighbouring ids are evenly spaced."""
    return hashes * hashes % _PRIME % count


def _table_cost(values: int, labels: int) -> Cost:
    """Return the cost of a table. Each value has a start, a hash, and the rows and clicks of each label."""
    return Cost(macs=0, params=(2 + 2 * labels) * values)


def _usable_columns(encoder: Encoder) -> list[str]:
    """Return the columns that a key may have: the single categories, and then the other single numbers."""
    categories = [name for name in encoder.features if encoder.category(name) is not None]
    numbers = [name for name, width in encoder.numbers.items() if width == 1]
    return list(dict.fromkeys([*categories, *numbers]))


def _key_columns(schema: Schema) -> list[str]:
    return [name for name in schema.ranking if name in (*schema.categories, *schema.numbers)]
