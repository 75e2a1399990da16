"""Time: the time of day, finer than the hour's field, and the age of another date at the row's time."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field

from autoctr_cli.core.checked import Checked, Positive
from autoctr_cli.core.compiled import compiled
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import Walk
from autoctr_cli.features.pace import duration_name
from autoctr_cli.features.readings.base import Reading
from autoctr_cli.features.readings.moments import Moment
from autoctr_cli.features.row_feature import RowFeature
from autoctr_cli.features.schema import Schema

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.columns import Coded
    from autoctr_cli.features.encoding.encoder import Encoder

_HOUR = 3600 * SECOND
_DAY = 24 * _HOUR
_SERVING_COST = 0.5  # neither has a state to look up


@dataclass(frozen=True)
class TimeOfDay(Checked, RowFeature):
    """How much of the day has passed in the model's time zone, and the day and the hour as points on circles.

    All are unknown in a row without a time.

    >>> TimeOfDay("shown_at").describe()
    'time of day in shown_at'
    """

    column: str

    outputs = (
        "share of the day",
        "sine of the day",
        "cosine of the day",
        "sine of the hour",
        "cosine of the hour",
    )

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Propose the event time, if it has minutes. In less than a day, it would stand for the date."""
        is_long_enough = schema.span * SECOND >= _DAY
        return [cls(schema.time)] if schema.time and schema.has_minutes and is_long_enough else []

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return schema.unset("time") or ["times with minutes, over more than a day"]

    def readings(self) -> tuple[Reading, ...]:
        return (Moment(self.column, is_local=True),)

    def suits(self, encoder: "Encoder", design: MemoryDesign) -> bool:
        return self.column in encoder.timestamps

    def describe(self) -> str:
        return f"time of day in {self.column}"

    def explain(self) -> str:
        return f"The time of day in {self.column}, to the second and not only to the hour."

    @property
    def serving_cost(self) -> float:
        return _SERVING_COST

    def compute(self, encoder: "Encoder", parts: Sequence["Coded"]) -> np.ndarray:
        [(clocks, codes)] = parts
        answers = np.empty((len(codes), len(self.outputs)))
        _read_clocks(clocks.view(np.int64)[:, 0].take(codes), answers)
        return answers


@dataclass(frozen=True)
class DateAge(Checked, RowFeature):
    """The time from a column's date to the row's time, as the logarithm of its seconds plus 1, and in days.

    The age is kept within the range that training saw, since a catalogue only grows older. It is unknown if
    the cell is no date. A row without a time is taken to have that of the memory's newest row, and in a model
    without a memory its age is unknown.

    >>> DateAge("published", youngest=60, oldest=86_400).describe()
    'age of published, from 1 minute to 1 day'
    """

    column: str
    youngest: Annotated[float, Field(ge=0)]  # in seconds
    oldest: Positive

    outputs = ("logarithm", "days")

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        return [cls(*date) for date in schema.dates]

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return schema.unset("time") or ["a column of earlier dates"]

    def readings(self) -> tuple[Reading, ...]:
        return (Moment(self.column),)

    def suits(self, encoder: "Encoder", design: MemoryDesign) -> bool:
        return bool(design.time) and design.calendar

    def identity(self) -> Hashable:
        return DateAge, self.column

    def describe(self) -> str:
        lower_end = f"from {duration_name(self.youngest)}" if self.youngest else "up"
        return f"age of {self.column}, {lower_end} to {duration_name(self.oldest)}"

    def explain(self) -> str:
        return f"How long before the row the date in {self.column} lies."

    @property
    def serving_cost(self) -> float:
        return _SERVING_COST

    @property
    def width(self) -> int:
        """Only the date travels with the row, since the time of a row that has none is the memory's."""
        return 1

    def compute(self, encoder: "Encoder", parts: Sequence["Coded"]) -> np.ndarray:
        """Return the date in microseconds as [rows, 1]. `walk` turns it into the age."""
        [(words, codes)] = parts
        dates = words.view(np.int64).take(codes, 0)
        return np.where(dates == NO_MOMENT, np.nan, dates)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        questions = walk.questions
        dates = walk.inputs.words_of(questions.values, self).view(np.float64)
        answers = np.empty((len(dates), len(self.outputs)), np.float32)
        _measure_ages(
            dates, questions.times, questions.moments, float(self.youngest), float(self.oldest), answers
        )
        return answers


# These are compiled for the sake of one row, on which each call of NumPy costs more than the arithmetic.


@compiled
def _read_clocks(clocks: np.ndarray, answers: np.ndarray) -> None:
    """Write the outputs of `TimeOfDay` for some local times [rows] in microseconds."""
    for row, clock in enumerate(clocks):
        of_day = math.nan if clock == NO_MOMENT else clock % _DAY / _DAY
        of_hour = math.nan if clock == NO_MOMENT else clock % _HOUR / _HOUR
        answers[row, 0] = of_day
        answers[row, 1] = math.sin(2 * math.pi * of_day)
        answers[row, 2] = math.cos(2 * math.pi * of_day)
        answers[row, 3] = math.sin(2 * math.pi * of_hour)
        answers[row, 4] = math.cos(2 * math.pi * of_hour)


@compiled
def _measure_ages(
    dates: np.ndarray,
    times: np.ndarray,
    moments: np.ndarray,
    youngest: float,
    oldest: float,
    answers: np.ndarray,
) -> None:
    """Write the outputs of `DateAge` for `dates` [rows, 1]. A row without a time goes by its moment."""
    for row, time in enumerate(times):
        now = moments[row] if time == NO_MOMENT else time
        age = math.nan if now == NO_MOMENT else (now - dates[row, 0]) / SECOND
        if not math.isnan(age):
            age = min(max(age, youngest), oldest)
        answers[row, 0] = math.log1p(age)
        answers[row, 1] = age * SECOND / _DAY
