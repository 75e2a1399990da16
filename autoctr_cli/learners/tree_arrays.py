"""Read a LightGBM booster's trees into arrays, to count their cost and to export them.

They are parsed from the booster's text format, because LightGBM's JSON and data frames are slow to build.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from autoctr_cli.learners.boosting import lightgbm

# The bits of a split's `decision_type`.
_CATEGORICAL = 1
_DEFAULT_LEFT = 2  # missing values go left
_MET_NAN = 8  # the column had missing values in training

_ZERO = float(np.float32(1e-35))  # LightGBM treats a number of at most this size as 0
_WORD_BITS = 32  # LightGBM stores a set of categories as a bit set of such words


@dataclass(frozen=True)
class Tree:
    """One decision tree, as arrays over its splits and its leaves. The first split is the root.

    Attributes:
        columns: The column that each split tests, as [splits].
        thresholds: The largest number that goes left at each numeric split, as [splits].
        missing_left: Whether a missing value goes left, as [splits].
        categorical: Whether a split tests membership in a set and not a threshold, as [splits].
        left: The left child of each split, as [splits]. A child `n` below 0 is the leaf `~n`, and any other
            is the split `n`.
        right: The right child of each split, in the same form.
        values: What each leaf adds to the logit, as [leaves].
        categories: The ids that go left at the categorical splits, with one set after another.
        set_sizes: The number of ids in each of those sets, as [categorical splits].
    """

    columns: np.ndarray
    thresholds: np.ndarray
    missing_left: np.ndarray
    categorical: np.ndarray
    left: np.ndarray
    right: np.ndarray
    values: np.ndarray
    categories: np.ndarray
    set_sizes: np.ndarray

    @classmethod
    def parse(cls, text: str) -> Self:
        """Build a tree from its lines in LightGBM's text format, which have the form `name=1 2 3`."""
        lines = dict(line.split("=") for line in text.splitlines())

        def read(name: str, dtype: type = np.int64) -> np.ndarray:
            return np.fromstring(lines.get(name, ""), dtype, sep=" ")

        flags = read("decision_type")
        thresholds = read("threshold", float)
        is_categorical = (flags & _CATEGORICAL) > 0
        # Where training met no missing value, LightGBM sends one the way that 0 goes.
        missing_left = np.where(flags & _MET_NAN, (flags & _DEFAULT_LEFT) > 0, thresholds >= 0)
        # The number -_ZERO counts as 0, so it has to go right at the split that parts 0 from the negatives.
        thresholds[thresholds == -_ZERO] = np.nextafter(-_ZERO, -1)
        categories, set_sizes = _unpack_bit_sets(read("cat_threshold", np.uint32), read("cat_boundaries"))
        return cls(
            columns=read("split_feature"),
            thresholds=thresholds,
            missing_left=missing_left & ~is_categorical,
            categorical=is_categorical,
            left=read("left_child"),
            right=read("right_child"),
            values=read("leaf_value", float),
            categories=categories,
            set_sizes=set_sizes,
        )

    @property
    def depth(self) -> int:
        """The number of splits on the longest path from the root to a leaf."""
        depths = [1] * len(self.left)
        for split, children in enumerate(zip(self.left.tolist(), self.right.tolist(), strict=True)):
            for child in children:
                if child > 0:  # it is a split, and comes after its parent, so one pass is enough
                    depths[child] = depths[split] + 1
        return max(depths, default=0)


def read_trees(booster: lightgbm.Booster) -> Iterator[Tree]:
    """Yield a booster's trees in order. It must not use `linear_tree` or `zero_as_missing`."""
    return map(Tree.parse, re.findall(r"^Tree=\d+\n((?:.+\n)+)", booster.model_to_string(), re.MULTILINE))


def _unpack_bit_sets(words: np.ndarray, boundaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the members of some bit sets, with one set after another, and the number of members in each.

    Set `i` is made of the `words` from `boundaries[i]` up to `boundaries[i + 1]`.
    """
    nonzero = np.flatnonzero(words)  # in a column of many ids, most words are 0 and need no unpacking
    nth_nonzero, bits = np.nonzero((words[nonzero, None] >> np.arange(_WORD_BITS, dtype=np.uint32)) & 1)
    word_of_member = nonzero[nth_nonzero]
    set_of_member = np.searchsorted(boundaries, word_of_member, "right") - 1
    members = (word_of_member - boundaries[set_of_member]) * _WORD_BITS + bits
    return members, np.bincount(set_of_member, minlength=len(boundaries[1:]))
