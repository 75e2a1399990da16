"""Cells as category keys, numbers, labels and weights."""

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

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.config.labels import Rule, is_comparison
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import durations, lists, temporal, values
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.io.text import dictionary_encode, may_hold

T = TypeVar("T", bound=Sized)
Reader = Callable[[Chunk, str], T]

LARGEST = 1e30  # what infinity is read as
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
ROUNDED = r"^\d(\.\d+[eE]\+?|[eE]\+)\d+$"  # as a spreadsheet or a float shows a long id
DECIMAL_COMMA = r"^[+-]?\d*,\d+(e[+-]?\d+)?$"
# What people and reports write, in lower case, in place of a number or a time.
NO_NUMBER = (
    *("", "na", "n/a", "#n/a", "<na>", "n.a.", "nan", "null", "(null)", "none", "nil", "\\n"),
    *("?", ".", "-", "--", "\u2013", "\u2014", "missing", "unknown", "undefined"),
)
# What R, databases and pandas write for a missing value, or pandas reads as one.
_NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N")
TRUTHS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
SPELLINGS = dict.fromkeys(_NO_VALUE, "") | TRUTHS
_SIZE = r"[$€£¥]?[\d.,]*\d"
_SHOWN_NEGATIVE = rf"^(?:\x{{2212}}({_SIZE})|\(({_SIZE})\)|({_SIZE})-)$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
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
    """`read` of the column's distinct cells, and each row's position among them. Logs repeat themselves."""
    coded = cells = chunk.columns[column]
    if len(cells) == 1:
        return read(chunk, column), np.zeros(1, np.int32)
    if pa.types.is_string(cells.type) or pa.types.is_integer(cells.type):
        coded = dictionary_encode(cells, chunk.big)
    if pa.types.is_dictionary(coded.type) and not coded.null_count and len(coded.dictionary) <= len(coded):
        distinct = replace(
            chunk, rows=chunk.rows[: len(coded.dictionary)], columns={column: coded.dictionary}
        )
        with contextlib.suppress(UserError):  # the whole column is refused too, and by the right row
            return read(distinct, column), coded.indices.to_numpy()
    return read(chunk, column), np.arange(len(cells))


def keys(chunk: Chunk, column: str) -> pa.Array:
    """Return category keys: trimmed text, `123.0` and `1.23E2` as `123`, and `""` for a missing value."""
    text = tidied(_texts(chunk, column), chunk.dialect, column)
    return durations.as_keys(text) if counts_seconds(chunk.dialect, column) else text


def items(chunk: Chunk, column: str) -> lists.Items:
    """The keys of the lists' items, without the missing ones, and the row of each."""
    found, rows = _all_items(chunk, column)
    found = keys(replace(chunk, rows=chunk.rows[rows], columns={column: found}), column)
    present = pc.not_equal(found, "").to_numpy(zero_copy_only=False)
    return found.filter(present), rows[present]


def single_values(chunk: Chunk, column: str) -> pa.Array:
    """Take each value out of its list, as in ["u3"]. Cells that are no lists stay as they are."""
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
    own = (mark for name, mark in dialect.list_separators.items() if fold(name) == fold(column))
    return next(own, dialect.list_separator)


def counts_seconds(dialect: Dialect, column: str) -> bool:
    """Return whether the column holds durations, which are read as seconds whatever their form."""
    return fold(column) in map(fold, dialect.durations)


def is_literal(dialect: Dialect, column: str) -> bool:
    """Return whether NUL padding, exponents and braces are part of this column's keys."""
    return fold(column) in map(fold, dialect.literal)


def _all_items(chunk: Chunk, column: str) -> lists.Items:
    cells = chunk.columns[column]
    if lists.is_list(cells):
        return lists.flattened(values.with_plain_layout(cells))
    text = _texts(chunk, column)
    if not is_literal(chunk.dialect, column):
        text = lists.braces_as_brackets(text)
    return lists.split(text, list_separator(chunk.dialect, column), brackets=True)


def _texts(chunk: Chunk, column: str) -> pa.Array:
    as_counts = fold(column) in map(fold, chunk.dialect.unit_counts)
    try:
        return values.as_text(chunk.columns[column], as_counts)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise chunk.refuse(column, 0, "is neither text nor a number. Name it in dataset.drop.") from None


def tidied(text: pa.Array, dialect: Dialect, column: str) -> pa.Array:
    """Give each value one spelling, which is its key."""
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
    if respelt := spellings(dialect, column):
        written, meant = _lookup(tuple(respelt.items()))
        found = pc.index_in(text, options=written)
        if found.null_count < len(found):
            text = pc.coalesce(meant.take(found), text)
    return text


@functools.cache
def _lookup(pairs: tuple[tuple[str, str], ...]) -> tuple[pc.SetLookupOptions, pa.Array]:
    written, meant = map(pa.array, zip(*pairs, strict=True))
    return pc.SetLookupOptions(written), meant


def spellings(dialect: Dialect, column: str) -> dict[str, str]:
    """Return the words that stand for a missing or a truth value in this column, each with its key."""
    if fold(column) in map(fold, dialect.verbatim):
        return {}
    return SPELLINGS | {"NA": "NA"} if fold(column) in map(fold, dialect.na_codes) else SPELLINGS


def numeric_columns(chunk: Chunk, names: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`by_value` of each one's numbers. A name that repeats is that of a vector, with as many numbers."""
    for name, repeats in itertools.groupby(names):
        if (width := len(list(repeats))) == 1:
            yield by_value(chunk, name, numbers)
        else:
            found, codes = by_value(chunk, name, functools.partial(vectors, width=width))
            yield from ((each, codes) for each in np.ascontiguousarray(found.T))


def vectors(chunk: Chunk, column: str, width: int) -> np.ndarray:
    """[rows, width], with NaN for an empty list."""
    entries, rows = _all_items(chunk, column)
    if pa.types.is_floating(entries.type):  # the shortest decimals of an embedding would cost much time
        entries = entries.cast(pa.float64())
    parsed = numbers(replace(chunk, rows=chunk.rows[rows], columns={column: entries}), column)
    lengths, filled = (np.bincount(rows, each, len(chunk)) for each in (None, ~np.isnan(parsed)))
    chunk.refuse_any(
        column, (lengths != width) & (filled > 0), f"is not a list of {width} numbers, as others are."
    )
    matrix = np.full((len(chunk), width), np.nan)
    matrix[lengths == width] = parsed[lengths[rows] == width].reshape(-1, width)
    return matrix


def numbers(chunk: Chunk, column: str) -> np.ndarray:
    """Finite float64 values, with NaN for a missing one."""
    if counts_seconds(chunk.dialect, column):
        return _seconds(chunk, column)
    cells = values.canonical(chunk.columns[column])
    if temporal.is_temporal(cells.type):
        cells = _texts(chunk, column)
    try:
        present = pc.if_else(pc.equal(cells, ""), None, cells) if pa.types.is_string(cells.type) else cells
        parsed = present.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        parsed = _spelled_numbers(chunk, column)
    return np.clip(parsed.to_numpy(zero_copy_only=False), -LARGEST, LARGEST)


def labels(chunk: Chunk, column: str, is_count: bool, positive: Rule | None = None) -> np.ndarray:
    if positive is not None:
        return np.take(*by_value(chunk, column, lambda part, name: _positives(part, name, positive)))
    return np.take(*by_value(chunk, column, lambda part, name: _labels(part, name, is_count)))


def weights(chunk: Chunk, column: str) -> np.ndarray:
    found = np.take(*by_value(chunk, column, numbers))
    chunk.refuse_any(
        column, ~((found >= 0) & (found < LARGEST)), "is not a weight. Use a number of 0 or more."
    )
    return found.astype(np.float32)


def _labels(chunk: Chunk, column: str, is_count: bool) -> np.ndarray:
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
    zeros, negatives = (spelling == NO_CLICK.index(text) for text in ("0", "-1"))
    chunk.refuse_any(column, negatives & zeros.any(), "is a third label beside 0 and 1. Use only two.")
    return (spelling >= len(NO_CLICK)).astype(np.uint8)


def _positives(chunk: Chunk, column: str, positive: Rule) -> np.ndarray:
    """A comparison of numbers, or values in any letter case."""
    text = pc.utf8_lower(keys(chunk, column))
    chunk.refuse_any(column, pc.equal(text, ""), "is not a label. Fill it in, or remove the row.")
    if not (isinstance(positive, str) and is_comparison(positive)):
        named = pa.array([positive] if isinstance(positive, str) else positive, pa.string())
        clicks = tidied(named, chunk.dialect, column)
        return pc.is_in(text, pc.utf8_lower(clicks)).to_numpy(zero_copy_only=False).astype(np.uint8)
    if not (
        rule := re.fullmatch(rf" *({'|'.join(_COMPARISONS)}) *([+-]?\d*\.?\d+(?:e[+-]?\d+)?) *", positive)
    ):
        raise UserError(
            f"dataset.positive: {positive!r} is neither a comparison such as >=4 nor a list of values."
        )
    found = numbers(chunk, column)
    chunk.refuse_any(column, np.isnan(found), f"is not a number, which dataset.positive={positive} needs.")
    return _COMPARISONS[rule[1]](found, float(rule[2])).astype(np.uint8)


def with_minus_signs(text: pa.Array) -> pa.Array:
    """Write the negative amounts of reports, such as (1.50), 1.50- or with a typeset minus, as -1.50."""
    return pc.replace_substring_regex(text, _SHOWN_NEGATIVE, r"-\1\2\3")


def _seconds(chunk: Chunk, column: str) -> np.ndarray:
    """A bare number is refused, since it may be seconds, or the milliseconds of pandas' `to_json`."""
    text = keys(chunk, column)
    seconds = durations.seconds(text)
    is_missing = pc.is_in(pc.ascii_lower(text), pa.array(NO_NUMBER)).to_numpy(False)
    problem = "is not a duration with a unit, as the column's others are. Write it as 90s, 0:01:30 or PT90S."
    chunk.refuse_any(column, np.isnan(seconds) & ~is_missing, problem)
    return seconds


def _spelled_numbers(chunk: Chunk, column: str) -> pa.Array:
    text = with_minus_signs(pc.ascii_lower(keys(chunk, column)))
    text = pc.if_else(pc.is_in(text, pa.array(NO_NUMBER)), None, text)
    text = pc.if_else(pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text))
    commas = pc.match_substring_regex(text, DECIMAL_COMMA)
    bad = pc.invert(pc.or_(commas, pc.match_substring_regex(text, NUMBER)))
    cure = "Write it without units or thousands separators, or train with the column in dataset.categorical."
    chunk.refuse_any(column, bad, f"is not a number. {cure}")
    if pc.all(pc.match_substring_regex(text.filter(commas), _THOUSANDS)).as_py():
        cure = "Save it with a decimal point, ungrouped."
        chunk.refuse_any(column, commas, f"may have a decimal comma or a thousands separator. {cure}")
    return pc.replace_substring(text, ",", ".").cast(pa.float64())
