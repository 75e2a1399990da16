"""Aggregates: the count, the mean and the latest of a number over the earlier rows of a key's value.

The number is either an outcome, such as a play time, or an ordinary numeric column. It is softened first, and
given in standard deviations from its mean in training. So 0 stands for a value of which nothing is known.
"""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field

from autoctr_cli.core.checked import Checked, Positive
from autoctr_cli.core.compiled import compiled
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.base import Reads
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.layout import Column, NumberColumn
from autoctr_cli.features.memory.events import LATE_CLICK, Events, Walk
from autoctr_cli.features.number_survey import NumberSummary
from autoctr_cli.features.readings.outcome import OutcomeCell
from autoctr_cli.features.schema import Key, Schema, key_name
from autoctr_cli.features.softening import Softening, softened

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder
    from autoctr_cli.features.memory.design import MemoryDesign
    from autoctr_cli.features.sample import Sample

_PRIOR_ROWS = 4.0  # of average rows, with which every mean begins
_MAX_PRIOR_ROWS = 100.0
_OTHER_KEYS = 3  # the strongest columns beside the user and the item, of which keys are made
_MAX_OUTCOME_PROPOSALS = 28
_MAX_NUMBER_PROPOSALS = 12

# A state has a tally for each softening. A tally has the time of its last row, and then three pairs
# of a count and a sum: over all time, decayed up to that time, and over the rows of that time alone.
_LAST_ROW = 0
_ALL_TIME = 1
_DECAYED = 3
_LATEST = 5
_TALLY_SIZE = 7
_TALLIED = ("rows", "mean", "mean lately", "latest")  # what a tally gives a row
_MEAN = _TALLIED.index("mean")


@dataclass(frozen=True)
class _Aggregate(Checked, Feature):
    """What the two kinds share. A state is float64 [tallies, _TALLY_SIZE].

    Attributes:
        key: Whose rows are aggregated.
        column: The column of the numbers.
        softenings: How they are softened. A second one gives a mean that shows the low end.
        half_life: The seconds after which a row counts half in the mean "lately". It is None without a time.
        prior_rows: How many average rows every mean begins with.
    """

    key: Key
    column: str
    softenings: Annotated[tuple[Softening, ...], Field(min_length=1, max_length=2)]
    half_life: Positive | None = None
    prior_rows: Positive = _PRIOR_ROWS

    @classmethod
    def usual(cls, key: Key, summary: NumberSummary, schema: Schema) -> Self:
        """Return the aggregate that suits a log. A rare event is smoothed more, as a rare click is."""
        prior_rows = min(max(_PRIOR_ROWS, 1 / summary.varied_share), _MAX_PRIOR_ROWS)
        half_life = max(schema.half_lives(key), default=None)
        return cls(key, summary.column, summary.softenings, half_life, float(round(prior_rows)))

    def refinements(self, schema: Schema) -> Iterable[Self]:
        keys = schema.longer_keys(self.key, _other_columns(schema))
        return [replace(self, key=key) for key in itertools.islice(keys, 2 * _OTHER_KEYS)]

    def suits(self, encoder: "Encoder", design: "MemoryDesign") -> bool:
        return bool(design.time) == bool(self.half_life) and super().suits(encoder, design)

    def identity(self) -> Hashable:
        return type(self), frozenset(self.key), self.column

    def columns(self) -> tuple[Column, ...]:
        group = self.describe()
        owner = self.key[0] if self.key else ""
        return tuple(NumberColumn(f"{group}: {name}", group, owner) for name in self._names)

    def empty_states(self) -> np.ndarray:
        return np.empty((0, len(self.softenings), _TALLY_SIZE))

    def freshness(self, states: np.ndarray) -> np.ndarray:
        """Return the time of each value's last row, or without a time its number of rows."""
        return states[:, 0, _LAST_ROW if self.half_life else _ALL_TIME]

    @property
    def _names(self) -> tuple[str, ...]:
        """The names of the columns that every aggregate begins with."""
        return _TALLIED if self.half_life else _TALLIED[:2]

    def _sampled(self, sample: "Sample", names: Sequence[str]) -> np.ndarray:
        """Return the columns with these names for the scored rows."""
        return sample.from_memory(self)[:, [name in names for name in self._names]]

    def _tally(self, tallies: np.ndarray, walk: Walk, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Add each visited row's count and sum to `tallies`, and return the `_TALLIED` of each question."""
        answers = np.empty((len(walk.asked), len(_TALLIED)), np.float32)
        _walk(
            tallies,
            walk.codes,
            walk.rows.times[walk.positions],
            walk.rows.filled("shown_at")[walk.positions],
            counts.astype(np.float64),
            sums,
            walk.asked,
            walk.questions.horizons,
            walk.questions.moments,
            -math.log(2) / (self.half_life * SECOND) if self.half_life else 0.0,
            float(self.prior_rows),
            answers,
        )
        return answers if self.half_life else answers[:, :2]


@dataclass(frozen=True)
class OutcomeAggregate(_Aggregate):
    """The outcomes of a value's earlier rows: how many are known, their means and the latest.

    >>> feature = OutcomeAggregate(("user",), "play_time", (Softening(bend=40.0),))
    >>> [column.name for column in feature.columns()]
    ['earlier play_time by user: rows', 'earlier play_time by user: mean']
    """

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        pairs = _likeliest_first(_keys(schema), schema.outcomes)
        return [cls.usual(key, summary, schema) for key, summary in pairs[:_MAX_OUTCOME_PROPOSALS]]

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return _unasked(schema) or ["a column of outcomes, such as a play time"]

    def reads(self) -> Reads:
        return Reads(key=self.key, readings=self._readings)

    def describe(self) -> str:
        return f"earlier {self.column} by {key_name(self.key)}"

    def explain(self) -> str:
        return f"The mean {self.column} in the earlier rows of this {key_name(self.key)}."

    def sample_values(self, sample: "Sample") -> np.ndarray:
        """Leave out the count, which grows with the date."""
        return self._sampled(sample, self._names[1:])

    def outcomes(self, rows: Events) -> tuple[np.ndarray, np.ndarray]:
        """Keep every row's weight, since an outcome may come without any label."""
        return rows.labels[:, 0], rows.weights

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        weights = walk.weights[walk.positions].astype(np.float64)
        answers = []
        for number, (softening, reading) in enumerate(zip(self.softenings, self._readings, strict=True)):
            counts, sums = weights * walk.inputs.outcome_values_of(walk.rows, walk.positions, reading).T
            answers.append(self._tally(states[:, number], walk, counts, softening.standardised(counts, sums)))
        return np.column_stack([answers[0], *(low_end[:, _MEAN] for low_end in answers[1:])])

    @property
    def _names(self) -> tuple[str, ...]:
        return (*super()._names, *(["mean of the low end"] if len(self.softenings) > 1 else []))

    @property
    def _readings(self) -> list[OutcomeCell]:
        return [OutcomeCell(self.column, softening.bend) for softening in self.softenings]


@dataclass(frozen=True)
class NumberAggregate(_Aggregate):
    """A numeric column in a value's earlier rows, and how far a row's own number is from their mean.

    >>> NumberAggregate(("user",), "price", (Softening(bend=40.0),)).describe()
    'price against its earlier values by user'
    """

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        pairs = _likeliest_first(_keys(schema), schema.varying_numbers)
        pairs = [(key, summary) for key, summary in pairs if set(key).isdisjoint(summary.owners)]
        features = (cls.usual(key, summary, schema) for key, summary in pairs[:_MAX_NUMBER_PROPOSALS])
        return [replace(feature, softenings=feature.softenings[:1]) for feature in features]

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return _unasked(schema) or ["a numeric column that varies within a key"]

    def reads(self) -> Reads:
        return Reads(key=self.key, numbers=self.column)

    def describe(self) -> str:
        return f"{self.column} against its earlier values by {key_name(self.key)}"

    def explain(self) -> str:
        return f"How {self.column} compares with its mean in the earlier rows of this {key_name(self.key)}."

    def sample_values(self, sample: "Sample") -> np.ndarray:
        """Leave out the count, and the difference, which with the mean would credit the row's own number."""
        return self._sampled(sample, ("mean", "latest"))

    def outcomes(self, rows: Events) -> tuple[np.ndarray, np.ndarray]:
        """Give a late click no weight, since its row has been counted."""
        labels, weights = rows.outcomes(0)
        return labels, weights * (labels != LATE_CLICK)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        numbers = self._standardised(walk, walk.rows.values[walk.positions])
        counts = walk.weights[walk.positions] * ~np.isnan(numbers)
        tallied = self._tally(states[:, 0], walk, counts, counts * np.nan_to_num(numbers))
        differences = self._standardised(walk, walk.questions.values) - tallied[:, _MEAN]
        return np.column_stack([tallied, differences.astype(np.float32)])

    @property
    def _names(self) -> tuple[str, ...]:
        return (*super()._names, "difference")

    def _standardised(self, walk: Walk, values: np.ndarray) -> np.ndarray:
        """Return the number of each row of `Events.values` in standard deviations, or NaN."""
        softening = self.softenings[0]
        numbers = walk.inputs.numbers_of(values, [self.column])[:, 0]
        return (softened(numbers, softening.bend) - softening.mean) / softening.spread


def _other_columns(schema: Schema) -> list[str]:
    """Return the categories beside the user and the item. What describes a user adds little to the user."""
    others = (name for name in schema.categories if name not in (schema.user, schema.item))
    return [name for name in others if not schema.describes(name, schema.user)]


def _unasked(schema: Schema) -> list[str]:
    """Return the keys that would switch the memory on, if none does. A model of such data gets no state."""
    return [] if schema.user or schema.item or schema.lag else schema.unset("user", "item")


def _keys(schema: Schema) -> list[Key]:
    """Return the user, the item, the user with each of the strongest other columns, and those alone."""
    if _unasked(schema):
        return []
    owners = [(name,) for name in (schema.user, schema.item) if name in schema.categories]
    others = _other_columns(schema)[:_OTHER_KEYS]
    with_user = schema.longer_keys((schema.user,), others) if schema.user in schema.categories else ()
    return [*owners, *with_user, *((name,) for name in others)]


def _likeliest_first(
    keys: Sequence[Key], summaries: Sequence[NumberSummary]
) -> list[tuple[Key, NumberSummary]]:
    """Pair each key with each column, beginning with the pairs in which both come early."""
    pairs = itertools.product(enumerate(keys, 1), enumerate(summaries, 1))
    ranked = sorted(pairs, key=lambda pair: pair[0][0] * pair[1][0])
    return [(key, summary) for (_, key), (_, summary) in ranked]


@compiled
def _walk(
    tallies: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray,
    shown_at: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
    asked: np.ndarray,
    horizons: np.ndarray,
    moments: np.ndarray,
    decay: float,
    prior_rows: float,
    answers: np.ndarray,
) -> None:
    """Add each step's count and sum to its tally, and answer the questions on the way.

    A step is visible from its `times` on, and is counted as of `shown_at`. One that only corrects an outcome
    has a sum and no count. `decay` is -ln(2) / half-life. The order of the steps makes no difference.
    """
    step = 0
    for question in range(len(asked) + 1):
        is_past_the_end = question == len(asked)
        while step < len(codes) and (is_past_the_end or times[step] <= horizons[question]):
            code = codes[step]
            time = float(shown_at[step])
            amounts = (counts[step], sums[step])
            step += 1
            if amounts[0] == 0 and amounts[1] == 0:
                continue
            if tallies[code, _ALL_TIME] == 0 and tallies[code, _ALL_TIME + 1] == 0:
                tallies[code, _LAST_ROW] = time
            passed = time - tallies[code, _LAST_ROW]
            factor = math.exp(decay * abs(passed))
            for part in range(2):
                tallies[code, _ALL_TIME + part] += amounts[part]
                if passed > 0:
                    tallies[code, _DECAYED + part] = factor * tallies[code, _DECAYED + part] + amounts[part]
                    tallies[code, _LATEST + part] = amounts[part]
                else:  # a late row arrives decayed
                    tallies[code, _DECAYED + part] += factor * amounts[part]
                if passed == 0:
                    tallies[code, _LATEST + part] += amounts[part]
            if passed > 0:
                tallies[code, _LAST_ROW] = time
        if is_past_the_end:
            break

        code = asked[question]
        mean = tallies[code, _ALL_TIME + 1] / (tallies[code, _ALL_TIME] + prior_rows)
        kept = math.exp(decay * max(float(moments[question]) - tallies[code, _LAST_ROW], 0.0))
        # The mean lately is smoothed towards the value's own mean, to which it returns after a pause.
        lately = kept * tallies[code, _DECAYED + 1] + prior_rows * mean
        latest_rows = tallies[code, _LATEST]
        answers[question, 0] = math.log1p(tallies[code, _ALL_TIME])
        answers[question, 1] = mean
        answers[question, 2] = lately / (kept * tallies[code, _DECAYED] + prior_rows)
        answers[question, 3] = tallies[code, _LATEST + 1] / latest_rows if latest_rows > 0 else 0.0
