"""Fit an encoder on a log's training rows, and encode all its rows, without holding the log in memory."""

import functools
from collections.abc import Collection, Generator, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.parallel import ordered_map
from autoctr_cli.core.requests import MAX_REQUEST_ROWS, RequestGroups
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.schema.fields import NO_TIME, TIME_KINDS
from autoctr_cli.data.schema.id_names import names_a_request
from autoctr_cli.data.schema.resolved import ResolvedRoles
from autoctr_cli.data.schema.roles import (
    CONSTANT,
    NAMED_REQUEST_ID,
    REQUEST_ID,
    ROW_ID,
    SAME_CLOCK,
    Notices,
    find_roles,
)
from autoctr_cli.data.schema.splits import SPLITS, TRAIN, Log
from autoctr_cli.features.encoding.columns import FINE_BINS, Coded, NumericColumn, Vocabulary, cuts_between
from autoctr_cli.features.encoding.counting import count_values, number_values
from autoctr_cli.features.encoding.encoder import Encoder, RequestColumn
from autoctr_cli.features.encoding.request_counts import with_cut_requests
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.encoding.scan import Scan, ScannedField, scan_log
from autoctr_cli.features.encoding.suspects import note_suspects
from autoctr_cli.features.encoding.texts import MAX_WORDS, WordWeights, count_words, distinct_texts

_COUNTING_THREADS = 3  # at most, since a column of millions of values takes some hundreds of megabytes
_ROW_ID_SHARE = 0.01  # a column is a row id if at most this share of its cells is empty or recurs
_FEW_VALUES = 20  # a column with no more values than this holds no requests, whatever its name
_LEAST_SCALE = 1e-9  # a smaller standard deviation is rounding error, so the column is not scaled by it
_USUAL_REQUEST_SHARE = 0.99  # a model looks across requests as large as this share of training's are
_SHOWN_REASONS = 5  # how many dropped columns an error explains


def encode_log(
    log: Log, spill: Spill, threads: int, resolved: ResolvedRoles | None = None
) -> tuple[Encoder, Notices, Generator[dict[str, Rows], None, None]]:
    """Fit an encoder on a log's training rows, and encode the rows of all the splits.

    A column whose role was inferred is left out if it is constant, is a row id, or seems to leak the label.

    Args:
        log: The files to read.
        spill: Holds the parsed log. It must stay open until the generator is finished.
        threads: How many chunks or columns are worked on at once.
        resolved: The column roles of a stored run, which replace the inferred ones.

    Returns:
        The encoder, which has no derived features yet; the dropped columns and the warnings for the user; and
        a generator that yields the encoded rows of one chunk after another, by the name of their split.
    """
    log, roles = find_roles(log, is_of_stored_run=resolved is not None)
    if resolved:
        roles = resolved.in_place_of(roles)
    spec = log.spec
    scan = scan_log(log, roles, spill, threads)

    fields, useless_fields = _fit_fields(spec, scan, threads)
    notices = note_suspects(spec, scan, fields)
    fields = [field for field in fields if field.vocabulary.name not in notices.suspects_left_out]
    numeric, useless_numbers = _fit_numeric_columns(spec, scan, notices.suspects_left_out)
    encoder = _build_encoder(log, scan, numeric.values(), fields)

    # A column whose hour is useless may still give its weekday, and then it is not dropped.
    accounted_for = {*encoder.features, *notices.dropped}
    useless = useless_fields | useless_numbers
    dropped = notices.dropped | {name: why for name, why in useless.items() if name not in accounted_for}
    if not encoder.features:
        raise _no_features_error(log, dropped)
    warnings = (*notices.warnings, *_unreadable_time_warnings(encoder.categorical))

    encode = functools.partial(_encode_piece, encoder, scan, list(numeric), fields)
    chunks = ordered_map(encode, range(len(scan.pieces)), threads)
    return encoder, replace(notices, dropped=dropped, warnings=warnings), chunks


def _fit_fields(spec: DatasetSpec, scan: Scan, threads: int) -> tuple[list[ScannedField], dict[str, str]]:
    """Return the useful fields with their vocabularies, and the reason for each column with a useless one."""
    fit = functools.partial(_fit_field, spec, scan)
    fields = []
    useless = {}
    for field, why_useless in ordered_map(
        fit, range(len(scan.roles.fields)), min(threads, _COUNTING_THREADS)
    ):
        if why_useless:
            useless[field.vocabulary.name] = why_useless
        else:
            fields.append(field)
    return fields, useless


def _fit_field(spec: DatasetSpec, scan: Scan, position: int) -> tuple[ScannedField, str | None]:
    """Fit the field at a position of `Roles.fields`. Also return why it is useless, or else None."""
    name, reading = scan.roles.fields[position]
    parts = [piece.keys[position] for piece in scan.pieces]
    reading = replace(reading, slots=max([1, *(piece.longest[position] for piece in scan.pieces)]))
    if reading.kind == "words":
        words = count_words(name, _training_texts(scan, name), min(spec.max_values, MAX_WORDS))
        words = replace(words, reading=reading)
        return ScannedField(position, words, number_values(words, parts)), None
    counted = sum(piece.training_rows for piece in scan.pieces)
    if spec.request:
        waiting = {
            number: piece.waiting[position] for number, piece in enumerate(scan.pieces) if piece.waiting
        }
        parts = with_cut_requests(parts, waiting)
        counted = sum(int(part.get()[1].sum()) for part in parts)
    values, counts, missing = count_values(parts, spec.max_values, scan.big)
    vocabulary = Vocabulary(name, values, counts, reading)
    why_useless = _why_useless(spec, scan, vocabulary, counted, missing)
    ids = [] if why_useless else number_values(vocabulary, parts)
    return ScannedField(position, vocabulary, ids), why_useless


def _training_texts(scan: Scan, column: str) -> pa.Array:
    """Return the distinct texts of a column's training rows."""
    return distinct_texts(piece.texts[column].get() for piece in scan.pieces)


def _word_weights(log: Log, scan: Scan, column: str) -> WordWeights:
    """Weigh a column's words by its training texts, or by all those of its side table if it has one.

    A side table also has the items that only the users' histories list. A table of events is not read,
    since its later texts were not known in training.
    """
    for side in (table for table in log.joins.tables if not table.link.aggregation):
        for name in side.columns:
            if fold_name(name) == fold_name(column):
                parts = (cells.tidied(part, log.dialect, name) for part in side.table[name].chunks)
                return WordWeights.of(column, distinct_texts(parts))
    return WordWeights.of(column, _training_texts(scan, column))


def _why_useless(
    spec: DatasetSpec, scan: Scan, vocabulary: Vocabulary, counted: int, missing: int
) -> str | None:
    """Return why a field can teach a model nothing, or None.

    The vocabulary was `counted` in so many training cells, of which `missing` are empty. The equal cells of a
    request are one. Lists are always kept, and so are the categories whose role the config states.
    """
    kind = vocabulary.reading.kind
    is_optional = vocabulary.name in scan.roles.guessed | scan.roles.optional_categories
    may_be_dropped = kind in TIME_KINDS or (kind == "category" and is_optional)
    if not (counted and may_be_dropped):
        return None
    counts = vocabulary.counts
    is_constant = counted in (missing, *counts[:1])
    if is_constant:
        return CONSTANT if kind == "category" else SAME_CLOCK
    has_all_recurring_values = len(counts) < spec.max_values
    if has_all_recurring_values and counts.sum() + missing <= _ROW_ID_SHARE * counted:
        return REQUEST_ID if spec.request else ROW_ID
    if names_a_request(vocabulary.name) and len(counts) > _FEW_VALUES:
        return NAMED_REQUEST_ID
    return None


def _fit_numeric_columns(
    spec: DatasetSpec, scan: Scan, left_out: Collection[str]
) -> tuple[dict[int, NumericColumn], dict[str, str]]:
    """Return the useful numeric columns by their position in `Roles.numeric`, and why others are useless."""
    roles = scan.roles
    columns = {}
    useless = {}
    for position, name in enumerate(roles.numeric):
        if name in left_out:
            continue
        values = np.ascontiguousarray(scan.sample[:, position])
        is_vector = roles.numeric.count(name) > 1
        if name in roles.guessed and not is_vector and len(np.unique(values)) == 1:
            useless[name] = CONSTANT
        else:
            columns[position] = _fit_numeric(spec, name, values)
    return columns, useless


def _fit_numeric(spec: DatasetSpec, name: str, values: np.ndarray) -> NumericColumn:
    """Fit the quantiles, the mean and the scale on sampled training values [rows], with NaN for missing."""
    present = values[~np.isnan(values)]
    if not len(present):
        values = present = np.zeros(1)
    low, *edges, high = np.quantile(present, np.linspace(0, 1, FINE_BINS + 1), method="lower").tolist()
    column = NumericColumn(name, spec.transform, tuple(edges), low, high, cuts=cuts_between(present, edges))
    squashed = column.squash(values)
    deviation = float(squashed.std())
    return replace(column, mean=float(squashed.mean()), scale=deviation if deviation > _LEAST_SCALE else 1.0)


def _build_encoder(
    log: Log, scan: Scan, numeric: Iterable[NumericColumn], fields: list[ScannedField]
) -> Encoder:
    """Return the encoder of these fitted columns, with only those joins that they need."""
    spec = log.spec
    # New rows' times are compared with stored ones, and so need the same kind of zone, only in an as-of join.
    is_joined_as_of = any(table.link.time for table in log.joins.tables)
    encoder = Encoder(
        dialect=log.dialect if is_joined_as_of else replace(log.dialect, compared_time=None),
        labels=spec.labels,
        numeric=tuple(numeric),
        categorical=tuple(field.vocabulary for field in fields),
        weight=spec.weight,
        impressions=spec.impressions,
        label_values=scan.label_values,
        request=RequestColumn(spec.request, _request_size(spec, scan), spec.time) if spec.request else None,
    )
    texts = {name: _word_weights(log, scan, name) for name in scan.roles.texts if name in encoder.features}
    return replace(encoder, joins=log.joins.only(encoder.features), texts=texts)


def _request_size(spec: DatasetSpec, scan: Scan) -> int:
    """Return `RequestColumn.size` from the training rows."""
    # Which rows such a log holds depends on their labels, so a request's other rows would give them away.
    if spec.impressions or spec.negative_rate < 1:
        return 1
    requests = []
    for piece in scan.pieces:
        splits, _, _ = piece.rows.get()
        requests.append(np.asarray(piece.requests.get())[splits == TRAIN])
    sizes = RequestGroups.of(np.concatenate(requests)).sizes
    sizes = sizes[(sizes > 1) & (sizes <= MAX_REQUEST_ROWS)]
    return int(np.quantile(sizes, _USUAL_REQUEST_SHARE, method="higher")) if len(sizes) else 1


def _no_features_error(log: Log, dropped: dict[str, str]) -> UserError:
    """Return the error for a log of which no column is left, with the reasons why some were dropped."""
    label = log.spec.main_label.name
    sentences = [f"{log.files['path'][0]} has no columns to learn from beside the label {label!r}."]
    sentences += [f"{name!r} was dropped: {why}." for name, why in list(dropped.items())[:_SHOWN_REASONS]]
    if dropped:
        sentences.append("To keep a column, name it in dataset.numeric or dataset.categorical.")
    return UserError(" ".join(sentences))


def _unreadable_time_warnings(vocabularies: tuple[Vocabulary, ...]) -> list[str]:
    """Return a warning for each inferred timestamp column in which some training cells are not times."""
    by_column = {vocabulary.name: vocabulary for vocabulary in vocabularies if vocabulary.reading.lenient}
    warnings = []
    for name, vocabulary in by_column.items():
        position = pc.index(vocabulary.values, NO_TIME).as_py()
        if position >= 0:
            warnings.append(
                f"Column {name!r} has {vocabulary.counts[position]:,} training cells that are not times. "
                "They are encoded as one extra category. To get an error that shows the first of them, name "
                "the column in dataset.timestamps."
            )
    return warnings


def _encode_piece(
    encoder: Encoder, scan: Scan, numeric_positions: list[int], fields: list[ScannedField], number: int
) -> dict[str, Rows]:
    """Encode the scan's piece with this number, and return its rows by the name of their split.

    `numeric_positions` has the position in `Roles.numeric` of each of the encoder's numeric columns.
    """
    piece = scan.pieces[number]
    splits, labels, weights = piece.rows.get()
    numbers = piece.numbers.get()
    field_codes = piece.codes.get()

    def coded_ids(field: ScannedField) -> Coded:
        codes, lengths = field_codes[field.position]
        return field.vocabulary.reading.spread(field.ids[number].get(), lengths), codes

    kept_numbers = (numbers[position] for position in numeric_positions)
    features = encoder.assemble(len(labels), kept_numbers, map(coded_ids, fields))
    features = features._replace(requests=piece.requests.get())
    rows = Rows(
        features, labels, all_weights=weights, label_specs=encoder.labels, all_parts=piece.parts.get()
    )
    by_split = {}
    for split_number, split in enumerate(SPLITS):
        positions = np.flatnonzero(splits == split_number)
        by_split[split] = rows.stored_with(rows.take(positions), positions)
    return by_split
