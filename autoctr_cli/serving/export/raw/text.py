"""Strings as keys, numbers and the ids of lists, in ONNX's operators."""

import math
import re
from collections.abc import Sequence

import numpy as np

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.io import cells, lists, values
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.serving.export.raw.nodes import Value

NUMBER = r"[+-]?((\d{1,99}\.?\d{0,99}|\.\d{1,99})([eE][+-]?\d\d?)?|(?i:inf|infinity))"  # for `as_number`
_SPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"
_LAST = np.iinfo(np.int64).max


def parts(text: Value, separator: str, count: int) -> list[Value]:
    """Empty where a string has fewer."""
    found = text.followed_by(separator * count + "x").split(separator)
    return [found.part(position) for position in range(count)]


def as_number(text: Value) -> Value:
    """Read strings that match NUMBER, alike in every locale.

    onnxruntime takes the decimal mark from the locale of its process, so 9.99 is given to it as 999e-2.
    """
    has_point = text.matches(r".*\..*")
    whole, fraction, exponent = _decimal_parts(has_point.choose(text, "0.0"))
    shift = (exponent - _digit_count(fraction)).cast(object)
    without_point = whole.followed_by(fraction).followed_by("e").followed_by(shift)
    return has_point.choose(without_point, text).cast(np.float64)


def _decimal_parts(text: Value) -> tuple[Value, Value, Value]:
    """Return the strings before and after the point, and the exponent as an integer."""
    mantissa, upper = parts(text, "E", 2)
    mantissa, lower = parts(mantissa, "e", 2)
    whole, fraction = parts(mantissa, ".", 2)
    exponent = upper.followed_by(lower)
    return whole, fraction, exponent.equals("").choose("0", exponent).cast(np.int64)


def _digit_count(digits: Value) -> Value:
    """ONNX has no length of a string. After a 1, n digits make a number from 1 to 2 times 10 ** n."""
    magnitude = digits.graph.add("StringConcat", "1", digits).cast(np.float64).then("Log") / math.log(10)
    return magnitude.round().cast(np.int64)


def _without_exponents(text: Value, has_exponent: Value) -> Value:
    """`values.without_exponents` of the strings that have one."""
    written = has_exponent.choose(text, "0.0")
    _, fraction, exponent = _decimal_parts(written)
    number = as_number(written)
    is_exact = ~written.matches(r".*\+.*") | (_digit_count(fraction) >= exponent)
    is_exact &= number.floor().equals(number) & (number.then("Abs") < float(values.EXACT_INTEGERS))
    return is_exact.choose(is_exact.choose(number, 0.0).cast(np.int64).cast(object), text)


def tidied(text: Value, dialect: Dialect, columns: Sequence[str]) -> Value:
    """`cells.tidied` of [rows, n], without the spellings. ONNX can trim nothing but spaces.

    The `columns` name each of the n in turn, or one names them all.
    """
    graph = text.graph
    is_respelt = np.array([not cells.is_literal(dialect, column) for column in columns])
    is_padded = text.matches(r"[^\x00]*\x00[\x00 ]*") & is_respelt
    text = text.rewritten(is_padded, lambda: parts(text, "\0", 1)[0])
    blank = text.matches(" *")
    marked = graph.add("StringConcat", "x ", blank.choose("x", text))
    text = blank.choose("", marked.split("", maxsplit=1).part(1))
    graph.unreadable.append(
        text.matches(f"(?s){_SPACE}.*|.*{_SPACE}").cast(np.int32).then("ReduceMax", [1], keepdims=0)
        > np.int32(0)
    )
    whole = parts(parts(text, ".", 1)[0], ",", 1)[0]
    text = text.matches(r"-?\d+(\.0+|,0)").choose(whole, text)
    has_exponent = text.matches(values.EXPONENT) & is_respelt
    text = text.rewritten(has_exponent, lambda: _without_exponents(text, has_exponent))
    return text.matches(r"0E-\d+").choose("0", text)


def is_missing(key: Value, *more: str) -> Value:
    """Tell which keys stand for a missing number or time. `more` are further words that do."""
    spelt = [text for text, meant in cells.SPELLINGS.items() if not meant]
    return key.matches(f"(?i){'|'.join(map(re.escape, [*cells.NO_NUMBER, *spelt, *more]))}")


def numbers(key: Value) -> Value:
    is_truth = key.matches("(?i)true|false")
    key = is_truth.choose(key.matches("(?i)true").choose("1", "0"), key)
    readable = key.matches(NUMBER)
    key.graph.unreadable.append(~(readable | is_missing(key)))
    return readable.choose(as_number(readable.choose(key, "0")), math.nan)


def items(text: Value, separator: str, slots: int, dialect: Dialect, column: str) -> Value:
    """The keys of lists, as [rows, `slots` or more]."""
    text.graph.unreadable.append(text.matches(r"(?s)\s*\[.*\]\s*"))
    if not cells.is_literal(dialect, column):
        text.graph.unreadable.append(text.matches(lists.BRACES))
    padded = text.followed_by(separator * slots + " " * (separator != " "))
    return tidied(padded.split(separator), dialect, [column])


def first_sorted(ids: Value, slots: int) -> Value:
    """`FieldType.spread` of the ids of `items`."""
    present = ~ids.equals(MISSING)
    kept = present & (present.cast(np.int64).then("CumSum", 1) <= slots)
    found = kept.choose(ids, _LAST).then("TopK", [slots], outputs=2, largest=0)
    return found.equals(_LAST).choose(MISSING, found)


def last_reversed(ids: Value, slots: int) -> Value:
    """`Sequence.spread` of the ids of `items`. Each id is sorted along with its place."""
    present, step = ~ids.equals(MISSING), 1 << 32
    placed = present.cast(np.int64).then("CumSum", 1) * step + ids
    return present.choose(placed, MISSING).then("TopK", [slots], outputs=2).then("Mod", step)
