"""What a model knows of earlier rows. Training, `evaluate`, `predict` and `observe` all go through this."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from autoctr_cli.data.schema.keys import NO_MOMENT
from autoctr_cli.features.memory.clock import BEFORE_ALL, WITNESSES_OF_A_PAUSE, advanced_clock
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.design import kernels as _kernels
from autoctr_cli.features.memory.events import LATE_CLICK, Events
from autoctr_cli.features.memory.recent import Recent
from autoctr_cli.features.memory.table import Table
from autoctr_cli.features.memory.walking import states_after, walk

_WAITING_ROWS = 4096  # old enough ones, after which they are worth a pass over the tables
_QUICK_ROWS = 20_000  # so few recent rows can be walked through again for every late row


class Recalled(NamedTuple):
    """What some rows see."""

    numbers: np.ndarray  # float32 [rows, features]
    ids: np.ndarray  # int32 [rows, history slots]

    def take(self, positions: np.ndarray) -> "Recalled":
        return Recalled(*(array.take(positions, 0) for array in self))


@dataclass(frozen=True, eq=False)
class Memory:
    """A value that never changes, so threads can share it, and a failed update loses nothing.

    Rows that are too new for some question to see wait in `pending`. Each question replays what it may see.

    A frozen memory that comes from a fit holds the held-out rows too. Until it takes in further rows it keeps
    `training_only`, from which it answers about the rows of the fit, so that none sees its own label.
    """

    design: MemoryDesign
    tables: tuple[Table, ...]  # as the design lists them
    pending: Events  # in order of time
    recent: Recent
    settled: int = BEFORE_ALL  # the time of the newest row in the tables
    newest: int = BEFORE_ALL  # the time up to which it is complete. A row that is far ahead waits beyond it
    training_only: "Memory | None" = None

    @classmethod
    def empty(cls, design: MemoryDesign) -> "Memory":
        hashes = np.empty(0, np.uint64)
        tables = [Table(hashes, np.empty((0, _kernels().SUMS + 2 * design.sums)))] * len(design.counted)
        if histories := design.histories:
            tables.append(
                Table(hashes, np.empty((0, 2, histories.length, 1 + len(histories.columns)), np.int64))
            )
        return cls(design, tuple(tables), Events.none(design), Recent(Events.none(design), tuple(tables)))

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
        """Which rows of these times would see rows that are too new for them, perhaps themselves."""
        if self.design.lag is None:
            return (times <= (self.training_only or self).newest) & bool(self.design.time)
        return times - self.design.lag < self.settled

    def recall(self, rows: Events, horizons: np.ndarray | None = None) -> Recalled:
        asked = np.ascontiguousarray(rows.values)
        return self.look_up(asked, rows.times) if horizons is None else self.answer(asked, horizons)

    def look_up(self, asked: np.ndarray, times: np.ndarray) -> Recalled:
        """Return what rows of these values and times see."""
        recalled = self.answer(asked, self.horizons(times))
        if self._caught_up and (undated := times == NO_MOMENT).any():
            latest = self._caught_up.answer(asked[undated], np.full(undated.sum(), self.newest))
            for array, newer in zip(recalled, latest, strict=True):
                array[undated] = newer
        return recalled

    def answer(self, asked: np.ndarray, horizons: np.ndarray) -> Recalled:
        """`recall` of these values. It makes one call for a key, and no pass over the pending rows."""
        if len(horizons) > 1 and (horizons[1:] < horizons[:-1]).any():
            order = np.argsort(horizons, kind="stable")
            return self.answer(asked[order], horizons[order]).take(np.argsort(order))
        if self.training_only and (cut := horizons.searchsorted(BEFORE_ALL, "right")):
            of_the_fit = self.training_only.answer(asked[:cut], np.full(cut, self.training_only.newest))
            later = self.answer(asked[cut:], horizons[cut:])
            return Recalled(*map(np.concatenate, zip(of_the_fit, later, strict=True)))
        design, kernels, count = self.design, _kernels(), len(asked)
        moments = self._moments(horizons)
        sums = np.empty((len(design.counted), count, design.tallies), np.float32)
        for number in range(len(sums)):
            kernels.recall_sums(asked, horizons, moments, sums[number], *self._lookups[number])
        ids = np.empty((count, design.history_slots), np.int32)
        if histories := design.histories:
            out = ids.reshape(count, 2, len(histories.columns) + 1, histories.length)
            kernels.recall_history(asked, horizons, moments, out, *self._lookups[-1])
        return Recalled(design.standardised(design.features(sums.swapaxes(0, 1))), ids)

    def observe(self, rows: Events) -> "Memory":
        """Return the memory with these labelled rows, which may come in any order."""
        memory = self.with_pending(rows)
        if memory.pending.times.searchsorted(memory._seen_by_all, "right") > _WAITING_ROWS:
            return memory.settle()
        if len(memory.recent.rows.times) <= _QUICK_ROWS and memory._has_late(rows):
            return memory.settle(memory.settled)
        return memory

    def with_pending(self, rows: Events) -> "Memory":
        pending = Events.join([self.pending, rows]).in_order()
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
        tables = tuple(map(self._updated, self.tables, changed))
        settled = max(int(ripe.times[-1]), self.settled)
        return replace(self, tables=tables, pending=rest, recent=recent.trimmed(design), settled=settled)

    def advance(
        self, tables: list[Table], asked: np.ndarray, horizons: np.ndarray, outages: np.ndarray | int = 0
    ) -> tuple["Memory", Recalled]:
        """Settle up to the last of these rising horizons, and `recall` the `asked` values on the way.

        This is for a pass in order of time, so it keeps no recent rows. `tables` stand for its own, and are
        replaced one by one, so that the pass never holds them all twice. A question that has an outage
        is answered as if that much time had passed since its horizon, without a row.
        """
        ripe, rest = self._split(min(int(horizons[-1]), self.newest))
        moments = self._moments(horizons, outages)
        answers = []
        for number, (changed, out) in enumerate(walk(self.design, tables, ripe, asked, horizons, moments)):
            tables[number] = self._updated(tables[number], changed)
            answers.append(out)
        settled = int(ripe.times.max(initial=self.settled))
        recent = Memory.empty(self.design).recent
        return replace(self, pending=rest, recent=recent, settled=settled), self._recalled(answers)

    def after_pass(self, tables: list[Table]) -> "Memory":
        """End a pass of `advance`: settle what every later row sees, and make the `tables` its own."""
        memory, _ = self.advance(tables, self.pending.values[:0], np.array([self._seen_by_all]))
        return replace(memory, tables=tuple(tables))

    @functools.cached_property
    def _caught_up(self) -> "Memory | None":
        """The memory for rows without a time. In it, the rows beyond the clock count as of the clock.

        It is None while so few are waiting that they may well be mistakes.
        """
        times = self.pending.times
        if len(times) - times.searchsorted(self.newest, "right") < WITNESSES_OF_A_PAUSE:
            return None
        return replace(self, pending=self.pending._replace(times=times.clip(max=self.newest)))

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
        """Whether some of the rows belong before, or add a click to, a row that is in the tables."""
        adds_click = (rows.labels == LATE_CLICK).any(1)
        late = (rows.times < self.settled) | (adds_click & (rows.times == self.settled))
        return bool(self.design.time and late.any())

    def _frozen_horizons(self, times: np.ndarray) -> np.ndarray:
        """Every row sees up to `newest`, and also the rows waiting beyond that which are older than it."""
        waiting = self.pending.times[self.pending.times.searchsorted(self.newest, "right") :]
        horizons = np.full(len(times), self.newest)
        of_the_fit = times <= self.newest
        if len(waiting):
            dated = np.where(times == NO_MOMENT, self.newest, times)
            horizons = np.append(self.newest, waiting)[waiting.searchsorted(dated)]
            of_the_fit |= np.isin(times, waiting)
        if self.training_only:
            horizons[of_the_fit] = BEFORE_ALL
        return horizons

    @functools.cached_property
    def _lookups(self) -> list[tuple[np.ndarray, ...]]:
        """For each table, the arguments of its kernel that no question changes."""
        design, pending, kernels = self.design, self.pending, _kernels()
        lookups: list[tuple[np.ndarray, ...]] = []
        own: tuple[np.ndarray, ...]
        outcomes = [pending.outcomes(label) for label in range(len(design.rates))]
        decays = np.array(design.half_lives, float), np.array(design.latest_rows, float)
        for (key, label), table in zip(design.tables, self.tables, strict=True):
            columns = np.array([design.hashed.index(name) for name in key], np.int64)
            hashes = kernels.combine(np.ascontiguousarray(pending.values), columns)
            if table.states.ndim == 2:
                own = *outcomes[label], *decays
            else:
                own = *pending.history_outcomes(), np.ascontiguousarray(pending.items)
            lookups.append((columns, *table, hashes, kernels.chains(hashes), pending.times, *own))
        return lookups

    def _recalled(self, answers: Sequence[np.ndarray]) -> Recalled:
        design, count = self.design, len(answers[0])
        labels = len(design.rates)
        keys = (answers[start : start + labels] for start in range(0, len(design.counted), labels))
        numbers = np.hstack([design.features(np.stack(each, 1)) for each in keys])
        ids = answers[-1] if design.histories else np.empty(0, np.int32)
        return Recalled(design.standardised(numbers), ids.reshape(count, design.history_slots))

    def _split(self, until: int) -> tuple[Events, Events]:
        cut = self.pending.times.searchsorted(until, "right")
        return self.pending.take(slice(cut)), self.pending.take(slice(cut, None))

    def _updated(self, table: Table, changed: Table) -> Table:
        return table.updated(changed, (self.design.max_values, self._freshness))

    def _freshness(self, states: np.ndarray) -> np.ndarray:
        """The time of each value's last row. Without time, the rarest values count as the stalest."""
        if states.ndim > 2:
            return np.where(states[:, :, 0, 1] > 0, states[:, :, 0, 0], BEFORE_ALL).max(1)
        return states[:, _kernels().LAST_ROW if self.design.time else _kernels().SUMS]
