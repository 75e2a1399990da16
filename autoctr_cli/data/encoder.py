"""The fitted mapping from raw columns to arrays, and its files."""

import functools
import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from scipy.special import ndtri

from autoctr_cli.data import cells
from autoctr_cli.data.profile import JOINED, KEY, Profiles
from autoctr_cli.data.reader import Chunk
from autoctr_cli.data.spec import Dialect
from autoctr_cli.errors import UserError
from autoctr_cli.files import read_document, replacing, write_document
from autoctr_cli.schema import Checked, parse, plain

FORMAT = 1
UNKNOWN, MISSING, RESERVED = 0, 1, 2
FINE_BINS = 64
_DENSE_LIMIT = 100.0  # standard deviations; keeps a wild value from overflowing the network

Coded = tuple[np.ndarray, np.ndarray]  # a column's distinct values, and each row's position among them


class Encoded(NamedTuple):
    dense: np.ndarray  # float32 [rows, numeric], standardised
    bins: np.ndarray  # uint8 [rows, numeric]: 0 is missing, then the quantile from 1 to FINE_BINS
    ids: np.ndarray  # int32 [rows, categorical]: UNKNOWN, MISSING, then values by falling frequency


@dataclass(frozen=True)
class NumericColumn(Checked):
    name: str
    transform: Literal["quantile", "log_square"]
    edges: tuple[float, ...]  # the FINE_BINS - 1 inner quantiles
    low: float
    high: float
    mean: float = 0.0
    scale: float = 1.0

    def dense(self, values: np.ndarray) -> np.ndarray:
        return np.clip((self.squash(values) - self.mean) / self.scale, -_DENSE_LIMIT, _DENSE_LIMIT)

    def bins(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.edges, values))

    def squash(self, values: np.ndarray) -> np.ndarray:
        if self.transform == "log_square":
            values = np.nan_to_num(values)
            return np.where(values > 2, np.floor(np.log(np.maximum(values, 2)) ** 2), values)
        # Each quantile goes to its normal score, and equal quantiles to the mean of theirs.
        knots, group = np.unique([self.low, *self.edges, self.high], return_inverse=True)
        scores = ndtri((np.arange(FINE_BINS + 1) + 0.5) / (FINE_BINS + 1))
        return np.nan_to_num(np.interp(values, knots, np.bincount(group, scores) / np.bincount(group)))


@dataclass(frozen=True)
class Vocabulary:
    """A column's values by falling training count, so that any rarity threshold keeps a prefix."""

    name: str
    values: pa.Array
    counts: np.ndarray
    _lock: ClassVar = threading.Lock()

    def size(self, rare_below: int) -> int:
        """The number of ids, reserved ones included, once rare values count as unknown."""
        return RESERVED + len(self.counts) - int(np.searchsorted(self.counts[::-1], rare_below))

    def ids(self, keys: pa.Array) -> np.ndarray:
        """Arrow is quicker for each key, but hashes the whole vocabulary anew in each call."""
        if len(self.values) <= 4 * len(keys) + 1000:
            return self.ids_in_bulk(keys)
        with self._lock:  # pandas fills its hash table on first use
            positions = self._index.get_indexer(pd.Index(keys.to_numpy(zero_copy_only=False), object))
        return (positions + MISSING).astype(np.int32)  # an absent key is at -1, which gives UNKNOWN

    def ids_in_bulk(self, keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
        return pc.add(pc.index_in(keys, self._keys()), MISSING).fill_null(UNKNOWN).to_numpy().astype(np.int32)

    @functools.cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self._keys().to_numpy(zero_copy_only=False), object)

    def _keys(self) -> pa.Array:
        return pa.concat_arrays([pa.array([""]), self.values])


@dataclass(frozen=True)
class _Header(Checked):
    dialect: Dialect
    label_is_count: bool
    numeric: tuple[NumericColumn, ...]
    categorical: dict[str, int]  # the length of each vocabulary, in the order of the values file
    profiles: bool


@dataclass(frozen=True)
class Encoder:
    dialect: Dialect
    label_is_count: bool
    numeric: tuple[NumericColumn, ...]
    categorical: tuple[Vocabulary, ...]
    profiles: Profiles | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that a file must have, the label aside."""
        if self.profiles:
            return [name for name in dict.fromkeys((*self.features, KEY)) if name not in JOINED]
        return self.features

    @property
    def features(self) -> list[str]:
        """The columns that a network can read."""
        return list(dict.fromkeys([c.name for c in self.numeric] + [c.name for c in self.categorical]))

    def encode(self, chunk: Chunk) -> Encoded:
        if self.profiles:
            chunk = self.profiles.join(chunk)
        numbers = (cells.by_value(chunk, column.name, cells.numbers) for column in self.numeric)
        keys = ((each, *cells.by_value(chunk, each.name, cells.keys)) for each in self.categorical)
        return self.assemble(len(chunk), numbers, ((each.ids(found), codes) for each, found, codes in keys))

    def assemble(self, rows: int, numbers: Iterable[Coded], ids: Iterable[Coded]) -> Encoded:
        """From each numeric column's raw values, and each categorical column's ids."""
        dense = np.empty((len(self.numeric), rows), np.float32)
        bins = np.empty(dense.shape, np.uint8)
        fields = np.empty((len(self.categorical), rows), np.int32)
        for i, (column, (values, codes)) in enumerate(zip(self.numeric, numbers, strict=True)):
            dense[i] = column.dense(values).astype(np.float32).take(codes)
            bins[i] = column.bins(values).astype(np.uint8).take(codes)
        for i, (values, codes) in enumerate(ids):
            fields[i] = values.take(codes)
        return Encoded(*(np.ascontiguousarray(each.T) for each in (dense, bins, fields)))

    def without_rare(self, rare_below: int) -> "Encoder":
        """An encoder that knows only the values seen at least `rare_below` times."""
        kept = [(v, v.size(rare_below) - RESERVED) for v in self.categorical]
        return replace(
            self, categorical=tuple(Vocabulary(v.name, v.values[:n], v.counts[:n]) for v, n in kept)
        )

    def only(self, features: Collection[str]) -> "Encoder":
        return replace(
            self,
            numeric=tuple(column for column in self.numeric if column.name in features),
            categorical=tuple(column for column in self.categorical if column.name in features),
            profiles=self.profiles if set(JOINED) & set(features) else None,
        )

    def save(self, folder: Path) -> None:
        lengths = {v.name: len(v.values) for v in self.categorical}
        header = _Header(self.dialect, self.label_is_count, self.numeric, lengths, bool(self.profiles))
        values = pa.chunked_array([v.values for v in self.categorical], pa.string())
        counts = pa.chunked_array([v.counts for v in self.categorical], pa.int64())
        _write_table(folder / "vocabulary.parquet", pa.table({"value": values, "count": counts}))
        if self.profiles:
            _write_table(folder / "profiles.parquet", self.profiles.table)
        write_document(folder / "encoder.json", FORMAT, plain(header))

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        path = folder / "encoder.json"
        header = parse(_Header, read_document(path, FORMAT), str(path))
        table, start, vocabularies = _read_table(folder / "vocabulary.parquet"), 0, []
        if len(table) != sum(header.categorical.values()):
            raise UserError(f"{folder / 'vocabulary.parquet'} does not belong to {path}.")
        for name, length in header.categorical.items():
            part, start = table.slice(start, length), start + length
            vocabularies.append(Vocabulary(name, part["value"].combine_chunks(), part["count"].to_numpy()))
        profiles = Profiles(_read_table(folder / "profiles.parquet")) if header.profiles else None
        return cls(header.dialect, header.label_is_count, header.numeric, tuple(vocabularies), profiles)


def _write_table(path: Path, table: pa.Table) -> None:
    with replacing(path) as file:
        pyarrow.parquet.write_table(table, file, compression="zstd", write_page_checksum=True)


def _read_table(path: Path) -> pa.Table:
    try:
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read().combine_chunks()
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} is missing or damaged: {error}.") from None
