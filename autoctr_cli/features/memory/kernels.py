"""The compiled loops by which a memory finds a key's states and rows. Each family has its own arithmetic."""

import math

import numpy as np

from autoctr_cli.core.compiled import compiled
from autoctr_cli.core.hashing import hash_keys

_LIMIT = 10.0  # standard deviations, beyond which a number is clipped


@compiled
def distinct(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what `np.unique(hashes, return_inverse=True)` does, in linear time.

    A hash's slot is its top bits, so the slots are nearly in order, and an insertion sort finishes quickly.
    """
    bits = math.ceil(math.log2(2 * len(hashes) + 2))
    slots = np.full((1 << bits) + len(hashes), -1, np.int32)  # each holds the first row of a value
    firsts = np.empty(len(hashes), np.int32)
    for row, value in enumerate(hashes):
        slot = np.int64(value >> np.uint64(64 - bits))
        while slots[slot] >= 0 and hashes[slots[slot]] != value:
            slot += 1
        if slots[slot] < 0:
            slots[slot] = row
        firsts[row] = slots[slot]
    rows = slots[slots >= 0]
    values = hashes[rows]
    for end in range(1, len(rows)):
        while end and values[end - 1] > values[end]:
            values[end - 1], values[end] = values[end], values[end - 1]
            rows[end - 1], rows[end] = rows[end], rows[end - 1]
            end -= 1
    ranks = np.empty(len(hashes), np.int64)
    for rank, row in enumerate(rows):
        ranks[row] = rank
    return values, ranks[firsts]


@compiled
def chains(hashes: np.ndarray) -> np.ndarray:
    """Return a chained hash table of some rows: each row's successor in its slot, then each slot's first row.

    There is one slot more than there are rows. -1 ends a chain, and each chain is in the order of the rows.
    """
    count = len(hashes)
    links = np.full(2 * count + 1, -1, np.int64)
    for row in range(count - 1, -1, -1):
        slot = count + np.int64(hashes[row] % np.uint64(count + 1))
        links[row] = links[slot]
        links[slot] = row
    return links


@compiled
def prepare_walk(
    values: np.ndarray,
    horizons: np.ndarray,
    key_columns: np.ndarray,
    table_hashes: np.ndarray,
    table_states: np.ndarray,
    pending_hashes: np.ndarray,
    pending_links: np.ndarray,
    pending_times: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return a copy of the states that some questions need, and a `Walk`'s positions, codes and asked codes.

    The walk visits only the pending rows that share a value with a question, which it finds by their
    `chains`. So its time depends on the questions, and not on the size of the memory.
    """
    wanted, asked = distinct(hash_keys(values, key_columns))
    states = np.zeros((len(wanted), *table_states.shape[1:]), table_states.dtype)
    size = states.size // max(len(wanted), 1)
    source = table_states.ravel()
    target = states.ravel()
    next_rows = np.full(len(wanted), -1, np.int64)
    for code, value in enumerate(wanted):
        place = _first_not_below(table_hashes, value)
        if place < len(table_hashes) and table_hashes[place] == value:
            for cell in range(size):
                target[code * size + cell] = source[place * size + cell]
        if value:  # a key with an empty cell has no rows
            slot = np.int64(value % np.uint64(len(pending_hashes) + 1))
            next_rows[code] = pending_links[len(pending_hashes) + slot]
    positions = []
    codes = []
    for question, code in enumerate(asked):
        while next_rows[code] >= 0 and pending_times[next_rows[code]] <= horizons[question]:
            if pending_hashes[next_rows[code]] == wanted[code]:
                positions.append(next_rows[code])
                codes.append(code)
            next_rows[code] = pending_links[next_rows[code]]
    return states, np.array(positions), np.array(codes), asked


@compiled
def _first_not_below(ascending: np.ndarray, value: int) -> int:
    low = 0
    high = len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def standardised(numbers: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return numbers [rows, columns] in standard deviations. `moments` has the means and then the scales.

    An unknown number, NaN, becomes the mean.
    """
    result = np.empty_like(numbers)
    limit = np.float32(_LIMIT)
    for row in range(len(result)):
        for column in range(result.shape[1]):
            deviations = (numbers[row, column] - moments[0, column]) / moments[1, column]
            result[row, column] = 0 if math.isnan(deviations) else min(max(deviations, -limit), limit)
    return result
