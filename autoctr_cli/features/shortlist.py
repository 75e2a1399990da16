"""Score a request that has more candidates than training's had, in two passes.

A model that has learnt to look across ten candidates is wrong across two hundred. So the first pass scores
each row by itself, and the second looks across a *shortlist* of the best. A model and a bundle share this.
"""

from collections.abc import Callable

import numpy as np

from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.features.encoding.encoder import Encoded

_GAP = 1e-3  # in log-odds, between the worst row of a shortlist and the best row that is not on it


def _main_label(logits: np.ndarray) -> np.ndarray:
    return logits[:, 0]


def score_in_two_passes(
    score: Callable[[Encoded], np.ndarray],
    encoded: Encoded,
    size: int,
    merit: Callable[[np.ndarray], np.ndarray] = _main_label,
) -> np.ndarray:
    """Return the logits [rows, labels] of rows whose requests may have any size.

    A request of at most `size` rows is scored whole, in one pass. In a larger one, the rows that miss the
    shortlist keep their row-wise logits, which are all lowered alike until they lie below the shortlist's.

    Args:
        score: Returns the logits [rows, labels] of rows whose requests have at most `size` rows.
        encoded: The rows.
        size: The most rows that the model looks across.
        merit: Turns row-wise logits [rows, labels] into the numbers [rows] that choose the shortlist.
    """
    if encoded.requests is None:
        return score(encoded)
    requests = RequestGroups.of(encoded.requests)
    in_large = np.flatnonzero((requests.sizes > size)[requests.numbers])
    if not len(in_large):
        return score(encoded)

    large = RequestGroups.of(encoded.requests[in_large])
    row_wise = score(encoded.take(in_large).alone())
    misses = large.places(merit(row_wise)) >= size
    is_scored_again = np.ones(len(requests.numbers), bool)
    is_scored_again[in_large[misses]] = False
    logits = np.empty((len(is_scored_again), row_wise.shape[1]))
    logits[is_scored_again] = score(encoded.take(np.flatnonzero(is_scored_again)))

    worst_listed = np.full((len(large), row_wise.shape[1]), np.inf)
    np.minimum.at(worst_listed, large.numbers[~misses], logits[in_large[~misses]])
    best_missing = np.full_like(worst_listed, -np.inf)
    np.maximum.at(best_missing, large.numbers[misses], row_wise[misses])
    shifts = np.minimum(worst_listed - best_missing - _GAP, 0)
    logits[in_large[misses]] = row_wise[misses] + shifts[large.numbers[misses]]
    return logits
