"""Tell from a sample of a column's cells how its lists are written, and whether they are vectors."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import cells, lists
from autoctr_cli.data.io.text import may_hold
from autoctr_cli.data.schema.inference import holds_lists

_NEARLY_ALL = 0.98  # above this share, the few cells that are not like the rest are mistakes
_VECTOR_CELLS = 1000  # a vector may have a thousand numbers, so only this many cells are parsed
_LARGEST_COUNT = 1000  # whole floats above it are ids that lost their type
_RARE_SEPARATORS = "^\x02"  # these hardly occur in ordinary text; the second is Hive's
_PROSE_SEPARATORS = ",; "
_MAX_SAME_LENGTH = 0.9  # if this share of the cells have equally many pieces, they are not lists


def are_in_brackets(sample: pa.Array) -> bool:
    """Return whether the cells are lists such as [a, b] or {a,b}. A GUID has braces too, but no comma."""
    filled = _filled(sample)
    if may_hold(filled, b","):
        filled = lists.braces_as_brackets(filled)
    return pc.match_substring_regex(filled, lists.BRACKETS).true_count > _NEARLY_ALL * len(filled)


def are_partly_lists(sample: pa.Array) -> bool:
    """Return whether lists stand among single values, as where a writer puts a lone value in no list."""
    filled = _filled(sample)
    return pc.match_substring_regex(filled, lists.QUOTED_LIST).true_count > (1 - _NEARLY_ALL) * len(filled)


def are_nested(sample: pa.Array) -> bool:
    """Return whether the cells are lists of records or of lists, whose items cannot serve as categories."""
    nested = pc.match_substring_regex(sample, r"""^\[\s*(\[|\{\s*["'])""")
    return nested.true_count > 0 and are_in_brackets(sample)


def vector_width(sample: pa.Array) -> int:
    """Return the length of a column's vectors, or 1 if its cells are not vectors.

    Vectors are lists in brackets that nearly all have one length, and that hold floats or only 0 and 1.
    Lists of other integers are taken for ids.

    >>> vector_width(pa.array(["[0.5, 1.0]", "[0.25, 2.0]"])), vector_width(pa.array(["[7, 12]", "[3, 9]"]))
    (2, 1)
    """
    filled = lists.braces_as_brackets(_filled(sample)[:_VECTOR_CELLS])
    filled = filled.filter(pc.not_equal(filled, "[]"))
    if not are_in_brackets(filled):
        return 1
    items, rows = lists.split(filled, ",", brackets=True)
    lengths = np.bincount(rows)
    width = np.median(lengths)
    if (lengths == width).mean() <= _NEARLY_ALL:
        return 1
    items = pc.ascii_lower(pc.utf8_trim_whitespace(items))
    items = _filled(items.filter(pc.invert(pc.is_in(items, pa.array(cells.MISSING_WORDS)))))
    if not pc.all(pc.match_substring_regex(items, cells.NUMBER)).as_py():
        return 1
    values = items.cast(pa.float64()).to_numpy()
    are_small_floats = pc.match_substring(items, ".").true_count and np.abs(values).max() < _LARGEST_COUNT
    is_vector = are_small_floats or (values % 1).any() or np.isin(values, (0, 1)).all()
    return int(width) if is_vector else 1


def own_separator(name: str, sample: pa.Array, usual: str) -> str | None:
    """Return the separator of a column's lists if it is not the `usual` one, and otherwise None."""
    if name.endswith(":token_seq"):  # RecBole's type for a list
        return " "
    filled = _filled(sample)
    if pc.match_substring(filled, usual).true_count or are_in_brackets(filled):
        return None
    if not may_hold(filled, (_RARE_SEPARATORS + _PROSE_SEPARATORS).encode()):
        return None
    for separator in _RARE_SEPARATORS:
        if holds_lists(filled, separator):
            return separator
    if lists_integers(filled):
        return ","
    distinct = filled.unique()
    for separator in _PROSE_SEPARATORS:
        if holds_lists(filled, separator) and _are_unlike_prose(distinct, separator):
            return separator
    return None


def lists_items(sample: pa.Array, items: pa.Array, separator: str) -> bool:
    """Return whether the cells are lists that hold some of the `items`, as a user's history does.

    >>> lists_items(pa.array(["N1 N2 N3", "N2 N3"]), items=pa.array(["N3", "N4"]), separator=" ")
    True
    """
    filled = _filled(sample)
    if not holds_lists(filled, separator):
        return False
    listed, _ = lists.split(filled.unique(), separator, brackets=False)
    return pc.is_in(listed, items.unique()).true_count > (1 - _NEARLY_ALL) * len(listed)


def _are_unlike_prose(distinct: pa.Array, separator: str) -> bool:
    """Return whether distinct cells vary in length and far outnumber their items, as lists do.

    Names and titles have commas and spaces too, but a fixed number of parts or a large vocabulary.
    """
    items, rows = lists.split(distinct, separator, brackets=False)
    cells_by_length = np.bincount(np.bincount(rows))
    lengths_vary = cells_by_length.max() < _MAX_SAME_LENGTH * len(distinct)
    return lengths_vary and len(pc.utf8_trim_whitespace(items).unique()) <= len(distinct) / 2


def lists_integers(sample: pa.Array) -> bool:
    """Return whether the cells are integers with commas between them, such as `7`, `39,68` and `12,65,60`.

    At least two cells must be like the last, which can be neither a decimal nor a number grouped in
    thousands.
    """
    text = _filled(sample)
    with_two_commas = text.filter(pc.match_substring_regex(text, r",.*,"))
    if pc.match_substring_regex(with_two_commas, r"^\d{1,3}(,\d\d)*(,\d{3})+$").false_count < 2:
        return False
    return pc.match_substring_regex(text, r"^\d+(, ?\d+)*$").true_count > _NEARLY_ALL * len(text)


def _filled(sample: pa.Array) -> pa.Array:
    return sample.filter(pc.not_equal(sample, ""))
