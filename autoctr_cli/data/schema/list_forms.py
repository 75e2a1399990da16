"""Tell from a sample of a column's cells how its lists are written, and whether they are vectors."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells, lists
from autoctr_cli.data.io.text import may_hold
from autoctr_cli.data.schema.inference import holds_lists

_NEARLY_ALL = 0.98
_VECTOR_CELLS = 1000
_LARGEST_COUNT = 1000  # whole floats above it are ids that lost their type
_OF_LISTS, _OF_TEXT = "^\x02", ",; "


def are_in_brackets(sample: pa.Array) -> bool:
    """Return whether the cells are lists such as [a, b] or {a,b}. A GUID has braces too, but no comma."""
    filled = _filled(sample)
    if may_hold(filled, b","):
        filled = lists.braces_as_brackets(filled)
    return pc.match_substring_regex(filled, lists.BRACKETS).true_count > _NEARLY_ALL * len(filled)


def are_partly_lists(sample: pa.Array) -> bool:
    """Return whether lists stand among single values, as where a writer wraps only several in a list."""
    filled = _filled(sample)
    return pc.match_substring_regex(filled, lists.QUOTED_LIST).true_count > (1 - _NEARLY_ALL) * len(filled)


def are_nested(sample: pa.Array) -> bool:
    """Return whether the cells are lists of records or of lists, whose items are no keys."""
    nested = pc.match_substring_regex(sample, r"""^\[\s*(\[|\{\s*["'])""")
    return nested.true_count > 0 and are_in_brackets(sample)


def vector_width(sample: pa.Array) -> int:
    """The length that the lists share, if they hold floats or flags, and otherwise 1."""
    filled = lists.braces_as_brackets(_filled(sample)[:_VECTOR_CELLS])
    if not are_in_brackets(filled := filled.filter(pc.not_equal(filled, "[]"))):
        return 1
    items, rows = lists.split(filled, ",", True)
    items, lengths = pc.ascii_lower(pc.utf8_trim_whitespace(items)), np.bincount(rows)
    items, width = (
        _filled(items.filter(pc.invert(pc.is_in(items, pa.array(cells.NO_NUMBER))))),
        np.median(lengths),
    )
    if (lengths == width).mean() <= _NEARLY_ALL or not pc.all(
        pc.match_substring_regex(items, cells.NUMBER)
    ).as_py():
        return 1
    values = items.cast(pa.float64()).to_numpy()
    floats = pc.match_substring(items, ".").true_count and np.abs(values).max() < _LARGEST_COUNT
    return int(width) if floats or (values % 1).any() or np.isin(values, (0, 1)).all() else 1


def own_separator(name: str, sample: pa.Array, usual: str) -> str | None:
    """What stands between the items, if it is not the `usual` one.

    Text has commas and spaces too, so with those the lists must vary in length and far outnumber their items.
    """
    if name.endswith(":token_seq"):
        return " "
    if pc.match_substring(filled := _filled(sample), usual).true_count or are_in_brackets(filled):
        return None
    if not may_hold(filled, (_OF_LISTS + _OF_TEXT).encode()):
        return None
    if found := next((mark for mark in _OF_LISTS if holds_lists(filled, mark)), None):
        return found
    if lists_integers(filled):
        return ","
    distinct = filled.unique()
    for mark in (mark for mark in _OF_TEXT if holds_lists(filled, mark)):
        items, rows = lists.split(distinct, mark, False)
        varied = np.bincount(np.bincount(rows)).max() < 0.9 * len(distinct)
        if varied and len(pc.utf8_trim_whitespace(items).unique()) <= len(distinct) / 2:
            return mark
    return None


def lists_integers(sample: pa.Array) -> bool:
    """As in 7, 39,68 and 12,65,60, where the last can be neither a decimal nor grouped in thousands."""
    text = _filled(sample)
    long = text.filter(pc.match_substring_regex(text, r",.*,"))
    if pc.match_substring_regex(long, r"^\d{1,3}(,\d\d)*(,\d{3})+$").false_count < 2:
        return False
    return pc.match_substring_regex(text, r"^\d+(, ?\d+)*$").true_count > _NEARLY_ALL * len(text)


def _filled(sample: pa.Array) -> pa.Array:
    return sample.filter(pc.not_equal(sample, ""))
