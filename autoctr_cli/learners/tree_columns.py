"""Encoded rows as the columns that trees split on."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from autoctr_cli.data.schema.fields import MISSING, RESERVED
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.nn.view import FeatureView

_INDICATORS = 64


class TreeColumns(nn.Module):
    """[rows, columns]: ids, numbers with NaN where one is missing, what lists and sequences hold, and rates.

    A list has an indicator for each of its commonest items, which may be in any of its slots. A sequence has
    its length, and how often the row's own value is in it. A slot in `rates` has a table with each id's
    click rate, its count and, if it is one, its number. A `hidden` slot has only those.
    """

    def __init__(
        self, view: FeatureView, rates: Mapping[int, Tensor] | None = None, hidden: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.view, self.rates, self.hidden = view, dict(rates or {}), tuple(hidden)
        self._shown = torch.tensor([n for n in range(view.features.own_lookups) if n not in hidden]).long()

    @property
    def id_columns(self) -> list[int]:
        return list(range(len(self._shown)))

    def forward(self, encoded: Encoded) -> Tensor:
        ids, features = self.view.ids(encoded), self.view.features
        dense, missing = torch.as_tensor(encoded.dense), torch.as_tensor(encoded.bins) == 0
        parts = [ids.index_select(1, self._shown)] if len(self._shown) else []
        parts += [dense[:, : missing.shape[1]].masked_fill(missing, math.nan), dense[:, missing.shape[1] :]]
        fields = ids.split(list(features.lists), 1) if features.lists else ()
        for items, size in zip(fields[: features.own_fields], features.field_sizes, strict=False):
            if items.shape[1] > 1:
                common = torch.arange(RESERVED, min(size, RESERVED + _INDICATORS))
                parts.append((items.unsqueeze(2) == common).any(1))
        for items, sequence in zip(fields[features.own_fields :], features.sequences, strict=True):
            same = (items == fields[sequence.field]) & (items >= RESERVED)
            parts += [(items != MISSING).sum(1, keepdim=True), same.sum(1, keepdim=True)]
        parts += [nn.functional.embedding(ids[:, slot], table) for slot, table in self.rates.items()]
        return torch.cat([part.float() for part in parts if part.shape[1]], 1)
