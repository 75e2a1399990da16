"""Hide ids from a network in training, so that it learns what to do with those that it has never seen.

Nearly every training row has a known item, but on a log whose items turn over, most later rows do not. Left
alone, a network would explain by an id what it could have learnt from the item's content and its counts.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from autoctr_cli.data.schema.fields import MISSING, UNKNOWN
from autoctr_cli.features.layout import HashedField
from autoctr_cli.features.turnover import Turnover
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.view import FeatureView, Lookup

_DRAWS = 4096  # the random numbers of one entity in one batch. Ids that are so far apart share theirs


class _Hidden(NamedTuple):
    """One field whose ids are hidden."""

    lookup: Lookup
    rate: float
    entity: int  # the column of `Batch.ids` whose value decides in which rows


class IdDropout:
    """Replaces some ids of a training batch by UNKNOWN, as if their values were new.

    Chance picks values and not rows. So a user is hidden in the whole of their request, and an item's title
    together with its id. The draws come from torch's generator, like those of dropout.

    Args:
        turnovers: The columns whose values turn over.
        strength: `Recipe.id_dropout`, which times a column's share of new values is the rate of hiding.
        view: The view that makes the batches.

    Example::

        hide = IdDropout(data.turnovers, recipe.id_dropout, view)
        loss = state.step(hide(batch), rate)
    """

    def __init__(self, turnovers: Sequence[Turnover], strength: float, view: FeatureView) -> None:
        lookups = view.category_lookups
        entities: dict[str, int] = {}  # if the view drops an entity's own column, the next one stands in
        self._fields: dict[str, _Hidden] = {}
        for turnover in turnovers:
            if strength and turnover.column in lookups:
                lookup = lookups[turnover.column]
                entity = entities.setdefault(turnover.entity, lookup.slot)
                self._fields[turnover.column] = _Hidden(lookup, strength * turnover.share, entity)
        self._entities = list(entities.values())
        # A cross would give a hidden id away, so it is hashed again.
        self._crosses: list[tuple[HashedField, Lookup, list[Lookup]]] = [
            (cross, lookup, [lookups[name] for name in cross.inputs])
            for cross, lookup in view.cross_lookups
            if self._fields.keys() & set(cross.inputs) and lookups.keys() >= set(cross.inputs)
        ]

    def __call__(self, batch: Batch) -> Batch:
        """Return the batch with some ids hidden. A missing value stays missing."""
        if not self._fields:
            return batch
        ids = batch.ids.clone()
        draws = {
            slot: torch.rand(_DRAWS, device=ids.device).index_select(0, ids[:, slot] % _DRAWS)
            for slot in self._entities
        }
        for (slot, first_row), rate, entity in self._fields.values():
            is_hidden = (draws[entity] < rate) & (ids[:, slot] != first_row + MISSING)
            ids[:, slot].masked_fill_(is_hidden, first_row + UNKNOWN)
        for cross, lookup, (first, second) in self._crosses:
            slots = [first.slot, second.slot]
            has_changed = (ids[:, slots] != batch.ids[:, slots]).any(1)
            pairs = cross.ids(first.own_ids(ids), second.own_ids(ids)).to(ids.dtype)
            ids[:, lookup.slot] = torch.where(has_changed, lookup.first_row + pairs, ids[:, lookup.slot])
        return replace(batch, ids=ids)
