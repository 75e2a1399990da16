"""Signs that new rows are not written as the training rows were, although each cell can be read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.checked import Checked
from autoctr_cli.data.io import cells, lists
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import time_text, times
from autoctr_cli.data.schema.fields import MISSING, RESERVED, TIME_KINDS, UNKNOWN
from autoctr_cli.features.encoding.columns import NumericColumn, Vocabulary
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.respelling import Remarks
from autoctr_cli.features.encoding.rows import Rows

_SAMPLE = 500
_FEW_ROWS, _REQUEST_ROWS = 10, 1000  # fewer show nothing; fewer may all be those of one visit
_NEARLY_ALL = 0.98
_CHANCE = 1e-6
_UNSEEN_RISE = 0.15
_DAY_SECONDS = 86400
_CLOCK = r"\d:\d\d"


@dataclass(frozen=True)
class Shares(Checked):
    """How much of a column a model has no id or number for."""

    missing: float  # of the rows
    unseen: float  # of the values, where a list has several


def tally(encoder: Encoder, encoded: Encoded) -> dict[str, np.ndarray]:
    """For each column: its rows without a value, its unseen values and all its values."""
    rows, ids = len(encoded.ids), encoded.ids[:, : encoder.slots]
    empty = np.count_nonzero(encoded.bins == 0, axis=0)
    found = {
        column.name: np.array([count, 0, 0]) for column, count in zip(encoder.numeric, empty, strict=True)
    }
    missing, unseen = (np.count_nonzero(ids == each, axis=0) for each in (MISSING, UNKNOWN))
    for field, span in zip(encoder.categorical, encoder.spans, strict=True):
        values = rows + (rows - missing[span][1:]).sum()  # the padding of a list is none
        earlier = found.get(field.name, (0, 0, 0))
        found[field.name] = np.array(
            [missing[span.start], earlier[1] + unseen[span].sum(), earlier[2] + values]
        )
    return found


def usual_shares(encoder: Encoder, valid: Rows) -> dict[str, Shares]:
    """Of rows from a store, whose ids go on beyond the values that a model's encoder has kept."""
    sizes = [RESERVED + len(v.values) for v in encoder.categorical for _ in range(v.reading.slots)]
    totals = dict[str, np.ndarray]()
    for piece in map(valid.take, valid.pieces()):
        ids = piece.ids[:, : encoder.slots]
        for name, counts in tally(encoder, piece._replace(ids=np.where(ids < sizes, ids, UNKNOWN))).items():
            totals[name] = totals.get(name, 0) + counts
    return {name: _shares(counts, len(valid)) for name, counts in totals.items()}


def surprises(
    encoder: Encoder, usual: Mapping[str, Shares], chunk: Chunk, counts: Mapping[str, np.ndarray]
) -> Remarks:
    """Of a joined chunk and its `tally`. A model from before `usual` was kept has none."""
    step = max(1, len(chunk) // _SAMPLE)
    sample, found = chunk.where(np.arange(len(chunk)) % step == 0), []
    for name in encoder.dated:
        found += [(name, *each) for each in _of_times(encoder, sample, name)]
    if len(chunk) >= _FEW_ROWS:
        shares = {name: _shares(each, len(chunk)) for name, each in counts.items() if name in chunk.columns}
        for name, share in shares.items():
            usually = usual[name].missing if name in usual else 0.5
            if share.missing == 1 and max(usually, 0.25) ** len(chunk) < _CHANCE:
                found.append((name, "missing", "it has no values, unlike in training."))
        for field in (v for v in encoder.categorical if v.name in shares):
            name = field.name
            found += [
                (name, *each) for each in _of_values(field, sample, shares[name], usual.get(name), len(chunk))
            ]
        for column in (c for c in encoder.numeric if c.name in shares and encoder.numbers[c.name] == 1):
            found += [(column.name, *each) for each in _of_numbers(column, sample)]
    return {(name, kind): f"{chunk.path}, column {name!r}: {problem}" for name, kind, problem in found}


def _shares(counts: np.ndarray, rows: int) -> Shares:
    return Shares(float(counts[0] / rows), float(counts[1] / max(counts[2], 1)))


def _of_values(
    field: Vocabulary, sample: Chunk, share: Shares, usual: Shares | None, rows: int
) -> Iterator[tuple[str, str]]:
    if share.unseen < _UNSEEN_RISE:
        return
    keys = cells.keys(sample, field.name)
    keys = keys.filter(pc.not_equal(keys, ""))
    if field.reading.kind != "list" and share.unseen > (1 - share.missing) / 2:
        before = "times" if field.reading.kind in TIME_KINDS else _kind(field.values[:_SAMPLE])
        if before and (now := _kind(keys)) not in (None, before):
            example = keys[0].as_py()[:60]
            yield (
                "unseen",
                f"it has {now} such as {example!r}, where training had {before}. They are unknown.",
            )
            return
    if not usual or (usual.unseen > 0.01 and rows < _REQUEST_ROWS and len(keys.unique()) == 1):
        return
    # Twice as many unseen values, or half as many known ones, and beyond chance.
    far = share.unseen > min(2 * usual.unseen, (1 + usual.unseen) / 2)
    if far and share.unseen - usual.unseen > _UNSEEN_RISE + 1.5 / np.sqrt(rows):
        problem = f"{share.unseen:.0%} of its values are unseen, and {usual.unseen:.0%} were in validation."
        yield "unseen", f"{problem} Check how they are spelt, or refit the model."


def _kind(keys: pa.Array) -> str | None:
    """What nearly all of the keys are, if they are alike."""
    patterns = {"numbers": cells.NUMBER, "times": time_text.MOMENT, "lists": rf"{lists.BRACKETS}|\|"}
    text = pc.ascii_lower(keys)
    counts = {kind: pc.match_substring_regex(text, pattern).true_count for kind, pattern in patterns.items()}
    counts["text"] = len(keys) - sum(counts.values())
    return next((kind for kind, count in counts.items() if count > _NEARLY_ALL * len(keys) > 0), None)


def _of_numbers(column: NumericColumn, sample: Chunk) -> Iterator[tuple[str, str]]:
    values = np.take(*cells.by_value(sample, column.name, cells.numbers))
    values = values[~np.isnan(values)]
    outside = np.count_nonzero((values < column.low) | (values > column.high))
    if len(np.unique(values)) >= _FEW_ROWS and outside > 0.8 * len(values):
        span = f"{column.low:g} to {column.high:g}"
        yield "range", f"most of its numbers lie outside those of training, {span}. Check their unit."


def _of_times(encoder: Encoder, sample: Chunk, name: str) -> Iterator[tuple[str, str]]:
    text = cells.keys(sample, name)
    if not (text := text.filter(pc.not_equal(text, ""))):
        return
    clocks = pc.match_substring_regex(text, _CLOCK).true_count
    dialect = sample.dialect
    if clocks and not (dialect.timezone or dialect.input_timezone):
        usual = times.usual_form(dialect, name)
        form = times.form_of(text, dialect)
        moved = f"so their hours may have moved. {times.SET_TIMEZONE}"
        if form == "offset" and usual < times.Form.UTC:
            yield "offset", f"its times have an offset, unlike in training, {moved}"
        elif form == "clock" and usual == times.Form.OFFSET:
            yield "offset", f"its times have no offset, unlike in training, {moved}"
    hours = (v for v in encoder.categorical if (v.name, v.reading.kind) == (name, "hour"))
    if not any(len(each.values) > 2 for each in hours) or (clocks and len(text) < _FEW_ROWS):
        return
    moments = times.clock_readings(sample, name)
    moments = moments[np.isfinite(moments)]
    if len(moments) and not (moments % _DAY_SECONDS).any():
        spelt = not (clocks or pc.match_substring_regex(text, r"^[\d.]+$|\dT\d").true_count)
        if spelt or (len(moments) >= _FEW_ROWS and np.ptp(moments)):
            yield "clock", "its dates have no time of day, unlike in training, so all count as midnight."
