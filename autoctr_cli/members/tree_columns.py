"""Encoded rows as the columns that trees split on."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from autoctr_cli.data.features.encoder import Encoded
from autoctr_cli.data.schema.fields import RESERVED
from autoctr_cli.model.view import FeatureView

_INDICATORS = 64


class TreeColumns(nn.Module):
    """[rows, columns]: ids, numbers with NaN where one is missing, indicators, and then rates.

    A list has an indicator for each of its commonest items, which may be in any of its slots. A slot in
    `rates` has a table of [ids, 2], with each id's click rate and count. A `hidden` slot has only those.
    """

    def __init__(
        self, view: FeatureView, rates: Mapping[int, Tensor] | None = None, hidden: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.view, self.rates, self.hidden = view, dict(rates or {}), tuple(hidden)
        self._shown = torch.tensor(
            [slot for slot in range(view.features.lookups) if slot not in hidden]
        ).long()

    @property
    def id_columns(self) -> list[int]:
        return list(range(len(self._shown)))

    def forward(self, encoded: Encoded) -> Tensor:
        ids, features = self.view.ids(encoded), self.view.features
        missing = torch.as_tensor(encoded.bins) == 0
        parts = [ids.index_select(1, self._shown)] if len(self._shown) else []
        parts.append(torch.as_tensor(encoded.dense).masked_fill(missing, math.nan))
        lists = (
            zip(ids.split(list(features.lists), 1), features.field_sizes, strict=True)
            if features.lists
            else ()
        )
        for items, size in lists:
            if items.shape[1] > 1:
                common = torch.arange(RESERVED, min(size, RESERVED + _INDICATORS))
                parts.append((items.unsqueeze(2) == common).any(1))
        parts += [nn.functional.embedding(ids[:, slot], table) for slot, table in self.rates.items()]
        return torch.cat([part.float() for part in parts if part.shape[1]], 1)
