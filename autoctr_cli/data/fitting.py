"""Fit an encoder in one pass over the training rows, in bounded memory."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data import cells
from autoctr_cli.data.encoder import FINE_BINS, Encoder, NumericColumn, Vocabulary
from autoctr_cli.data.profile import JOINED, KEY, Profiles
from autoctr_cli.data.roles import Roles, infer_roles, stated_roles
from autoctr_cli.data.spec import DatasetSpec
from autoctr_cli.data.splits import split_chunks
from autoctr_cli.errors import UserError
from autoctr_cli.seeds import stream

_ROLE_ROWS = 100_000
_SAMPLE_ROWS = 200_000


def fit_encoder(spec: DatasetSpec, files: dict[str, list[Path]]) -> Encoder:
    roles = _roles(spec, files)
    profiles = Profiles.read(files["profile_path"]) if "profile_path" in files else None
    columns = list(dict.fromkeys(roles.numeric + roles.categorical + ((KEY,) if profiles else ())))
    counters = {name: _Counter(spec.max_values) for name in roles.categorical + (JOINED if profiles else ())}
    sample = _RowSample(len(roles.numeric))
    for _, chunk in split_chunks(spec, files, columns, train_only=True):
        cells.labels(chunk, spec.label, spec.label_is_count)  # a bad label is refused before the long part
        if profiles:
            chunk = profiles.join(chunk)
        for name, counter in counters.items():
            counter.add(cells.keys(chunk, name))
        if roles.numeric:
            sample.add(np.column_stack([cells.numbers(chunk, name) for name in roles.numeric]))
    return Encoder(
        spec.dialect,
        spec.label_is_count,
        tuple(_fit_numeric(spec, name, sample.rows[:, i]) for i, name in enumerate(roles.numeric)),
        tuple(counter.vocabulary(name) for name, counter in counters.items()),
        profiles,
    )


def _roles(spec: DatasetSpec, files: dict[str, list[Path]]) -> Roles:
    stated, rest = stated_roles(spec, files["path"][0])
    if not (stated.numeric or stated.categorical or rest):
        raise UserError(f"{files['path'][0]} has no columns to learn from beside the label {spec.label!r}.")
    parts: dict[str, list[pa.Array]] = {name: [] for name in rest}
    seen = 0
    for _, chunk in split_chunks(spec, files, rest, train_only=True) if rest else ():
        for name in rest:
            parts[name].append(cells.keys(chunk, name))
        if (seen := seen + len(chunk)) >= _ROLE_ROWS:
            break
    inferred = infer_roles(
        {
            name: pa.chunked_array(part, pa.string())[:_ROLE_ROWS].combine_chunks()
            for name, part in parts.items()
        }
    )
    return Roles(stated.numeric + inferred.numeric, stated.categorical + inferred.categorical)


def _fit_numeric(spec: DatasetSpec, name: str, values: np.ndarray) -> NumericColumn:
    present = values[~np.isnan(values)]
    if not len(present):
        values = present = np.zeros(1)
    low, *edges, high = np.quantile(present, np.linspace(0, 1, FINE_BINS + 1), method="lower").tolist()
    column = NumericColumn(name, spec.transform, tuple(edges), low, high)
    squashed = column.squash(values)
    spread = float(squashed.std())
    return replace(column, mean=float(squashed.mean()), scale=spread if spread > 1e-9 else 1.0)


class _Counter:
    """Value counts that are exact up to twice `limit` distinct values, and then forget the rarest."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts = [pa.table({"values": pa.array([], pa.string()), "counts": pa.array([], pa.int64())})]

    def add(self, keys: pa.Array) -> None:
        self._parts.append(pa.Table.from_struct_array(pc.value_counts(keys.filter(pc.not_equal(keys, "")))))
        if sum(map(len, self._parts[1:])) > max(len(self._parts[0]), 100_000):
            merged = self._merged()
            self._parts = [_commonest(merged, self._limit) if len(merged) > 2 * self._limit else merged]

    def vocabulary(self, name: str) -> Vocabulary:
        # Values seen once stay unknown. They are what trains the row that unseen values will use.
        merged = self._merged()
        kept = _commonest(merged.filter(pc.greater(merged["counts"], 1)), self._limit)
        return Vocabulary(name, kept["values"].combine_chunks(), kept["counts"].to_numpy())

    def _merged(self) -> pa.Table:
        sums = (
            pa.concat_tables(self._parts).group_by("values", use_threads=False).aggregate([("counts", "sum")])
        )
        return pa.table({"values": sums["values"], "counts": sums["counts_sum"]})


def _commonest(table: pa.Table, limit: int) -> pa.Table:
    return table.take(pc.sort_indices(table, [("counts", "descending"), ("values", "ascending")])[:limit])


class _RowSample:
    """A uniform sample of rows: those that drew the smallest random numbers."""

    def __init__(self, width: int) -> None:
        self.rows = np.empty((0, width))
        self._draws = np.empty(0)
        self._rng = stream(0, "numeric sample")

    def add(self, rows: np.ndarray) -> None:
        draws = np.concatenate([self._draws, self._rng.random(len(rows))])
        keep = np.argsort(draws, kind="stable")[:_SAMPLE_ROWS]
        self.rows, self._draws = np.concatenate([self.rows, rows])[keep], draws[keep]
