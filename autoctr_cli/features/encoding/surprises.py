"""Warn when new rows look unlike the training rows, although each of their cells can be read.

A column that has become empty, a changed unit or a new kind of id raises no error, but spoils the scores.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.checked import Checked
from autoctr_cli.data.io import cells, lists
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import time_text, times
from autoctr_cli.data.schema.fields import MANY_KEY_KINDS, MISSING, RESERVED, TIME_KINDS, UNKNOWN
from autoctr_cli.features.encoding.columns import NumericColumn, Vocabulary
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.respelling import Remarks
from autoctr_cli.features.encoding.rows import Rows

_SAMPLE_ROWS = 500  # about so many of a chunk's cells, and of a vocabulary's values, are looked at
_FEW_ROWS = 10  # fewer rows or distinct values than this show nothing
_REQUEST_ROWS = 1000  # fewer rows than this may be one request, whose candidates all share one new user
_NEARLY_ALL = 0.98  # the share of a column's values that must be of one kind for it to have that kind
_OUT_OF_RANGE_SHARE = 0.8  # a column is reported if more than this share of its numbers is out of range

# An empty column is reported if so many empty rows would be less likely than this.
_CHANCE = 1e-6
_DEFAULT_MISSING_SHARE = 0.5  # the chance of an empty cell in a column whose usual share is not recorded
_LEAST_MISSING_SHARE = 0.25  # that chance is never taken to be lower, since empty cells come in runs

# The share of unseen values is reported if it has risen by this much, plus a margin for chance.
_UNSEEN_RISE = 0.15
_CHANCE_MARGIN = 1.5  # divided by the root of the rows, this is three standard errors of a share at most
_OPEN_ENDED_SHARE = 0.01  # a column that usually has more unseen values, such as the user, expects new ones

_DAY_SECONDS = 86400
_HOURS_OF_MERE_DATES = 2  # dates can give this many hours, if summer time shifts their midnight
_CLOCK = r"\d:\d\d"  # a time of day
_COMPACT_TIME = r"^[\d.]+$|\dT\d"  # may have a time of day without a colon, as in 1711893900 or 20240331T14
_NO_COUNTS = (0, 0, 0)

_Finding = tuple[
    str, str
]  # the kind of a warning, as `Remarks` has it, and the sentence that follows the column


@dataclass(frozen=True)
class MissingAndUnseen(Checked):
    """How often a column is empty, and how often it has a value that the model does not know.

    A model stores these for its validation rows, to compare new rows with.

    Example::

        MissingAndUnseen(missing=0.02, unseen=0.1)
    """

    missing: float  # as a share of the rows
    unseen: float  # as a share of the values, of which a list has several in a row


def tally(encoder: Encoder, encoded: Encoded) -> dict[str, np.ndarray]:
    """Return three counts for each column: its empty rows, its unseen values, and all its values.

    The last two are 0 for a numeric column. The counts of several batches can be added up.
    """
    rows = len(encoded.ids)
    empty_numbers = np.count_nonzero(encoded.bins == 0, axis=0)
    counts = {
        column.name: np.array([empty, 0, 0])
        for column, empty in zip(encoder.numeric, empty_numbers, strict=True)
    }
    ids = encoded.ids[:, : encoder.slots]
    missing_by_slot = np.count_nonzero(ids == MISSING, axis=0)
    unseen_by_slot = np.count_nonzero(ids == UNKNOWN, axis=0)
    for field, span in zip(encoder.categorical, encoder.spans, strict=True):
        if (
            field.name in encoder.texts and field.reading.kind != "words"
        ):  # only its words can make a text strange
            continue
        # The first slot counts in every row. In a list's later slots, MISSING is padding and no value.
        values = rows + (rows - missing_by_slot[span][1:]).sum()
        _, earlier_unseen, earlier_values = counts.get(field.name, _NO_COUNTS)  # of the column's other fields
        counts[field.name] = np.array(
            [
                missing_by_slot[span.start],
                earlier_unseen + unseen_by_slot[span].sum(),
                earlier_values + values,
            ]
        )
    return counts


def usual_shares(encoder: Encoder, valid: Rows) -> dict[str, MissingAndUnseen]:
    """Return each column's `MissingAndUnseen` on a store's validation rows, as this encoder sees them.

    The store's ids may go beyond the model's vocabularies, which drop rare values. Such ids count as unseen.
    """
    sizes = [
        RESERVED + len(field.values) for field in encoder.categorical for _ in range(field.reading.slots)
    ]
    totals = dict[str, np.ndarray]()
    for piece in map(valid.take, valid.pieces()):
        ids = piece.ids[:, : encoder.slots]
        as_model_sees = piece._replace(ids=np.where(ids < sizes, ids, UNKNOWN))
        for name, counts in tally(encoder, as_model_sees).items():
            totals[name] = totals.get(name, 0) + counts
    return {name: _shares(counts, len(valid)) for name, counts in totals.items()}


def surprises(
    encoder: Encoder, usual: Mapping[str, MissingAndUnseen], chunk: Chunk, counts: Mapping[str, np.ndarray]
) -> Remarks:
    """Return a warning for each way in which a column of a joined chunk is unlike training.

    `usual` is the result of `usual_shares`, and may be empty. `counts` is the `tally` of the encoded chunk.
    """
    rows = len(chunk)
    sample = chunk.where(np.arange(rows) % max(1, rows // _SAMPLE_ROWS) == 0)
    remarks: Remarks = {}

    def report(name: str, finding: _Finding | None) -> None:
        if finding:
            kind, problem = finding
            remarks[name, kind] = f"{chunk.path}, column {name!r}: {problem}"

    for name in encoder.time_columns:
        texts = _filled_keys(sample, name)
        if len(texts):
            report(name, _changed_offset(sample, name, texts))
            report(name, _lost_time_of_day(encoder, sample, name, texts))
    if rows < _FEW_ROWS:
        return remarks
    shares = {name: _shares(tallied, rows) for name, tallied in counts.items() if name in chunk.columns}
    for name, share in shares.items():
        report(name, _emptied(share, usual.get(name), rows))
    for field in encoder.categorical:
        name = field.name
        is_whole_text = name in encoder.texts and field.reading.kind != "words"
        if name in shares and shares[name].unseen >= _UNSEEN_RISE and not is_whole_text:
            keys = _filled_keys(sample, name)
            share = shares[name]
            report(
                name, _changed_kind(field, keys, share) or _more_unseen(keys, share, usual.get(name), rows)
            )
    for column in encoder.numeric:
        if column.name in shares and encoder.numbers[column.name] == 1:
            report(column.name, _out_of_range(column, sample))
    return remarks


def _shares(counts: np.ndarray, rows: int) -> MissingAndUnseen:
    """Turn one column's `tally` of so many rows into shares."""
    missing, unseen, values = counts
    return MissingAndUnseen(float(missing / rows), float(unseen / max(values, 1)))


def _filled_keys(chunk: Chunk, column: str) -> pa.Array:
    """Return the keys of a column's cells that are not empty."""
    keys = cells.keys(chunk, column)
    return keys.filter(pc.not_equal(keys, ""))


def _emptied(share: MissingAndUnseen, usual: MissingAndUnseen | None, rows: int) -> _Finding | None:
    """Report a column that is empty in all of so many rows, unless chance can explain that."""
    usually_missing = usual.missing if usual else _DEFAULT_MISSING_SHARE
    if share.missing == 1 and max(usually_missing, _LEAST_MISSING_SHARE) ** rows < _CHANCE:
        return "missing", "it has no values, unlike in training."
    return None


def _changed_kind(field: Vocabulary, keys: pa.Array, share: MissingAndUnseen) -> _Finding | None:
    """Report a field whose filled cells are mostly unseen and of another kind, such as numbers for text."""
    if field.reading.kind in MANY_KEY_KINDS or share.unseen <= (1 - share.missing) / 2:
        return None
    before = "times" if field.reading.kind in TIME_KINDS else _kind_of_values(field.values[:_SAMPLE_ROWS])
    now = _kind_of_values(keys)
    if before is None or now is None or now == before:
        return None
    example = keys[0].as_py()[:SHOWN_CHARACTERS]
    problem = f"it has {now} such as {example!r}, where training had {before}."
    return "unseen", f"{problem} The model treats them as unknown values."


def _more_unseen(
    keys: pa.Array, share: MissingAndUnseen, usual: MissingAndUnseen | None, rows: int
) -> _Finding | None:
    """Report a field that has far more unseen values than it had on the validation rows."""
    if not usual:
        return None
    may_be_one_request = rows < _REQUEST_ROWS and usual.unseen > _OPEN_ENDED_SHARE and len(keys.unique()) == 1
    if may_be_one_request:
        return None
    # There must be twice as many unseen values as usual, or half as many known ones.
    is_large = share.unseen > min(2 * usual.unseen, (1 + usual.unseen) / 2)
    is_beyond_chance = share.unseen - usual.unseen > _UNSEEN_RISE + _CHANCE_MARGIN / np.sqrt(rows)
    if not (is_large and is_beyond_chance):
        return None
    return "unseen", (
        f"{share.unseen:.0%} of its values are unknown to the model, against {usual.unseen:.0%} on the "
        "validation rows. Check how they are spelt, or refit the model."
    )


def _kind_of_values(keys: pa.Array) -> str | None:
    """Return whether nearly all the keys are "numbers", "times", "lists" or "text", or None for a mixture."""
    patterns = {"numbers": cells.NUMBER, "times": time_text.TIME_PATTERN, "lists": rf"{lists.BRACKETS}|\|"}
    text = pc.ascii_lower(keys)
    counts = {kind: pc.match_substring_regex(text, pattern).true_count for kind, pattern in patterns.items()}
    counts["text"] = len(keys) - sum(counts.values())
    return next((kind for kind, count in counts.items() if count > _NEARLY_ALL * len(keys) > 0), None)


def _out_of_range(column: NumericColumn, sample: Chunk) -> _Finding | None:
    """Report a numeric column whose values mostly lie outside the range of training."""
    values = np.take(*cells.by_value(sample, column.name, cells.numbers))
    values = values[~np.isnan(values)]
    outside = np.count_nonzero((values < column.low) | (values > column.high))
    if len(np.unique(values)) < _FEW_ROWS or outside <= _OUT_OF_RANGE_SHARE * len(values):
        return None
    span = f"{column.low:g} to {column.high:g}"
    return "range", f"most of its numbers lie outside the range of training, {span}. Check their unit."


def _changed_offset(sample: Chunk, name: str, texts: pa.Array) -> _Finding | None:
    """Report times that have gained or lost a UTC offset, unless the config says which zone is meant."""
    dialect = sample.dialect
    if dialect.timezone or dialect.input_timezone or not pc.match_substring_regex(texts, _CLOCK).true_count:
        return None
    usual = times.usual_form(dialect, name)
    form = times.form_of(texts, dialect)
    consequence = f"so their hours may be shifted. {times.SET_TIMEZONE}"
    if form == "offset" and usual < times.Form.UTC:
        return "offset", f"its times have a UTC offset, unlike in training, {consequence}"
    if form == "clock" and usual == times.Form.OFFSET:
        return "offset", f"its times have no UTC offset, unlike in training, {consequence}"
    return None


def _lost_time_of_day(encoder: Encoder, sample: Chunk, name: str, texts: pa.Array) -> _Finding | None:
    """Report times that are all at midnight, in a column whose hour varied in training."""
    hours = (field for field in encoder.categorical if field.name == name and field.reading.kind == "hour")
    if not any(len(field.values) > _HOURS_OF_MERE_DATES for field in hours):
        return None
    shows_clocks = pc.match_substring_regex(texts, _CLOCK).true_count > 0
    if shows_clocks and len(texts) < _FEW_ROWS:
        return None
    seconds = times.clock_readings(sample, name)
    seconds = seconds[np.isfinite(seconds)]
    if not len(seconds) or (seconds % _DAY_SECONDS).any():
        return None
    # A bare date is proof. A time that could have shown another hour may be at midnight by chance.
    are_bare_dates = not (shows_clocks or pc.match_substring_regex(texts, _COMPACT_TIME).true_count)
    if are_bare_dates or (len(seconds) >= _FEW_ROWS and np.ptp(seconds)):
        return "clock", "its dates have no time of day, unlike in training, so all count as midnight."
    return None
