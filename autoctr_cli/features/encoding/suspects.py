"""Look for leaks in a scanned log, so that its encoder can leave them out without a second parse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.seeds import stream
from autoctr_cli.core.spill import Spilled
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.schema.fields import MISSING, RESERVED
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.data.schema.leaks.evidence import Column, Target
from autoctr_cli.data.schema.leaks.finding import find_leaks
from autoctr_cli.data.schema.leaks.totals import Counts, made_of_clicks
from autoctr_cli.data.schema.roles import LEAK, Notices, Roles
from autoctr_cli.data.schema.splits import TRAIN
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.scan import Scan

_CLASS_ROWS = 100_000  # the most rows that are sampled of each class of a label
_AGGREGATED_ROWS = 50_000
_SAMPLE_CELLS = 20_000_000  # fewer rows are sampled where lists or vectors make them wide
_BLANK_WORDS = ["0", "0.0", "false", "f", "no", "n", "none"]
_COMMON_VALUES = 100  # a resting value is among the first of a vocabulary
_ROLE_KEYS = {"category": "categorical", "list": "multi_valued"}
_LEFT_OUT = "It is left out. If it is known before the click, add it to dataset.{}."
_USED = "It is used, since it has a role. If it is not known before the click, add it to dataset.drop."

# A field's position in the scan, its vocabulary, and the ids of each scanned piece's keys.
ScannedField = tuple[int, Vocabulary, list[Spilled[np.ndarray]]]


@dataclass(frozen=True)
class _Sample:
    """Training rows, drawn so that a rare class keeps all its rows."""

    positions: list[np.ndarray]  # within each scanned piece
    labels: np.ndarray  # [rows, labels]
    weights: np.ndarray  # the log's own weight of each row, divided by its chance of being drawn


def note_suspects(spec: DatasetSpec, scan: Scan, fields: Sequence[ScannedField]) -> Notices:
    """Return the scan's notices with the columns that may leak a label. Those without a role are dropped."""
    roles = scan.roles
    dropped: dict[str, str] = {}
    suspects: dict[str, str] = {}
    warnings = []
    for name, sentence in _find_suspects(spec, scan, fields).items():
        if name in roles.notices.suspects:  # the run whose roles these are has noted it
            continue
        suspects[name] = _role_key(name, roles)
        if name in roles.guessed and fold(name) != fold(spec.time or ""):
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
    """Return the `dataset` key that would give the column the role that it has now."""
    if name in roles.numeric:
        return "numeric"
    return _ROLE_KEYS.get(dict(roles.fields)[name].kind, "timestamps")


def _find_suspects(spec: DatasetSpec, scan: Scan, fields: Sequence[ScannedField]) -> dict[str, str]:
    """Return a sentence for each column that may leak one of the labels, in the order of the inputs."""
    width = len(scan.roles.numeric) + sum(vocabulary.reading.slots for _, vocabulary, _ in fields)
    if not (width and any(piece.training_rows for piece in scan.pieces)):
        return {}
    class_rows = min(_CLASS_ROWS, _SAMPLE_CELLS // (2 * width * len(spec.label_names)))
    sample = _draw_sample(scan, class_rows)
    if not len(sample.labels):
        return {}
    columns = _read_columns(scan, fields, sample.positions)
    sentences: dict[str, str] = {}
    for number, (label, values) in enumerate(zip(spec.label_names, sample.labels.T, strict=True)):
        known = values != NOT_KNOWN
        clicked = values[known] == 1
        target = Target(clicked, sample.weights[known] / np.where(clicked, 1, spec.negative_rate))
        known_columns = columns if known.all() else [replace(c, values=c.values[known]) for c in columns]
        label_words = f"the label {label!r}" if spec.is_multi_label else "the label"
        reasons = find_leaks(known_columns, target)
        if spec.impressions:
            reasons |= _find_totals(scan, number)
        for name, reason in reasons.items():
            sentences.setdefault(name, f"Column {name!r} may leak {label_words}: {reason}.")
    return {column.name: sentences[column.name] for column in columns if column.name in sentences}


def _find_totals(scan: Scan, label: int) -> dict[str, str]:
    """Return the reason for each number that the first aggregated training rows show to be an outcome."""
    shown, clicks, numbers = [], [], []
    for piece in scan.pieces:
        splits, labels, _ = piece.rows.get()
        labels = labels[:, label]
        parts = piece.parts.get()
        assert parts is not None
        starts = np.flatnonzero(parts["first"])
        row_shown = np.add.reduceat(parts["impressions"], starts)
        counted = (splits[starts] == TRAIN) & (labels[starts] != NOT_KNOWN) & (row_shown > 0)
        shown.append(row_shown[counted])
        clicks.append(np.add.reduceat(parts["impressions"] * (labels == 1), starts)[counted])
        numbers.append([values[codes[starts[counted]]] for values, codes in piece.numbers.get()])
        if sum(map(len, shown)) >= _AGGREGATED_ROWS:
            break
    counts = Counts(np.concatenate(shown), np.concatenate(clicks))
    return {
        name: reason
        for name, pieces in zip(scan.roles.numeric, zip(*numbers, strict=True), strict=True)
        if (reason := made_of_clicks(np.concatenate(pieces), counts))
    }


def _training_rows(scan: Scan) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the positions, labels [rows, labels] and weights of each piece's training rows that count."""
    for piece in scan.pieces:
        splits, labels, weights = piece.rows.get()
        weights = np.ones(len(splits)) if weights is None else weights
        positions = np.flatnonzero((splits == TRAIN) & (weights > 0))
        yield positions, labels[positions], weights[positions]


def _draw_sample(scan: Scan, class_rows: int) -> _Sample:
    """Draw one number for each row, so that the sample does not depend on how the log is cut into pieces."""
    counts_by_piece = [
        [np.bincount(values, minlength=NOT_KNOWN + 1) for values in labels.T]
        for _, labels, _ in _training_rows(scan)
    ]
    class_chances = np.minimum(class_rows / np.maximum(np.sum(counts_by_piece, 0), 1), 1)  # [labels, values]
    class_chances[:, NOT_KNOWN] = 0
    rng = stream(0, "leaks")
    parts = []
    for positions, labels, weights in _training_rows(scan):
        chances = class_chances[np.arange(labels.shape[1]), labels].max(1)
        drawn = rng.random(len(positions)) < chances
        parts.append((positions[drawn], labels[drawn], weights[drawn] / chances[drawn]))
    drawn_positions, drawn_labels, drawn_weights = zip(*parts, strict=True)
    return _Sample(list(drawn_positions), np.concatenate(drawn_labels), np.concatenate(drawn_weights))


def _read_columns(scan: Scan, fields: Sequence[ScannedField], positions: list[np.ndarray]) -> list[Column]:
    number_parts: list[list[np.ndarray]] = [[] for _ in scan.roles.numeric]
    id_parts: list[list[np.ndarray]] = [[] for _ in fields]
    for number, (piece, rows) in enumerate(zip(scan.pieces, positions, strict=True)):
        if not piece.training_rows:
            continue
        for parts, (values, codes) in zip(number_parts, piece.numbers.get(), strict=True):
            parts.append(values[codes[rows]])
        field_codes = piece.codes.get()
        for parts, (position, vocabulary, ids) in zip(id_parts, fields, strict=True):
            codes, lengths = field_codes[position]
            parts.append(vocabulary.reading.spread(ids[number].get(), lengths)[:, codes[rows]].T)
    numeric = [
        Column(name, np.concatenate(parts))
        for name, parts in zip(scan.roles.numeric, number_parts, strict=True)
    ]
    categorical = [
        Column(vocabulary.name, np.concatenate(parts), _blank_ids(vocabulary))
        for (_, vocabulary, _), parts in zip(fields, id_parts, strict=True)
    ]
    return numeric + categorical


def _blank_ids(vocabulary: Vocabulary) -> tuple[int, ...]:
    is_blank = pc.is_in(pc.utf8_lower(vocabulary.values[:_COMMON_VALUES]), pa.array(_BLANK_WORDS))
    return MISSING, *(RESERVED + position for position in pc.indices_nonzero(is_blank).to_pylist())
