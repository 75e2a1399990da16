"""Likeness in numbers: whether a candidate lies on the side to which the user's clicks have leant."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from autoctr_cli.core.checked import Checked
from autoctr_cli.core.compiled import compiled
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND
from autoctr_cli.features.base import Reads
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import LATE_CLICK, Events, Inputs, Walk
from autoctr_cli.features.readings.moments import Moment
from autoctr_cli.features.schema import Schema

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder

_MAX_COLUMNS = 8
_PRIOR_CLICKS = 5.0  # without any leaning, towards which a user's few clicks are smoothed
_MAX_DEVIATIONS = 3.0  # of the candidate's number from those that the user was shown
_LEAST_VARIANCE = 1e-6  # of those numbers; with less, they are all the same
_ROUNDING = 1e-12  # of the squared mean, which a variance from sums of squares may be wrong by
_DAY = 24 * 3600 * SECOND  # the unit of dates

# A state is float64 [columns + 1, 5]. Each column has these sums, and the last entry begins with a time.
_ROWS = 0
_SUM = 1
_SQUARES = 2
_CLICKS = 3
_CLICKED_SUM = 4


@dataclass(frozen=True)
class NumberTaste(Checked, Feature):
    """For each of some numbers or dates of an item, how well the candidate's suits the user's taste.

    A number x is compressed as sign(x) log(1 + |x|). With its mean m and its variance v over the rows that a
    user was shown, and its mean c over the user's n clicks, a candidate gets

        (x - m) (c - m) / v * n / (n + 5)

    So a cheap item scores high for a user who has picked the cheaper ones of those on offer.

    >>> NumberTaste("user", numbers=("price",), dates=("released",)).describe()
    'likeness in price, released to the clicks of user'
    """

    user: str
    numbers: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()

    @property
    def outputs(self) -> Sequence[str]:  # type: ignore[override]
        """The names of its numbers."""
        return (*self.numbers, *self.dates)

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Propose the columns together, and then each alone, since one may be all that matters."""
        if not (schema.user and schema.time):
            return []
        dates = [date.name for date in schema.dates if schema.describes(date.name, schema.item)]
        numbers = [name for name in schema.numbers if name not in dates and _may_be_of_item(name, schema)]
        dates = dates[: _MAX_COLUMNS // 2]
        numbers = numbers[: _MAX_COLUMNS - len(dates)]
        alone = [cls(schema.user, numbers=(name,)) for name in numbers]
        alone += [cls(schema.user, dates=(name,)) for name in dates]
        return [cls(schema.user, tuple(numbers), tuple(dates)), *alone] if len(alone) > 1 else alone

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return schema.unset("user", "time") or ["a number that describes the item"]

    def reads(self) -> Reads:
        return Reads(key=self.user, numbers=self.numbers, readings=[Moment(name) for name in self.dates])

    def suits(self, encoder: "Encoder", design: MemoryDesign) -> bool:
        return bool(design.time) and all(encoder.numbers.get(name) == 1 for name in self.numbers)

    def describe(self) -> str:
        return f"likeness in {', '.join(self.outputs)} to the clicks of {self.user}"

    def explain(self) -> str:
        return (
            f"Whether the item is high or low in {', '.join(self.outputs)} as this {self.user} has preferred."
        )

    def empty_states(self) -> np.ndarray:
        return np.empty((0, len(self.outputs) + 1, _CLICKED_SUM + 1))

    def freshness(self, states: np.ndarray) -> np.ndarray:
        """Return the time of each user's latest row."""
        return states[:, -1, 0]

    def outcomes(self, rows: Events) -> tuple[np.ndarray, np.ndarray]:
        return rows.outcomes(0)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        rows = walk.positions
        answers = np.full((len(walk.asked), len(self.outputs)), np.nan, np.float32)
        _walk(
            states,
            walk.codes,
            walk.rows.times[rows],
            walk.labels[rows],
            walk.weights[rows],
            self._cells(walk.inputs, walk.rows.values[rows]),
            walk.asked,
            walk.questions.horizons,
            self._cells(walk.inputs, walk.questions.values),
            answers,
        )
        return answers

    def _cells(self, inputs: Inputs, values: np.ndarray) -> np.ndarray:
        """Return the compressed numbers and then the dates as [rows, columns], with NaN for an empty cell."""
        numbers = inputs.numbers_of(values, self.numbers)
        columns = [np.sign(numbers) * np.log1p(np.abs(numbers))]
        for name in self.dates:
            moments = inputs.words_of(values, Moment(name)).view(np.int64)
            columns.append(np.where(moments == NO_MOMENT, np.nan, moments / _DAY))
        return np.hstack(columns)


def _may_be_of_item(name: str, schema: Schema) -> bool:
    """Tell whether a number can differ between the rows of one user, as an item's price does."""
    return not schema.describes(name, schema.user)


@compiled
def _walk(
    states: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    cells: np.ndarray,
    asked: np.ndarray,
    horizons: np.ndarray,
    candidates: np.ndarray,
    answers: np.ndarray,
) -> None:
    """Add the visited rows to `states`, each at its time, and answer the questions on the way."""
    step = 0
    for question in range(len(asked) + 1):
        is_past_the_end = question == len(asked)
        while step < len(codes) and (is_past_the_end or times[step] <= horizons[question]):
            code = codes[step]
            shown = 0.0 if labels[step] == LATE_CLICK else float(weights[step])
            clicked = float(weights[step]) if labels[step] else 0.0
            for column in range(cells.shape[1]):
                number = cells[step, column]
                if not math.isnan(number):
                    states[code, column, _ROWS] += shown
                    states[code, column, _SUM] += shown * number
                    states[code, column, _SQUARES] += shown * number * number
                    states[code, column, _CLICKS] += clicked
                    states[code, column, _CLICKED_SUM] += clicked * number
            states[code, -1, 0] = max(states[code, -1, 0], times[step])
            step += 1
        if is_past_the_end:
            break
        code = asked[question]
        for column in range(cells.shape[1]):
            rows = states[code, column, _ROWS]
            mean = states[code, column, _SUM] / rows
            variance = states[code, column, _SQUARES] / rows - mean * mean
            varies = variance > _LEAST_VARIANCE + _ROUNDING * mean * mean
            if varies and not math.isnan(candidates[question, column]):
                spread = math.sqrt(variance)
                clicks = states[code, column, _CLICKS]
                leaning = (states[code, column, _CLICKED_SUM] - clicks * mean) / (clicks + _PRIOR_CLICKS)
                deviations = (candidates[question, column] - mean) / spread
                answers[question, column] = (
                    min(max(deviations, -_MAX_DEVIATIONS), _MAX_DEVIATIONS) * leaning / spread
                )
