"""The training rows and clicks of some keys' values, as a table inside a member and its exported graph."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.features.encoding.columns import FINE_BINS
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.feature_set import MAX_KEY_COLUMNS
from autoctr_cli.features.memory.design import Key

FEATURES = 3  # of each key and label
RARE_BELOW = 2
_PRIME, _BINS = 2**31 - 1, 8


def table_cells(values: int, labels: int) -> int:
    return (2 + 2 * labels) * values


def key_columns(encoder: Encoder) -> list[str]:
    """What a key may be made of: single categories, and then the other numbers, by their eighths."""
    numbers = (name for name, count in encoder.numbers.items() if count == 1)
    return list(dict.fromkeys([*(n for n in encoder.features if encoder.category(n) is not None), *numbers]))


class KeyHashes(nn.Module):
    """Encoded rows to int64 [rows, keys] below 2^31, by arithmetic that ONNX has."""

    def __init__(self, encoder: Encoder, keys: Sequence[Key]) -> None:
        super().__init__()
        names = [name for name in key_columns(encoder) if any(name in key for key in keys)]
        fields = {name: field for name in names if (field := encoder.category(name)) is not None}
        numeric = [column.name for column in encoder.numeric]
        self._slots = torch.tensor([encoder.slot(name) for name in fields]).long()
        self._known = torch.tensor([encoder.categorical[n].size(RARE_BELOW) for n in fields.values()])
        self._numbers = torch.tensor([numeric.index(name) for name in names[len(fields) :]]).long()
        places, factors = np.zeros((2, len(keys), MAX_KEY_COLUMNS), np.int64)
        for number, key in enumerate(keys):
            for at, name in enumerate(key):
                places[number, at] = names.index(name)
                factors[number, at] = pow(48271, 7 + MAX_KEY_COLUMNS * number + at, _PRIME) // 2
        self._places, self._factors = torch.tensor(places.ravel()), torch.tensor(factors)

    def forward(self, encoded: Encoded) -> Tensor:
        codes = []
        if len(self._slots):
            ids = torch.as_tensor(encoded.ids).index_select(1, self._slots).long()
            codes.append(ids * (ids < self._known))
        if len(self._numbers):
            bins = torch.as_tensor(encoded.bins).index_select(1, self._numbers).long()
            codes.append((bins * _BINS + (FINE_BINS - 1)) // FINE_BINS)
        parts = (torch.cat(codes, 1) + 1).index_select(1, self._places).unflatten(1, self._factors.shape)
        return (parts * self._factors).sum(2) % _PRIME


class KeyCounts(nn.Module):
    """Hashes [rows, keys] to [rows, 3 keys labels]: log rows, log clicks and the log-odds of a smoothed rate.

    Values lie in the order of their buckets, so each is within a short window of its bucket's start.
    """

    starts: Tensor
    window: Tensor
    hashes: Tensor
    sums: Tensor  # of rows and clicks, label by label
    prior: Tensor  # of rows and clicks, and in multi-label data for each key and label
    scale: Tensor  # the rows that it was fitted on, as a share of those that it has counted
    standard: Tensor  # the mean and the spread of each feature

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("starts", "window", "hashes", "sums", "prior", "scale", "standard"):
            self.register_buffer(name, tensors[name])

    @classmethod
    def of(cls, hashes: np.ndarray, sums: np.ndarray, click_rate: float | np.ndarray) -> "KeyCounts":
        """From distinct hashes, and the rows and clicks of each. Its features are not yet standardised."""
        buckets = _buckets(torch.tensor(hashes), len(hashes)).numpy()
        order, sizes = np.argsort(buckets, kind="stable"), np.bincount(buckets, minlength=len(hashes))
        rarer = np.minimum(click_rate, 1 - click_rate).astype(np.float32)
        arrays = {
            "starts": (sizes.cumsum() - sizes).astype(np.int32),
            "window": np.arange(longest := sizes.max()),
            "hashes": np.pad(hashes[order], (0, longest), constant_values=-1).astype(np.int32),
            "sums": np.pad(sums[order], ((0, longest), (0, 0))).astype(np.float32),
            "prior": np.array([np.ones_like(click_rate), click_rate], np.float32) / rarer,
            "scale": np.ones(1, np.float32),
            "standard": np.array([[0], [1]], np.float32),
        }
        return cls({name: torch.from_numpy(array) for name, array in arrays.items()})

    def plus(self, hashes: np.ndarray, sums: np.ndarray) -> "KeyCounts":
        """With further rows and clicks, under the same prior and standardisation."""
        held = len(self.starts)
        distinct, codes = np.unique(np.concatenate([self.hashes[:held].numpy(), hashes]), return_inverse=True)
        totals = np.column_stack(
            [np.bincount(codes, each) for each in np.vstack([self.sums[:held].numpy(), sums]).T]
        )
        counts = KeyCounts.of(distinct, totals, 0.5)
        counts.prior, counts.standard = self.prior, self.standard
        counts.scale = self.scale * self.sums[:, 0].sum() / counts.sums[:, 0].sum()
        return counts

    @property
    def cost(self) -> Cost:
        return Cost(0, table_cells(len(self.starts), self.sums.shape[1] // 2))

    def forward(self, hashes: Tensor) -> Tensor:
        starts = self.starts[_buckets(hashes, len(self.starts))].long()
        matches = (self.hashes[starts.unsqueeze(2) + self.window] == hashes.int().unsqueeze(2)).long()
        sums = nn.functional.embedding(starts + (matches * self.window).sum(2), self.sums)
        return self.features(sums * matches.sum(2, keepdim=True), self.scale)

    def features(self, sums: Tensor, scale: Tensor) -> Tensor:
        """Of [rows, keys, 2 labels] rows and clicks."""
        sums = sums.flatten(1).unflatten(1, (-1, 2)) if self.prior.dim() > 1 else sums
        return (count_features(sums, self.prior, scale).flatten(1) - self.standard[0]) / self.standard[1]


def count_features(sums: Tensor, prior: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """Counts are brought to one `scale`, since growing ones would tell the date."""
    rows, clicks = sums.unbind(-1)
    odds = (clicks + prior[1]) / ((rows - clicks).clamp(min=0) + (prior[0] - prior[1]))
    return torch.stack([rows * scale + 1, clicks * scale + 1, odds], -1).log()


def _buckets(hashes: Tensor, count: int) -> Tensor:
    """Neighbouring ids have evenly spaced hashes, which could all fall into a few buckets."""
    return hashes * hashes % _PRIME % count
