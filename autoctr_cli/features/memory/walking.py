"""Take a memory's features through many rows at once, to get their answers and their states afterwards."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from autoctr_cli.data.schema.keys import NO_KEY
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.memory.design import MemoryDesign, kernels
from autoctr_cli.features.memory.events import Events, Inputs, Questions, Sourced, Walk
from autoctr_cli.features.memory.table import Table
from autoctr_cli.features.schema import Key


def walk_features(
    design: MemoryDesign, tables: Sequence[Table], rows: Events, questions: Questions
) -> Iterator[tuple[Table, np.ndarray]]:
    """Yield for each feature the new states of the values that occur, and its answers to the questions.

    The `rows` are in order of time, and the `tables` stay as they are.
    """
    walker = _Walker(design.inputs, rows, questions)
    sourced: dict[Feature | None, Sourced] = {}
    for source in design.sources:
        table = tables[design.all_features.index(source)]
        _, answers = walker.walk(source, table)
        sourced[source] = Sourced(answers_before(source, design.inputs, table, rows), answers)
    for number, feature in enumerate(design.all_features):
        yield walker.walk(feature, tables[number], sourced.get(feature.source_feature()))


def answers_before(source: Feature, inputs: Inputs, table: Table, rows: Events) -> np.ndarray:
    """Return `Sourced.rows` for rows in order of time, which the source's `table` does not count yet."""
    return answers_of(source, inputs, table, rows, Questions.before(rows))


def answers_of(
    feature: Feature, inputs: Inputs, table: Table, rows: Events, questions: Questions
) -> np.ndarray:
    """Return one feature's answers from its `table` and some further rows, and keep none of their states."""
    _, answers = _Walker(inputs, rows, questions).walk(feature, table)
    return answers


class _Walker:
    """Takes one feature after another through the same rows and questions."""

    def __init__(self, inputs: Inputs, rows: Events, questions: Questions) -> None:
        self._inputs = inputs
        self._rows = rows
        self._questions = questions
        # The features of one key lie together, such as its rates of each label, so one result is kept.
        self._coded = functools.lru_cache(maxsize=1)(functools.partial(_coded, inputs, rows, questions))

    def walk(
        self, feature: Feature, table: Table, sourced: Sourced | None = None
    ) -> tuple[Table, np.ndarray]:
        """Return the new states of the values that occur, and the feature's answers."""
        distinct, positions, codes, asked = self._coded(feature.reads().key)
        states = table.gather(distinct)
        labels, weights = feature.outcomes(self._rows)
        walk = Walk(
            self._inputs, self._rows, labels, weights, positions, codes, self._questions, asked, sourced
        )
        return Table(distinct, states), feature.walk(states, walk)


def _coded(inputs: Inputs, rows: Events, questions: Questions, key: Key) -> tuple[np.ndarray, ...]:
    """Return the distinct hashes of a key's values, and a `Walk`'s positions, codes and asked codes."""
    of_rows = inputs.key_hashes(rows.values, key)
    distinct, codes = kernels().distinct(np.concatenate([of_rows, inputs.key_hashes(questions.values, key)]))
    positions = np.flatnonzero(of_rows != NO_KEY)
    return distinct, positions, codes[positions], codes[len(of_rows) :]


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
