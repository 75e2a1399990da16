"""Strings as keys, numbers and the ids of lists, in ONNX's operators."""

import math
import re

import numpy as np

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.io import cells
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.export.raw.nodes import Value

NUMBER = r"[+-]?((\d{1,99}\.?\d{0,99}|\.\d{1,99})([eE][+-]?\d\d?)?|(?i:inf|infinity))"  # which `Cast` takes
_SPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"
_LAST = np.iinfo(np.int64).max


def parts(text: Value, separator: str, count: int) -> list[Value]:
    """Empty where a string has fewer."""
    found = text.followed_by(separator * count + "x").split(separator)
    return [found.part(position) for position in range(count)]


def tidied(text: Value, dialect: Dialect) -> Value:
    """`cells.tidied` of [rows, n], without the spellings. ONNX can trim nothing but spaces."""
    graph, blank = text.graph, text.matches(" *")
    marked = graph.add("StringConcat", "x ", blank.choose("x", text))
    text = blank.choose("", marked.split("", maxsplit=1).part(1))
    graph.unreadable.append(
        text.matches(f"(?s){_SPACE}.*|.*{_SPACE}").cast(np.int32).then("ReduceMax", [1], keepdims=0)
        > np.int32(0)
    )
    whole = parts(parts(text, ".", 1)[0], ",", 1)[0]
    text = text.matches(r"-?\d+(\.0+|,0)").choose(whole, text)
    return text.matches(r"0E-\d+").choose("0", text)


def is_missing(key: Value, dialect: Dialect, *more: str) -> Value:
    """Of a number or a time."""
    spelt = [text for text, meant in cells.SPELLINGS.items() if not meant]
    return key.matches(f"(?i){'|'.join(map(re.escape, [*cells.NO_NUMBER, *spelt, *more]))}")


def numbers(key: Value, dialect: Dialect) -> Value:
    readable = key.matches(NUMBER)
    key.graph.unreadable.append(~(readable | is_missing(key, dialect)))
    return readable.choose(readable.choose(key, "0").cast(np.float64), math.nan)


def items(text: Value, separator: str, slots: int, dialect: Dialect) -> Value:
    """The keys of lists, as [rows, `slots` or more]."""
    text.graph.unreadable.append(text.matches(r"(?s)\s*\[.*\]\s*"))
    return tidied(text.followed_by(separator * slots + " " * (separator != " ")).split(separator), dialect)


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
