"""Look for columns that leak the label in a scanned log, so that they can be left out of its encoder.

The tests themselves are in `data.schema.leaks`. This module samples the training rows for them, without a
second parse of the files, and words the warnings.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.schema.fields import MISSING, RESERVED
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.data.schema.leaks.evidence import Column, Target
from autoctr_cli.data.schema.leaks.finding import find_leaks
from autoctr_cli.data.schema.leaks.requests import find_request_leaks, is_shared
from autoctr_cli.data.schema.leaks.totals import Counts, derived_from_clicks
from autoctr_cli.data.schema.roles import LEAK, Notices, Roles
from autoctr_cli.data.schema.splits import TRAIN
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.scan import Scan, ScannedField

_CLASS_ROWS = 100_000  # about so many rows at most are sampled of each class of a label
_SAMPLE_CELLS = 20_000_000  # fewer rows are sampled where lists or vectors would make more cells than this
_AGGREGATED_ROWS = 50_000  # so many aggregated rows are enough to test numbers against their click counts
_BLANK_WORDS = ["0", "0.0", "false", "f", "no", "n", "none"]  # values that say that nothing happened
_COMMON_VALUES = 100  # such a value is common, so it is looked for among only so many of a vocabulary
# The `dataset` key of each kind of field.
_ROLE_KEYS = {"category": "categorical", "list": "multi_valued", "words": "text"}
_LEFT_OUT = "It is left out. If it is known before the click, add it to dataset.{}."
_USED = "It is still used as a feature. If it is not known before the click, add it to dataset.drop."


@dataclass(frozen=True)
class _Sample:
    """A sample of the training rows, stratified so that a rare class keeps all its rows."""

    positions: list[np.ndarray]  # the sampled rows of each of the scan's pieces
    labels: np.ndarray  # [rows, labels]
    weights: np.ndarray  # [rows]: each row's weight in the log, divided by its chance of being drawn
    requests: np.ndarray | None  # [rows]: `Encoded.requests`, if the log has them


def note_suspects(spec: DatasetSpec, scan: Scan, fields: Sequence[ScannedField]) -> Notices:
    """Return the scan's notices, extended by a warning for each column that may leak a label.

    All the numeric columns and the given `fields` are tested. A suspect whose role was only inferred is also
    listed as dropped, unless it is the event time. The user's stated roles are respected.
    """
    roles = scan.roles
    dropped: dict[str, str] = {}
    suspects: dict[str, str] = {}
    warnings = []
    for name, sentence in _find_suspects(spec, scan, fields).items():
        if name in roles.notices.suspects:  # the roles come from a stored run, which has this warning already
            continue
        suspects[name] = _role_key(name, roles)
        if name in roles.guessed and fold_name(name) != fold_name(spec.time or ""):
            dropped[name] = LEAK
            warnings.append(f"{sentence} {_LEFT_OUT.format(suspects[name])}")
        else:
            warnings.append(f"{sentence} {_USED}")
    return Notices(
        dropped=roles.notices.dropped | dropped,
        warnings=(*warnings, *roles.notices.warnings),
        suspects=roles.notices.suspects | suspects,
    )


def _role_key(name: str, roles: Roles) -> str:
    """Return the `dataset` key, such as `numeric`, that would state the role which a column has now."""
    if name in roles.numeric:
        return "numeric"
    return _ROLE_KEYS.get(dict(roles.fields)[name].kind, "timestamps")


def _find_suspects(spec: DatasetSpec, scan: Scan, fields: Sequence[ScannedField]) -> dict[str, str]:
    """Return a sentence for each column that may leak one of the labels, in the order of the inputs."""
    width = len(scan.roles.numeric) + sum(field.vocabulary.reading.slots for field in fields)
    if not (width and any(piece.training_rows for piece in scan.pieces)):
        return {}
    class_count = 2 * len(spec.label_names)
    class_rows = min(_CLASS_ROWS, _SAMPLE_CELLS // (class_count * width))
    sample = _draw_sample(scan, class_rows)
    if not len(sample.labels):
        return {}
    columns = _read_columns(scan, fields, sample.positions)
    sentences: dict[str, str] = {}
    for number, label in enumerate(spec.label_names):
        reasons = _find_leaks_of_label(columns, sample, number, spec.negative_rate)
        if spec.impressions:
            reasons |= _find_click_totals(scan, number)
        elif sample.requests is not None:
            requests = RequestGroups.of(sample.requests)
            shared = {column.name for column in columns if is_shared(column, requests)}
            reasons = _find_outcomes_of_requests(scan, fields, shared, number, class_rows) | reasons
        label_words = f"the label {label!r}" if spec.is_multi_label else "the label"
        for name, reason in reasons.items():
            sentences.setdefault(name, f"Column {name!r} may leak {label_words}: {reason}.")
    return {column.name: sentences[column.name] for column in columns if column.name in sentences}


def _find_leaks_of_label(
    columns: list[Column], sample: _Sample, label: int, negative_rate: float
) -> dict[str, str]:
    """Return the reason for each sampled column that may leak the label at this position."""
    values = sample.labels[:, label]
    known = values != NOT_KNOWN
    clicked = values[known] == 1
    # If the log kept only some non-clicks, each stands for those that were left out.
    weights = sample.weights[known] / np.where(clicked, 1, negative_rate)
    requests = None if sample.requests is None else RequestGroups.of(sample.requests[known]).numbers
    target = Target(clicked, weights, requests=requests)
    if not known.all():
        columns = [replace(column, values=column.values[known]) for column in columns]
    return find_leaks(columns, target)


def _find_outcomes_of_requests(
    scan: Scan, fields: Sequence[ScannedField], names: set[str], label: int, most_requests: int
) -> dict[str, str]:
    """Return the reason for each of the named columns that says whether a request has the label at all.

    It tests the first row of each of at most `most_requests` evenly spaced training requests.
    """
    positions = []
    requests = []
    clicks = []
    for piece, (rows, labels, _) in zip(scan.pieces, _training_rows(scan), strict=True):
        positions.append(rows)
        requests.append(np.asarray(piece.requests.get())[rows])
        clicks.append(labels[:, label] == 1)
    groups = RequestGroups.of(np.concatenate(requests))
    step = math.ceil(len(groups) / max(most_requests, 1))
    has_click = groups.sums(np.concatenate(clicks))[::step] > 0
    if has_click.all() or not (has_click.any() and names):
        return {}
    is_tested = np.zeros(len(groups.numbers), bool)
    is_tested[groups.first_rows[::step]] = True
    masks = np.split(is_tested, np.cumsum([len(rows) for rows in positions])[:-1])
    columns = _read_columns(scan, fields, [rows[mask] for rows, mask in zip(positions, masks, strict=True)])
    return find_request_leaks([column for column in columns if column.name in names], has_click)


def _find_click_totals(scan: Scan, label: int) -> dict[str, str]:
    """Return the reason for each numeric column of an aggregated log that seems computed from the clicks.

    An example is a cost or a click rate. The first training rows are tested whole, and not by their parts.
    """
    impressions = []
    clicks = []
    numbers = []
    for piece in scan.pieces:
        splits, all_labels, _ = piece.rows.get()
        labels = all_labels[:, label]
        parts = piece.parts.get()
        assert parts is not None
        starts = np.flatnonzero(parts["first"])
        row_impressions = np.add.reduceat(parts["impressions"], starts)
        row_clicks = np.add.reduceat(parts["impressions"] * (labels == 1), starts)
        usable = (splits[starts] == TRAIN) & (labels[starts] != NOT_KNOWN) & (row_impressions > 0)
        impressions.append(row_impressions[usable])
        clicks.append(row_clicks[usable])
        numbers.append([values[codes[starts[usable]]] for values, codes in piece.numbers.get()])
        if sum(map(len, impressions)) >= _AGGREGATED_ROWS:
            break
    counts = Counts(np.concatenate(impressions), np.concatenate(clicks))
    reasons = {}
    for name, column_pieces in zip(scan.roles.numeric, zip(*numbers, strict=True), strict=True):
        reason = derived_from_clicks(np.concatenate(column_pieces), counts)
        if reason:
            reasons[name] = reason
    return reasons


def _training_rows(scan: Scan) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the positions, labels [rows, labels] and weights of each piece's training rows of some weight."""
    for piece in scan.pieces:
        splits, labels, weights = piece.rows.get()
        weights = np.ones(len(splits)) if weights is None else weights
        positions = np.flatnonzero((splits == TRAIN) & (weights > 0))
        yield positions, labels[positions], weights[positions]


def _draw_sample(scan: Scan, class_rows: int) -> _Sample:
    """Sample about `class_rows` training rows of each class of each label, or all if it has fewer.

    Each row draws one random number, so the sample does not depend on how the log is cut into pieces.
    """
    counts_by_piece = [
        [np.bincount(values, minlength=NOT_KNOWN + 1) for values in labels.T]
        for _, labels, _ in _training_rows(scan)
    ]
    class_sizes = np.sum(counts_by_piece, 0)  # [labels, 3], for the values 0, 1 and NOT_KNOWN
    class_chances = np.minimum(class_rows / np.maximum(class_sizes, 1), 1)
    class_chances[:, NOT_KNOWN] = 0
    rng = stream(0, "leaks")
    parts = []
    for positions, labels, weights in _training_rows(scan):
        chances = class_chances[np.arange(labels.shape[1]), labels].max(1)  # a row's rarest class decides
        drawn = rng.random(len(positions)) < chances
        parts.append((positions[drawn], labels[drawn], weights[drawn] / chances[drawn]))
    drawn_positions, drawn_labels, drawn_weights = zip(*parts, strict=True)
    requests = [
        ids[rows]
        for piece, rows in zip(scan.pieces, drawn_positions, strict=True)
        if (ids := piece.requests.get()) is not None
    ]
    return _Sample(
        positions=list(drawn_positions),
        labels=np.concatenate(drawn_labels),
        weights=np.concatenate(drawn_weights),
        requests=np.concatenate(requests) if requests else None,
    )


def _read_columns(scan: Scan, fields: Sequence[ScannedField], positions: list[np.ndarray]) -> list[Column]:
    """Return the numeric columns and then the fields, at the given `positions` of each piece."""
    number_parts: list[list[np.ndarray]] = [[] for _ in scan.roles.numeric]
    id_parts: list[list[np.ndarray]] = [[] for _ in fields]
    for number, (piece, rows) in enumerate(zip(scan.pieces, positions, strict=True)):
        if not piece.training_rows:
            continue
        for parts, (values, codes) in zip(number_parts, piece.numbers.get(), strict=True):
            parts.append(values[codes[rows]])
        field_codes = piece.codes.get()
        for parts, field in zip(id_parts, fields, strict=True):
            codes, lengths = field_codes[field.position]
            ids = field.vocabulary.reading.spread(field.ids[number].get(), lengths)
            parts.append(ids[:, codes[rows]].T)
    numeric = [
        Column(name, np.concatenate(parts))
        for name, parts in zip(scan.roles.numeric, number_parts, strict=True)
    ]
    categorical = [
        Column(field.vocabulary.name, np.concatenate(parts), _blank_ids(field.vocabulary))
        for field, parts in zip(fields, id_parts, strict=True)
    ]
    return numeric + categorical


def _blank_ids(vocabulary: Vocabulary) -> tuple[int, ...]:
    """Return the ids of an empty cell and of common values such as 0, false and no."""
    is_blank = pc.is_in(pc.utf8_lower(vocabulary.values[:_COMMON_VALUES]), pa.array(_BLANK_WORDS))
    return MISSING, *(RESERVED + position for position in pc.indices_nonzero(is_blank).to_pylist())
