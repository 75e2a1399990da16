"""From a data set's encoded rows to those of one feature set, which has an encoder of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from autoctr_cli.core.checked import Checked, Count, Natural
from autoctr_cli.core.cost import Cost
from autoctr_cli.features.encoding.columns import FINE_BINS, Vocabulary
from autoctr_cli.features.encoding.derived import Cross, Derived
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.families.counts import FEATURES, RARE_BELOW, KeyCounts, KeyHashes, key_columns
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.memory.design import Key, MemoryDesign, key_name

_MAX_CROSS_SIZE = 1 << 16


@dataclass(frozen=True)
class _OwnDerived(Derived):
    """With a member's further numbers after the memory's, each with its name and its column."""

    numbers: tuple[tuple[str, str], ...] = ()
    mean: bool = False

    def __bool__(self) -> bool:
        return bool(self.numbers) or super().__bool__()

    @property
    def attends(self) -> bool:
        return not self.mean

    @property
    def dense_names(self) -> list[str]:
        return [*super().dense_names, *(name for name, _ in self.numbers)]

    @property
    def dense_owners(self) -> list[str]:
        return [*super().dense_owners, *(owner for _, owner in self.numbers)]


@dataclass(frozen=True)
class Known(Checked):
    """What a member keeps of the encoder that it was fitted under, which an update may have grown."""

    crosses: tuple[Count, ...] = ()  # the size of each of its own
    values: dict[str, Natural] = field(default_factory=dict)  # by `field_key`, how many of the first it knows


class Derivation(nn.Module):
    """It finds all by name, so a member scores alike under any encoder that holds its features."""

    def __init__(
        self,
        encoder: Encoder,
        features: FeatureSet,
        counts: KeyCounts | None = None,
        known: Known | None = None,
    ) -> None:
        super().__init__()
        self.features, self.counts, whole, countable = features, counts, encoder.derived, key_columns(encoder)
        self.counted = [key for key in features.counts if set(key) <= set(countable)]
        self.hashes = KeyHashes(encoder, self.counted) if self.counted else None
        ramps = _ramps(encoder, features.ramps)
        self._ramped = torch.tensor([column for column, _, _ in ramps]).long()
        self._lows, self._widths = torch.tensor([ramp[1:] for ramp in ramps]).float().reshape(-1, 2).T.clone()
        numbers = [(encoder.numeric[column].name,) * 2 for column, _, _ in ramps]
        width = FEATURES * len(encoder.chains)
        numbers += [(f"count of {key_name(key)}", key[0]) for key in self.counted for _ in range(width)]
        memory = whole.memory and _part_of(whole.memory, features)
        added, known = _crosses(encoder, features), known or Known()
        self.known = replace(known, crosses=known.crosses or tuple(each.size for each in added))
        crosses = (
            *whole.crosses,
            *(replace(each, size=n) for each, n in zip(added, self.known.crosses, strict=True)),
        )
        sizes = ((each, known.values.get(field_key(each))) for each in encoder.categorical)
        fields = tuple(
            each if n is None else replace(each, values=each.values[:n], counts=each.counts[:n])
            for each, n in sizes
        )
        own = _OwnDerived(crosses, whole.sequences, memory, tuple(numbers), features.pooling == "mean")
        self.encoder = replace(encoder, categorical=fields, derived=own)
        self._dense = _places(len(encoder.numeric), _remembered(whole.memory), _remembered(memory))
        self._ids = _places(encoder.widths[2] - len(slots := _slots(whole.memory)), slots, _slots(memory))

    @property
    def reads(self) -> set[str]:
        return {*(name for key in (*self.counted, *self.features.crosses) for name in key)}

    @property
    def cost(self) -> Cost:
        return self.counts.cost if self.counts else Cost()

    def forward(self, encoded: Encoded, counted: Tensor | None = None) -> Encoded:
        """Training rows come with their `counted` features, since the table holds their own labels."""
        dense, ids = torch.as_tensor(encoded.dense), torch.as_tensor(encoded.ids)
        parts = [dense if self._dense is None else dense.index_select(1, self._dense)]
        if len(self._ramped):
            parts.append(((dense.index_select(1, self._ramped) - self._lows) / self._widths).clamp(0, 1))
        if self.hashes and self.counts:
            parts.append(self.counts(self.hashes(encoded)) if counted is None else counted)
        parts = [part for part in parts if part.shape[1]] or parts
        return Encoded(
            torch.cat(parts, 1) if len(parts) > 1 else parts[0],
            encoded.bins,
            ids if self._ids is None else ids.index_select(1, self._ids),
        )


def field_key(vocabulary: Vocabulary) -> str:
    return f"{vocabulary.reading.kind} of {vocabulary.name}"


def is_covered(features: FeatureSet, encoder: Encoder) -> bool:
    """Whether the memory has all their keys and half-lives."""
    design = encoder.derived.memory
    return not design or {*features.keys, *features.half_lives} <= {*design.keys, *design.half_life_shares}


def _part_of(design: MemoryDesign, features: FeatureSet) -> MemoryDesign:
    keys = tuple(key for key in features.keys if key in design.keys)
    lives = dict(zip(design.half_life_shares, design.half_lives, strict=True))
    half_lives = tuple(lives[share] for share in features.half_lives if share in lives)
    histories = design.histories
    if histories and features.history is not None:
        length = min(features.history, histories.length)
        histories = replace(histories, length=length) if length else None
    return replace(
        design, keys=keys or design.keys, half_lives=half_lives or design.half_lives, histories=histories
    )


def _remembered(design: MemoryDesign | None) -> list[tuple[Key, str]]:
    return [(key, name) for key in design.keys for name in design.key_features] if design else []


def _slots(design: MemoryDesign | None) -> list[tuple[int, int]]:
    """Of the histories: which run of entries each is in, and where."""
    length = design.histories.length if design and design.histories else 1
    return [divmod(slot, length) for slot in range(design.history_slots if design else 0)]


def _places(kept: int, every: Sequence[object], chosen: Sequence[object]) -> Tensor | None:
    """The first columns, and then where the `chosen` are among the rest. None if that is all of them."""
    if chosen == every:
        return None
    return torch.tensor([*range(kept), *(kept + every.index(each) for each in chosen)]).long()


def _ramps(encoder: Encoder, count: int) -> list[tuple[int, float, float]]:
    """Each rises from 0 to 1 between two quantiles of a number: its position, the lower one and their gap."""
    found = []
    for position, column in enumerate(encoder.numeric if count else ()):
        quantiles = np.array([column.low, *column.edges, column.high])[:: FINE_BINS // count]
        knots = np.unique(column.dense(quantiles).round(3))
        found += [(position, *pair) for pair in zip(knots.tolist(), np.diff(knots).tolist(), strict=False)]
    return found


def _crosses(encoder: Encoder, features: FeatureSet) -> list[Cross]:
    found = []
    for pair in features.crosses:
        fields = [encoder.categorical[n] for name in pair if (n := encoder.category(name)) is not None]
        if len(fields) == 2:
            pairs = math.prod(each.size(RARE_BELOW) for each in fields)
            found.append(Cross(*pair, min(2 * pairs + 1, _MAX_CROSS_SIZE)))
    return found
