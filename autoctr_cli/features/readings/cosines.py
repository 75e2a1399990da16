"""The compiled cosines of cells that were read as `Content`, alone and against a list of other cells."""

import math

import numpy as np

from autoctr_cli.core.compiled import compiled
from autoctr_cli.features.readings.content import FULL_WEIGHT, WEIGHT_BITS

POOLED = ("mean", "greatest", "latest")  # what `pool_cosines` gives of a list's cosines


@compiled
def cosine(cells: np.ndarray, cell: int, others: np.ndarray, other: int) -> float:
    """Return the cosine of `cells[cell]` and `others[other]`, or NaN if either is empty.

    Both arrays are `Content.entries` [cells, entries] of the same kind. Sparse ones may differ in width.
    """
    product = 0
    square = 0
    other_square = 0
    if cells.itemsize == 1:
        for place in range(cells.shape[1]):
            number = int(cells[cell, place])
            other_number = int(others[other, place])
            product += number * other_number
            square += number * number
            other_square += other_number * other_number
    else:  # both descend by their hashes, so one pass finds the terms that they share
        place = 0
        other_place = 0
        while True:
            term = int(cells[cell, place]) if place < cells.shape[1] else 0
            other_term = int(others[other, other_place]) if other_place < others.shape[1] else 0
            if term == 0 and other_term == 0:
                break
            is_next = term >> WEIGHT_BITS >= other_term >> WEIGHT_BITS
            is_other_next = other_term >> WEIGHT_BITS >= term >> WEIGHT_BITS
            weight = (term & FULL_WEIGHT) * is_next
            other_weight = (other_term & FULL_WEIGHT) * is_other_next
            product += weight * other_weight
            square += weight * weight
            other_square += other_weight * other_weight
            place += is_next
            other_place += is_other_next
    return product / math.sqrt(square * other_square) if square and other_square else math.nan


@compiled
def pool_cosines(
    cells: np.ndarray, cell: int, others: np.ndarray, listed: np.ndarray, answer: np.ndarray
) -> None:
    """Write into `answer` the POOLED cosines of `cells[cell]` with some `others`, or NaN if it has none.

    `listed` has the positions of those others, the latest first. A negative position ends the list.
    """
    count = 0
    total = 0.0
    greatest = -1.0
    latest = math.nan
    for other in listed:
        if other < 0:
            break
        value = cosine(cells, cell, others, other)
        if not math.isnan(value):
            if not count:
                latest = value
            count += 1
            total += value
            greatest = max(greatest, value)
    answer[0] = total / count if count else math.nan
    answer[1] = greatest if count else math.nan
    answer[2] = latest
