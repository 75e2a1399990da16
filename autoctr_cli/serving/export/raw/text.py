"""Read strings as keys, numbers and lists, with ONNX's operators.

A *key* is a cell after tidying, in the form in which a vocabulary stores it. The functions here add nodes to
the graph of their argument. Those that can meet a cell which they cannot read add to `Nodes.unreadable`.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.data.io import cells, lists, values
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.serving.export.raw.nodes import Value

# What `as_number` reads. The lengths are limited so that no cast overflows, which would fail the whole batch.
NUMBER = r"[+-]?((\d{1,99}\.?\d{0,99}|\.\d{1,99})([eE][+-]?\d\d?)?|(?i:inf|infinity))"
_WHITE_SPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"
_AFTER_ALL_IDS = np.iinfo(np.int64).max
_ID_RANGE = 1 << 32  # Ids are below this, so one int64 can hold an item's place above its id.


def parts(text: Value, separator: str, count: int) -> list[Value]:
    """Split strings at a separator, and return the first `count` parts. Absent parts are empty."""
    padded = text.followed_by(separator * count + "x")  # Now every string has more than `count` parts.
    all_parts = padded.split(separator)
    return [all_parts.part(position) for position in range(count)]


def as_number(text: Value) -> Value:
    """Read strings that match `NUMBER` as float64, with the same result in every locale.

    onnxruntime takes the decimal mark from the locale of its process, so 9.99 is given to it as 999e-2.
    """
    has_point = text.matches(r".*\..*")
    whole, fraction, exponent = _decimal_parts(has_point.choose(text, "0.0"))
    shifted_exponent = (exponent - _digit_count(fraction)).cast(object)
    without_point = whole.followed_by(fraction).followed_by("e").followed_by(shifted_exponent)
    return has_point.choose(without_point, text).cast(np.float64)


def _decimal_parts(text: Value) -> tuple[Value, Value, Value]:
    """Return the strings before and after the point, and the exponent as an integer."""
    mantissa, after_upper_e = parts(text, "E", 2)
    mantissa, after_lower_e = parts(mantissa, "e", 2)
    whole, fraction = parts(mantissa, ".", 2)
    exponent = after_upper_e.followed_by(after_lower_e)  # At least one of the two is empty.
    return whole, fraction, exponent.equals("").choose("0", exponent).cast(np.int64)


def _digit_count(digits: Value) -> Value:
    """Return the length of strings of digits, for which ONNX has no operator.

    A 1 followed by n digits is between 10 ** n and twice that, so its decimal logarithm rounds to n.
    """
    magnitude = digits.graph.add("StringConcat", "1", digits).cast(np.float64).apply("Log") / math.log(10)
    return magnitude.round().cast(np.int64)


def tidied(text: Value, dialect: Dialect, columns: Sequence[str]) -> Value:
    """Turn cells [rows, n] into keys, as `cells.tidied` does: " 7.0 " becomes "7".

    `columns` has the name of each of the n columns, or one name for them all. Words such as NULL stay as they
    are, because the tables from `Lookups` have entries for them.
    """
    is_rewritable = np.array([not cells.is_literal(dialect, column) for column in columns])
    is_nul_padded = text.matches(r"[^\x00]*\x00[\x00 ]*") & is_rewritable
    unpadded = text.rewritten(is_nul_padded, lambda: parts(text, "\0", 1)[0])
    key = _without_zero_fraction(_trimmed(unpadded))
    has_exponent = key.matches(values.EXPONENT) & is_rewritable
    plain_key = key.rewritten(has_exponent, lambda: _without_exponents(key, has_exponent))
    return plain_key.matches(r"0E-\d+").choose("0", plain_key)  # That is how a decimal type writes zero.


def _trimmed(text: Value) -> Value:
    """Remove the spaces around cells [rows, n]. Any other white space there makes the row unreadable.

    ONNX cannot trim, but splitting at spaces does. So a word is put in front and then split off again.
    """
    graph = text.graph
    is_blank = text.matches(" *")
    two_words = graph.add("StringConcat", "x ", is_blank.choose("x", text))
    trimmed = is_blank.choose("", two_words.split("", maxsplit=1).part(1))
    is_untrimmed = trimmed.matches(f"(?s){_WHITE_SPACE}.*|.*{_WHITE_SPACE}")
    graph.unreadable.append(is_untrimmed.cast(np.int32).apply("ReduceMax", [1], keepdims=0) > np.int32(0))
    return trimmed


def _without_zero_fraction(text: Value) -> Value:
    """Write 7.0 and 7,0 as 7."""
    whole = parts(parts(text, ".", 1)[0], ",", 1)[0]
    return text.matches(r"-?\d+(\.0+|,0)").choose(whole, text)


def _without_exponents(text: Value, has_exponent: Value) -> Value:
    """Write 2.0000012E7 as 20000012 if it has lost no digits, as `values.without_exponents` does.

    The result is only meaningful where `has_exponent` is true.
    """
    written = has_exponent.choose(text, "0.0")
    _, fraction, exponent = _decimal_parts(written)
    number = as_number(written)
    is_exact = ~written.matches(r".*\+.*") | (_digit_count(fraction) >= exponent)
    is_exact &= number.floor().equals(number) & (number.apply("Abs") < float(values.EXACT_INTEGERS))
    digits = is_exact.choose(number, 0.0).cast(np.int64).cast(object)
    return is_exact.choose(digits, text)


def is_missing(key: Value, *more: str) -> Value:
    """Mask the keys that stand for a missing number or time. `more` are further words that do."""
    missing_spellings = [text for text, meant in cells.SPELLINGS.items() if not meant]
    words = [*cells.MISSING_WORDS, *missing_spellings, *more]
    return key.matches("(?i)" + "|".join(map(re.escape, words)))


def numbers(key: Value) -> Value:
    """Read keys [rows] as float64, with 1 for true, 0 for false and NaN for a missing value.

    Any other text makes the row unreadable.
    """
    is_boolean = key.matches("(?i)true|false")
    key = is_boolean.choose(key.matches("(?i)true").choose("1", "0"), key)
    is_number = key.matches(NUMBER)
    key.graph.unreadable.append(~(is_number | is_missing(key)))
    return is_number.choose(as_number(is_number.choose(key, "0")), math.nan)


def items(text: Value, separator: str, slots: int, dialect: Dialect, column: str) -> Value:
    """Split the lists [rows] of a column into keys [rows, `slots` or more], padded with empty ones.

    A list in brackets, as JSON writes it, or in braces, as Postgres does, makes the row unreadable.
    """
    text.graph.unreadable.append(text.matches(r"(?s)\s*\[.*\]\s*"))
    if not cells.is_literal(dialect, column):
        text.graph.unreadable.append(text.matches(lists.BRACES))
    padding = separator * slots
    if separator != " ":
        padding += " "
    return tidied(text.followed_by(padding).split(separator), dialect, [column])


def first_sorted(ids: Value, slots: int) -> Value:
    """Return the first `slots` ids of each list in ascending order, as `FieldType.spread` does.

    `ids` is [rows, `slots` or more], with MISSING for no item. The result is [rows, slots], and a short list
    ends in MISSING.
    """
    is_item = ~ids.equals(MISSING)
    is_kept = is_item & (is_item.cast(np.int64).apply("CumSum", 1) <= slots)
    ascending = is_kept.choose(ids, _AFTER_ALL_IDS).apply("TopK", [slots], outputs=2, largest=0)
    return ascending.equals(_AFTER_ALL_IDS).choose(MISSING, ascending)


def last_reversed(ids: Value, slots: int) -> Value:
    """Return the last `slots` ids of each list, the last one first, as `Sequence.spread` does.

    The shapes are those of `first_sorted`. Each id is packed under its place in the list, so that taking the
    largest numbers takes the last items.
    """
    is_item = ~ids.equals(MISSING)
    packed = is_item.cast(np.int64).apply("CumSum", 1) * _ID_RANGE + ids
    return is_item.choose(packed, MISSING).apply("TopK", [slots], outputs=2).apply("Mod", _ID_RANGE)
