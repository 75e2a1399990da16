"""The fitted mapping from raw columns to arrays, and its files."""

import bisect
import functools
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.config.labels import Chains, Labels, Rule, chains
from autoctr_cli.core.checked import Checked, IfAny, parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import read_document, replacing, write_document
from autoctr_cli.data.features.derived import Derived, Sequence
from autoctr_cli.data.features.profile import JOINED, KEY, Profiles
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.memory.events import Events
from autoctr_cli.data.memory.memory import Recalled
from autoctr_cli.data.schema.fields import MISSING, RESERVED, TIME_KINDS, UNKNOWN, FieldType
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.labels import read_labels
from autoctr_cli.data.schema.side_table import Link, SideTable

FORMAT = 4  # of several labels. One of a single label is written as 3, or without the newer keys as 2
_NEWER = ("positive", "joins", "derived")
_NEWER_DIALECT = ("typed", "multiline", "list_separators", "optional", "na_codes", "short_years", "offsets")
_SIDE_FILE = "side-{}.parquet"
FINE_BINS = 64
DENSE_LIMIT = 100.0  # standard deviations; keeps a wild value from overflowing the network
_NORMAL_SCORES = [NormalDist().inv_cdf((n + 0.5) / (FINE_BINS + 1)) for n in range(FINE_BINS + 1)]

Coded = tuple[np.ndarray, np.ndarray]  # a column's distinct values, and each row's position among them


class Encoded(NamedTuple):
    """Rows as the encoder gives them: NumPy arrays, or tensors inside an exported graph."""

    dense: Any  # float32 [rows, numeric and derived numbers], standardised
    bins: Any  # uint8 [rows, numeric]: 0 is missing, then the quantile from 1 to FINE_BINS
    ids: Any  # int32 [rows, slots and derived slots]: UNKNOWN, MISSING, then values by falling frequency

    def with_recalled(self, recalled: Recalled) -> "Encoded":
        dense = np.concatenate([self.dense, recalled.numbers], 1)
        return Encoded(dense, self.bins, np.concatenate([self.ids, recalled.ids], 1))


@dataclass(frozen=True)
class NumericColumn(Checked):
    """The fitted transform and quantile bins of a column of numbers."""

    name: str  # which the numbers of one vector share
    transform: Literal["quantile", "log_square"]
    edges: tuple[float, ...]  # the FINE_BINS - 1 inner quantiles
    low: float
    high: float
    mean: float = 0.0
    scale: float = 1.0

    @property
    def is_sound(self) -> bool:
        knots = [self.low, *self.edges, self.high]
        finite = np.isfinite([*knots, self.mean, self.scale]).all()
        return bool(finite and len(knots) == FINE_BINS + 1 and knots == sorted(knots) and self.scale > 0)

    def dense(self, values: np.ndarray) -> np.ndarray:
        return np.clip((self.squash(values) - self.mean) / self.scale, -DENSE_LIMIT, DENSE_LIMIT)

    def bins(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.edges, values))

    def of_one(self, value: float) -> tuple[float, int]:
        """`dense` and `bins` of a number that is not missing. NumPy would take as long as a model does."""
        knots, scores = self.normal_scores
        if self.transform == "log_square":
            squashed = math.floor(math.log(value) ** 2) if value > 2 else value
        elif 0 < (at := bisect.bisect(knots, value)) < len(knots):
            slope = (scores[at] - scores[at - 1]) / (knots[at] - knots[at - 1])
            squashed = slope * (value - knots[at - 1]) + scores[at - 1]
        else:
            squashed = scores[-1 if at else 0]
        dense = min(max((squashed - self.mean) / self.scale, -DENSE_LIMIT), DENSE_LIMIT)
        return dense, 1 + bisect.bisect_left(self.edges, value)

    def squash(self, values: np.ndarray) -> np.ndarray:
        if self.transform == "log_square":
            values = np.nan_to_num(values)
            return np.where(values > 2, np.floor(np.log(np.maximum(values, 2)) ** 2), values)
        return np.nan_to_num(np.interp(values, *self.normal_scores))

    @functools.cached_property
    def normal_scores(self) -> tuple[list[float], list[float]]:
        """The distinct quantiles, and the normal score of each. Equal quantiles have the mean of theirs."""
        knots, group = np.unique([self.low, *self.edges, self.high], return_inverse=True)
        return knots.tolist(), (np.bincount(group, _NORMAL_SCORES) / np.bincount(group)).tolist()


@dataclass(frozen=True)
class Vocabulary:
    """A field's values by falling training count, so that any rarity threshold keeps a prefix."""

    name: str  # of its column, which may have other fields
    values: pa.Array
    counts: np.ndarray
    reading: FieldType = field(default_factory=FieldType)

    def size(self, rare_below: int) -> int:
        """The number of ids, reserved ones included, once rare values count as unknown."""
        return RESERVED + len(self.counts) - int(np.searchsorted(self.counts[::-1], rare_below))

    def coded(self, chunk: Chunk) -> Coded:
        keys, codes = cells.by_value(chunk, self.name, self.reading.keys)
        return self.reading.spread(self.ids(keys.values), keys.lengths), codes

    def ids(self, keys: pa.Array) -> np.ndarray:
        """Arrow is quicker for each key, but hashes the whole vocabulary anew in each call."""
        if len(self.values) <= 4 * len(keys) + 1000:
            return self.ids_in_bulk(keys)
        found = map(self.index.get, keys.to_pylist(), itertools.repeat(UNKNOWN))
        return np.fromiter(found, np.int32, len(keys))

    def ids_in_bulk(self, keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return pc.add(pc.index_in(keys, self._keys()), MISSING).fill_null(UNKNOWN).to_numpy().astype(np.int32)

    @functools.cached_property
    def index(self) -> dict[str, int]:
        """The id of each key but the unknown ones."""
        return dict(zip(self._keys().to_pylist(), itertools.count(MISSING)))

    def _keys(self) -> pa.Array:
        return pa.concat_arrays([pa.array([""]), self.values])


@dataclass(frozen=True)
class _Field(Checked):
    """A vocabulary as encoder.json lists it."""

    name: str
    values: int  # the length of its vocabulary
    reading: FieldType = field(default_factory=FieldType)


@dataclass(frozen=True)
class _Header(Checked):
    """The content of encoder.json."""

    dialect: Dialect
    label_is_count: bool
    numeric: tuple[NumericColumn, ...]
    fields: tuple[_Field, ...]  # in the order of the values file
    profiles: bool
    weight: str | None = None
    positive: Rule | None = None
    joins: tuple[Link, ...] = ()
    derived: Derived = field(default_factory=Derived)
    labels: IfAny[Labels] = ()


@dataclass(frozen=True)
class Encoder:
    """The fitted mapping from a chunk of cells to arrays."""

    dialect: Dialect
    label_is_count: bool
    numeric: tuple[NumericColumn, ...]
    categorical: tuple[Vocabulary, ...]
    profiles: Profiles | None = None
    weight: str | None = None  # the column that weighs labelled rows
    positive: Rule | None = None
    joins: Joins = field(default_factory=Joins)
    derived: Derived = field(default_factory=Derived)
    several: Labels = ()  # the labels, if there are several
    alone: int | None = None  # for a member of one of several labels, that label's position

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(label.name for label in self.several) or (self.dialect.label,)

    @functools.cached_property
    def chains(self) -> Chains:
        return chains(self.several)

    @property
    def member_labels(self) -> list[int | None]:
        """The `label` of each of the members that it takes to predict them all one by one."""
        return [*range(len(self.several))] or [None]

    def of_label(self, label: int | None) -> "Encoder":
        """For a member that learns one of several labels. It encodes rows as this one does."""
        return replace(self, several=(), alone=label) if self.several and label is not None else self

    @property
    def columns(self) -> list[str]:
        """The columns that a file must have, the label aside."""
        return self.joins.sources(self.read)

    @property
    def read(self) -> list[str]:
        """The columns that `encode` and the memory read, joined ones included."""
        names = list(dict.fromkeys([*self.features, *self.derived.columns]))
        return (
            [name for name in dict.fromkeys((*names, KEY)) if name not in JOINED] if self.profiles else names
        )

    @property
    def features(self) -> list[str]:
        """The columns that a network can read as they are."""
        return list(dict.fromkeys([c.name for c in self.numeric] + [c.name for c in self.categorical]))

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        """The numeric columns, each with how many numbers a cell holds."""
        return Counter(column.name for column in self.numeric)

    @property
    def timestamps(self) -> list[str]:
        return list(dict.fromkeys(v.name for v in self.categorical if v.reading.kind in TIME_KINDS))

    @functools.cached_property
    def dated(self) -> list[str]:
        """The columns of a file whose dates it reads."""
        clocks = [self.derived.memory and self.derived.memory.time, *(t.link.time for t in self.joins.tables)]
        return [name for name in self.columns if name in (*self.timestamps, *clocks)]

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Where each field's slots are in `Encoded.ids`."""
        ends = itertools.accumulate((v.reading.slots for v in self.categorical), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    @property
    def slots(self) -> int:
        return sum(v.reading.slots for v in self.categorical)

    @property
    def widths(self) -> tuple[int, int, int]:
        """Of the parts of `Encoded`, with all that is derived."""
        numeric = len(self.numeric)
        return numeric + len(self.derived.dense_names), numeric, self.slots + len(self.derived.slot_names)

    def category(self, column: str) -> int | None:
        """The position among the fields of the one that holds a column's single value, if any does."""
        kinds = [(v.name, v.reading.kind) for v in self.categorical]
        return kinds.index((column, "category")) if (column, "category") in kinds else None

    def slot(self, column: str) -> int:
        """Where the id of a column that has a `category` is."""
        return self.spans[self.category(column) or 0].start

    def labels(self, chunk: Chunk, columns: tuple[str | None, ...]) -> np.ndarray:
        """[rows], or of several [rows, labels]. One of those that has no column is not known."""
        if self.several:
            return read_labels(chunk, self.several, columns)
        return cells.labels(chunk, columns[0] or "", self.label_is_count, self.positive)

    def encode(self, chunk: Chunk) -> Encoded:
        """Of a joined chunk, without what the memory recalls."""
        if self.profiles:
            chunk = self.profiles.join(chunk)
        numbers = cells.numeric_columns(chunk, [column.name for column in self.numeric])
        flat = self.assemble(len(chunk), numbers, (each.coded(chunk) for each in self.categorical))
        return (
            flat._replace(ids=np.hstack([flat.ids, *self.sequence_ids(chunk)]))
            if self.derived.sequences
            else flat
        )

    def sequence_ids(self, chunk: Chunk, only: str | None = None) -> list[np.ndarray]:
        """[rows, slots] for each given sequence, or for that of one column."""

        def read(sequence: Sequence, part: Chunk, name: str) -> np.ndarray:
            dialect = replace(part.dialect, list_separator=sequence.separator)
            items, lists = cells.items(replace(part, dialect=dialect), name)
            ids = self.categorical[self.category(sequence.of) or 0].ids(items)
            return sequence.spread(ids, lists, len(part))

        sequences = (each for each in self.derived.sequences if only in (None, each.name))
        found = (cells.by_value(chunk, s.name, functools.partial(read, s)) for s in sequences)
        return [ids[codes] for ids, codes in found]

    def events(self, chunk: Chunk, needs_times: bool) -> Events:
        """A joined chunk as its memory sees it."""
        design = self.derived.memory
        assert design
        names = design.histories.columns if design.histories else ()
        items = np.empty((len(chunk), len(names)), np.int32)
        for position, name in enumerate(names):
            items[:, position] = np.take(*self.categorical[self.category(name) or 0].coded(chunk))
        return Events.of(design, chunk, items, needs_times)

    def assemble(self, rows: int, numbers: Iterable[Coded], ids: Iterable[Coded]) -> Encoded:
        """From each numeric column's raw values, and each field's ids as [slots, distinct cells]."""
        dense = np.empty((len(self.numeric), rows), np.float32)
        bins = np.empty(dense.shape, np.uint8)
        fields = np.empty((self.slots, rows), np.int32)
        for i, (column, (values, codes)) in enumerate(zip(self.numeric, numbers, strict=True)):
            dense[i] = column.dense(values).astype(np.float32).take(codes)
            bins[i] = column.bins(values).astype(np.uint8).take(codes)
        for span, (values, codes) in zip(self.spans, ids, strict=True):
            for slot, each in zip(fields[span], values, strict=True):
                slot[:] = each.take(codes)
        return Encoded(*(np.ascontiguousarray(each.T) for each in (dense, bins, fields)))

    def without_rare(self, rare_below: int) -> "Encoder":
        """An encoder that knows only the values seen at least `rare_below` times.

        The columns of histories keep all theirs, since entries of one time are in the order of their ids.
        """
        histories = self.derived.memory and self.derived.memory.histories
        whole = histories.columns if histories else ()
        kept = [(v, v.size(0 if v.name in whole else rare_below) - RESERVED) for v in self.categorical]
        common = tuple(replace(v, values=v.values[:n], counts=v.counts[:n]) for v, n in kept)
        return replace(self, categorical=common)

    def only(self, features: Collection[str]) -> "Encoder":
        numeric = tuple(column for column in self.numeric if column.name in features)
        categorical = tuple(column for column in self.categorical if column.name in features)
        profiles = self.profiles if set(JOINED) & set(features) else None
        kept = replace(self, numeric=numeric, categorical=categorical, profiles=profiles)
        return replace(kept, joins=self.joins.only(kept.read))

    def for_memory(self) -> "Encoder":
        """With what `events` and `labels` read, and no more."""
        design = self.derived.memory
        items = design.histories.columns if design and design.histories else ()
        return replace(self, derived=Derived(memory=design)).only(
            [*items, *(design.hashed if design else ())]
        )

    def save(self, folder: Path) -> None:
        fields = tuple(_Field(v.name, len(v.values), v.reading) for v in self.categorical)
        newer = self.positive, tuple(table.link for table in self.joins.tables), self.derived
        flat = self.dialect, self.label_is_count, self.numeric, fields, bool(self.profiles), self.weight
        header = plain(_Header(*flat, *newer, self.several))
        values = pa.chunked_array([v.values for v in self.categorical], pa.string())
        counts = pa.chunked_array([v.counts for v in self.categorical], pa.int64())
        _write_table(folder / "vocabulary.parquet", pa.table({"value": values, "count": counts}))
        if self.profiles:
            _write_table(folder / "profiles.parquet", self.profiles.table)
        for number, side in enumerate(self.joins.tables):
            _write_table(folder / _SIDE_FILE.format(number), side.table)
        is_newer = self.several or any(newer) or any(header["dialect"][key] for key in _NEWER_DIALECT)
        if not is_newer:
            header = {key: value for key, value in header.items() if key not in _NEWER}
            header["dialect"] = {k: v for k, v in header["dialect"].items() if k not in _NEWER_DIALECT}
        write_document(folder / "encoder.json", FORMAT if self.several else 3 if is_newer else 2, header)

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        path = folder / "encoder.json"
        content = read_document(path, FORMAT)
        if isinstance(content.get("categorical"), dict):  # format 1, which had one field for each column
            sizes = content.pop("categorical")
            content["fields"] = [{"name": name, "values": size} for name, size in sizes.items()]
        header = parse(_Header, content, str(path))
        if unsound := [column.name for column in header.numeric if not column.is_sound]:
            raise UserError(
                f"{path} is damaged: the quantiles or the scale of {unsound[0]!r} cannot be right."
            )
        table, start, vocabularies = _read_table(folder / "vocabulary.parquet"), 0, []
        if len(table) != sum(each.values for each in header.fields):
            raise UserError(f"{folder / 'vocabulary.parquet'} does not belong to {path}.")
        for each in header.fields:
            part, start = table.slice(start, each.values), start + each.values
            values, counts = part["value"].combine_chunks(), part["count"].to_numpy()
            vocabularies.append(Vocabulary(each.name, values, counts, each.reading))
        profiles = Profiles(_read_table(folder / "profiles.parquet")) if header.profiles else None
        sides = (
            SideTable(link, _read_table(folder / _SIDE_FILE.format(n))) for n, link in enumerate(header.joins)
        )
        flat = (
            header.dialect,
            header.label_is_count,
            header.numeric,
            tuple(vocabularies),
            profiles,
            header.weight,
        )
        return cls(*flat, header.positive, Joins(tuple(sides)), header.derived, header.labels)


def _write_table(path: Path, table: pa.Table) -> None:
    with replacing(path) as file:
        pyarrow.parquet.write_table(table, file, compression="zstd", write_page_checksum=True)


def _read_table(path: Path) -> pa.Table:
    try:
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read().combine_chunks()
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} is missing or damaged: {error}.") from None
