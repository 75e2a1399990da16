"""Score requests of any size, in a way that does not depend on the order of their rows.

A model that has learnt to look across ten candidates is wrong across two hundred. So a request that is larger
than training's takes two passes. The first scores each row by itself, and the second looks across a
*shortlist* of the best. The other rows are *left out*. They keep their row-wise logits.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.features.encoding.encoder import Encoded

Score = Callable[[Encoded], np.ndarray]  # gives the logits [rows, labels] of rows, under their requests


class TwoPasses(NamedTuple):
    """The result of `score_in_two_passes`."""

    logits: np.ndarray  # float64 [rows, labels]
    is_left_out: np.ndarray  # bool [rows]
    # In a row that is left out, how far the second pass has moved its shortlist's logits on average. A long
    # request lowers the chances of all its rows, so that row should move too. Elsewhere it is 0.
    shifts: np.ndarray


def score_in_two_passes(
    score: Score, encoded: Encoded, size: int, merit: Callable[[np.ndarray], np.ndarray]
) -> TwoPasses:
    """Score each request of at most `size` rows whole, and each larger one by its shortlist.

    Equal rows of a request get equal logits, even if the shortlist has room for only some of them.

    Args:
        score: It is never given a request of more than `size` rows.
        encoded: The rows, with their requests.
        size: The most rows that the model looks across.
        merit: Turns row-wise logits [rows, labels] into the numbers [rows] that choose the shortlist.
    """
    # With the rows in the order of their content, neither a tie nor a sum's rounding depends on the input's.
    numbers = RequestGroups.of(encoded.requests).numbers
    fingerprints = _fingerprints(encoded)
    order = np.lexsort((fingerprints, numbers))
    rows = encoded.take(order)
    requests = RequestGroups(numbers[order])
    first_copies = _first_copies(requests.numbers, fingerprints[order])

    is_in_large = (requests.sizes > size)[requests.numbers]
    if is_in_large.any():
        row_wise = score(rows.take(np.flatnonzero(is_in_large)).alone())
        logits = np.zeros((len(order), row_wise.shape[1]))
        logits[is_in_large] = row_wise
        is_left_out = requests.places(merit(logits[first_copies])) >= size
        is_listed = ~is_left_out
        together = score(rows.take(np.flatnonzero(is_listed)))
        shortlists = RequestGroups(requests.numbers[is_listed])
        mean_moves = shortlists.sums(together - logits[is_listed]) / shortlists.sizes[:, None]
        shifts = mean_moves[requests.numbers] * is_left_out[:, None]
        logits[is_listed] = together
    else:
        logits = score(rows).astype(np.float64)
        is_left_out = np.zeros(len(order), bool)
        shifts = np.zeros_like(logits)

    sources = np.empty_like(order)
    sources[order] = first_copies
    return TwoPasses(logits[sources], is_left_out[sources], shifts[sources])


def _fingerprints(encoded: Encoded) -> np.ndarray:
    """Return a uint64 hash [rows] of each row's numbers, bins and ids."""
    words = np.hstack([encoded.dense.view(np.uint32), encoded.bins, encoded.ids]).astype(np.uint64)
    return words @ _multipliers(words.shape[1])


@functools.cache
def _multipliers(count: int) -> np.ndarray:
    """Return so many fixed random numbers, as uint64. They are odd, so a product loses no bit of a word."""
    return np.random.PCG64(0).random_raw(count) | np.uint64(1)


def _first_copies(numbers: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """Return for each of some sorted rows the position of the first that has its request and its content."""
    is_first = np.ones(len(numbers), bool)
    is_first[1:] = (numbers[1:] != numbers[:-1]) | (fingerprints[1:] != fingerprints[:-1])
    return np.flatnonzero(is_first)[is_first.cumsum() - 1]
