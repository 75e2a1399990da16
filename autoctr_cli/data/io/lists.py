"""Flatten cells that hold lists, and put them together again.

A list may be typed by Arrow, printed by Python, JSON or Postgres, or written with separators, as in `a|b|c`.
"""

import contextlib
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io.text import may_hold

BRACKETS = r"(?s)^\s*\[.*\]\s*$"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_IN_BRACES = rf"""(?:{_QUOTED}|'[^']*'|[^"{{}},\s]+)"""
BRACES = rf"^\s*\{{(?:{_IN_BRACES}(?:, ?{_IN_BRACES})*)?\}}\s*$"  # as in {a,"b c"}, but no JSON object
# A list whose items are quoted, which tells it from text such as [deleted]. Typed lists are written so.
QUOTED_LIST = rf"""^\[(?:(?:{_QUOTED}|'[^']*'|null)(?:, ?(?:{_QUOTED}|'[^']*'|null))*)?\]$"""
_ITEM = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^,\s]+)""")

Items = tuple[pa.Array, np.ndarray]  # the items of all the lists in order, and the row of each item


def is_list(cells: pa.Array) -> bool:
    """Return whether the cells have one of Arrow's list types. A map does not count."""
    return hasattr(cells, "value_lengths") and not pa.types.is_map(cells.type)


def flattened(lists: pa.Array) -> Items:
    """Return the items of typed lists, and the row of each item. A null list has no items."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return pc.list_flatten(lists), np.repeat(np.arange(len(lists)), lengths)


def gathered(items: pa.Array, rows: np.ndarray, count: int) -> pa.Array:
    """Undo `flattened`: collect items into `count` lists. `rows` has each item's row, and must be sorted."""
    return pa.ListArray.from_arrays(np.searchsorted(rows, np.arange(count + 1)).astype(np.int32), items)


def with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Return lists of the same lengths that hold these items in place of their own."""
    if pa.types.is_list(lists.type) and lists.type.value_type == items.type:
        return lists
    offsets = np.r_[0, np.cumsum(lists.value_lengths().fill_null(0).to_numpy())].astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items, mask=lists.is_null())


def braces_as_brackets(text: pa.Array) -> pa.Array:
    """Write the arrays of Postgres, such as {a,b}, as [a,b]."""
    if not may_hold(text, b"{"):
        return text
    inner = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(text), 1, -1)
    in_brackets = pc.binary_join_element_wise("[", inner, "]", "")
    return pc.if_else(pc.match_substring_regex(text, BRACES), in_brackets, text)


def in_brackets(lists: pa.Array) -> pa.Array:
    """Write typed lists as text that `split` reads back, and in which floats still look like floats."""
    items, rows = flattened(lists)
    text = items.cast(pa.string())
    if pa.types.is_floating(items.type):
        text = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    elif not pa.types.is_integer(items.type):
        text = pc.binary_join_element_wise('"', pc.replace_substring_regex(text, r'["\\]', r"\\\0"), '"', "")
    inner = pc.binary_join(gathered(text.fill_null("null"), rows, len(lists)), ",")
    return pc.if_else(lists.is_null(), "", pc.binary_join_element_wise("[", inner, "]", ""))


def split(text: pa.Array, separator: str, brackets: bool) -> Items:
    """Split each cell into items, and return the items with their rows.

    If `brackets` is set, a cell such as ['a', 'b'] or [1 2] is a list whatever the separator.

    >>> items, rows = split(pa.array(["a|b", "['c', 'd']"]), "|", brackets=True)
    >>> items.to_pylist(), rows.tolist()
    (['a', 'b', 'c', 'd'], [0, 0, 1, 1])
    """
    text = text.fill_null("")
    if brackets:
        is_bracketed = pc.match_substring_regex(text, BRACKETS)
        if is_bracketed.true_count:
            return flattened(_split_mixed(text, separator, is_bracketed))
    return flattened(pc.split_pattern(text, separator))


def _split_mixed(text: pa.Array, separator: str, is_bracketed: pa.Array) -> pa.Array:
    """Return typed lists for cells of which some are in brackets. Each notation is split by itself."""
    inner = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(text), 1, -1))
    has_commas = pc.match_substring(text, ",")
    is_separated = pc.invert(is_bracketed)  # a|b
    is_quoted = pc.and_(is_bracketed, pc.match_substring_regex(text, "['\"]"))  # ['a', 'b']
    is_bare = pc.and_not(is_bracketed, is_quoted)
    by_commas = pc.and_(is_bare, has_commas)  # [1, 2]
    by_spaces = pc.and_not(is_bare, has_commas)  # [1 2]
    parts = [
        pc.split_pattern(text.filter(is_separated), separator),
        pa.array(map(_quoted_items, inner.filter(is_quoted).to_pylist()), pa.list_(pa.string())),
        pc.split_pattern(inner.filter(by_commas), ","),
        pc.ascii_split_whitespace(inner.filter(by_spaces)),
    ]
    masks = (is_separated, is_quoted, by_commas, by_spaces)
    rows = np.concatenate([np.flatnonzero(mask.to_numpy(False)) for mask in masks])
    return pa.concat_arrays(parts).take(np.argsort(rows))


def _quoted_items(text: str) -> list[str]:
    """Split the text between a list's brackets into items, which may be in single or double quotes."""
    items = ["".join(groups) for groups in _ITEM.findall(text)]
    return list(map(_unescaped, items)) if "\\" in text else items


def _unescaped(item: str) -> str:
    """Undo JSON's backslash escapes, or if that fails, only those of quotes and backslashes."""
    with contextlib.suppress(ValueError):
        return json.loads(f'"{item}"', strict=False).encode().decode()
    return re.sub(r"""\\(['"\\])""", r"\1", item)
