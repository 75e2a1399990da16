"""The loops of a memory. Two walk through rows in order of time, and answer questions on their way.

`codes` and `asked` are the positions in `states` of the rows' and the questions' values. A question sees
the rows up to its horizon, and their counts and ages are those at its moment. The result does not depend on
the order of rows that have the same time.
"""

import math

import numpy as np

from autoctr_cli.core.compiled import compiled
from autoctr_cli.core.hashing import combine
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.features.memory.design import AGE_BINS
from autoctr_cli.features.memory.events import LATE_CLICK

# A value's state, as float64: the times of its last row and last click, the rows and clicks of that last
# time, and then the pairs of rows and clicks that `MemoryDesign.sums` counts.
LAST_ROW, _LAST_CLICK, _OPEN, SUMS = 0, 1, 2, 4
_LIMIT = 10.0  # standard deviations


@compiled
def distinct(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, in linear time. Slots go by the top bits, so they are nearly in order."""
    bits = math.ceil(math.log2(2 * len(hashes) + 2))
    slots = np.full((1 << bits) + len(hashes), -1, np.int32)  # each holds the first row of a value
    firsts = np.empty(len(hashes), np.int32)
    for row, value in enumerate(hashes):
        at = np.int64(value >> np.uint64(64 - bits))
        while slots[at] >= 0 and hashes[slots[at]] != value:
            at += 1
        if slots[at] < 0:
            slots[at] = row
        firsts[row] = slots[at]
    rows = slots[slots >= 0]
    found = hashes[rows]
    for end in range(1, len(rows)):
        while end and found[end - 1] > found[end]:
            found[end - 1], found[end] = found[end], found[end - 1]
            rows[end - 1], rows[end] = rows[end], rows[end - 1]
            end -= 1
    ranks = np.empty(len(hashes), np.int64)
    for rank, row in enumerate(rows):
        ranks[row] = rank
    return found, ranks[firsts]


@compiled
def chains(hashes: np.ndarray) -> np.ndarray:
    """A hash table of some rows: for each row the next one of its slot or -1, then each slot's first row."""
    count = len(hashes)
    links = np.full(2 * count + 1, -1, np.int64)
    for row in range(count - 1, -1, -1):
        slot = count + np.int64(hashes[row] % np.uint64(count + 1))
        links[row], links[slot] = links[slot], row
    return links


@compiled
def concerned(
    values: np.ndarray,
    horizons: np.ndarray,
    columns: np.ndarray,
    known: np.ndarray,
    hashes: np.ndarray,
    links: np.ndarray,
    times: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """What questions about the key of these `columns` need, in a time that depends on the questions alone.

    It is where the distinct values are among the sorted `known` ones or -1, `asked`, and the rows that they
    see with their `codes`. Each value's rows are in order, and come before the first question to see them.
    """
    found, asked = distinct(combine(values, columns))
    places, nexts = np.empty(len(found), np.int64), np.empty(len(found), np.int64)
    for code, value in enumerate(found):
        low, high = 0, len(known)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if known[middle] < value else (low, middle)
        places[code] = low if low < len(known) and known[low] == value else -1
        nexts[code] = links[len(hashes) + np.int64(value % np.uint64(len(hashes) + 1))] if value else -1
    rows, codes = [], []
    for question, code in enumerate(asked):
        while nexts[code] >= 0 and times[nexts[code]] <= horizons[question]:
            if hashes[nexts[code]] == found[code]:
                rows.append(nexts[code])
                codes.append(code)
            nexts[code] = links[nexts[code]]
    return places, asked, np.array(rows), np.array(codes)


@compiled
def recall_sums(
    values: np.ndarray,
    horizons: np.ndarray,
    moments: np.ndarray,
    out: np.ndarray,
    columns: np.ndarray,
    known: np.ndarray,
    table: np.ndarray,
    hashes: np.ndarray,
    links: np.ndarray,
    times: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    half_lives: np.ndarray,
    latest_rows: np.ndarray,
) -> None:
    """`tally` of what is `concerned`, on a copy of its states."""
    places, asked, rows, codes = concerned(values, horizons, columns, known, hashes, links, times)
    states = np.zeros((len(places), table.shape[1]))
    _copy(table, places, states)
    times, labels, weights = times[rows], labels[rows], weights[rows]
    tally(states, codes, times, labels, weights, asked, horizons, moments, half_lives, latest_rows, out)


@compiled
def recall_history(
    values: np.ndarray,
    horizons: np.ndarray,
    moments: np.ndarray,
    out: np.ndarray,
    columns: np.ndarray,
    known: np.ndarray,
    table: np.ndarray,
    hashes: np.ndarray,
    links: np.ndarray,
    times: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    items: np.ndarray,
) -> None:
    """`remember` of what is `concerned`, on a copy of its states."""
    places, asked, rows, codes = concerned(values, horizons, columns, known, hashes, links, times)
    states = np.zeros((len(places), *table.shape[1:]), np.int64)
    _copy(table, places, states)
    remember(
        states, codes, times[rows], labels[rows], weights[rows], items[rows], asked, horizons, moments, out
    )


@compiled
def _copy(table: np.ndarray, places: np.ndarray, states: np.ndarray) -> None:
    source, target, size = table.ravel(), states.ravel(), states.size // max(len(places), 1)
    for code, place in enumerate(places):
        for cell in range(size * (place >= 0)):
            target[code * size + cell] = source[place * size + cell]


@compiled
def before_logarithm(
    tallies: np.ndarray, counts: int, sums: int, prior: np.ndarray, oldest: float
) -> np.ndarray:
    """[rows, features]: counts and ages plus 1, and odds with each label's `prior` clicks and non-clicks."""
    one, ages = np.float32(1), tallies.shape[2] - 2 * sums
    found = np.empty((*tallies.shape[:2], counts + sums + ages), np.float32)
    for row in range(len(tallies)):
        for key in range(tallies.shape[1]):
            hits, misses = prior[key % len(prior), 0], prior[key % len(prior), 1]
            for n in range(counts):
                found[row, key, n] = tallies[row, key, n] + one
            for n in range(sums):
                rows, clicks = tallies[row, key, 2 * n], tallies[row, key, 2 * n + 1]
                found[row, key, counts + n] = (clicks + hits) / (max(rows - clicks, one - one) + misses)
            for n in range(ages):
                found[row, key, counts + sums + n] = (
                    min(tallies[row, key, 2 * sums + n], np.float32(oldest)) + one
                )
    return found.reshape(len(found), found.shape[1] * found.shape[2])


@compiled
def standardised(features: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """`moments` are the means and then the scales."""
    found, limit = np.empty_like(features), np.float32(_LIMIT)
    for row in range(len(found)):
        for n in range(found.shape[1]):
            found[row, n] = min(max((features[row, n] - moments[0, n]) / moments[1, n], -limit), limit)
    return found


@compiled
def tally(
    states: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    asked: np.ndarray,
    horizons: np.ndarray,
    moments: np.ndarray,
    half_lives: np.ndarray,
    latest_rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the rows to `states`, and write each question's sums and ages, as of its moment, to `out`."""
    decays, row = -math.log(2) / half_lives, 0
    latest = SUMS + 2 + 2 * len(half_lives)
    for question in range(len(asked) + 1):
        while row < len(codes) and (question == len(asked) or times[row] <= horizons[question]):
            at, time, weight = codes[row], float(times[row]), float(weights[row])
            click, is_late_click = weight * (labels[row] > 0), labels[row] == LATE_CLICK
            row += 1
            if weight == 0 or (is_late_click and states[at, SUMS] == 0):
                continue
            if is_late_click:  # its row is counted already, so it cannot be newer than the last one
                time, weight = min(time, states[at, LAST_ROW]), 0.0
            passed = time - states[at, LAST_ROW] if states[at, SUMS] > 0 else 0.0
            if passed > 0:  # the rows of one time join the latest rows together, once that time has gone
                for n in range(len(latest_rows)):
                    kept = math.exp(-states[at, _OPEN] / latest_rows[n])
                    share = (1 - kept) * latest_rows[n] / states[at, _OPEN]
                    for part in range(2):
                        cell = latest + 2 * n + part
                        states[at, cell] = kept * states[at, cell] + share * states[at, _OPEN + part]
                states[at, _OPEN] = states[at, _OPEN + 1] = 0
            for n in range(len(decays)):
                cell, factor = SUMS + 2 + 2 * n, math.exp(decays[n] * abs(passed))
                kept, share = (factor, 1.0) if passed > 0 else (1.0, factor)  # a late row arrives decayed
                states[at, cell] = kept * states[at, cell] + share * weight
                states[at, cell + 1] = kept * states[at, cell + 1] + share * click
            if passed >= 0:
                states[at, LAST_ROW] = time
            if click > 0 and (states[at, SUMS + 1] == 0 or time > states[at, _LAST_CLICK]):
                states[at, _LAST_CLICK] = time
            for cell in (_OPEN, SUMS):
                states[at, cell] += weight
                states[at, cell + 1] += click
        if question == len(asked):
            break
        at, now = asked[question], float(moments[question])
        out[question] = 0
        age = max(now - states[at, LAST_ROW], 0.0)
        if states[at, SUMS] > 0:
            out[question, 0], out[question, 1] = states[at, SUMS], states[at, SUMS + 1]
            for n in range(len(decays)):
                cell, kept = SUMS + 2 + 2 * n, math.exp(decays[n] * age)
                for part in range(2):
                    out[question, cell - SUMS + part] = kept * states[at, cell + part]
            for n in range(len(latest_rows)):
                kept = math.exp(-states[at, _OPEN] / latest_rows[n])
                share = (1 - kept) * latest_rows[n] / states[at, _OPEN]
                for part in range(2):
                    cell = latest + 2 * n + part
                    out[question, cell - SUMS] = kept * states[at, cell] + share * states[at, _OPEN + part]
        if out.shape[1] > states.shape[1] - SUMS:
            since_click = max(now - states[at, _LAST_CLICK], 0.0)
            out[question, -2] = age / 1e6 if states[at, SUMS] > 0 else math.inf
            out[question, -1] = since_click / 1e6 if states[at, SUMS + 1] > 0 else math.inf


@compiled
def remember(
    states: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    items: np.ndarray,
    asked: np.ndarray,
    horizons: np.ndarray,
    moments: np.ndarray,
    out: np.ndarray,
) -> None:
    """`states` are int64 [users, 2, length, 1 + columns]: entries of a time and of ids plus 1, newest first.

    `out` is [questions, 2, columns + 1, length]. An age's bin is the binary logarithm of its seconds.
    """
    length, columns, row = states.shape[2], items.shape[1], 0
    entry = np.empty(1 + columns, np.int64)
    for question in range(len(asked) + 1):
        while row < len(codes) and (question == len(asked) or times[row] <= horizons[question]):
            if weights[row] > 0:
                entry[0] = times[row]
                for column in range(columns):
                    entry[1 + column] = items[row, column] + 1
                _insert(states[codes[row], int(labels[row] == 0)], entry)
                if labels[row] == LATE_CLICK:
                    _remove(states[codes[row], 1], entry)
            row += 1
        if question == len(asked):
            break
        for side in range(2):
            entries = states[asked[question], side]
            for place in range(length):
                there = entries[place, 1] > 0
                for column in range(columns):
                    out[question, side, column, place] = entries[place, 1 + column] - 1 if there else MISSING
                age = math.frexp(max(moments[question] - entries[place, 0], 0) // 1_000_000 * 1.0)[1]
                out[question, side, columns, place] = min(age, AGE_BINS - 1) if there else 0


@compiled
def _insert(entries: np.ndarray, entry: np.ndarray) -> None:
    """Entries of one time are in the order of their ids."""
    for place in range(len(entries)):
        part = 0
        while part < len(entry) - 1 and entry[part] == entries[place, part]:
            part += 1
        if entries[place, 1] == 0 or entry[part] > entries[place, part]:
            for part in range(len(entry)):
                for later in range(len(entries) - 1, place, -1):
                    entries[later, part] = entries[later - 1, part]
                entries[place, part] = entry[part]
            return


@compiled
def _remove(entries: np.ndarray, entry: np.ndarray) -> None:
    for place in range(len(entries)):
        part = 0
        while part < len(entry) and entry[part] == entries[place, part]:
            part += 1
        if part == len(entry):
            for part in range(len(entry)):
                for later in range(place + 1, len(entries)):
                    entries[later - 1, part] = entries[later, part]
                entries[-1, part] = 0
            return
