"""Fit an encoder on a log's training rows and encode all its rows, in bounded memory."""

import functools
from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.parallel import ordered_map
from autoctr_cli.core.spill import Spill, Spilled
from autoctr_cli.data.schema.fields import NO_TIME, TIME_KINDS
from autoctr_cli.data.schema.resolved import ResolvedRoles
from autoctr_cli.data.schema.roles import CONSTANT, ROW_ID, Notices, find_roles
from autoctr_cli.data.schema.splits import SPLITS, Log
from autoctr_cli.features.encoding.columns import FINE_BINS, NumericColumn, Vocabulary, cuts_between
from autoctr_cli.features.encoding.counting import count_values, number_values
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.encoding.scan import Scan, scan_log
from autoctr_cli.features.encoding.suspects import note_suspects

_COUNTING_THREADS = 3  # a column of millions of values takes each some hundreds of megabytes
_REPEATING_SHARE = 0.01  # of the rows; a column in which no more have a value that recurs is a row id


class _Field(NamedTuple):
    """A fitted field, with the ids of its scanned keys."""

    position: int  # in the scan
    vocabulary: Vocabulary
    ids: list[Spilled[np.ndarray]]  # of each piece's keys
    useless: str | None  # why, if it is


def encode_log(
    log: Log, spill: Spill, threads: int, resolved: ResolvedRoles | None = None
) -> tuple[Encoder, Notices, Generator[dict[str, Rows], None, None]]:
    """The encoder, what its user should know, and each chunk's rows by split.

    The `resolved` roles of a stored run replace the inferred ones.
    """
    log, roles = find_roles(log, is_of_stored_run=resolved is not None)
    if resolved:
        roles = resolved.in_place_of(roles)
    spec, scan = log.spec, scan_log(log, roles, spill, threads)
    fit = functools.partial(_fit_field, spec, scan)
    fitted = list(ordered_map(fit, range(len(scan.roles.fields)), min(threads, _COUNTING_THREADS)))
    fields = [field for field in fitted if not field.useless]
    notices = note_suspects(spec, scan, [(field.position, field.vocabulary, field.ids) for field in fields])
    fields = [field for field in fields if field.vocabulary.name not in notices.suspects_left_out]
    useless = {field.vocabulary.name: field.useless for field in fitted if field.useless}
    numeric = {}
    for i, name in enumerate(roles.numeric):
        if name in notices.suspects_left_out:
            continue
        if (
            name in roles.guessed
            and roles.numeric.count(name) == 1
            and len(np.unique(scan.sample[:, i])) == 1
        ):
            useless[name] = CONSTANT
        else:
            numeric[i] = _fit_numeric(spec, name, np.ascontiguousarray(scan.sample[:, i]))
    vocabularies = tuple(field.vocabulary for field in fields)
    # New rows' times are compared with others only in a join as of a time.
    is_joined_as_of = any(join.is_timed for join in spec.joins)
    dialect = log.dialect if is_joined_as_of else replace(log.dialect, compared_time=None)
    encoder = Encoder(
        dialect=dialect,
        labels=spec.labels,
        numeric=tuple(numeric.values()),
        categorical=vocabularies,
        weight=spec.weight,
        impressions=spec.impressions,
        label_values=scan.label_values,
    )
    encoder = replace(encoder, joins=log.joins.only(encoder.features))
    explained = {*encoder.features, *notices.dropped}
    dropped = notices.dropped | {name: why for name, why in useless.items() if name not in explained}
    if not encoder.features:
        reasons = "".join(f" {name!r} was dropped: {why}." for name, why in list(dropped.items())[:5])
        cure = " To keep a column, name it in dataset.numeric or dataset.categorical." if dropped else ""
        problem = f"has no columns to learn from beside the label {spec.main_label.name!r}"
        raise UserError(f"{log.files['path'][0]} {problem}.{reasons}{cure}")

    def encode(number: int) -> dict[str, Rows]:
        piece = scan.pieces[number]
        (splits, labels, weights), numbers, codes = piece.rows.get(), piece.numbers.get(), piece.codes.get()
        coded = ((f.vocabulary.reading, f.ids[number].get(), *codes[f.position]) for f in fields)
        ids = ((reading.spread(found, lengths), at) for reading, found, at, lengths in coded)
        features = encoder.assemble(len(labels), (numbers[i] for i in numeric), ids)
        rows = Rows(
            features, labels, all_weights=weights, label_specs=encoder.labels, all_parts=piece.parts.get()
        )
        positions = {split: np.flatnonzero(splits == n) for n, split in enumerate(SPLITS)}
        return {split: rows.stored_with(rows.take(at), at) for split, at in positions.items()}

    notices = replace(notices, dropped=dropped, warnings=(*notices.warnings, *_unread_times(vocabularies)))
    return encoder, notices, ordered_map(encode, range(len(scan.pieces)), threads)


def _fit_field(spec: DatasetSpec, scan: Scan, position: int) -> _Field:
    (name, reading), parts = scan.roles.fields[position], [piece.keys[position] for piece in scan.pieces]
    values, counts, missing = count_values(parts, spec.max_values, scan.big)
    slots = max([1, *(piece.longest[position] for piece in scan.pieces)])
    vocabulary = Vocabulary(name, values, counts, replace(reading, slots=slots))
    rows, useless = sum(piece.training_rows for piece in scan.pieces), None
    if rows and (reading.kind in TIME_KINDS or (name in scan.roles.guessed and reading.kind == "category")):
        if rows in (missing, *counts[:1]):
            useless = CONSTANT if reading.kind == "category" else "all its times share an hour and a weekday"
        elif counts.sum() + missing <= _REPEATING_SHARE * rows and len(counts) < spec.max_values:
            useless = ROW_ID
    return _Field(position, vocabulary, [] if useless else number_values(vocabulary, parts), useless)


def _unread_times(vocabularies: tuple[Vocabulary, ...]) -> list[str]:
    found = {v.name: v for v in vocabularies if v.reading.lenient}
    return [
        f"Column {name!r} has {each.counts[at]:,} training cells that are not times. They count as a "
        "value of their own. To have the first one shown, name the column in dataset.timestamps."
        for name, each in found.items()
        if (at := pc.index(each.values, NO_TIME).as_py()) >= 0
    ]


def _fit_numeric(spec: DatasetSpec, name: str, values: np.ndarray) -> NumericColumn:
    present = values[~np.isnan(values)]
    if not len(present):
        values = present = np.zeros(1)
    low, *edges, high = np.quantile(present, np.linspace(0, 1, FINE_BINS + 1), method="lower").tolist()
    column = NumericColumn(name, spec.transform, tuple(edges), low, high, cuts=cuts_between(present, edges))
    squashed = column.squash(values)
    spread = float(squashed.std())
    return replace(column, mean=float(squashed.mean()), scale=spread if spread > 1e-9 else 1.0)
