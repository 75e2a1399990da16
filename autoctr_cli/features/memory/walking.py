"""Take a memory's features through many rows at once, to get their answers and their states afterwards."""

from collections.abc import Iterator, Sequence

import numpy as np

from autoctr_cli.data.schema.keys import NO_KEY
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.memory.design import MemoryDesign, kernels
from autoctr_cli.features.memory.events import Events, Inputs, Questions, Walk
from autoctr_cli.features.memory.table import Table


def walk_features(
    design: MemoryDesign, tables: Sequence[Table], rows: Events, questions: Questions
) -> Iterator[tuple[Table, np.ndarray]]:
    """Yield for each feature the new states of the values that occur, and its answers to the questions.

    The `rows` are in order of time, and the `tables` stay as they are.
    """
    count = len(rows.times)
    values = np.concatenate([rows.values, questions.values])
    last_key = None
    for number, feature in enumerate(design.all_features):
        key = feature.reads().key
        if key != last_key:  # the features of one key lie together, such as its rates of each label
            hashes = design.inputs.key_hashes(values, key)
            distinct, codes = kernels().distinct(hashes)
            positions = np.flatnonzero(hashes[:count] != NO_KEY)
            last_key = key
        states = tables[number].gather(distinct)
        labels, weights = feature.outcomes(rows)
        walk = Walk(
            design.inputs, rows, labels, weights, positions, codes[positions], questions, codes[count:]
        )
        answers = feature.walk(states, walk)
        yield Table(distinct, states), answers


def states_after(design: MemoryDesign, tables: Sequence[Table], rows: Events) -> list[Table]:
    """Return for each feature the new states of the values that occur in the rows."""
    return [states for states, _ in walk_features(design, tables, rows, Questions.none(rows))]


def answers_out_of_fold(feature: Feature, inputs: Inputs, rows: Events, folds: np.ndarray) -> np.ndarray:
    """Return a feature's columns for each row of a log without a time, from the rows of the other folds."""
    hashes = inputs.key_hashes(rows.values, feature.reads().key)
    distinct, codes = kernels().distinct(hashes)
    labels, weights = feature.outcomes(rows)
    empty = feature.empty_states()
    answers = []
    for fold in np.unique(folds):
        asking = folds == fold
        seen = np.flatnonzero(~asking & (hashes != NO_KEY))
        times = rows.times[asking]
        questions = Questions(rows.values[asking], times, times, times)
        walk = Walk(inputs, rows, labels, weights, seen, codes[seen], questions, codes[asking])
        answers.append(feature.walk(np.zeros((len(distinct), *empty.shape[1:]), empty.dtype), walk))
    by_fold = np.concatenate(answers)
    by_row = np.empty_like(by_fold)
    by_row[np.argsort(folds, kind="stable")] = by_fold
    return by_row
