"""Compare models that scored the same labelled rows, each later one against the first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.core.checked import Omitted
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.evaluation.intervals import (
    PairedInterval,
    RankingComparison,
    paired_interval,
    ranking_comparison,
)
from autoctr_cli.evaluation.verdict import disagreement
from autoctr_cli.features.encoding.rows import Rows

FILE = "comparison.json"


@dataclass(frozen=True)
class Entrant:
    """One model's scores on the rows."""

    model: str  # its folder
    metrics: Metrics
    against_first: PairedInterval | None  # in logloss; None for the first
    ranking: Omitted[RankingComparison] = None  # against the first, if the rows have requests
    disagreement: Omitted[str] = None  # how those two results differ, if they do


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
    names: Sequence[str],
    logits: Sequence[np.ndarray],
    relevance: Sequence[np.ndarray],
    rows: Rows,
    grouped: Rows,
) -> tuple[Entrant, ...]:
    """Score the named models on the `rows`, and pair each later one with the first.

    Each model has its `logits` as shown and its `relevance`. `grouped` is the same rows, with the groups of
    the GAUC as its users.
    """
    scored = [Entrant(names[0], grouped.score(logits[0], relevance[0]), against_first=None)]
    for name, later_logits, later_relevance in zip(names[1:], logits[1:], relevance[1:], strict=True):
        interval = paired_interval(rows, later_logits, logits[0])
        ranking = ranking_comparison(rows, later_relevance, relevance[0])
        conflict = disagreement(interval.result, ranking.result) if ranking else None
        scored.append(
            Entrant(name, grouped.score(later_logits, later_relevance), interval, ranking, conflict)
        )
    return tuple(scored)
