"""Tell a key that is a typo of a column's name from a key that the model simply does not read."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from autoctr_cli.data.io.layout import words

_SHORTEST_WORD = 4  # one letter makes another word of anything shorter


class Misspellings:
    """Finds the columns that a key may have been meant for.

    `itemid`, `itemId`, `item`, `itme_id` and `item_ids` are all taken for `item_id`. `item_id2` is not, and
    neither is `user_ip` for `user_id`: a digit, or a letter of a short word, makes another name.

    Rows often lack an `optional` column on purpose, so keys that may well be names in their own right are not
    taken for it: `height` for `weight`, `ratings` for `rating`, or `brand` for `brand_id`.

    >>> misspellings = Misspellings(["item_id", "user_id"])
    >>> misspellings.columns_like("itme_id"), misspellings.columns_like("user_ip")
    (['item_id'], [])
    """

    def __init__(self, columns: Iterable[str], optional: Collection[str] = ()) -> None:
        self._optional = optional
        # One typo leaves the first or the last letter in place, so an index by those spares most comparisons.
        self._by_end = defaultdict[tuple[int, str], list[tuple[str, str]]](list)
        for name in columns:
            if letters := _letters(name):
                for end in (0, -1):
                    self._by_end[end, letters[end]].append((name, letters))

    def columns_like(self, key: str) -> list[str]:
        """Return the columns whose names are within one typo of `key`, ignoring case and punctuation."""
        typed = _letters(key)
        if not typed:
            return []
        candidates = dict(pair for end in (0, -1) for pair in self._by_end.get((end, typed[end]), ()))
        return [name for name, meant in candidates.items() if self._is_typo(typed, meant, name)]

    def _is_typo(self, typed: str, meant: str, name: str) -> bool:
        """Return whether `typed` is a typo of the column `name`. `meant` is `_letters` of that name."""
        is_needed = name not in self._optional
        if meant == typed or (is_needed and meant == f"{typed}id"):
            return True
        if len(meant) < _SHORTEST_WORD or abs(len(typed) - len(meant)) > 1:
            return False
        # Strip what the two share at either end, which leaves the letters that differ.
        start = _common_length(typed, meant)
        end = _common_length(typed[start:][::-1], meant[start:][::-1])
        wrong = typed[start : len(typed) - end]
        right = meant[start : len(meant) - end]
        if not (wrong + right).isalpha():
            return False
        if len(wrong) == len(right) == 1:  # one letter was replaced
            word_lengths = [len(word) for word in words(name).split() for _ in word]
            return is_needed and start < len(word_lengths) and word_lengths[start] >= _SHORTEST_WORD
        if len(wrong + right) == 1:  # one letter was added or left out
            return is_needed or (start > 0 and end > 0)
        return len(wrong) == 2 and wrong == right[::-1]  # two letters were swapped


def misspelt_key(column: str, key: str) -> str:
    """Return the end of an error message about a row that has `key` in place of `column`."""
    return (
        f"has no column {column!r}, but has the key {key!r}. Rename that key, or give {column!r} beside it."
    )


def _common_length(first: str, second: str) -> int:
    """Count the letters that the two share at their start."""
    shorter = min(len(first), len(second))
    return next((position for position in range(shorter) if first[position] != second[position]), shorter)


def _letters(name: str) -> str:
    """Return a name's letters and digits in lower case, without separators."""
    return re.sub(r"[\W_]", "", name.casefold())
