"""Turn encoded rows into the batch that one recipe's network reads."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.data.schema.fields import RESERVED
from autoctr_cli.features.encoding.columns import coarse_bins
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.layout import HashedField
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.space.columns import InputColumns
from autoctr_cli.nn.space.plan import InputSizes, SequenceField


def column_roles(encoder: Encoder) -> dict[str, list[str]]:
    """Return the log's column behind each input, as `columns_of` takes them and a manifest stores them."""
    roles = {
        "numeric": [column.name for column in encoder.numeric],
        "categorical": [field.name for field in encoder.categorical],
    }
    if encoder.derived:
        layout = encoder.layout
        derived_numbers = layout.numbers[len(encoder.numeric) :]
        roles["recalled"] = [column.owner for column in derived_numbers if not column.is_relative]
        roles["derived"] = [field.inputs[0] for field in layout.hashed]
        roles["derived"] += [column.owner for column in layout.sequences]
    return roles


def columns_of(
    numeric: Sequence[str],
    categorical: Sequence[str],
    recipe: Recipe,
    recalled: Sequence[str] = (),
    derived: Sequence[str] = (),
) -> InputColumns:
    """Return the column behind each of a network's numbers and fields.

    `recalled` has those behind the derived numbers, and `derived` those behind the derived fields.
    """
    binned = numeric if recipe.bins else ()
    return InputColumns((*numeric, *recalled), (*categorical, *binned, *derived))


class Lookup(NamedTuple):
    """Where a field of one value lies in a batch and in the embedding table."""

    slot: int  # its column of `Batch.ids`
    first_row: int  # the row of the table from which its ids count

    def own_ids(self, ids: Tensor) -> Tensor:
        """Return the field's ids as int64 [rows], numbered within the field, given `Batch.ids`."""
        return ids[:, self.slot].long() - self.first_row


class FeatureView:
    """Applies a recipe's rarity threshold, hashing, bins and dropped columns, so trials share one encoding.

    Its fields are, in order: the categorical ones, the binned numbers, the hashed fields and the sequences.
    `features` describes what is left of them after `drop`, and `hashed` has each hashed field with the slots
    of its two inputs. `category_lookups` and `cross_lookups` locate the kept ones in a batch.

    Example::

        view = FeatureView(store.encoder, Recipe(bins=16), drop=["zip"])
        logits = network(view.batch(store.rows("valid").take()))
    """

    def __init__(
        self, encoder: Encoder, recipe: Recipe, hash_size: int | None = None, drop: Collection[str] = ()
    ) -> None:
        self.rare_below = recipe.rare_below
        self._hash_size = hash_size
        self._bins = recipe.bins if encoder.numeric else 0
        self._drops = bool(drop)
        layout = encoder.layout
        hashed = [replace(field, size=self._capped(field.size)) for field in layout.hashed]
        self.hashed = [
            (field, encoder.slot(field.inputs[0]), encoder.slot(field.inputs[1])) for field in hashed
        ]

        known = [field.size(recipe.rare_below) for field in encoder.categorical]  # higher ids are unknown
        own_slots = [field.reading.slots for field in encoder.categorical]
        self._known = _indices(np.repeat(known, own_slots))
        single_sizes = [recipe.bins + 1 for _ in encoder.numeric if recipe.bins]
        single_sizes += [field.size for field in hashed]
        lengths = [column.slots for column in layout.sequences]
        slots = [*own_slots, *(1 for _ in single_sizes), *lengths]
        # A sequence has no rows of its own in the table. It shares those of its column's field.
        sizes = (*map(self._capped, known), *single_sizes, *(0 for _ in lengths))
        sequences = tuple(
            SequenceField(
                encoder.category(column.owner) or 0, column.ages is not None, not encoder.derived.attends
            )
            for column in layout.sequences
        )
        columns = columns_of(**column_roles(encoder), recipe=recipe)
        linear = recipe.linear if sizes else 0.0
        lists = tuple(slots) if sum(slots) > len(slots) or sequences else ()
        self._whole = InputSizes(
            len(columns.dense),
            sizes,
            recipe.width,
            linear,
            columns,
            lists,
            sequences,
            encoder.chains,
            has_requests=encoder.allows_looking_across,
            relative=layout.relative_count,
        )
        self._items = _indices(layout.slot_positions(layout.sequences))
        self._known_items = _indices(np.repeat([known[sequence.field] for sequence in sequences], lengths))

        self.features = self._whole.without(drop)
        self._kept = columns.kept(drop)
        self._kept_dense = _indices(self._kept.dense)
        field_of_slot = np.arange(len(slots)).repeat(slots)
        self._kept_slots = _indices(np.flatnonzero(np.isin(field_of_slot, self._kept.fields)))
        self._offsets = _first_table_rows(self.features)
        first_slots = np.cumsum([0, *self.features.slots]).tolist()
        first_rows = np.cumsum([0, *self.features.field_sizes]).tolist()
        lookups = dict(zip(self._kept.fields, map(Lookup, first_slots, first_rows), strict=False))
        self.category_lookups: dict[str, Lookup] = {
            vocabulary.name: lookups[field]
            for field, vocabulary in enumerate(encoder.categorical)
            if field in lookups and vocabulary.reading.kind == "category"
        }
        self.cross_lookups: list[tuple[HashedField, Lookup]] = [
            (cross, lookups[field])
            for field, cross in enumerate(hashed, self._whole.table_fields - len(hashed))
            if field in lookups
        ]
        numbered = enumerate(layout.sequences, self._whole.table_fields)
        ages = [column.ages for field, column in numbered if column.ages and field in self._kept.fields]
        self._ages = _indices([position for name in ages for position in layout.span(name)])
        self._key: tuple[object, ...] = (
            tuple(known),
            tuple(slots),
            hash_size,
            recipe.bins,
            columns,
            frozenset(drop),
        )
        self._key += (layout.relative_count, *hashed)

    def __eq__(self, other: object) -> bool:
        """Tell whether both make the same tensors of encoded rows."""
        return isinstance(other, FeatureView) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def batch(self, encoded: Encoded) -> Batch:
        """Return the rows as a batch. An exported graph runs this too, so it keeps to ONNX's operators."""
        dense = torch.as_tensor(encoded.dense)
        relative = None
        if self._whole.relative:
            relative = dense[:, self._whole.dense :]
            dense = dense[:, : self._whole.dense]
        if self._drops:
            dense = dense.index_select(1, self._kept_dense)
        ages = torch.as_tensor(encoded.ids).index_select(1, self._ages) if len(self._ages) else None
        return Batch(
            dense,
            self.ids(encoded) + self._offsets,
            ages=ages,
            relative=relative,
            requests=_numbered(encoded.requests),
        )

    def ids(self, encoded: Encoded) -> Tensor:
        """Return ids [rows, lookups], numbered within each field. A sequence has its column's numbering."""
        stored = torch.as_tensor(encoded.ids)
        common = stored[:, : len(self._known)] if len(self._items) else stored
        common = common * (common < self._known)  # a rare id becomes 0, which is UNKNOWN
        parts = [self._folded(common)] if len(self._known) else []
        if self._bins:
            parts.append(coarse_bins(torch.as_tensor(encoded.bins).to(common.dtype), self._bins))
        for field, first, second in self.hashed:
            pairs = field.ids(common[:, first].long(), common[:, second].long())
            parts.append(pairs.to(common.dtype).unsqueeze(1))
        if len(self._items):
            items = stored.index_select(1, self._items)
            parts.append(self._folded(items * (items < self._known_items)))
        parts = parts or [common]
        ids = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
        return ids.index_select(1, self._kept_slots) if self._drops else ids

    def table(self, whole: Tensor) -> Tensor:
        """Return the kept fields' rows of an embedding table that was made for all the columns."""
        if not self._drops:
            return whole
        fields = whole.split(self._whole.field_sizes)
        kept = torch.cat([whole[:0], *(fields[field] for field in self._kept.fields)])
        return kept[:, : self.features.table_shape[1]]

    def _capped(self, size: int) -> int:
        return min(size, self._hash_size or size)

    def _folded(self, ids: Tensor) -> Tensor:
        """Hash ids into `hash_size` rows. They are in order of frequency, so common ones keep apart."""
        if not self._hash_size:
            return ids
        return torch.where(ids < RESERVED, ids, RESERVED + (ids - RESERVED) % (self._hash_size - RESERVED))


def _numbered(requests: Any) -> Tensor | None:
    """Return `Encoded.requests` as `Batch.requests`."""
    if requests is None or requests.ndim == 0:
        return requests
    return torch.from_numpy(RequestGroups.of(requests).without_oversized().numbers).int()


def _first_table_rows(features: InputSizes) -> Tensor:
    """Return for each lookup the row of the one embedding table at which its field begins."""
    starts = np.cumsum([0, *features.field_sizes])
    fields = [*range(features.table_fields), *(sequence.field for sequence in features.sequences)]
    return _indices(starts[fields].repeat(features.slots))


def _indices(values: Iterable[int]) -> Tensor:
    return torch.from_numpy(np.array(values, np.int32))
