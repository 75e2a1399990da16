"""The paper's Figure 7: how much the guider's ranking rests on each block type at each position."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.searchers.guider import fit_guider
from autoctr_cli.search.trial import Record


@dataclass(frozen=True)
class Importance:
    """What one block type at one position counts for."""

    position: int  # in the canonical order
    type: str
    share: float  # of the gain of all splits on block types
    trials: int  # that have this type here
    logloss_gap: float  # their mean validation logloss minus that of the other trials


def type_importances(space: Space, records: Sequence[Record]) -> list[Importance]:
    """Fit a guider to successful architecture trials, and return what it splits on, the most used first."""
    vectors = np.array([space.vector(record.trial.architecture) for record in records])
    losses = np.array([record.outcome.valid_logloss for record in records])
    gains = fit_guider(vectors, losses).gains()
    used = {gene: entry for gene, entry in space.type_entries().items() if gains[entry] > 0}
    total = gains[list(used.values())].sum()
    importances = []
    for (position, name), entry in used.items():
        has_type = vectors[:, entry] == 1
        gap = losses[has_type].mean() - losses[~has_type].mean()
        importances.append(
            Importance(position, name, float(gains[entry] / total), int(has_type.sum()), float(gap))
        )
    return sorted(importances, key=lambda importance: -importance.share)
