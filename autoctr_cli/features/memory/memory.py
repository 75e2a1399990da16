"""The memory: point-in-time counts and histories, and whatever else its features keep of earlier rows.

Training, `evaluate`, `predict`, a bundle, `observe` and `update` all go through this one class.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from autoctr_cli.data.schema.keys import NO_MOMENT
from autoctr_cli.features.base import FAMILIES
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.memory.clock import WITNESSES_OF_A_PAUSE, advanced_clock
from autoctr_cli.features.memory.design import MemoryDesign, kernels
from autoctr_cli.features.memory.events import (
    BEFORE_ALL,
    LATE_CLICK,
    Events,
    MemoryValues,
    Questions,
    Sourced,
    Walk,
)
from autoctr_cli.features.memory.recent import Recent
from autoctr_cli.features.memory.table import Table
from autoctr_cli.features.memory.walking import answers_before, answers_of, states_after, walk_features

_WAITING_ROWS = 4096  # once this many pending rows are old enough, they are worth a pass over the tables
_QUICK_ROWS = 20_000  # this few recent rows can be walked through again for every late row


class _Index(NamedTuple):
    """What one feature needs for a look-up, as far as it does not depend on the questions."""

    feature: Feature
    search: tuple[np.ndarray, ...]  # the arguments of `kernels.prepare_walk` from `key_columns` on
    labels: np.ndarray  # with `weights`, the feature's `outcomes` of the pending rows
    weights: np.ndarray
    source: Feature | None
    sourced_rows: np.ndarray | None  # `Sourced.rows` of the pending rows


@dataclass(frozen=True, eq=False)
class Memory:
    """The states of a design's features. It never changes, so threads can share it, and a failure loses none.

    A row is first *pending*: some questions may not see it yet, so each look-up walks through the pending
    rows that concern it. Once every later question will see the row, it is *settled* into the `tables`.

    A feature that needs no outcome may see further among the pending rows, by the design's `head_start`.

    A frozen memory that comes from a fit holds the held-out rows too. Until it takes in further rows it keeps
    `training_only`, from which it answers about the rows of the fit, so that none sees its own label.

    Example::

        memory = Memory.empty(design).observe(labelled_events)
        numbers, ids = memory.look_up(new_events.values, new_events.times)
    """

    design: MemoryDesign
    tables: tuple[Table, ...]  # one for each of `design.all_features`
    pending: Events  # in order of time
    recent: Recent
    settled: int = BEFORE_ALL  # the time of the newest row in the tables
    newest: int = BEFORE_ALL  # the time up to which it is complete. A row that is far ahead waits beyond it
    training_only: "Memory | None" = None

    @classmethod
    def empty(cls, design: MemoryDesign) -> "Memory":
        """Return a memory that has seen no row."""
        no_hashes = np.empty(0, np.uint64)
        tables = tuple(Table(no_hashes, feature.empty_states()) for feature in design.all_features)
        return cls(design, tables, design.no_events(), Recent(design.no_events(), tables))

    def narrowed(self, design: MemoryDesign) -> "Memory":
        """Return the memory with only the states and the cells of a design that has some of its features."""
        kept = [self.design.all_features.index(feature) for feature in design.all_features]
        narrow = functools.partial(self.design.inputs.narrowed, fewer=design.inputs)
        return replace(
            self,
            design=design,
            tables=tuple(self.tables[number] for number in kept),
            pending=narrow(self.pending),
            recent=Recent(narrow(self.recent.rows), tuple(self.recent.before[number] for number in kept)),
            training_only=self.training_only and self.training_only.narrowed(design),
        )

    def horizons(self, times: np.ndarray) -> np.ndarray:
        """Return the time up to which rows of these times see. A row without a time sees up to `newest`."""
        if self.design.lag is None:
            return self._frozen_horizons(times)
        horizons = times - self.design.lag
        horizons[times == NO_MOMENT] = self.newest
        return horizons

    def last_seen(self, horizons: np.ndarray) -> np.ndarray:
        """Return the time of the newest row that a question with each of these horizons sees."""
        pending = self.pending.times
        if not len(pending):
            return np.full(len(horizons), self.settled)
        seen = pending.searchsorted(horizons, "right")
        return np.maximum(np.where(seen > 0, pending[seen - 1], BEFORE_ALL), self.settled)

    def precedes(self, times: Any) -> Any:
        """Tell which rows of these times would see rows that are too new for them, perhaps themselves."""
        if self.design.lag is None:
            can_tell = bool(self.design.time) and self.design.has_state
            return (times <= (self.training_only or self).newest) & can_tell
        return times - self.design.lag < self.settled

    def look_up(self, values: np.ndarray, times: np.ndarray) -> MemoryValues:
        """Return the features of rows with these `Events.values` and times, from what each row may see."""
        values = np.ascontiguousarray(values)
        answers = self.look_up_until(values, times, self.horizons(times))
        if not (self._caught_up or self.design.head_start):
            return answers
        undated = times == NO_MOMENT
        # Rows without a time are asked again by themselves, also if they have shared the others' head start.
        if undated.any() and (self._caught_up or not undated.all()):
            horizons = np.full(undated.sum(), self.newest)
            latest = (self._caught_up or self).look_up_until(values[undated], times[undated], horizons)
            for array, newer in zip(answers, latest, strict=True):
                array[undated] = newer
        return answers

    def look_up_until(self, values: np.ndarray, times: np.ndarray, horizons: np.ndarray) -> MemoryValues:
        """Return what `look_up` does, where each row sees the rows up to the horizon that is given for it."""
        if len(horizons) > 1 and (horizons[1:] < horizons[:-1]).any():
            order = np.argsort(horizons, kind="stable")
            return self.look_up_until(values[order], times[order], horizons[order]).take(np.argsort(order))
        if self.training_only and (cut := horizons.searchsorted(BEFORE_ALL, "right")):
            end_of_training = np.full(cut, self.training_only.newest)
            of_the_fit = self.training_only.look_up_until(values[:cut], times[:cut], end_of_training)
            later = self.look_up_until(values[cut:], times[cut:], horizons[cut:])
            return MemoryValues(*map(np.concatenate, zip(of_the_fit, later, strict=True)))
        questions = Questions(values, times, horizons, self._moments(horizons))
        sooner = self._with_head_start(questions)
        inputs = self.design.inputs
        prepare_walk = kernels().prepare_walk
        answers = []
        of_sources: dict[Feature | None, np.ndarray] = {}
        # A design lists its sources last, and their answers are needed first.
        for feature, search, labels, weights, source, sourced_rows in reversed(self._indexes):
            asking = questions if feature.needs_outcomes else sooner
            states, positions, codes, asked = prepare_walk(values, asking.horizons, *search)
            sourced = None if sourced_rows is None else Sourced(sourced_rows, of_sources[source])
            walk = Walk(inputs, self.pending, labels, weights, positions, codes, asking, asked, sourced)
            answers.append(feature.walk(states, walk))
            if len(answers) <= len(self.design.sources):
                of_sources[feature] = answers[-1]
        return self.design.gathered(answers[::-1])

    def rehearse(self, rows: Events) -> None:
        """Take users' own features through labelled rows on copies of their states, to raise any error now.

        A pending row reaches a feature only at a later look-up. If a user's code failed on it then, it would
        fail at every look-up of that key, so such a row has to be refused before it is taken in.
        """
        design = self.design
        own_features = [feature for feature in design.added if feature.family() not in FAMILIES]
        if own_features:
            own = design.holding(own_features)
            tables = [self.tables[design.all_features.index(feature)] for feature in own.all_features]
            states_after(
                own, tables, design.inputs.narrowed(rows, own.inputs).as_they_became_known().in_order()
            )

    def observe(self, rows: Events) -> "Memory":
        """Return the memory with these labelled rows, which may come in any order."""
        rows = rows.as_they_became_known()
        memory = self.with_pending(rows)
        if memory.pending.times.searchsorted(memory._seen_by_all, "right") > _WAITING_ROWS:
            return memory.settle()
        if len(memory.recent.rows.times) <= _QUICK_ROWS and memory._has_late(rows):
            return memory.settle(memory.settled)
        return memory

    def with_pending(self, rows: Events) -> "Memory":
        """Return the memory with these labelled rows among the pending ones, and its clock moved on."""
        pending = Events.join([self.pending, rows.as_they_became_known()]).in_order()
        # `observe` does not compute these, and a late click must equal its row however that came.
        pending.values[:, self.design.inputs.of_states.width :] = 0
        newest = advanced_clock(self.design, self.newest, pending)
        return replace(self, pending=pending, newest=newest, training_only=None)

    def settle(self, until: int | None = None) -> "Memory":
        """Move the rows up to a time into the tables: by default, those that every later row sees."""
        ripe, rest = self._split(self._seen_by_all if until is None else until)
        if not len(ripe.times):
            return self
        design = self.design
        recent = self.recent.with_rows(design, self.tables, ripe) if design.time else self.recent
        if self._has_late(ripe):
            changed = states_after(design, recent.before, recent.rows)
        else:
            changed = states_after(design, self.tables, ripe)
        tables = tuple(map(self._updated, design.all_features, self.tables, changed))
        settled = max(int(ripe.times[-1]), self.settled)
        return replace(self, tables=tables, pending=rest, recent=recent.trimmed(design), settled=settled)

    def advance(
        self,
        tables: list[Table],
        values: np.ndarray,
        times: np.ndarray,
        horizons: np.ndarray,
        outages: np.ndarray | int = 0,
    ) -> tuple["Memory", MemoryValues]:
        """Settle up to the last of these ascending horizons, and look the rows' features up on the way.

        This is for a pass in order of time, so it keeps no recent rows. `tables` stand for its own, and are
        replaced one by one, so that the pass never holds them all twice. A question that has an outage
        is answered as if that much time had passed since its horizon, without a row.
        """
        questions = Questions(values, times, horizons, self._moments(horizons, outages))
        sooner = self._answers_with_head_start(tables, questions, outages)
        memory, answers = self._advance_until(min(int(horizons[-1]), self.newest), tables, questions)
        return memory, self.design.gathered([sooner.get(*numbered) for numbered in enumerate(answers)])

    def after_pass(self, tables: list[Table]) -> "Memory":
        """End a pass of `advance`: settle what every later row sees, and make the `tables` its own."""
        memory, _ = self._advance_until(self._seen_by_all, tables, Questions.none(self.pending))
        return replace(memory, tables=tuple(tables))

    def _with_head_start(self, questions: Questions, outages: np.ndarray | int = 0) -> Questions:
        """Return the questions for the features that need no outcome. Rows without a time see all anyway."""
        if not self.design.head_start or (questions.times == NO_MOMENT).all():
            return questions
        horizons = questions.horizons + self.design.head_start
        return questions._replace(horizons=horizons, moments=self._moments(horizons, outages))

    def _answers_with_head_start(
        self, tables: list[Table], questions: Questions, outages: np.ndarray | int
    ) -> dict[int, np.ndarray]:
        """Return the answers of the features with a head start by their positions, and settle no row."""
        if not self.design.head_start:
            return {}
        questions = self._with_head_start(questions, outages)
        shown, _ = self._split(min(int(questions.horizons[-1]), self.newest))
        return {
            number: answers_of(feature, self.design.inputs, tables[number], shown, questions)
            for number, feature in enumerate(self.design.all_features)
            if not feature.needs_outcomes
        }

    def _advance_until(
        self, until: int, tables: list[Table], questions: Questions
    ) -> tuple["Memory", Sequence[np.ndarray]]:
        ripe, rest = self._split(until)
        answers = []
        for number, (changed, answer) in enumerate(walk_features(self.design, tables, ripe, questions)):
            tables[number] = self._updated(self.design.all_features[number], tables[number], changed)
            answers.append(answer)
        settled = int(ripe.times.max(initial=self.settled))
        recent = Memory.empty(self.design).recent
        return replace(self, pending=rest, recent=recent, settled=settled), answers

    @functools.cached_property
    def _caught_up(self) -> "Memory | None":
        """The memory for rows without a time. In it, the rows beyond the clock count as of the clock.

        Rows are left out while so few are waiting that they may well be mistakes. The delayed clicks on
        earlier rows always count. It is None if that leaves nothing to catch up with.
        """
        if not len(self.pending.times) or self.pending.times[-1] <= self.newest:
            return None
        current, waiting = self._split(self.newest)
        if np.count_nonzero(~waiting.is_delayed) < WITNESSES_OF_A_PAUSE:
            waiting = waiting.take(waiting.filled("shown_at") <= self.newest)
        if not len(waiting.times):
            return None
        waiting = waiting._replace(times=waiting.times.clip(max=self.newest))
        if waiting.shown_at is not None:
            waiting = waiting._replace(shown_at=waiting.shown_at.clip(max=self.newest))
        return replace(self, pending=Events.join([current, waiting]))

    @property
    def _seen_by_all(self) -> int:
        """The time up to which every row that is still to come sees."""
        return self.newest - (self.design.lag or 0)

    def _moments(self, horizons: np.ndarray, outages: np.ndarray | int = 0) -> np.ndarray:
        """Return the time up to which each question's counts decay.

        They stop ageing after the longest outage that training simulated, so that a model is never given a
        state that it has not seen.
        """
        moments = horizons + outages
        longest = self.design.longest_outage
        if not longest or moments.max(initial=BEFORE_ALL) <= self.settled + longest:
            return moments
        return np.minimum(moments, self.last_seen(horizons) + longest)

    def _has_late(self, rows: Events) -> bool:
        """Tell whether some of the rows belong before, or add a click to, a row that is in the tables."""
        adds_click = (rows.labels == LATE_CLICK).any(1)
        late = (rows.times < self.settled) | (adds_click & (rows.times == self.settled))
        return bool(self.design.time and late.any())

    def _frozen_horizons(self, times: np.ndarray) -> np.ndarray:
        """Return `newest` for every row, or the time of the last waiting row beyond that which is older.

        A row of the fit gets BEFORE_ALL instead, which sends it to `training_only`.
        """
        first_waiting = self.pending.times.searchsorted(self.newest, "right")
        waiting = self.pending.times[first_waiting:]
        horizons = np.full(len(times), self.newest)
        of_the_fit = times <= self.newest
        if len(waiting):
            dated = np.where(times == NO_MOMENT, self.newest, times)
            horizons = np.append(self.newest, waiting)[waiting.searchsorted(dated)]
            of_the_fit |= np.isin(times, self.pending.filled("shown_at")[first_waiting:])
        if self.training_only:
            horizons[of_the_fit] = BEFORE_ALL
        return horizons

    @functools.cached_property
    def _indexes(self) -> list[_Index]:
        inputs = self.design.inputs
        values = np.ascontiguousarray(self.pending.values)
        indexes = []
        for feature, table in zip(self.design.all_features, self.tables, strict=True):
            key_columns = inputs.positions(feature.reads().key)
            hashes = kernels().hash_keys(values, key_columns)
            if not feature.has_state:  # it has no use for the pending rows
                hashes = hashes[:0]
            search = (key_columns, *table, hashes, kernels().chains(hashes), self.pending.times)
            source = feature.source_feature()
            sourced_rows = None
            if source:
                source_table = self.tables[self.design.all_features.index(source)]
                sourced_rows = answers_before(source, inputs, source_table, self.pending)
            indexes.append(_Index(feature, search, *feature.outcomes(self.pending), source, sourced_rows))
        return indexes

    def _split(self, until: int) -> tuple[Events, Events]:
        """Return the pending rows up to a time, and those after it."""
        cut = self.pending.times.searchsorted(until, "right")
        return self.pending.take(slice(cut)), self.pending.take(slice(cut, None))

    def _updated(self, feature: Feature, table: Table, changed: Table) -> Table:
        if not feature.has_state:
            return table
        most_values = min(self.design.max_values, feature.most_values or self.design.max_values)
        return table.updated(changed, (most_values, feature.freshness))
