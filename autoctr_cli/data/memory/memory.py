"""What a model knows of earlier rows. Training, `evaluate`, `predict` and `observe` all go through this."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from autoctr_cli.data.memory.design import MemoryDesign
from autoctr_cli.data.memory.design import kernels as _kernels
from autoctr_cli.data.memory.events import Events
from autoctr_cli.data.memory.table import Table
from autoctr_cli.data.schema.keys import NO_KEY, NO_MOMENT, combined

_BEFORE_ALL = -(2**62)
_WAITING_ROWS = 4096  # old enough ones, after which they are worth a pass over the tables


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
    """

    design: MemoryDesign
    tables: tuple[Table, ...]  # as the design lists them
    pending: Events  # in order of time
    settled: int = _BEFORE_ALL  # the time of the newest row in the tables
    newest: int = _BEFORE_ALL  # the time up to which it is complete

    @classmethod
    def empty(cls, design: MemoryDesign) -> "Memory":
        hashes = np.empty(0, np.uint64)
        tables = [Table(hashes, np.empty((0, _kernels().SUMS + 2 * design.sums)))] * len(design.counted)
        if histories := design.histories:
            tables.append(
                Table(hashes, np.empty((0, 2, histories.length, 1 + len(histories.columns)), np.int64))
            )
        return cls(design, tuple(tables), Events.none(design))

    def horizons(self, times: np.ndarray) -> np.ndarray:
        """The time up to which rows of these times see. A frozen memory shows all, as does a missing time."""
        if self.design.lag is None:
            return np.full(len(times), self.newest)
        found = times - self.design.lag
        found[times == NO_MOMENT] = self.newest
        return found

    def precedes(self, times: Any) -> Any:
        """Which rows of these times would see rows that are too new for them, perhaps themselves."""
        if self.design.lag is None:
            return (times <= self.newest) & bool(self.design.time)
        return times - self.design.lag < self.settled

    def recall(self, rows: Events, horizons: np.ndarray | None = None) -> Recalled:
        horizons = self.horizons(rows.times) if horizons is None else horizons
        return self.answer(np.ascontiguousarray(rows.values), horizons)

    def answer(self, asked: np.ndarray, horizons: np.ndarray) -> Recalled:
        """`recall` of these values. It makes one call for a key, and no pass over the pending rows."""
        if len(horizons) > 1 and (horizons[1:] < horizons[:-1]).any():
            order = np.argsort(horizons, kind="stable")
            return self.answer(asked[order], horizons[order]).take(np.argsort(order))
        design, kernels, count = self.design, _kernels(), len(asked)
        sums = np.empty((len(design.counted), count, design.tallies), np.float32)
        for number in range(len(sums)):
            kernels.recall_sums(asked, horizons, sums[number], *self._lookups[number])
        ids = np.empty((count, design.history_slots), np.int32)
        if histories := design.histories:
            out = ids.reshape(count, 2, len(histories.columns) + 1, histories.length)
            kernels.recall_history(asked, horizons, out, *self._lookups[-1])
        return Recalled(design.standardised(design.features(sums.swapaxes(0, 1))), ids)

    def advance(
        self, tables: list[Table], asked: np.ndarray, horizons: np.ndarray
    ) -> tuple["Memory", Recalled]:
        """`settle` up to the last of these rising horizons, and `recall` the `asked` values on the way.

        `tables` stand for its own, and are replaced one by one, so that a replay never holds them all twice.
        """
        (ripe, rest), answers = self._split(int(horizons[-1])), []
        for number, (newer, out) in enumerate(self._walk(tables, ripe, asked, horizons)):
            tables[number] = tables[number].updated(newer, self.design.max_values, self._freshness)
            answers.append(out)
        settled = int(ripe.times.max(initial=self.settled))
        return replace(self, pending=rest, settled=settled), self._recalled(answers)

    def observe(self, rows: Events) -> "Memory":
        """With these labelled rows, which may come in any order."""
        memory = self.with_pending(rows)
        until = memory.newest - (self.design.lag or 0)
        ripe = memory.pending.times.searchsorted(until, "right")
        return memory.settle(until) if ripe > _WAITING_ROWS else memory

    def with_pending(self, rows: Events) -> "Memory":
        pending = Events.join([self.pending, rows])
        pending = pending.take(np.argsort(pending.times, kind="stable"))
        return replace(self, pending=pending, newest=int(pending.times.max(initial=self.newest)))

    def settle(self, until: int | None = None, tables: list[Table] | None = None) -> "Memory":
        """Move the rows up to a time into the tables: by default, those that every later row sees."""
        until = self.newest - (self.design.lag or 0) if until is None else until
        memory, tables = self, tables or list(self.tables)
        if self.pending.times.searchsorted(until, "right"):
            memory, _ = self.advance(tables, self.pending.values[:1], np.array([until]))
        return replace(memory, tables=tuple(tables))

    @functools.cached_property
    def _lookups(self) -> list[tuple[np.ndarray, ...]]:
        """For each table, the arguments of its kernel that no question changes."""
        design, pending, kernels, found = self.design, self.pending, _kernels(), []
        rows = [(pending.times, *pending.outcomes(label)) for label in range(len(design.rates))]
        decays = np.array(design.half_lives, float), np.array(design.latest_rows, float)
        for (key, label), table in zip(design.tables, self.tables, strict=True):
            columns = np.array([design.hashed.index(name) for name in key], np.int64)
            hashes = kernels.combine(np.ascontiguousarray(pending.values), columns)
            own = decays if table.states.ndim == 2 else [np.ascontiguousarray(pending.items)]
            found.append((columns, *table, hashes, kernels.chains(hashes), *rows[label], *own))
        return found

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

    def _walk(
        self, tables: Sequence[Table], rows: Events, asked: np.ndarray, horizons: np.ndarray
    ) -> Iterator[tuple[Table, np.ndarray]]:
        """For each table, the states of the values that occur after these `rows`, and the answers."""
        design, count, kernels = self.design, len(rows.times), _kernels()
        values = dict(zip(design.hashed, np.concatenate([rows.values, asked]).T, strict=True))
        for number, (key, label) in enumerate(design.tables):
            if not label:  # a key's other labels follow its first
                hashes = combined(count + len(asked), (values[name] for name in key))
                distinct, codes = kernels.distinct(hashes)
            states, (labels, weights) = tables[number].gather(distinct), rows.outcomes(label)
            walk: Callable[..., None] = functools.partial(
                kernels.tally if number < len(design.counted) else kernels.remember,
                *(states, codes[:count], rows.times, labels, weights * (hashes[:count] != NO_KEY)),
            )
            if number < len(design.counted):
                out = np.empty((len(asked), design.tallies), np.float32)
                walk(codes[count:], horizons, np.array(design.half_lives), np.array(design.latest_rows), out)
            else:
                out = np.empty((len(asked), 2, states.shape[3], states.shape[2]), np.int32)
                walk(rows.items, codes[count:], horizons, out)
            yield Table(distinct, states), out

    def _freshness(self, states: np.ndarray) -> np.ndarray:
        """The time of each value's last row. Without time, the rarest values count as the stalest."""
        if states.ndim > 2:
            return np.where(states[:, :, 0, 1] > 0, states[:, :, 0, 0], _BEFORE_ALL).max(1)
        return states[:, _kernels().LAST_ROW if self.design.time else _kernels().SUMS]
