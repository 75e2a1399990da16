"""Exposure: how often a key's value was shown lately, whether that is rising, and how old the value is.

It needs no label, so it sees a row after `dataset.impression_refresh`.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field

from autoctr_cli.core.checked import Checked, Positive
from autoctr_cli.core.compiled import compiled
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.base import Reads
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.layout import Column, NumberColumn
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import BEFORE_ALL, LATE_CLICK, Events, Walk
from autoctr_cli.features.pace import duration_name
from autoctr_cli.features.schema import Key, Schema, key_name

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder
    from autoctr_cli.features.sample import Sample

_ITEM_ATTRIBUTES = 3  # that are proposed as keys, alone and with the user

# A state is float64. It has the times of the first and the last impression, whether there was any, and from
# _COUNTS on the impressions under each half-life, as of the last one.
_FIRST = 0
_LAST = 1
_IS_KNOWN = 2
_COUNTS = 3


@dataclass(frozen=True)
class Exposure(Checked, Feature):
    """The logarithms of a value's decayed impressions plus 1, their trend, and that of its age plus 1 second.

    The trend is the first of those logarithms less the last. The age is the time since the value's first
    impression, and 0 for a value that has had none. It stops at `longest_age`, or else it would grow with the
    date and leave the range that training saw.

    >>> Exposure(("item",), half_lives=(600, 21_600), longest_age=86_400).describe()
    'exposure of item (half-lives of 10 minutes and 6 hours; age up to 1 day)'
    """

    key: Key
    half_lives: Annotated[tuple[Positive, ...], Field(min_length=1)]  # in seconds, ascending
    longest_age: Positive  # in seconds

    needs_outcomes = False

    @classmethod
    def usual(cls, key: Key, schema: Schema) -> Self:
        """Return the exposure of a key, with windows that follow the pace of a log that has a time."""
        return cls(key, schema.half_lives(key), schema.pace.longest_age)

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Propose the item, the user, both together, and what describes the item, as its author does."""
        if not schema.pace.span:
            return []
        item = [name for name in schema.categories if name == schema.item]
        user = [name for name in schema.categories if name == schema.user]
        attributes = [name for name in schema.categories if schema.describes(name, schema.item)]
        # A title tells the items apart as their id does, so its exposure would be the item's.
        attributes = [name for name in attributes if not (item and schema.describes(item[0], name))]
        keys = [item, user, [*user, *item]]
        for name in attributes[:_ITEM_ATTRIBUTES]:
            keys += [[name], [*user, name]]
        return [cls.usual(key, schema) for key in dict.fromkeys(map(schema.key, keys)) if key]

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return schema.unset("time") or ["dataset.item or dataset.user"]

    def reads(self) -> Reads:
        return Reads(key=self.key)

    def suits(self, encoder: "Encoder", design: MemoryDesign) -> bool:
        """Tell whether the training rows last long enough to show the whole range of ages."""
        return bool(design.time) and self.longest_age <= max(design.span / SECOND / 2, 1)

    def describe(self) -> str:
        *shorter, longest = map(duration_name, self.half_lives)
        windows = f"{', '.join(shorter)} and {longest}" if shorter else longest
        age = duration_name(self.longest_age)
        return f"exposure of {key_name(self.key)} (half-lives of {windows}; age up to {age})"

    def explain(self) -> str:
        return f"How often this {key_name(self.key)} was in the log lately, and how long ago it first was."

    def columns(self) -> tuple[Column, ...]:
        return self._columns

    def sample_values(self, sample: "Sample") -> np.ndarray:
        """Stop the ages at that of the sample's young memory, or they would seem to explain any drift."""
        values = sample.from_memory(self)
        values[:, -1] = values[:, -1].clip(max=math.log1p(sample.learnt_seconds))
        return values

    def empty_states(self) -> np.ndarray:
        return np.empty((0, _COUNTS + len(self.half_lives)))

    def freshness(self, states: np.ndarray) -> np.ndarray:
        """Return the time of each value's last impression."""
        return np.where(states[:, _IS_KNOWN] > 0, states[:, _LAST], BEFORE_ALL)

    def outcomes(self, rows: Events) -> tuple[np.ndarray, np.ndarray]:
        """Give a late click no weight, since its impression was counted before."""
        labels, weights = rows.outcomes(0)
        return labels, weights * (labels != LATE_CLICK)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        answers = np.empty((len(walk.asked), len(self._columns)), np.float32)
        _walk(
            states,
            walk.positions,
            walk.codes,
            walk.rows.times,
            walk.weights,
            walk.asked,
            walk.questions.horizons,
            walk.questions.moments,
            self._decays,
            float(self.longest_age),
            answers,
        )
        return answers

    @functools.cached_property
    def _columns(self) -> tuple[NumberColumn, ...]:
        names = [f"impressions, half-life {duration_name(half_life)}" for half_life in self.half_lives]
        group = self.describe()
        owner = self.key[0] if self.key else ""
        return tuple(NumberColumn(f"{group}: {name}", group, owner) for name in (*names, "trend", "age"))

    @functools.cached_property
    def _decays(self) -> np.ndarray:
        return -math.log(2) / SECOND / np.array(self.half_lives, np.float64)


def exposures_in(design: MemoryDesign | None) -> list[Exposure]:
    """Return the exposures that a memory begins with under `dataset.impression_refresh`."""
    return [feature for feature in design.features if isinstance(feature, Exposure)] if design else []


@compiled
def _walk(
    states: np.ndarray,
    positions: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray,
    weights: np.ndarray,
    asked: np.ndarray,
    horizons: np.ndarray,
    moments: np.ndarray,
    decays: np.ndarray,
    longest_age: float,
    answers: np.ndarray,
) -> None:
    """Add a `Walk`'s rows to `states`, and write each question's columns.

    `decays` has -ln(2) / half-life for each half-life. The result does not depend on the order of the rows.
    """
    windows = len(decays)
    step = 0
    for question in range(len(asked) + 1):
        is_past_the_end = question == len(asked)
        while step < len(codes) and (is_past_the_end or times[positions[step]] <= horizons[question]):
            row = positions[step]
            code = codes[step]
            step += 1
            if weights[row] == 0:
                continue
            time = float(times[row])
            if states[code, _IS_KNOWN] == 0:
                states[code, _IS_KNOWN] = 1
                states[code, _FIRST] = time
                states[code, _LAST] = time
            passed = time - states[code, _LAST]
            for window in range(windows):
                factor = math.exp(decays[window] * abs(passed))
                if passed > 0:
                    states[code, _COUNTS + window] = factor * states[code, _COUNTS + window] + weights[row]
                else:  # a late row arrives decayed
                    states[code, _COUNTS + window] += factor * weights[row]
            states[code, _FIRST] = min(states[code, _FIRST], time)
            states[code, _LAST] = max(states[code, _LAST], time)
        if is_past_the_end:
            break

        code = asked[question]
        moment = float(moments[question])
        idle = max(moment - states[code, _LAST], 0.0)
        for window in range(windows):
            count = states[code, _COUNTS + window] * math.exp(decays[window] * idle)
            answers[question, window] = math.log1p(count)
        answers[question, windows] = answers[question, 0] - answers[question, windows - 1]
        age = states[code, _IS_KNOWN] * max(moment - states[code, _FIRST], 0.0) / SECOND
        answers[question, windows + 1] = math.log1p(min(age, longest_age))
