"""Run the feature selector against the held-out errors of a search's blend."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autoctr_cli.features.base import BaseFeature
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.sample import Sample
from autoctr_cli.features.selection import Selection, merge_selections, select_features
from autoctr_cli.model.validation import Validation


def select_on_held_out_rows(
    validation: Validation,
    logits: Sequence[np.ndarray],
    families: Sequence[type[BaseFeature]],
    design: MemoryDesign | None = None,
    known: Sequence[BaseFeature] = (),
) -> Selection:
    """Select for each label, by its `logits` on the held-out rows, and merge the selections.

    `design` is that of the memory which selected features would join. Families of the memory need one.
    """
    if design and not any(issubclass(family, Feature) for family in families):
        design = replace(design, lag=None)  # frozen features are judged on all the rows, not on the latest
    encoder = validation.data.store.encoder
    selections = []
    for of_label, label_logits in zip(validation.each_label, logits, strict=True):
        sample = Sample.of_held_out(encoder, of_label.parts, design)
        selections.append(select_features(sample, label_logits, families, known))
    return merge_selections(selections)
