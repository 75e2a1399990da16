"""Stream a data set's rows, each with the split that it belongs to."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.dataset import ROLE_KEYS, DatasetSpec
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.requests import ALONE
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk, column_names
from autoctr_cli.data.schema import impressions, times
from autoctr_cli.data.schema.day_order import day_order, day_order_in
from autoctr_cli.data.schema.headers import partial_columns, useless_partitions
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND, row_times
from autoctr_cli.data.schema.labels import label_codes, read_labels
from autoctr_cli.data.schema.outcomes import with_outcomes
from autoctr_cli.data.schema.request_index import RequestIndex, request_ids
from autoctr_cli.data.schema.request_splits import deal_requests, request_classes

SPLITS = ("train", "valid", "test")
FILE_KEYS = ("path", "valid_path", "test_path")  # the `dataset` key that names each split's files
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

    In a log with `dataset.request`, all the rows of a request are in one split, and the chunks are marked as
    `RequestIndex.mark` does it.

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
    joins_outcomes: bool = True  # False saves joining `dataset.outcomes`, where no label will be read
    folder: Path | None = None  # that of the log's store, in which `request_index` keeps what it has built
    # The results of `request_index`, by the key of the files. The changed copies of a log share them.
    indexes: dict[str, RequestIndex] = field(default_factory=dict, compare=False, repr=False)

    @functools.cached_property
    def dialect(self) -> Dialect:
        """The settings by which the log's cells are read, as far as they are known yet."""
        dialect = replace(self.learnt or self.spec.dialect, day_first=self.spec.day_first)
        return with_outcomes(dialect, self.spec, self.files, self.paths) if self.joins_outcomes else dialect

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
        return [path for key in FILE_KEYS for path in self.files.get(key, ())]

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
        wanted = [*spec.label_names, *filter(None, [spec.impressions]), *columns]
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
                if spec.request and self._carved_splits:
                    buckets = self._with_whole_requests(chunk, buckets)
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
        return request_ids(chunk)

    def request_index(self, key: str = "path") -> RequestIndex:
        """Return the requests of the files under a key of `files`. The log must have a `dataset.request`."""
        if key in self.indexes:
            return self.indexes[key]
        saved = self.folder / f"{key}.requests.arrow" if self.folder else None
        if saved and saved.exists():
            return self.indexes.setdefault(key, RequestIndex.load(saved))

        def read() -> Iterator[Chunk]:
            for path in self.files[key]:
                # Without the label, a row that has neither an id nor a time would count as blank.
                columns = [self.dialect.label, *self._request_columns(key, path)]
                yield from self.joins.read([path], self.dialect, columns)

        self.indexes[key] = RequestIndex.of(read, self.spec.request or "", self.spec.time)
        if saved:
            with contextlib.suppress(OSError):  # a cache may be read-only
                self.indexes[key].save(saved)
        return self.indexes[key]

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
        distinct_times, counts = self._rows_by_time()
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
        requests = self.requests(chunk)
        is_alone = np.ones(len(chunk), bool) if requests is None else requests == ALONE
        rotations = stream(self.spec.split_seed, "stratified split").integers(_BUCKETS, size=_ROTATIONS)
        buckets = np.zeros(len(chunk), np.int64)  # `_with_whole_requests` deals the rows that are not alone
        for code in np.unique(classes).tolist():
            in_class = (classes == code) & is_alone
            ranks = rows_by_class[code] + np.arange(np.count_nonzero(in_class))
            shifts = rotations.take(ranks // _BUCKETS, mode="wrap") - rotations[0]
            buckets[in_class] = (ranks + shifts) % _BUCKETS
            rows_by_class[code] += len(ranks)
        return buckets

    def _with_whole_requests(self, chunk: Chunk, row_buckets: np.ndarray) -> np.ndarray:
        """Return each row's bucket [rows]: that of its request, or its own if the row is ALONE."""
        index = self.request_index()
        row_spans = index.find(chunk)
        return np.where(index.ids[row_spans] == ALONE, row_buckets, self._request_buckets[row_spans])

    @functools.cached_property
    def _request_buckets(self) -> np.ndarray:
        """The bucket of each request at `dataset.path`."""
        spec = self.spec
        index = self.request_index()
        classes = None
        if self.stratified:
            chunks = self._read("path", [*spec.label_names, *filter(None, [spec.impressions])])
            labelled_chunks = ((parts, self.labels(parts)) for parts in map(self._by_outcome, chunks))
            classes = request_classes(index, labelled_chunks, len(spec.labels))
        return deal_requests(index.ids, _BUCKETS, spec.split_seed, classes)

    def _read(self, key: str, columns: Sequence[str]) -> Iterator[Chunk]:
        """Stream joined columns of the files under a key of `files`, such as `test_path`."""
        paths = self.files.get(key, ())
        if not self.spec.request:
            return self.joins.read(paths, self.dialect, columns)
        return (chunk for path in paths for chunk in self._read_marked(key, path, columns))

    def _read_marked(self, key: str, path: Path, columns: Sequence[str]) -> Iterator[Chunk]:
        """Stream joined columns of one of the files under `key`, with their requests marked."""
        mark = functools.partial(self.request_index(key).mark, labels=self.spec.label_names)
        wanted = list(dict.fromkeys([*columns, *self._request_columns(key, path)]))
        joins = self.joins.only(wanted)
        for chunk in self.joins.read_unjoined([path], self.dialect, wanted, keep_blank=False):
            # A join may go by the request's time, unless that time itself comes from a side table.
            if self.joins.given([self.spec.time or ""]):
                yield mark(joins.complete(chunk, wanted))
            else:
                yield joins.complete(mark(chunk), wanted)

    def _request_columns(self, key: str, path: Path) -> list[str]:
        """Return the request column and any time column. A held-out file need not have the time."""
        request = self.spec.request or ""
        time = self.spec.time
        if not time:
            return [request]
        names = [*column_names(path, self.dialect, self._expected_columns), *self.joins.columns]
        return [request, time] if key == "path" or fold_name(time) in map(fold_name, names) else [request]

    def _times(self, chunk: Chunk) -> np.ndarray:
        """Return the event time [rows] by which the log is split, and refuse a row that has none."""
        column = self.spec.time or ""
        if self.spec.request:
            moments = self.request_index().moments(chunk)
            seconds = np.where(moments == NO_MOMENT, np.nan, moments / SECOND)
        else:
            seconds = row_times(chunk, column)
        cure = (
            "The log is split by this column, so every row needs a time. See dataset.time and dataset.split."
        )
        chunk.refuse_any(column, np.isnan(seconds), f"{times.NOT_A_TIME} {cure}")
        return seconds

    def _rows_by_time(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct results of `_times` in ascending order, and how many sampled rows have each."""
        spans = self.request_index().spans if self.spec.request else None
        if spans is None or (spans.firsts == NO_MOMENT).any():  # reading a row without a time refuses it
            return np.unique(self._time_sample(), return_counts=True)
        distinct_times, positions = np.unique(spans.firsts / SECOND, return_inverse=True)
        return distinct_times, np.bincount(positions, spans.sizes)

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
