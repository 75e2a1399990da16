"""History: a user's latest clicked items and latest other items, which a network pools by attention."""

import math
from dataclasses import dataclass

import numpy as np

from autoctr_cli.core.checked import Checked, Count, Omitted
from autoctr_cli.core.compiled import compiled
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.base import Reads
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.layout import AGE_BINS, Column, SlotColumn
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import BEFORE_ALL, LATE_CLICK, Walk

# A state is int64 [2, length + spare, 1 + items]: the clicks and then the other rows, each newest first. An
# entry has its time and then its ids plus 1, so that a state of zeros is empty.
_CLICKED = 0
_OTHER = 1


@dataclass(frozen=True)
class History(Checked, Feature):
    """The ids and the ages of a user's latest clicks, and apart from those of their latest other rows.

    >>> [column.name for column in History("user", items=("item",), length=10).columns()][:2]
    ['history of clicked item', 'ages of clicked entries']
    """

    user: str
    items: tuple[str, ...]  # the columns whose ids an entry keeps: the item, and any that describe it
    length: Count  # the entries of each of the two lists
    spare: Omitted[Count] = None  # older entries, which move up when a late click takes one out of its list

    def reads(self) -> Reads:
        return Reads(key=self.user, ids=self.items)

    def describe(self) -> str:
        return f"history of {self.user}"

    def explain(self) -> str:
        return (
            f"The last {self.length} items that this {self.user} clicked, and as many that were not clicked."
        )

    def columns(self) -> tuple[Column, ...]:
        group = self.describe()
        columns = []
        for side in ("clicked", "other"):
            ages = f"ages of {side} entries"
            for item in self.items:
                name = f"history of {side} {item}"
                columns.append(SlotColumn(name, group, item, self.length, "sequence", ages))
            columns.append(SlotColumn(ages, group, self.user, self.length, "ages"))
        return tuple(columns)

    def empty_states(self) -> np.ndarray:
        return np.empty((0, 2, self.length + (self.spare or 0), 1 + len(self.items)), np.int64)

    def freshness(self, states: np.ndarray) -> np.ndarray:
        """Return the time of each user's newest entry."""
        newest = states[:, :, 0]
        return np.where(newest[:, :, 1] > 0, newest[:, :, 0], BEFORE_ALL).max(1)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        answers = np.empty((len(walk.asked), 2, len(self.items) + 1, self.length), np.int32)
        _walk(
            states,
            walk.positions,
            walk.codes,
            walk.rows.times,
            walk.rows.filled("shown_at"),
            walk.labels,
            walk.weights,
            walk.rows.items,
            np.array([walk.inputs.ids.index(name) for name in self.items]),
            walk.asked,
            walk.questions.horizons,
            walk.questions.moments,
            answers,
        )
        return answers.reshape(len(answers), math.prod(answers.shape[1:]))


def history_in(design: MemoryDesign | None) -> History | None:
    """Return a memory's feature of this family, if it has one."""
    features = design.features if design else ()
    return next((feature for feature in features if isinstance(feature, History)), None)


@compiled
def _walk(
    states: np.ndarray,
    positions: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray,
    shown_at: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    items: np.ndarray,
    item_columns: np.ndarray,
    asked: np.ndarray,
    horizons: np.ndarray,
    moments: np.ndarray,
    answers: np.ndarray,
) -> None:
    """Add a `Walk`'s rows to `states`, and write `answers` [questions, 2, items + 1, length].

    `item_columns` has the positions in `items` of the ids that an entry keeps.
    """
    length = answers.shape[3]
    width = len(item_columns)
    entry = np.empty(1 + width, np.int64)
    step = 0
    for question in range(len(asked) + 1):
        is_past_the_end = question == len(asked)
        while step < len(codes) and (is_past_the_end or times[positions[step]] <= horizons[question]):
            row = positions[step]
            if weights[row] > 0:
                entry[0] = shown_at[row]
                for column in range(width):
                    entry[1 + column] = items[row, item_columns[column]] + 1
                _insert(states[codes[step], _OTHER if labels[row] == 0 else _CLICKED], entry)
                if labels[row] == LATE_CLICK:
                    _remove(states[codes[step], _OTHER], entry)
            step += 1
        if is_past_the_end:
            break
        for side in (_CLICKED, _OTHER):
            entries = states[asked[question], side]
            for place in range(length):
                is_filled = entries[place, 1] > 0
                for column in range(width):
                    item = entries[place, 1 + column] - 1
                    answers[question, side, column, place] = item if is_filled else MISSING
                seconds = max(moments[question] - entries[place, 0], 0) // SECOND
                age_bin = min(math.frexp(seconds * 1.0)[1], AGE_BINS - 1)
                answers[question, side, width, place] = age_bin if is_filled else 0


@compiled
def _insert(entries: np.ndarray, entry: np.ndarray) -> None:
    """Put an entry into its place. Entries of one time are in the order of their ids, however they came."""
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
    """Remove the first entry that equals this one, if there is any."""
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
