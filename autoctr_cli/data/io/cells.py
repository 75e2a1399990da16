"""Interpret the raw cells of a chunk as category keys, numbers, labels and weights.

A key is the one spelling of a categorical value: `123`, ` 123 ` and `123.0` all have the key `123`. Training
and scoring both read cells here, so a value means the same whichever file format it arrives in. A cell that
cannot be read raises a `UserError` that names its file, row and column.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Rule, is_comparison
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import durations, lists, temporal, values
from autoctr_cli.data.io.chunk import Chunk
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.text import dictionary_encode, may_hold

T = TypeVar("T", bound=Sized)
Reader = Callable[[Chunk, str], T]  # takes a chunk and a column's name, and returns one result for each row

LARGEST = 1e30  # numbers are clipped to this size, so that infinity becomes finite even as a float32
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
ROUNDED_ID = r"^\d(\.\d+[eE]\+?|[eE]\+)\d+$"  # a long id that has lost digits, such as 1.23457E+11
DECIMAL_COMMA = r"^[+-]?\d*,\d+(e[+-]?\d+)?$"
# What people and reports write, in lower case, in place of a number or a time.
MISSING_WORDS = (
    *("", "na", "n/a", "#n/a", "<na>", "n.a.", "nan", "null", "(null)", "none", "nil", "\\n"),
    *("?", ".", "-", "--", "\u2013", "\u2014", "missing", "unknown", "undefined"),
)
# What R, databases and pandas write for a missing value, or pandas reads as one.
_NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N")
TRUTHS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
SPELLINGS = dict.fromkeys(_NO_VALUE, "") | TRUTHS
_UNSIGNED = r"[$€£¥]?[\d.,]*\d"
_SHOWN_NEGATIVE = rf"^(?:\x{{2212}}({_UNSIGNED})|\(({_UNSIGNED})\)|({_UNSIGNED})-)$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"  # such as 1,250, whose comma may or may not be a decimal one
_NUMBER_CURE = (
    "Write it without units or thousands separators, or train with the column in dataset.categorical."
)
# The spellings of a binary label, in lower case.
NO_CLICK = ("0", "-1", "false", "no", "f", "n")
CLICK = ("1", "+1", "true", "yes", "t", "y")
_COMPARISONS: dict[str, np.ufunc] = {
    ">=": np.greater_equal,
    "<=": np.less_equal,
    ">": np.greater,
    "<": np.less,
    "==": np.equal,
    "=": np.equal,
    "!=": np.not_equal,
}


def by_value(chunk: Chunk, column: str, read: Reader[T]) -> tuple[T, np.ndarray]:
    """Apply `read` once to each distinct cell of a column, which saves time because logs repeat values.

    Return the results and an index of shape [rows] into them, so `np.take(*by_value(...))` gives each row's
    result. The results may hold repeats: a column of floats, for example, is read row by row.
    """
    cells = chunk.columns[column]
    if len(cells) == 1:
        return read(chunk, column), np.zeros(1, np.int32)
    coded = cells
    if pa.types.is_string(cells.type) or pa.types.is_integer(cells.type):
        coded = dictionary_encode(cells, chunk.big)
    if pa.types.is_dictionary(coded.type) and not coded.null_count and len(coded.dictionary) <= len(coded):
        distinct = replace(
            chunk, rows=chunk.rows[: len(coded.dictionary)], columns={column: coded.dictionary}
        )
        # An error here would name the wrong row. Reading the whole column raises it with the right one.
        with contextlib.suppress(UserError):
            return read(distinct, column), coded.indices.to_numpy()
    return read(chunk, column), np.arange(len(cells))


def keys(chunk: Chunk, column: str) -> pa.Array:
    """Return each cell's category key: trimmed text, `123` for `123.0`, and `""` for a missing value.

    >>> chunk = Chunk("log.csv", np.arange(3), {"ad": pa.array([" a", "7.0", "NULL"])}, Dialect("click"))
    >>> keys(chunk, "ad").to_pylist()
    ['a', '7', '']
    """
    text = tidied(_texts(chunk, column), chunk.dialect, column)
    return durations.with_na_as_key(text) if is_duration_column(chunk.dialect, column) else text


def items(chunk: Chunk, column: str) -> lists.Items:
    """Flatten a column of lists, and return the key and the row of each item that is not missing."""
    raw_items, rows = _all_items(chunk, column)
    item_keys = keys(replace(chunk, rows=chunk.rows[rows], columns={column: raw_items}), column)
    present = pc.not_equal(item_keys, "").to_numpy(zero_copy_only=False)
    return item_keys.filter(present), rows[present]


def single_values(chunk: Chunk, column: str) -> pa.Array:
    """Unwrap lists of one value, such as `["u3"]`, in a column that had single values in training.

    An empty list becomes null, a longer list is refused, and a cell that is not a list stays as it is.
    """
    cells = values.canonical(chunk.columns[column])
    problem = "is a list of several values, where training had one. Give one value in each row."
    if lists.is_list(cells):
        entries, rows = lists.flattened(values.decoded(chunk.columns[column]))
    else:
        cells = cells.fill_null("")
        is_list = pc.match_substring_regex(cells, lists.QUOTED_LIST)
        entries, rows = lists.split(pc.if_else(is_list, cells, "[]"), ",", brackets=True)
    lengths = np.bincount(rows, minlength=len(chunk))
    chunk.refuse_any(column, lengths > 1, problem)
    unwrapped = entries.take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))
    return unwrapped if lists.is_list(cells) else pc.if_else(is_list, unwrapped, cells)


def has_lists(cells: pa.Array) -> bool:
    """Return whether some cells are typed lists, or text that can be nothing but a list."""
    text = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
    if text.type != pa.string():
        return lists.is_list(cells)
    return may_hold(text, b"[") and pc.match_substring_regex(text, lists.QUOTED_LIST).true_count > 0


def list_separator(dialect: Dialect, column: str) -> str:
    """Return the text between the items of a column's lists: its own separator, or else the default."""
    overrides = (
        mark for name, mark in dialect.list_separators.items() if fold_name(name) == fold_name(column)
    )
    return next(overrides, dialect.list_separator)


def is_duration_column(dialect: Dialect, column: str) -> bool:
    """Return whether the column holds durations, which are read as seconds whatever their form."""
    return fold_name(column) in map(fold_name, dialect.durations)


def is_literal(dialect: Dialect, column: str) -> bool:
    """Return whether NUL padding, exponents and braces are part of this column's keys."""
    return fold_name(column) in map(fold_name, dialect.literal)


def _all_items(chunk: Chunk, column: str) -> lists.Items:
    """Flatten typed lists or lists written as text, and return each raw item with its row."""
    cells = chunk.columns[column]
    if lists.is_list(cells):
        return lists.flattened(values.with_plain_layout(cells))
    text = _texts(chunk, column)
    if not is_literal(chunk.dialect, column):
        text = lists.braces_as_brackets(text)
    return lists.split(text, list_separator(chunk.dialect, column), brackets=True)


def _texts(chunk: Chunk, column: str) -> pa.Array:
    """Return a column's cells as text that is not yet tidied, or refuse a type that has no text form."""
    as_counts = fold_name(column) in map(fold_name, chunk.dialect.unit_counts)
    try:
        return values.as_text(chunk.columns[column], as_counts)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise chunk.refuse(column, 0, "is neither text nor a number. Name it in dataset.drop.") from None


def tidied(text: pa.Array, dialect: Dialect, column: str) -> pa.Array:
    """Normalise text into keys, so that each value has one spelling.

    Padding goes, whole numbers lose their decimals and exponents, and `spellings` replaces words such as
    `NULL` and `TRUE`. `column` selects the exceptions that the dialect makes for single columns.
    """
    text = text.fill_null("") if text.null_count else text
    if may_hold(text, b"\0") and not is_literal(dialect, column):
        text = pc.ascii_rtrim(text, "\0 ")  # as ClickHouse and NumPy pad text of a fixed width
    text = pc.utf8_trim_whitespace(text)
    if may_hold(text, b".,"):
        text = pc.replace_substring_regex(text, r"^(-?\d+)(?:\.0+|,0)$", r"\1")
        if not is_literal(dialect, column):
            text = values.without_exponents(text)
    if may_hold(text, b"E") and pc.starts_with(text, "0E-").true_count:
        text = pc.replace_substring_regex(text, r"^0E-\d+$", "0")  # the zero of a decimal type
    if replacements := spellings(dialect, column):
        written, meant = _lookup(tuple(replacements.items()))
        matches = pc.index_in(text, options=written)
        if matches.null_count < len(matches):
            text = pc.coalesce(meant.take(matches), text)
    return text


@functools.cache
def _lookup(pairs: tuple[tuple[str, str], ...]) -> tuple[pc.SetLookupOptions, pa.Array]:
    """Turn (spelling, key) pairs into Arrow's lookup set of the spellings and an array of the keys."""
    written, meant = map(pa.array, zip(*pairs, strict=True))
    return pc.SetLookupOptions(written), meant


def spellings(dialect: Dialect, column: str) -> dict[str, str]:
    """Return the words that stand for a missing or a truth value in this column, each with its key."""
    if fold_name(column) in map(fold_name, dialect.verbatim):
        return {}
    return SPELLINGS | {"NA": "NA"} if fold_name(column) in map(fold_name, dialect.na_codes) else SPELLINGS


def numeric_columns(chunk: Chunk, names: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (numbers, each row's index into them) for each entry of `names`, as `by_value` returns them.

    A name that occurs n times in succession is a column of vectors of n numbers. It yields one pair for each
    component.
    """
    for name, repeats in itertools.groupby(names):
        width = len(list(repeats))
        if width == 1:
            yield by_value(chunk, name, numbers)
        else:
            matrix, codes = by_value(chunk, name, functools.partial(vectors, width=width))
            yield from ((component, codes) for component in np.ascontiguousarray(matrix.T))


def vectors(chunk: Chunk, column: str, width: int) -> np.ndarray:
    """Read lists of `width` numbers as float64 [rows, width]. An empty list gives a row of NaN."""
    entries, rows = _all_items(chunk, column)
    if pa.types.is_floating(entries.type):  # the shortest decimals of an embedding would cost much time
        entries = entries.cast(pa.float64())
    parsed = numbers(replace(chunk, rows=chunk.rows[rows], columns={column: entries}), column)
    lengths = np.bincount(rows, minlength=len(chunk))
    filled = np.bincount(rows, weights=~np.isnan(parsed), minlength=len(chunk))
    chunk.refuse_any(
        column, (lengths != width) & (filled > 0), f"is not a list of {width} numbers, as others are."
    )
    matrix = np.full((len(chunk), width), np.nan)
    matrix[lengths == width] = parsed[lengths[rows] == width].reshape(-1, width)
    return matrix


def numbers(chunk: Chunk, column: str, cure: str = _NUMBER_CURE) -> np.ndarray:
    """Read a column as finite float64 [rows], with NaN for a missing value. Durations become seconds.

    `cure` ends the error about a cell that is not a number.
    """
    if is_duration_column(chunk.dialect, column):
        return _seconds(chunk, column)
    cells = values.canonical(chunk.columns[column])
    if temporal.is_temporal(cells.type):
        cells = _texts(chunk, column)
    try:
        present = pc.if_else(pc.equal(cells, ""), None, cells) if pa.types.is_string(cells.type) else cells
        parsed = present.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        parsed = _spelled_numbers(chunk, column, cure)
    return np.clip(parsed.to_numpy(zero_copy_only=False), -LARGEST, LARGEST)


def labels(chunk: Chunk, column: str, is_count: bool, positive: Rule | None = None) -> np.ndarray:
    """Read a binary label as uint8 [rows], with 1 for a click.

    `positive` says which values are clicks, either as a comparison such as `>=4` or by listing them. If it is
    None and `is_count` is set, any count above 0 is a click. Otherwise each cell must be a spelling in
    `CLICK` or `NO_CLICK`.
    """
    if positive is not None:
        return np.take(*by_value(chunk, column, lambda part, name: _positives(part, name, positive)))
    return np.take(*by_value(chunk, column, lambda part, name: _labels(part, name, is_count)))


def weights(chunk: Chunk, column: str) -> np.ndarray:
    """Read row weights as float32 [rows], and refuse any that is missing, negative or infinite."""
    row_weights = np.take(*by_value(chunk, column, numbers))
    is_valid = (row_weights >= 0) & (row_weights < LARGEST)
    chunk.refuse_any(column, ~is_valid, "is not a weight. Use a number of 0 or more.")
    return row_weights.astype(np.float32)


def _labels(chunk: Chunk, column: str, is_count: bool) -> np.ndarray:
    """Read a label that has no `dataset.positive` rule: a count of clicks, or a usual binary spelling."""
    if is_count:
        counts = numbers(chunk, column)
        chunk.refuse_any(column, ~(counts >= 0), "is not a count of clicks.")
        return (counts > 0).astype(np.uint8)
    position = pc.index_in(pc.ascii_lower(keys(chunk, column)), pa.array(NO_CLICK + CLICK))
    cure = (
        "Use 0/1, -1/1, true/false or yes/no; "
        "for clicks out of a column of impressions, dataset.impressions=COLUMN; "
        "or say which values are clicks, as in 'dataset.positive=>=4' or dataset.positive=[click,buy]."
    )
    chunk.refuse_any(column, position.is_null(), f"is not a label. {cure}")
    spelling = position.to_numpy()
    zeros = spelling == NO_CLICK.index("0")
    negatives = spelling == NO_CLICK.index("-1")
    chunk.refuse_any(column, negatives & zeros.any(), "is a third label beside 0 and 1. Use only two.")
    return (spelling >= len(NO_CLICK)).astype(np.uint8)


def _positives(chunk: Chunk, column: str, positive: Rule) -> np.ndarray:
    """Apply a `dataset.positive` rule: a numeric comparison, or values that match in any letter case."""
    text = pc.utf8_lower(keys(chunk, column))
    chunk.refuse_any(column, pc.equal(text, ""), "is not a label. Fill it in, or remove the row.")
    if not (isinstance(positive, str) and is_comparison(positive)):
        named = pa.array([positive] if isinstance(positive, str) else positive, pa.string())
        clicks = tidied(named, chunk.dialect, column)
        return pc.is_in(text, pc.utf8_lower(clicks)).to_numpy(zero_copy_only=False).astype(np.uint8)
    rule = re.fullmatch(rf" *({'|'.join(_COMPARISONS)}) *([+-]?\d*\.?\d+(?:e[+-]?\d+)?) *", positive)
    if not rule:
        raise UserError(
            f"dataset.positive: {positive!r} is neither a comparison such as >=4 nor a list of values."
        )
    operator, threshold = rule.groups()
    amounts = numbers(chunk, column)
    chunk.refuse_any(column, np.isnan(amounts), f"is not a number, which dataset.positive={positive} needs.")
    return _COMPARISONS[operator](amounts, float(threshold)).astype(np.uint8)


def with_minus_signs(text: pa.Array) -> pa.Array:
    """Write the negative amounts of reports, such as (1.50), 1.50- or with a typeset minus, as -1.50."""
    return pc.replace_substring_regex(text, _SHOWN_NEGATIVE, r"-\1\2\3")


def _seconds(chunk: Chunk, column: str) -> np.ndarray:
    """Read a column of durations as seconds.

    A bare number other than 0 is refused, since it may be seconds, or the milliseconds of pandas' `to_json`.
    """
    text = keys(chunk, column)
    seconds = durations.seconds(text)
    is_missing = pc.is_in(pc.ascii_lower(text), pa.array(MISSING_WORDS)).to_numpy(False)
    problem = "is not a duration with a unit, as the column's others are. Write it as 90s, 0:01:30 or PT90S."
    chunk.refuse_any(column, np.isnan(seconds) & ~is_missing, problem)
    return seconds


def _spelled_numbers(chunk: Chunk, column: str, cure: str) -> pa.Array:
    """Parse what Arrow's cast rejects: words for a missing value, truth values, decimal commas and (1.50).

    If every comma could also separate thousands, as in 1,250, the column is ambiguous and is refused.
    """
    text = with_minus_signs(pc.ascii_lower(keys(chunk, column)))
    text = pc.if_else(pc.is_in(text, pa.array(MISSING_WORDS)), None, text)
    text = pc.if_else(pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text))
    commas = pc.match_substring_regex(text, DECIMAL_COMMA)
    bad = pc.invert(pc.or_(commas, pc.match_substring_regex(text, NUMBER)))
    chunk.refuse_any(column, bad, f"is not a number. {cure}")
    if pc.all(pc.match_substring_regex(text.filter(commas), _THOUSANDS)).as_py():
        cure = "Save it with a decimal point, ungrouped."
        chunk.refuse_any(column, commas, f"may have a decimal comma or a thousands separator. {cure}")
    return pc.replace_substring(text, ",", ".").cast(pa.float64())
