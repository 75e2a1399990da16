"""Stream a data set's rows, each with the split that it belongs to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.dataset import ROLE_KEYS, DatasetSpec, Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk, column_names
from autoctr_cli.data.schema import impressions, times
from autoctr_cli.data.schema.day_order import day_order, day_order_in
from autoctr_cli.data.schema.headers import partial_columns, useless_partitions
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.keys import row_keys, row_times
from autoctr_cli.data.schema.labels import label_codes, read_labels

SPLITS = ("train", "valid", "test")
# A split is numbered by its position in SPLITS.
TRAIN = 0
_HELD_OUT = (1, 2)

_HELD_OUT_SHARE = 0.1  # of the rows at `dataset.path`, for each held-out split without files of its own
_BUCKETS = 10  # a random split deals the rows into this many buckets, each of that share
_ROTATIONS = 1009  # how many random rotations a stratified split cycles through; a prime fits no period
_TIME_SAMPLE = 2_000_000  # the most times that are held in memory to place the cuts


@dataclass(frozen=True)
class Log:
    """A data set's files, with all that it takes to read them and to split their rows.

    A held-out split without files of its own takes a tenth of the rows at `dataset.path`: the latest ones if
    the log is split by time, and otherwise random ones. `roles.find_roles` completes a new `Log` with what
    the files show, including the `cuts` that a split by time needs.

    Example::

        files = dataset_files(spec)
        log, roles = find_roles(Log(spec, files, Joins.of(spec, files)))
        for chunk, splits in log.chunks(roles.columns):
            training_labels = log.labels(chunk)[splits == TRAIN]
    """

    spec: DatasetSpec
    files: dict[str, list[Path]]  # as `paths.dataset_files` returns them
    joins: Joins = field(default_factory=Joins)
    cuts: tuple[float, ...] = ()  # in a split by time, the ascending times at which the held-out splits begin
    learnt: Dialect | None = None  # the spec's dialect, completed with what the files have shown
    stratified: bool = False  # whether a random split gives each split its share of every class

    @property
    def dialect(self) -> Dialect:
        """The settings by which the log's cells are read, as far as they are known yet."""
        return replace(self.learnt or self.spec.dialect, day_first=self.spec.day_first)

    @property
    def names(self) -> list[str]:
        """The names of all columns: the first file's, those of later files only, and the side tables'."""
        in_first_file = column_names(self.files["path"][0], self.dialect, self._expected_columns)
        listed = set(map(fold_name, (*in_first_file, *self.joins.columns)))
        in_later_files = [name for name in self.dialect.optional if fold_name(name) not in listed]
        return [*in_first_file, *in_later_files, *self.joins.columns]

    @property
    def useless_partitions(self) -> set[str]:
        """The partition columns that are of no use, and so get no role unless the config gives them one."""
        held_out = [path for split in _HELD_OUT for path in self.files.get(f"{SPLITS[split]}_path", ())]
        return useless_partitions(self.files["path"], held_out, self.dialect, self._expected_columns)

    @property
    def paths(self) -> list[Path]:
        """The files of all the splits, without the side tables."""
        return [path for key in ("path", "valid_path", "test_path") for path in self.files.get(key, ())]

    def is_drawn_at_random(self, split: str) -> bool:
        """Return whether chance decides which rows a split gets. `split` is a name in SPLITS."""
        return (
            not self.spec.splits_by_time
            and bool(self._carved_splits)
            and SPLITS.index(split) in (TRAIN, *self._carved_splits)
        )

    def chunks(self, columns: Sequence[str], train_only: bool = False) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Yield what `whole_rows` does, but with aggregated rows cut into parts, as a store holds them.

        All the parts of a row are in the same split. `impressions` explains the parts.
        """
        for chunk, splits in self.whole_rows(columns, train_only):
            if self.spec.impressions:
                chunk = self._by_outcome(chunk)
                splits = splits[impressions.starts_a_row(chunk).cumsum() - 1]
            yield chunk, splits

    def whole_rows(
        self, columns: Sequence[str], train_only: bool = False
    ) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Yield chunks of the labels and `columns`, each with its rows' positions in SPLITS as uint8 [rows].

        `train_only` skips the files at `valid_path` and `test_path`. The held-out rows that are carved out of
        `path` are still yielded, so the caller must filter by split.
        """
        spec = self.spec
        rng = stream(spec.split_seed, "split")
        wanted = [*spec.label_names, *filter(None, [spec.impressions, spec.request]), *columns]
        time_columns = [spec.time] if spec.time and self.cuts else []
        rows_by_class = Counter[int]()
        for chunk in self._read("path", [*wanted, *time_columns]):
            if time_columns:
                split_of_bucket = [TRAIN, *self._carved_splits]
                buckets = np.searchsorted(self.cuts, self._times(chunk), "right")
            else:
                split_of_bucket = [*self._carved_splits, TRAIN]  # the clip below gives TRAIN all the rest
                # With one draw per row, the split does not depend on how the file is cut into chunks.
                buckets = (rng.random(len(chunk)) // _HELD_OUT_SHARE).astype(int)
            if self.stratified:
                buckets = self._stratified_buckets(chunk, rows_by_class)
            yield chunk, np.array(split_of_bucket, np.uint8).take(buckets, mode="clip")
        if train_only:
            return
        for split in _HELD_OUT:
            for chunk in self._read(f"{SPLITS[split]}_path", wanted):
                yield chunk, np.full(len(chunk), split, np.uint8)

    def labels(self, chunk: Chunk) -> np.ndarray:
        """Return the chunk's labels as uint8 [rows, labels]."""
        return read_labels(chunk, self.spec.labels, self.spec.label_names)

    def requests(self, chunk: Chunk) -> np.ndarray | None:
        """Return `Encoded.requests` for a chunk of this log, or None if the log has no `dataset.request`."""
        return row_keys(chunk, self.spec.request) if self.spec.request else None

    def with_all_columns(self) -> tuple["Log", list[str]]:
        """Return the log with the columns that only some training files have as optional, and warnings.

        Such a column is empty wherever a file lacks it. Labels, time, weight and impressions stay required.
        """
        spec = self.spec
        needed = {
            fold_name(name) for name in (*spec.label_names, spec.time, spec.weight, spec.impressions) if name
        }
        partial = partial_columns(self.files["path"], self.dialect, self._expected_columns)
        partial = {name: path for name, path in partial.items() if fold_name(name) not in needed}
        warnings = [
            f"Column {name!r} is not in {path}. It counts as empty wherever a file lacks it."
            for name, path in partial.items()
        ]
        return replace(self, learnt=replace(self.dialect, optional=tuple(partial))), warnings

    def with_day_order(self, columns: Sequence[str]) -> "Log":
        """Return the log with `day_first` as the dates in these columns show it, unless it is already set.

        The log's own files are searched first, and then the side tables.
        """
        if self.spec.day_first is not None:
            return self
        side = self.joins.only(columns)
        in_log = [name for name in dict.fromkeys(columns) if not side.given([name])]
        day_first = day_order_in(self.paths, self.dialect, in_log)
        if day_first is None:
            in_side = (table.table[name].combine_chunks() for table in side.tables for name in table.columns)
            day_first = day_order(in_side)
        return replace(self, spec=replace(self.spec, day_first=day_first))

    def cut_by_time(self) -> "Log":
        """Return the log with the `cuts` of a split by time. Any other log is returned as it is.

        Rows of one time stay together, so each cut is at the time that comes nearest to its split's share.
        """
        cut_count = len(self._carved_splits)
        if not (self.spec.splits_by_time and cut_count):
            return self
        distinct_times, counts = np.unique(self._time_sample(), return_counts=True)
        if not len(distinct_times):
            return replace(self, cuts=())
        if len(distinct_times) <= cut_count:
            raise UserError(
                f"dataset.time: column {self.spec.time!r} of {self.spec.path} has "
                f"{len(distinct_times)} times, too few for {cut_count + 1} splits by time. "
                "Give a longer log, name a finer column, or set dataset.split=random."
            )
        share_from = np.cumsum(counts[::-1])[::-1] / counts.sum()  # of the rows at or after each time
        # The latest cut is placed first. Each leaves at least one time for every split before it.
        cuts: list[float] = []
        position = len(distinct_times)
        for splits_before in range(cut_count, 0, -1):
            goal = _HELD_OUT_SHARE + (share_from[position] if cuts else 0)
            position = splits_before + int(np.abs(share_from[splits_before:position] - goal).argmin())
            cuts.insert(0, float(distinct_times[position]))
        return replace(self, cuts=tuple(cuts))

    @property
    def _carved_splits(self) -> list[int]:
        """The held-out splits that have no files of their own, and so take rows from `dataset.path`."""
        return [split for split in _HELD_OUT if f"{SPLITS[split]}_path" not in self.files]

    @property
    def _expected_columns(self) -> list[str]:
        """The columns that the config says the log has, by which the header of a text file is found."""
        named = (name for key in ROLE_KEYS for name in getattr(self.spec, key))
        return self.joins.sources([*self.spec.label_names, *named])

    def _by_outcome(self, chunk: Chunk) -> Chunk:
        spec = self.spec
        if not spec.impressions:
            return chunk
        return impressions.by_outcome(chunk, spec.label_names, spec.impressions, spec.is_multi_label)

    def _stratified_buckets(self, chunk: Chunk, rows_by_class: Counter[int]) -> np.ndarray:
        """Return each row's bucket [rows], such that every ten rows of a class fill the ten buckets.

        Each round of ten is rotated at random, except the first, so the first three rows of a class reach all
        three splits. `rows_by_class` counts the rows of earlier chunks, and is updated.
        """
        parts = self._by_outcome(chunk)  # the first part of an aggregated row has its clicks, if it has any
        classes = label_codes(self.labels(parts))[impressions.starts_a_row(parts)]
        rotations = stream(self.spec.split_seed, "stratified split").integers(_BUCKETS, size=_ROTATIONS)
        buckets = np.empty(len(chunk), np.int64)
        for code in np.unique(classes).tolist():
            in_class = classes == code
            ranks = rows_by_class[code] + np.arange(np.count_nonzero(in_class))
            shifts = rotations.take(ranks // _BUCKETS, mode="wrap") - rotations[0]
            buckets[in_class] = (ranks + shifts) % _BUCKETS
            rows_by_class[code] += len(ranks)
        return buckets

    def _read(self, key: str, columns: Sequence[str]) -> Iterator[Chunk]:
        """Stream joined columns of the files under a key of `files`, such as `test_path`."""
        return self.joins.read(self.files.get(key, ()), self.dialect, columns)

    def _times(self, chunk: Chunk) -> np.ndarray:
        """Return the event time [rows] by which the log is split, and refuse a row that has none."""
        column = self.spec.time or ""
        seconds = row_times(chunk, column)
        cure = (
            "The log is split by this column, so every row needs a time. See dataset.time and dataset.split."
        )
        chunk.refuse_any(column, np.isnan(seconds), f"{times.NOT_A_TIME} {cure}")
        return seconds

    def _time_sample(self) -> np.ndarray:
        """Return every row's time, or in a long log that of every second, fourth or further row."""
        kept = np.empty(0)
        step = 1
        rows_done = 0
        for chunk in self._read("path", [self.dialect.label, self.spec.time or ""]):
            first = -rows_done % step  # the chunk's first row whose number in the log is a multiple of `step`
            kept = np.concatenate([kept, self._times(chunk)[first::step]])
            rows_done += len(chunk)
            while len(kept) > _TIME_SAMPLE:
                kept = kept[::2]
                step *= 2
        return kept
