"""Compare models that scored the same labelled rows, each later one against the first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.core.metrics import Metrics
from autoctr_cli.evaluation.intervals import PairedInterval, paired_interval
from autoctr_cli.features.encoding.rows import Rows

FILE = "comparison.json"


@dataclass(frozen=True)
class Entrant:
    """One model's scores on the rows."""

    model: str  # its folder
    metrics: Metrics
    against_first: PairedInterval | None  # None for the first


@dataclass(frozen=True)
class HeadToHead:
    """The content of comparison.json."""

    input: str
    label: str
    rows: int
    click_rate: float
    weight: str | None
    group: str | None  # the column of GAUC
    user: str | None  # the column whose values the intervals take for users
    models: tuple[Entrant, ...]


def entrants(
    names: Sequence[str], logits: Sequence[np.ndarray], rows: Rows, grouped: Rows
) -> tuple[Entrant, ...]:
    """Score the named models by their `logits` on the `rows`, and pair each later one with the first.

    `grouped` is the same rows, with the groups of the GAUC as its users.
    """
    intervals = [None, *(paired_interval(rows, later, logits[0]) for later in logits[1:])]
    return tuple(map(Entrant, names, map(grouped.score, logits), intervals))
