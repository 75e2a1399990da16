"""Lists as Arrow types them, as Python, JSON and Postgres print them, and as items between separators."""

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
# A list whose items are quoted, unlike the text [deleted]. Every source of typed lists writes them so.
QUOTED_LIST = rf"""^\[(?:(?:{_QUOTED}|'[^']*'|null)(?:, ?(?:{_QUOTED}|'[^']*'|null))*)?\]$"""
_ITEM = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^,\s]+)""")

Items = tuple[pa.Array, np.ndarray]  # the items of some lists, and the list of each


def is_list(cells: pa.Array) -> bool:
    return hasattr(cells, "value_lengths") and not pa.types.is_map(cells.type)


def flattened(lists: pa.Array) -> Items:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return pc.list_flatten(lists), np.repeat(np.arange(len(lists)), lengths)


def gathered(items: pa.Array, rows: np.ndarray, count: int) -> pa.Array:
    """The reverse of `flattened`."""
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
    """As text that `split` reads back, and that still shows whether the items were floats."""
    items, rows = flattened(lists)
    text = items.cast(pa.string())
    if pa.types.is_floating(items.type):
        text = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    elif not pa.types.is_integer(items.type):
        text = pc.binary_join_element_wise('"', pc.replace_substring_regex(text, r'["\\]', r"\\\0"), '"', "")
    inner = pc.binary_join(gathered(text.fill_null("null"), rows, len(lists)), ",")
    return pc.if_else(lists.is_null(), "", pc.binary_join_element_wise("[", inner, "]", ""))


def split(text: pa.Array, separator: str, brackets: bool) -> Items:
    """With `brackets`, a cell such as ['a', 'b'] or [1 2] is a list whatever the separator."""
    text = text.fill_null("")
    if not (brackets and (inside := pc.match_substring_regex(text, BRACKETS)).true_count):
        return flattened(pc.split_pattern(text, separator))
    inner = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(text), 1, -1))
    quoted = pc.and_(inside, pc.match_substring_regex(text, "['\"]"))
    commas = pc.match_substring(text, ",")
    forms = [
        (pc.invert(inside), lambda at: pc.split_pattern(text.filter(at), separator)),
        (
            quoted,
            lambda at: pa.array(map(_quoted_items, inner.filter(at).to_pylist()), pa.list_(pa.string())),
        ),
        (
            pc.and_(bare := pc.and_not(inside, quoted), commas),
            lambda at: pc.split_pattern(inner.filter(at), ","),
        ),
        (pc.and_not(bare, commas), lambda at: pc.ascii_split_whitespace(inner.filter(at))),
    ]
    order = np.argsort(np.concatenate([np.flatnonzero(at.to_numpy(False)) for at, _ in forms]))
    return flattened(pa.concat_arrays([read(at) for at, read in forms]).take(order))


def _quoted_items(text: str) -> list[str]:
    items = ["".join(found) for found in _ITEM.findall(text)]
    return list(map(_unescaped, items)) if "\\" in text else items


def _unescaped(item: str) -> str:
    with contextlib.suppress(ValueError):
        return json.loads(f'"{item}"', strict=False).encode().decode()
    return re.sub(r"""\\(['"\\])""", r"\1", item)
