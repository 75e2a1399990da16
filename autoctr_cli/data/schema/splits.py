"""Stream a data set's rows, each with the split that it belongs to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.dataset import ROLE_KEYS, DatasetSpec, Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk, column_names
from autoctr_cli.data.schema import impressions, times
from autoctr_cli.data.schema.day_order import day_order, day_order_in
from autoctr_cli.data.schema.headers import idle_folders, partial_columns
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.keys import row_times
from autoctr_cli.data.schema.labels import combinations, read_labels

SPLITS = ("train", "valid", "test")
TRAIN, _HELD_OUT = 0, (1, 2)  # positions in SPLITS
_HELD_OUT_SHARE, _PLACES = 0.1, 10
_TIME_SAMPLE = 2_000_000


@dataclass(frozen=True)
class Log:
    """A data set's files. A split without its own takes a tenth of `path`: at random, or the latest rows."""

    spec: DatasetSpec
    files: dict[str, list[Path]]
    joins: Joins = field(default_factory=Joins)
    cuts: tuple[float, ...] = ()  # the times at which those splits begin
    learnt: Dialect | None = None  # the spec's, with what the files have shown
    stratified: bool = False  # whether a random split deals out each class by itself

    @property
    def dialect(self) -> Dialect:
        return replace(self.learnt or self.spec.dialect, day_first=self.spec.day_first)

    @property
    def names(self) -> list[str]:
        """The columns of the log, and then the joined ones."""
        own = column_names(self.files["path"][0], self.dialect, self._expected)
        there = set(map(fold, (*own, *self.joins.columns)))
        return [
            *own,
            *(name for name in self.dialect.optional if fold(name) not in there),
            *self.joins.columns,
        ]

    @property
    def idle(self) -> set[str]:
        """Those of `names` that are folders, and get no role unless the config gives them one."""
        held_out = [path for split in _HELD_OUT for path in self.files.get(f"{SPLITS[split]}_path", ())]
        return idle_folders(self.files["path"], held_out, self.dialect, self._expected)

    @property
    def paths(self) -> list[Path]:
        """The files of all the splits, without the side tables."""
        return [path for key in ("path", "valid_path", "test_path") for path in self.files.get(key, ())]

    def draws(self, split: str) -> bool:
        """Whether chance decides which rows the split gets."""
        return (
            not self.spec.splits_by_time
            and bool(self._drawn)
            and SPLITS.index(split) in (TRAIN, *self._drawn)
        )

    def chunks(self, columns: Sequence[str], train_only: bool = False) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Yield the rows as a store holds them: like `whole_rows`, but aggregated rows are cut into parts."""
        for chunk, splits in self.whole_rows(columns, train_only):
            if self.spec.impressions:
                chunk = self._by_outcome(chunk)
                splits = splits[impressions.starts_a_row(chunk).cumsum() - 1]
            yield chunk, splits

    def whole_rows(
        self, columns: Sequence[str], train_only: bool = False
    ) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Yield chunks with each row's position in SPLITS. `train_only` leaves out the held-out files."""
        spec, rng = self.spec, stream(self.spec.split_seed, "split")
        wanted = [*spec.label_names, *filter(None, [spec.impressions]), *columns]
        timed = [spec.time] if spec.time and self.cuts else []
        dealt = Counter[int]()  # rows of each class so far
        for chunk in self._read("path", [*wanted, *timed]):
            if timed:
                lots, places = [TRAIN, *self._drawn], np.searchsorted(self.cuts, self._times(chunk), "right")
            else:  # one draw per row, so the split does not depend on how the file is cut into chunks
                lots, places = [*self._drawn, TRAIN], (rng.random(len(chunk)) // _HELD_OUT_SHARE).astype(int)
            if self.stratified:
                places = self._dealt(chunk, dealt)
            yield chunk, np.array(lots, np.uint8).take(places, mode="clip")
        for split in () if train_only else _HELD_OUT:
            for chunk in self._read(f"{SPLITS[split]}_path", wanted):
                yield chunk, np.full(len(chunk), split, np.uint8)

    def labels(self, chunk: Chunk) -> np.ndarray:
        """Return the chunk's labels as uint8 [rows, labels]."""
        return read_labels(chunk, self.spec.labels, self.spec.label_names)

    def with_all_columns(self) -> tuple["Log", list[str]]:
        """A column that only some files have is empty in the others. The warnings say so."""
        spec = self.spec
        needed = {
            fold(name) for name in (*spec.label_names, spec.time, spec.weight, spec.impressions) if name
        }
        partial = partial_columns(self.files["path"], self.dialect, self._expected)
        partial = {name: path for name, path in partial.items() if fold(name) not in needed}
        warnings = [
            f"Column {n!r} is not in {path}. It counts as empty wherever a file lacks it."
            for n, path in partial.items()
        ]
        return replace(self, learnt=replace(self.dialect, optional=tuple(partial))), warnings

    def with_day_order(self, columns: Sequence[str]) -> "Log":
        if self.spec.day_first is not None:
            return self
        side = self.joins.only(columns)
        own = [name for name in dict.fromkeys(columns) if not side.given([name])]
        found = day_order_in(self.paths, self.dialect, own)
        if found is None:
            found = day_order(t.table[name].combine_chunks() for t in side.tables for name in t.columns)
        return replace(self, spec=replace(self.spec, day_first=found))

    def cut_by_time(self) -> "Log":
        """Rows of one time stay together, so each cut is at the time that comes nearest to its share."""
        if not (self.spec.splits_by_time and self._drawn):
            return self
        moments, counts = np.unique(self._time_sample(), return_counts=True)
        if 0 < len(moments) <= len(self._drawn):
            raise UserError(
                f"dataset.time: column {self.spec.time!r} of {self.spec.path} has "
                f"{len(moments)} times, too few for {len(self._drawn) + 1} splits by time. "
                "Give a longer log, name a finer column, or set dataset.split=random."
            )
        later, end, cuts = np.cumsum(counts[::-1])[::-1] / counts.sum(), len(moments), list[float]()
        for earlier in range(len(self._drawn) if len(moments) else 0, 0, -1):
            goal = _HELD_OUT_SHARE + (later[end] if cuts else 0)
            end = earlier + int(np.abs(later[earlier:end] - goal).argmin())
            cuts.insert(0, float(moments[end]))
        return replace(self, cuts=tuple(cuts))

    @property
    def _drawn(self) -> list[int]:
        return [split for split in _HELD_OUT if f"{SPLITS[split]}_path" not in self.files]

    @property
    def _expected(self) -> list[str]:
        named = (name for key in ROLE_KEYS for name in getattr(self.spec, key))
        return self.joins.sources([*self.spec.label_names, *named])

    def _by_outcome(self, chunk: Chunk) -> Chunk:
        spec = self.spec
        if not spec.impressions:
            return chunk
        return impressions.by_outcome(chunk, spec.label_names, spec.impressions, spec.is_multi_label)

    def _dealt(self, chunk: Chunk, dealt: Counter[int]) -> np.ndarray:
        """Each ten rows of a class take the ten places. The first three of them reach all three splits."""
        spec, places = self.spec, np.empty(len(chunk), np.int64)
        parts = self._by_outcome(chunk)  # the first part of an aggregated row has its clicks, if it has any
        labels = combinations(self.labels(parts))[impressions.starts_a_row(parts)]
        turns = stream(spec.split_seed, "stratified split").integers(_PLACES, size=1009)
        for label in np.unique(labels).tolist():
            ranks = dealt[label] + np.arange(np.count_nonzero(labels == label))
            places[labels == label] = (ranks + turns.take(ranks // _PLACES, mode="wrap") - turns[0]) % _PLACES
            dealt[label] += len(ranks)
        return places

    def _read(self, key: str, columns: Sequence[str]) -> Iterator[Chunk]:
        return self.joins.read(self.files.get(key, ()), self.dialect, columns)

    def _times(self, chunk: Chunk) -> np.ndarray:
        column = self.spec.time or ""
        seconds = row_times(chunk, column)
        cure = (
            "The log is split by this column, so every row needs a time. See dataset.time and dataset.split."
        )
        chunk.refuse_any(column, np.isnan(seconds), f"{times.NOT_A_TIME} {cure}")
        return seconds

    def _time_sample(self) -> np.ndarray:
        """Every row's time, or that of every second, fourth and so on."""
        kept, step, done = np.empty(0), 1, 0
        for chunk in self._read("path", [self.dialect.label, self.spec.time or ""]):
            kept, done = np.concatenate([kept, self._times(chunk)[-done % step :: step]]), done + len(chunk)
            while len(kept) > _TIME_SAMPLE:
                kept, step = kept[::2], 2 * step
        return kept
