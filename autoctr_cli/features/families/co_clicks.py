"""Likeness by co-clicks: how an item has fared with users who had just clicked what this user has."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field

from autoctr_cli.core.checked import Checked
from autoctr_cli.core.compiled import compiled
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.base import Reads
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.layout import Column
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import BEFORE_ALL, LATE_CLICK, Events, Walk
from autoctr_cli.features.schema import Schema

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder

_LATEST_CLICKS = 5
# Clicks that came after a row's time are passed over when its delayed click arrives. This many may be.
_SPARE_CLICKS = 11
_BUCKET_BITS = 9  # on news, 512 buckets ranked as well as exact counts, and 128 clearly worse
_BUCKETS = 1 << _BUCKET_BITS
_MOST_ITEMS = 100_000  # that keep a state, since each takes 4 kB
_PRIOR_ROWS = 5.0  # by which a pair's rate is smoothed towards its item's, and that towards the log's
_LARGEST_COUNT = 1 << 20  # an item's counts are halved here, since a float32 soon could not add a row to them
_HASH_MIX = np.uint64(0x9E3779B97F4A7C15)  # spreads a hash's low bits into its top ones

# An item's state is float32 [_BUCKETS + 2, 2]: the non-clicks and the clicks of each bucket of earlier items,
# then those of all the buckets, and last the seconds of its latest row.
_ALL = _BUCKETS
_TIME = _BUCKETS + 1

_NO_MISS_WEIGHTS = np.empty((0, 1), np.float32)  # the compiled loop takes this for None


@dataclass(frozen=True)
class LatestClicks(Checked, Feature):
    """The buckets of the items that a user clicked last, the latest first and padded with -1.

    It is the `source_feature` of `CoClicks`, and gives a model no column. A state is int64 [clicks, 2], where
    each entry has the time at which the click became known, and then its item's bucket plus 1.
    """

    user: str
    item: str

    def reads(self) -> Reads:
        return Reads(key=self.user, categories=self.item)

    def columns(self) -> tuple[Column, ...]:
        return ()

    def empty_states(self) -> np.ndarray:
        return np.empty((0, _LATEST_CLICKS + _SPARE_CLICKS, 2), np.int64)

    def freshness(self, states: np.ndarray) -> np.ndarray:
        """Return the time of each user's latest click."""
        return np.where(states[:, 0, 1] > 0, states[:, 0, 0], BEFORE_ALL)

    def outcomes(self, rows: Events) -> tuple[np.ndarray, np.ndarray]:
        return rows.outcomes(0)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        items = walk.rows.values[walk.positions, walk.inputs.hashed.index(self.item)]
        is_click = (walk.labels[walk.positions] > 0) & (walk.weights[walk.positions] > 0) & (items > 0)
        buckets = (items[is_click] * _HASH_MIX >> np.uint64(64 - _BUCKET_BITS)).astype(np.int64)
        times = walk.rows.times[walk.positions[is_click]]
        questions = walk.questions
        answers = np.full((len(walk.asked), _LATEST_CLICKS), -1, np.int32)
        latest = np.minimum(questions.horizons, questions.moments)
        codes = walk.codes[is_click]
        _walk_clicks(states, codes, times, buckets, walk.asked, questions.horizons, latest, answers)
        return answers


@dataclass(frozen=True)
class CoClicks(Checked, Feature):
    """How much likelier an item is clicked after each of the user's latest clicks than after any.

    For each item, the memory counts the rows and the clicks that followed a click on each other item. The
    other items are hashed into buckets, so a state has a fixed size. A *lift* is the smoothed log-odds of one
    bucket, less that of the item. A user without a click has no numbers.

    >>> CoClicks("user", "item").describe()
    'co-clicks of item with the latest clicks of user'
    """

    user: str
    item: str
    click_rate: Annotated[float, Field(gt=0, lt=1)] = 0.5

    outputs = (
        "latest lift",
        "rows after the latest",
        "mean lift",
        "greatest lift",
        "least lift",
        "joint lift",
    )
    most_values = _MOST_ITEMS

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Propose the item, if a user's clicks have an order."""
        if schema.user and schema.item and schema.time:
            yield cls(schema.user, schema.item, schema.click_rate)

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return schema.unset("user", "item", "time")

    def reads(self) -> Reads:
        return Reads(key=self.item, categories=self.user)

    def source_feature(self) -> Feature:
        return LatestClicks(self.user, self.item)

    def suits(self, encoder: "Encoder", design: MemoryDesign) -> bool:
        return bool(design.time)

    def describe(self) -> str:
        return f"co-clicks of {self.item} with the latest clicks of {self.user}"

    def explain(self) -> str:
        return f"How well this {self.item} did with others who had just clicked what this {self.user} did."

    def identity(self) -> tuple[type, str, str]:
        return CoClicks, self.user, self.item

    def empty_states(self) -> np.ndarray:
        return np.empty((0, _BUCKETS + 2, 2), np.float32)

    def freshness(self, states: np.ndarray) -> np.ndarray:
        """Return the time of each item's latest row."""
        return states[:, _TIME, 0]

    def outcomes(self, rows: Events) -> tuple[np.ndarray, np.ndarray]:
        return rows.outcomes(0)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        assert walk.sourced
        rows = walk.rows
        answers = np.full((len(walk.asked), len(self.outputs)), np.nan, np.float32)
        _walk_pairs(
            states,
            walk.positions,
            walk.codes,
            rows.times,
            walk.labels,
            walk.weights,
            _NO_MISS_WEIGHTS if rows.miss_weights is None else rows.miss_weights,
            walk.sourced.rows,
            walk.asked,
            walk.questions.horizons,
            walk.sourced.questions,
            self.click_rate,
            answers,
        )
        return answers


@compiled
def _walk_clicks(
    states: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray,
    buckets: np.ndarray,
    asked: np.ndarray,
    horizons: np.ndarray,
    latest: np.ndarray,
    answers: np.ndarray,
) -> None:
    """Add clicks to `states`, and write for each question the buckets of those up to its `latest` time."""
    length = states.shape[1]
    step = 0
    for question in range(len(asked) + 1):
        is_past_the_end = question == len(asked)
        while step < len(codes) and (is_past_the_end or times[step] <= horizons[question]):
            code = codes[step]
            entry = (times[step], buckets[step] + 1)  # clicks of one time are in the order of their buckets
            step += 1
            for place in range(length):
                held = (states[code, place, 0], states[code, place, 1])
                if held[1] == 0 or entry > held:
                    states[code, place, 0] = entry[0]
                    states[code, place, 1] = entry[1]
                    entry = held
                if held[1] == 0:
                    break
        if is_past_the_end:
            break
        code = asked[question]
        count = 0
        for place in range(length):
            if states[code, place, 1] == 0 or count == answers.shape[1]:
                break
            if states[code, place, 0] <= latest[question]:
                answers[question, count] = states[code, place, 1] - 1
                count += 1


@compiled
def _walk_pairs(
    states: np.ndarray,
    positions: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    miss_weights: np.ndarray,
    buckets_of_rows: np.ndarray,
    asked: np.ndarray,
    horizons: np.ndarray,
    buckets_of_questions: np.ndarray,
    click_rate: float,
    answers: np.ndarray,
) -> None:
    """Count each of a `Walk`'s rows under its user's latest clicks, and write each question's lifts."""
    length = buckets_of_questions.shape[1]
    step = 0
    for question in range(len(asked) + 1):
        is_past_the_end = question == len(asked)
        while step < len(codes) and (is_past_the_end or times[positions[step]] <= horizons[question]):
            row = positions[step]
            code = codes[step]
            step += 1
            miss = weights[row] * (miss_weights[row, 0] if len(miss_weights) else 1.0)
            click = weights[row] if labels[row] else 0.0
            if labels[row]:  # a late click's row was counted as a miss, which is taken back
                miss = -miss if labels[row] == LATE_CLICK else 0.0
            for place in range(length):
                bucket = buckets_of_rows[row, place]
                if bucket < 0:
                    break
                for cell in (np.int64(bucket), np.int64(_ALL)):
                    states[code, cell, 0] = max(states[code, cell, 0] + miss, 0.0)
                    states[code, cell, 1] += click
            if states[code, _ALL, 0] + states[code, _ALL, 1] > _LARGEST_COUNT:
                states[code, :_TIME] /= 2
            states[code, _TIME, 0] = max(states[code, _TIME, 0], times[row] / SECOND)
        if is_past_the_end:
            break
        if buckets_of_questions[question, 0] < 0:
            continue

        code = asked[question]
        item_clicks = states[code, _ALL, 1]
        item_rate = (item_clicks + _PRIOR_ROWS * click_rate) / (
            states[code, _ALL, 0] + item_clicks + _PRIOR_ROWS
        )
        all_misses = 0.0
        all_clicks = 0.0
        total = 0.0
        greatest = -math.inf
        least = math.inf
        count = 0
        while count < length and buckets_of_questions[question, count] >= 0:
            misses = states[code, buckets_of_questions[question, count], 0]
            clicks = states[code, buckets_of_questions[question, count], 1]
            lift = _lift(misses, clicks, item_rate)
            if not count:
                answers[question, 0] = lift
                answers[question, 1] = math.log1p(misses + clicks)
            all_misses += misses
            all_clicks += clicks
            total += lift
            greatest = max(greatest, lift)
            least = min(least, lift)
            count += 1
        answers[question, 2] = total / count
        answers[question, 3] = greatest
        answers[question, 4] = least
        answers[question, 5] = _lift(all_misses, all_clicks, item_rate)


@compiled
def _lift(misses: float, clicks: float, rate: float) -> float:
    """Return the log-odds of some counts, smoothed towards a `rate`, less the log-odds of that rate."""
    return math.log((1 + clicks / (_PRIOR_ROWS * rate)) / (1 + misses / (_PRIOR_ROWS * (1 - rate))))
