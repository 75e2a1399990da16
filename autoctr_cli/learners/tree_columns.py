"""Turn encoded rows into the table of columns that trees split on."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from autoctr_cli.data.schema.fields import MISSING, RESERVED
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.nn.view import FeatureView

_MAX_INDICATORS = 64  # for one list column; they go to its commonest items


class TreeColumns(nn.Module):
    """Makes a float32 table [rows, columns] of encoded rows, for LightGBM or CatBoost.

    It is a torch module so that an exported graph makes the same table. Its columns are, in order:

    1. The id in each slot that is not `hidden`. A categorical column has one slot, and a list has several.
    2. The numeric columns, with NaN for a missing value, and then the derived numbers.
    3. For each list, a 0/1 indicator of each of its commonest items, which may be in any of its slots.
    4. For each sequence, its length, and how often it contains the row's own value, such as the row's item.
    5. With `has_age`, a column of zeros.
    6. For each slot in `rates`, the row of that table which belongs to the slot's id.

    Args:
        view: The view that numbers the ids.
        rates: By slot, a table [ids, 2 or 3] that target-encodes it: each id's smoothed click odds, its
            count, and its value as a number if the column's values are numbers.
        hidden: The slots whose ids are left out, so that the trees see only their `rates`.
        has_age: Whether training gives the trees each row's age. Any row that they score is as new as the
            latest training row, so they predict how things stood at the end of training.

    Example::

        columns = TreeColumns(FeatureView(store.encoder, Recipe()))
        table = columns(train.take()).numpy()
        dataset = lightgbm.Dataset(table, train.clicks, categorical_feature=columns.id_columns)
    """

    def __init__(
        self,
        view: FeatureView,
        rates: Mapping[int, Tensor] | None = None,
        hidden: Sequence[int] = (),
        has_age: bool = False,
    ) -> None:
        super().__init__()
        self.view = view
        self.rates = dict(rates or {})
        self.hidden = tuple(hidden)
        self.has_age = has_age
        shown_slots = [slot for slot in range(view.features.table_field_lookups) if slot not in hidden]
        self._shown = torch.tensor(shown_slots).long()

    @property
    def id_columns(self) -> list[int]:
        """The positions of the columns that hold ids, which the trees must treat as categories."""
        return list(range(len(self._shown)))

    @property
    def age_column(self) -> int:
        """The position of the age if it `has_age`, counted back from the end."""
        return -1 - sum(table.shape[1] for table in self.rates.values())

    @property
    def odds_columns(self) -> dict[int, int]:
        """The position of the smoothed click odds of each slot in `rates`, counted back from the end."""
        positions = {}
        position = -sum(table.shape[1] for table in self.rates.values())
        for slot, table in self.rates.items():
            positions[slot] = position
            position += table.shape[1]
        return positions

    def forward(self, encoded: Encoded) -> Tensor:
        """Return the table [rows, columns]."""
        ids = self.view.ids(encoded)
        dense = torch.as_tensor(encoded.dense)
        is_missing = torch.as_tensor(encoded.bins) == 0
        numeric_count = is_missing.shape[1]
        parts = [ids.index_select(1, self._shown)] if len(self._shown) else []
        parts.append(dense[:, :numeric_count].masked_fill(is_missing, math.nan))
        parts.append(dense[:, numeric_count:])
        parts += self._list_and_sequence_columns(ids)
        if self.has_age:
            some_input = ids if ids.shape[1] else dense
            parts.append(torch.zeros_like(some_input[:, :1]))
        parts += [nn.functional.embedding(ids[:, slot], table) for slot, table in self.rates.items()]
        return torch.cat([part.float() for part in parts if part.shape[1]], 1)

    def _list_and_sequence_columns(self, ids: Tensor) -> list[Tensor]:
        """Return the indicators of each list, and then the length and the matches of each sequence."""
        features = self.view.features
        if not features.lists:
            return []
        fields = ids.split(list(features.lists), 1)
        parts = []
        for items, size in zip(fields[: features.table_fields], features.field_sizes, strict=False):
            is_list = items.shape[1] > 1
            if is_list:
                commonest = torch.arange(RESERVED, min(size, RESERVED + _MAX_INDICATORS))
                parts.append((items.unsqueeze(2) == commonest).any(1))
        for items, sequence in zip(fields[features.table_fields :], features.sequences, strict=True):
            matches = (items == fields[sequence.field]) & (items >= RESERVED)  # unknown values never match
            parts.append((items != MISSING).sum(1, keepdim=True))
            parts.append(matches.sum(1, keepdim=True))
        return parts
