"""A memory without its content: its features, its clock's rules, and how its numbers are standardised."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from autoctr_cli.core.checked import Checked, Count, Natural, Omitted, Positive, Share
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.feature import Feature, StoredFeature
from autoctr_cli.features.layout import Column, Layout, NumberColumn, SlotColumn
from autoctr_cli.features.memory.events import Events, Inputs, MemoryValues, Questions, Walk
from autoctr_cli.features.pace import Pace
from autoctr_cli.features.row_feature import RowFeature

_Rate = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class MemoryDesign(Checked):
    """What a memory keeps and whom it shows which rows. `encoder.json` stores it. Times are in microseconds.

    Example::

        MemoryDesign(features=(KeyRates(("user",), 0.1),), click_rates=(0.1,), max_values=1_000_000)
    """

    features: tuple[StoredFeature, ...]  # which every member reads, unless its `FeatureSet` picks among them
    click_rates: tuple[_Rate, ...]  # of each label in training
    max_values: Count  # the most values of one key that keep a state
    added: tuple[StoredFeature, ...] = ()  # which a member reads only if its `FeatureSet` names them
    user: str | None = None
    item: str | None = None
    time: str | None = None
    calendar: bool = True  # whether that column holds dates, and not plain numbers
    lag: Count | None = None  # how much older a row must be to be seen; None for a frozen memory
    span: Natural = 0  # of the training rows
    means: tuple[float, ...] = ()  # with `scales`, of each number on the training rows
    scales: tuple[Positive, ...] = ()
    stale_share: Share = 0.0  # of the training rows, which saw an unfed memory
    stale_after: Count = 1  # a live memory that has had no row for longer than this is reported as stale
    impression_lag: Omitted[Count] = None  # that of the features which need no outcome, if it is shorter
    pace: Omitted[Pace] = None  # of the training rows, if they have a time

    @functools.cached_property
    def all_features(self) -> tuple[Feature, ...]:
        """The features, the added ones and their `sources`. The memory has a table of states for each."""
        return (*self.features, *self.added, *self.sources)

    @functools.cached_property
    def sources(self) -> tuple[Feature, ...]:
        """The features that give no column, and whose answers others are computed from."""
        sources = (feature.source_feature() for feature in (*self.features, *self.added))
        return tuple(dict.fromkeys(source for source in sources if source))

    @functools.cached_property
    def inputs(self) -> Inputs:
        """The columns that the features read."""
        reads = [feature.reads() for feature in self.all_features]
        return Inputs(
            hashed=tuple(dict.fromkeys(name for part in reads for name in (*part.key, *part.categories))),
            numbers=tuple(dict.fromkeys(name for part in reads for name in part.numbers)),
            ids=tuple(dict.fromkeys(name for part in reads for name in part.ids)),
            readings=tuple(dict.fromkeys(reading for part in reads for reading in part.readings)),
            computed=tuple(dict.fromkeys(feature for part in reads for feature in part.computed)),
        )

    @functools.cached_property
    def columns(self) -> tuple[Column, ...]:
        """The columns that the features give. One that reads no column is grouped with the time."""
        columns = (column for feature in self.all_features for column in feature.columns())
        return tuple(
            replace(column, owner=column.owner or self.time or "")
            if isinstance(column, NumberColumn)
            else column
            for column in columns
        )

    @functools.cached_property
    def has_state(self) -> bool:
        """Whether any feature depends on earlier rows."""
        return any(feature.has_state for feature in self.all_features)

    @functools.cached_property
    def is_row_wise(self) -> bool:
        """Whether all its features come from a row's own cells, so that a model keeps no `Memory`."""
        return all(isinstance(feature, RowFeature) for feature in self.all_features)

    @property
    def longest_outage(self) -> int:
        """The longest time without feeding that training simulates, or 0 if it simulates none."""
        return self.span // 2 if self.stale_share else 0

    @property
    def time_scale(self) -> int:
        """What the rates' half-lives are shares of: the span, or less if the items change sooner."""
        seconds = self.pace.time_scale if self.pace else None
        return round(seconds * SECOND) if seconds else self.span

    @functools.cached_property
    def head_start(self) -> int:
        """How much sooner an impression is known than its outcome, or 0 if no feature can tell."""
        if not (self.lag and self.impression_lag):
            return 0
        if all(feature.needs_outcomes for feature in self.all_features):
            return 0
        return self.lag - self.impression_lag

    def holding(self, features: Sequence[Feature], added: Sequence[Feature] = ()) -> "MemoryDesign":
        """Return this design with other features, whose numbers are not standardised yet."""
        return replace(self, features=tuple(features), added=tuple(added), means=(), scales=())

    def with_only(self, added: Collection[Feature]) -> "MemoryDesign":
        """Return this design with only these of its added features, which stay standardised as they were."""
        narrow = self.holding(self.features, [feature for feature in self.added if feature in added])
        positions = self.layout.number_positions(narrow.layout.numbers)
        means = tuple(self.means[position] for position in positions)
        return replace(narrow, means=means, scales=tuple(self.scales[position] for position in positions))

    def of_rows(self, values: np.ndarray, times: np.ndarray) -> MemoryValues:
        """Return the features of rows with these `Events.values` and times, if the design `is_row_wise`."""
        nothing = self._nothing_seen
        questions = Questions(values, times, times, times)
        asked = np.zeros(len(times), np.int64)
        walk = Walk(self.inputs, nothing, *nothing.outcomes(0), asked[:0], asked[:0], questions, asked)
        return self.gathered([feature.walk(feature.empty_states(), walk) for feature in self.all_features])

    def no_events(self) -> Events:
        """Return no rows, with the types and shapes that this memory's rows have."""
        return Events.none(self.inputs, len(self.click_rates))

    def gathered(self, answers: Sequence[np.ndarray]) -> MemoryValues:
        """Put side by side what each feature's `walk` returned, and standardise the numbers."""
        rows = len(answers[0])
        answers = answers[: len(self._gives_ids)]  # those of the sources come last
        numbers = [answer for answer, is_ids in zip(answers, self._gives_ids, strict=True) if not is_ids]
        ids = [answer for answer, is_ids in zip(answers, self._gives_ids, strict=True) if is_ids]
        return MemoryValues(
            self.standardised(_side_by_side(numbers, rows, np.float32)), _side_by_side(ids, rows, np.int32)
        )

    def standardised(self, numbers: np.ndarray) -> np.ndarray:
        """Return the features' numbers [rows, columns] in standard deviations, if those are known yet."""
        if not self.means:
            return numbers
        return kernels().standardised(np.ascontiguousarray(numbers), self._moments)

    @functools.cached_property
    def layout(self) -> Layout:
        """The positions of its columns in `MemoryValues`."""
        return Layout.of(self.columns)

    @functools.cached_property
    def _gives_ids(self) -> list[bool]:
        """Whether each feature's columns are ids, and not numbers."""
        return [isinstance(feature.columns()[0], SlotColumn) for feature in (*self.features, *self.added)]

    @functools.cached_property
    def _nothing_seen(self) -> Events:
        return self.no_events()

    @functools.cached_property
    def _moments(self) -> np.ndarray:
        return np.array([self.means, self.scales], np.float32)


def _side_by_side(arrays: list[np.ndarray], rows: int, dtype: type) -> np.ndarray:
    return np.concatenate(arrays, 1, dtype=dtype) if arrays else np.empty((rows, 0), dtype)


@functools.cache
def kernels() -> Any:
    """Return the module of the memory's compiled loops. It is imported late, because numba takes long."""
    from autoctr_cli.features.memory import kernels

    return kernels
