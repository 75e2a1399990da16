"""Remember the raw values of a label that has a `dataset.positive` rule, and refuse new ones later.

The rule lists the values that are clicks, as in `[click,buy]`, or compares numbers, as in `>=4`. Every other
value counts as a non-click. A log that later writes its clicks as `1` would silently lose them all, so a
model keeps the values of its training log and refuses others.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.labels import Label
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS
from autoctr_cli.data.io.reader import Chunk

_SHOWN_VALUES = 8  # in an error message
_MANY_ROWS = 50  # fewer amounts may all be 0 or 1 by chance
_MAX_GRADES = 32  # a compared label with more values is an amount, such as a watch time, and not a grade


def values_in(chunk: Chunk, label: Label) -> set[str]:
    """Return a label's distinct values in a chunk, in lower case.

    If the rule is a comparison, only enough values are returned to show that there are more than
    `_MAX_GRADES`.
    """
    values = _distinct(chunk, label.name)
    return values if label.listed_positives else set(sorted(values)[: _MAX_GRADES + 1])


def values_to_keep(label: Label, of_chunks: Iterable[set[str]]) -> tuple[str, ...] | None:
    """Merge the results of `values_in` into the sorted values that a model stores.

    Return None for an amount, such as a watch time, which may take any value.
    """
    values = set[str]().union(*of_chunks)
    return tuple(sorted(values)) if label.listed_positives or len(values) <= _MAX_GRADES else None


def refuse_unseen(chunk: Chunk, column: str, label: Label, seen: Collection[str] | None) -> None:
    """Refuse the first row whose value in `column` the label's rule was not written for.

    `seen` is what `values_to_keep` returned in training. If it is None, only values that look like a plain
    binary label are refused.
    """
    if not label.positive:
        return
    values = _distinct(chunk, column)
    if label.listed_positives:
        listed = cells.tidied(pa.array(label.listed_positives, pa.string()), chunk.dialect, column)
        positives = pc.utf8_lower(listed).to_pylist()
        unseen = values.difference(positives, seen or ())
        if seen is None:
            unseen &= _misspelt_clicks(positives)
        meaning = f"a click was {_as_alternatives(positives)}"
        if others := sorted(set(seen or ()).difference(positives)):
            meaning += f" and a non-click was {_as_alternatives(others)}"
    else:
        unseen = _unexpected_binary_values(chunk, column, label, values, seen)
        meaning = f"a click was a value {label.positive}"
    if unseen:
        is_unseen = np.isin(_lower_keys(chunk, column).to_numpy(zero_copy_only=False), list(unseen))
        chunk.refuse_any(
            column,
            is_unseen,
            f"is not a value that {label.name!r} had in training, where {meaning}. "
            "Write it as training did, or fit a model on these rows.",
        )


def _unexpected_binary_values(
    chunk: Chunk, column: str, label: Label, values: set[str], seen: Collection[str] | None
) -> set[str]:
    """Return the values to refuse under a comparison, which are none unless the label has become 0 and 1.

    A comparison gives any new number its meaning. But under `>=4`, a log of 0 and 1 would have no clicks.
    """
    if not values <= {"0", "1"}:
        return set()
    if seen is not None:
        return values.difference(seen)
    if len(values) < 2 or len(chunk) < _MANY_ROWS:
        return set()
    # Under a rule such as >0 or >=2, rows of nothing but 0 and 1 are to be expected.
    probe = replace(chunk, rows=np.arange(3), columns={column: pa.array(["0", "1", "2"])})
    rule_splits_small_counts = cells.labels(probe, column, is_count=False, positive=label.positive).std() > 0
    return set() if rule_splits_small_counts else values


def _distinct(chunk: Chunk, column: str) -> set[str]:
    """Return a column's distinct keys in lower case, without the empty one."""
    values, _ = cells.by_value(chunk, column, _lower_keys)
    return set(values.unique().to_pylist()) - {""}


def _lower_keys(chunk: Chunk, column: str) -> pa.Array:
    return pc.utf8_lower(cells.keys(chunk, column))


def _misspelt_clicks(positives: list[str]) -> set[str]:
    """Return the usual spellings of a click that can hardly have been non-clicks beside these positives.

    Beside a positive `2` the value `1` may well be a non-click, and so may `yes` beside a positive `no`.
    """
    spellings = set(cells.CLICK)
    if pc.match_substring_regex(pa.array(positives), cells.NUMBER).true_count:
        spellings -= {"1", "+1"}
    if any(positive.isalpha() and positive in cells.NO_CLICK for positive in positives):
        spellings &= {"1", "+1"}
    return spellings


def _as_alternatives(values: list[str]) -> str:
    """Quote the first few values for a message, with `or` between them."""
    shown = [repr(value[:SHOWN_CHARACTERS]) for value in values[:_SHOWN_VALUES]]
    if len(values) > _SHOWN_VALUES:
        shown.append(f"one of {len(values) - _SHOWN_VALUES:,} more")
    return " or ".join(shown)
