"""Rates: the rows, clicks and click rates of a key's value, over all time and lately."""

import functools
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field

from autoctr_cli.core.checked import Checked, Natural, Positive
from autoctr_cli.core.compiled import compiled
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.base import Reads
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.layout import Column, NumberColumn
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import LATE_CLICK, Events, Walk
from autoctr_cli.features.schema import Key, Schema, key_name
from autoctr_cli.features.smoothing import prior_counts, smoothed_odds

if TYPE_CHECKING:
    from autoctr_cli.features.sample import Sample

_HALF_LIFE_SHARES = (1 / 500, 1 / 15)  # of `MemoryDesign.time_scale`
_LATEST_ROWS = (3.0, 20.0)
_SPANS_SINCE_NEVER = 10  # what has never happened counts as this many spans old
_MAX_COLUMNS = 24  # that are proposed as keys

# A state is float64. It begins with two times and the rows and clicks of the last row's time, which join the
# sums over the latest rows only when that time has passed. Pairs of rows and clicks follow from _SUMS on:
# one over all time, one for each half-life, and one for each number of latest rows.
_LAST_ROW = 0
_LAST_CLICK = 1
_OPEN = 2
_SUMS = 4

_NO_MISS_WEIGHTS = np.empty((0, 1), np.float32)  # the compiled loop takes this for None


@dataclass(frozen=True)
class KeyRates(Checked, Feature):
    """The logarithms of a value's counts, of its smoothed odds, and of the time since its last row and click.

    Counts and odds are taken over all time and with each half-life. Odds are also taken over about the
    `latest_rows`, where a row's weight falls to 1/e after that many further rows of its value. In a log
    without a time, `span` is 0 and there are only the three numbers over all rows.

    A non-click counts by its `Events.miss_weights`. A late click is counted as of its row's time, except that
    among the latest rows it joins those of the value's last time, since the others are not kept apart.

    >>> [column.name for column in KeyRates(("user",), click_rate=0.1).columns()]
    ['user: rows, all time', 'user: clicks, all time', 'user: rate, all time']
    """

    key: Key
    click_rate: Annotated[float, Field(gt=0, lt=1)] = 0.5  # towards which the odds are smoothed
    label: Natural = 0  # the position of the label whose clicks it counts
    half_lives: tuple[Positive, ...] = ()  # in microseconds, ascending
    latest_rows: tuple[Positive, ...] = ()
    span: Natural = 0  # the memory's `time_scale` in microseconds

    @classmethod
    def usual(cls, key: Key, click_rate: float, span: int, label: int = 0) -> Self:
        """Return the rates of a key, with half-lives that suit a time scale of `span` microseconds."""
        if not span:
            return cls(key, click_rate, label)
        half_lives = tuple(share * span for share in _HALF_LIFE_SHARES)
        return cls(key, click_rate, label, half_lives, _LATEST_ROWS, span)

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Propose columns and pairs, and for a live memory also the rate of all rows, which follows drift."""
        keys = schema.keys(_key_columns(schema))
        if schema.has_requests:
            keys[:0] = _item_by_user_attributes(schema)
        if schema.lag is not None:
            keys.insert(0, ())
        time_scale = round((schema.pace.time_scale or schema.span) * SECOND)
        return [cls.usual(key, schema.click_rate, time_scale) for key in keys]

    def refinements(self, schema: Schema) -> Iterable[Self]:
        return [replace(self, key=key) for key in schema.longer_keys(self.key, _key_columns(schema))]

    @property
    def half_life_shares(self) -> tuple[float, ...]:
        """The half-lives as shares of `span`, by which a `FeatureSet` names them for any data set."""
        return tuple(float(f"{half_life / self.span:.9g}") for half_life in self.half_lives)

    def reads(self) -> Reads:
        return Reads(key=self.key, label=self.label)

    def describe(self) -> str:
        return f"past clicks by {key_name(self.key)}"

    def explain(self) -> str:
        rows = f"rows with the same {' and '.join(self.key)}" if self.key else "rows of any kind"
        others = "earlier" if self.span else "other"
        return f"How many {others} {rows} there were, and how often they were clicked."

    def identity(self) -> Hashable:
        return KeyRates, frozenset(self.key)

    def columns(self) -> tuple[Column, ...]:
        return self._columns

    def sample_values(self, sample: "Sample") -> np.ndarray:
        """Return the rates alone. Counts and ages grow with the date, so they would seem to explain drift."""
        return sample.from_memory(self)[:, [column.is_rate for column in self._columns]]

    def empty_states(self) -> np.ndarray:
        return np.empty((0, _SUMS + 2 * (1 + len(self.half_lives) + len(self.latest_rows))))

    def freshness(self, states: np.ndarray) -> np.ndarray:
        """Return the time of each value's last row, or without a time its number of rows."""
        return states[:, _LAST_ROW if self.span else _SUMS]

    def outcomes(self, rows: Events) -> tuple[np.ndarray, np.ndarray]:
        return rows.outcomes(self.label)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        answers = np.empty((len(walk.asked), len(self._columns)), np.float32)
        rows = walk.rows
        _walk(
            states,
            walk.positions,
            walk.codes,
            rows.times,
            rows.filled("shown_at"),
            walk.labels,
            walk.weights,
            _NO_MISS_WEIGHTS if rows.miss_weights is None else rows.miss_weights,
            self.label,
            walk.asked,
            walk.questions.horizons,
            walk.questions.moments,
            *self._constants,
            answers,
        )
        return np.log(answers, out=answers)

    @functools.cached_property
    def _columns(self) -> tuple[NumberColumn, ...]:
        decays = ["all time", *(f"half-life {half_life / SECOND:.9g}s" for half_life in self.half_lives)]
        latest = [f"latest {rows:g} rows" for rows in self.latest_rows]
        names = [f"{quantity}, {decay}" for decay in decays for quantity in ("rows", "clicks")]
        names += [f"rate, {window}" for window in (*decays, *latest)]
        if self.span:
            names += ["time since a row", "time since a click"]
        prefix = f"{key_name(self.key)}, label {self.label}" if self.label else key_name(self.key)
        owner = self.key[0] if self.key else ""
        return tuple(
            NumberColumn(f"{prefix}: {name}", self.describe(), owner, is_rate=name.startswith("rate"))
            for name in names
        )

    @functools.cached_property
    def _constants(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The arguments of `_walk` from `decays` to `longest_age`."""
        decays = -math.log(2) / np.array(self.half_lives, np.float64)
        prior = np.array(prior_counts(self.click_rate), np.float32)
        return decays, np.array(self.latest_rows, np.float64), prior, _SPANS_SINCE_NEVER * self.span / SECOND


def rates_in(design: MemoryDesign | None) -> list[KeyRates]:
    """Return a memory's features of this family: each key's, label by label."""
    return [feature for feature in design.features if isinstance(feature, KeyRates)] if design else []


def rates_of(keys: Sequence[Key], design: MemoryDesign) -> list[KeyRates]:
    """Return the usual rates of these keys for each of a memory's labels."""
    labels = list(enumerate(design.click_rates))
    return [KeyRates.usual(key, rate, design.time_scale, label) for key in keys for label, rate in labels]


def _key_columns(schema: Schema) -> list[str]:
    """Return the columns to make keys of. What only describes a user adds little to the user's own rows."""
    named = [name for name in (schema.user, schema.item) if name in schema.ranking]
    others = [
        name
        for name in schema.ranking
        if name in (*schema.categories, *schema.lists) and not schema.describes(name, schema.user)
    ]
    return list(dict.fromkeys([*named, *others]))[:_MAX_COLUMNS]


def _item_by_user_attributes(schema: Schema) -> list[Key]:
    """Pair the item with each column that describes the user, as an article is paired with a region.

    Such a column is the same in all the rows of a request, and orders them only by which items it favours.
    """
    item = schema.item
    if item is None or item not in schema.ranking:
        return []
    attributes = [name for name in schema.categories if schema.describes(name, schema.user)]
    return [schema.key((item, name)) for name in attributes[:_MAX_COLUMNS] if name != item]


_smoothed_odds = compiled(smoothed_odds)


@compiled
def _walk(
    states: np.ndarray,
    positions: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray,
    shown_at: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    miss_weights: np.ndarray,
    label: int,
    asked: np.ndarray,
    horizons: np.ndarray,
    moments: np.ndarray,
    decays: np.ndarray,
    latest_rows: np.ndarray,
    prior: np.ndarray,
    longest_age: float,
    answers: np.ndarray,
) -> None:
    """Add a `Walk`'s rows to `states`, and write each question's columns, before their logarithm.

    `decays` has -ln(2) / half-life for each half-life. The result does not depend on the order of rows that
    have the same time. It is one function because a call with arrays costs more than a row's arithmetic.
    """
    decayed_start = _SUMS + 2
    latest_start = decayed_start + 2 * len(decays)
    counts = 2 + 2 * len(decays)
    windows = 1 + len(decays) + len(latest_rows)
    sums = np.empty(2 * windows, np.float32)
    step = 0
    for question in range(len(asked) + 1):
        is_past_the_end = question == len(asked)
        while step < len(codes) and (is_past_the_end or times[positions[step]] <= horizons[question]):
            row = positions[step]
            code = codes[step]
            step += 1
            time = float(shown_at[row])
            weight = float(weights[row])
            click = weight * (labels[row] > 0)
            is_known = states[code, _SUMS] > 0
            if weight == 0 or (labels[row] == LATE_CLICK and not is_known):
                continue
            miss = weight * miss_weights[row, label] if len(miss_weights) else weight
            if labels[row] == 0:
                weight = miss
            elif labels[row] == LATE_CLICK:  # its row is counted as a miss, and is no newer than the last one
                time = min(time, states[code, _LAST_ROW])
                weight -= miss
            passed = time - states[code, _LAST_ROW] if is_known else 0.0
            if passed > 0:  # the rows of the last time now join the latest rows, all together
                for window in range(len(latest_rows)):
                    kept, share = _latest_shares(states[code, _OPEN], latest_rows[window])
                    for part in range(2):
                        cell = latest_start + 2 * window + part
                        states[code, cell] = kept * states[code, cell] + share * states[code, _OPEN + part]
                states[code, _OPEN] = 0
                states[code, _OPEN + 1] = 0
            for window in range(len(decays)):
                cell = decayed_start + 2 * window
                factor = math.exp(decays[window] * abs(passed))
                kept = factor if passed > 0 else 1.0
                share = 1.0 if passed > 0 else factor  # a late row arrives decayed
                states[code, cell] = kept * states[code, cell] + share * weight
                states[code, cell + 1] = kept * states[code, cell + 1] + share * click
            if passed >= 0:
                states[code, _LAST_ROW] = time
            if click > 0 and (states[code, _SUMS + 1] == 0 or time > states[code, _LAST_CLICK]):
                states[code, _LAST_CLICK] = time
            if passed >= 0 or labels[row] != LATE_CLICK:  # or else its miss has left the open rows
                states[code, _OPEN] += weight
            states[code, _OPEN + 1] += click
            states[code, _SUMS] += weight
            states[code, _SUMS + 1] += click
            if weight < 0:  # the miss that was taken back may have been forgotten, or counted in another slot
                for cell in range(_SUMS, latest_start, 2):
                    states[code, cell] = max(states[code, cell], states[code, cell + 1])
                if passed == 0:
                    states[code, _OPEN] = max(states[code, _OPEN], click)
        if is_past_the_end:
            break

        # The question's rows and clicks in each window, as of its moment.
        code = asked[question]
        moment = float(moments[question])
        age = max(moment - states[code, _LAST_ROW], 0.0)
        has_rows = states[code, _SUMS] > 0
        for cell in range(len(sums)):
            sums[cell] = states[code, _SUMS + cell] if has_rows else 0.0
        if has_rows:
            for window in range(len(decays)):
                kept = math.exp(decays[window] * age)
                for part in range(2):
                    cell = decayed_start + 2 * window + part
                    sums[cell - _SUMS] = kept * states[code, cell]
            for window in range(len(latest_rows)):
                kept, share = _latest_shares(states[code, _OPEN], latest_rows[window])
                for part in range(2):
                    cell = latest_start + 2 * window + part
                    sums[cell - _SUMS] = kept * states[code, cell] + share * states[code, _OPEN + part]

        # Its columns: the counts plus 1, the odds, and the ages in seconds plus 1.
        for cell in range(counts):
            answers[question, cell] = sums[cell] + np.float32(1)
        for window in range(windows):
            odds = _smoothed_odds(sums[2 * window], sums[2 * window + 1], prior[0], prior[1])
            answers[question, counts + window] = odds
        if longest_age:
            since_row = age / SECOND if has_rows else math.inf
            since_click = math.inf
            if states[code, _SUMS + 1] > 0:
                since_click = max(moment - states[code, _LAST_CLICK], 0.0) / SECOND
            answers[question, counts + windows] = min(since_row, longest_age) + 1
            answers[question, counts + windows + 1] = min(since_click, longest_age) + 1


@compiled
def _latest_shares(new_rows: float, window: float) -> tuple[float, float]:
    """Return the weights of the earlier sums and of `new_rows` rows of one time, among the latest rows."""
    kept = math.exp(-new_rows / window)
    return kept, (1 - kept) * window / new_rows
