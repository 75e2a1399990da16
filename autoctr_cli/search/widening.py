"""Derive a data set's memory again, with the features that a search has added."""

import logging

from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.variants import Variants

log = logging.getLogger(__name__)


def widened_store(variants: Variants, store: Store, features: FeatureSet) -> Store:
    """Return `store` with a memory that has all that `features` names, as far as the data allows.

    `store` is one of the `variants`. The result is kept in the cache, so a second call finds it there.
    """
    if features.is_in(store.encoder.derived.memory):
        return store
    cells = variants.cells
    design = features.widened(variants.design_of(store), store.encoder, cells.outcomes, cells.unencoded_dates)
    wanted = design.holding([], features.added).inputs.outcome_columns
    if lacking := [name for name in wanted if name not in cells.outcomes]:
        log.warning(
            "The aggregates of %s are left out, since this log has no such column of outcomes, or drops it.",
            ", ".join(map(repr, lacking)),
        )
    return variants.with_memory(store, design)
