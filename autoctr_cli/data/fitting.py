"""Fit an encoder on a log's training rows and encode all its rows, in bounded memory."""

from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from autoctr_cli.data import cells
from autoctr_cli.data.counting import count_values, number_values
from autoctr_cli.data.encoder import FINE_BINS, Encoder, NumericColumn, Vocabulary
from autoctr_cli.data.roles import Roles, infer_roles, stated_roles
from autoctr_cli.data.scan import scan_log
from autoctr_cli.data.spec import DatasetSpec
from autoctr_cli.data.spill import Spill, Spilled
from autoctr_cli.data.splits import SPLITS, TRAIN, allotted_chunks
from autoctr_cli.data.store import Rows
from autoctr_cli.errors import UserError
from autoctr_cli.parallel import ordered_map

_ROLE_ROWS = 100_000
_COUNTING_THREADS = 3  # a column of millions of values takes each some hundreds of megabytes


def encode_log(
    spec: DatasetSpec, files: dict[str, list[Path]], spill: Spill, threads: int
) -> tuple[Encoder, Generator[dict[str, Rows], None, None]]:
    """The encoder, and each chunk's rows by split."""
    scan = scan_log(spec, files, _roles(spec, files), spill, threads)

    def fit(column: int) -> tuple[Vocabulary, list[Spilled[np.ndarray]]]:
        parts = [piece.keys[column] for piece in scan.pieces]
        vocabulary = count_values(scan.roles.categorical[column], parts, spec.max_values)
        return vocabulary, number_values(vocabulary, parts)

    fitted = list(ordered_map(fit, range(len(scan.roles.categorical)), min(threads, _COUNTING_THREADS)))
    numeric = tuple(_fit_numeric(spec, name, scan.sample[:, i]) for i, name in enumerate(scan.roles.numeric))
    encoder = Encoder(spec.dialect, spec.label_is_count, numeric, tuple(v for v, _ in fitted), scan.profiles)

    def encode(number: int) -> dict[str, Rows]:
        piece = scan.pieces[number]
        splits, labels = piece.rows.get()
        ids = zip((numbered[number].get() for _, numbered in fitted), piece.codes.get(), strict=True)
        rows = Rows(encoder.assemble(len(labels), piece.numbers.get(), ids), labels)
        positions = {split: np.flatnonzero(splits == n) for n, split in enumerate(SPLITS)}
        return {split: Rows(rows.take(each), labels[each]) for split, each in positions.items()}

    return encoder, ordered_map(encode, range(len(scan.pieces)), threads)


def _roles(spec: DatasetSpec, files: dict[str, list[Path]]) -> Roles:
    stated, rest = stated_roles(spec, files["path"][0])
    if not (stated.numeric or stated.categorical or rest):
        raise UserError(f"{files['path'][0]} has no columns to learn from beside the label {spec.label!r}.")
    parts: dict[str, list[pa.Array]] = {name: [] for name in rest}
    seen = 0
    for chunk, splits in allotted_chunks(spec, files, rest, train_only=True) if rest else ():
        chunk = chunk.where(splits == TRAIN)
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
