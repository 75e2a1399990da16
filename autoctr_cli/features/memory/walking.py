"""Run the kernels over rows in order of time, to get the states that their values have afterwards."""

from collections.abc import Iterator, Sequence

import numpy as np

from autoctr_cli.data.schema.keys import NO_KEY, combined
from autoctr_cli.features.memory.design import Key, MemoryDesign, kernels
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.table import Table


def key_hashes(design: MemoryDesign, key: Key, values: np.ndarray) -> np.ndarray:
    """Return the hash of each row's value of the key, from `Events.values`."""
    return combined(len(values), (values[:, design.hashed.index(name)] for name in key))


def walk(
    design: MemoryDesign,
    tables: Sequence[Table],
    rows: Events,
    asked: np.ndarray,
    horizons: np.ndarray,
    moments: np.ndarray,
) -> Iterator[tuple[Table, np.ndarray]]:
    """Yield for each table the new states of the values that occur, and the answers about the `asked` values.

    The `tables` stay as they are. Each question sees the `rows` up to its horizon, and the horizons ascend.
    Its counts and ages are those at its moment.
    """
    count = len(rows.times)
    values = np.concatenate([rows.values, asked])
    for number, (key, label) in enumerate(design.tables):
        if label == 0:  # the tables of a key's other labels come next, and have the same values
            hashes = key_hashes(design, key, values)
            distinct, codes = kernels().distinct(hashes)
        counts = number < len(design.counted)
        states = tables[number].gather(distinct)
        labels, weights = rows.outcomes(label) if counts else rows.history_outcomes()
        told = codes[:count], rows.times, labels, weights * (hashes[:count] != NO_KEY)
        if counts:
            answers = np.empty((len(asked), design.tallies), np.float32)
            decays = np.array(design.half_lives), np.array(design.latest_rows)
            kernels().tally(states, *told, codes[count:], horizons, moments, *decays, answers)
        else:
            answers = np.empty((len(asked), 2, states.shape[3], states.shape[2]), np.int32)
            kernels().remember(states, *told, rows.items, codes[count:], horizons, moments, answers)
        yield Table(distinct, states), answers


def states_after(design: MemoryDesign, tables: Sequence[Table], rows: Events) -> list[Table]:
    """Return for each table the new states of the values that occur in the rows."""
    no_times = rows.times[:0]
    return [states for states, _ in walk(design, tables, rows, rows.values[:0], no_times, no_times)]
