"""The paper's Figure 7: how much the guider's ranking rests on each block type at each position."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.journal import Record
from autoctr_cli.search.searchers.guider import fit_guider


@dataclass(frozen=True)
class Importance:
    """What one block type at one position counts for."""

    position: int  # in the canonical order
    type: str
    share: float  # of the gain of all splits on block types
    trials: int  # that have this type here
    logloss_gap: float  # their mean validation logloss minus that of the other trials


def type_importances(space: Space, records: Sequence[Record]) -> list[Importance]:
    """From successful architecture trials, the most important first. Unused entries are left out."""
    vectors = np.array([space.vector(record.trial.architecture) for record in records])
    losses = np.array([record.outcome.valid_logloss for record in records])
    gains = fit_guider(vectors, losses).gains()
    used = {gene: entry for gene, entry in space.type_entries().items() if gains[entry] > 0}
    total, found = gains[list(used.values())].sum(), []
    for (position, name), entry in used.items():
        has = vectors[:, entry] == 1
        gap = losses[has].mean() - losses[~has].mean()
        found.append(Importance(position, name, float(gains[entry] / total), int(has.sum()), float(gap)))
    return sorted(found, key=lambda each: -each.share)
