"""A booster's trees as arrays. They are read from its text, since LightGBM's JSON and frames are slow."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from autoctr_cli.learners.boosting import lightgbm

_CATEGORICAL, _DEFAULT_LEFT, _MET_NAN = 1, 2, 8  # the bits of a `decision_type`
_ZERO = float(np.float32(1e-35))  # LightGBM takes a number of at most this size for 0


@dataclass(frozen=True)
class Tree:
    """Splits, of which the first is the root, and leaves. A child `n` below 0 is the leaf `~n`."""

    columns: np.ndarray
    thresholds: np.ndarray  # a number goes left if it is no greater
    missing_left: np.ndarray
    categorical: np.ndarray  # whether a split has a set in place of a threshold
    left: np.ndarray
    right: np.ndarray
    values: np.ndarray  # of the leaves
    categories: np.ndarray  # that go left, one set after another
    set_sizes: np.ndarray

    @classmethod
    def parse(cls, text: str) -> Self:
        lines = dict(line.split("=") for line in text.splitlines())

        def read(name: str, dtype: type = np.int64) -> np.ndarray:
            return np.fromstring(lines.get(name, ""), dtype, sep=" ")

        kinds, thresholds = read("decision_type"), read("threshold", float)
        categorical = kinds & _CATEGORICAL > 0
        # Where training met no missing value, LightGBM takes one for 0.
        missing_left = np.where(kinds & _MET_NAN, kinds & _DEFAULT_LEFT > 0, thresholds >= 0) & ~categorical
        thresholds[thresholds == -_ZERO] = np.nextafter(-_ZERO, -1)
        return cls(
            read("split_feature"),
            thresholds,
            missing_left,
            categorical,
            read("left_child"),
            read("right_child"),
            read("leaf_value", float),
            *_sets(read("cat_threshold", np.uint32), read("cat_boundaries")),
        )

    @property
    def depth(self) -> int:
        depths = [1] * len(self.left)
        for split, children in enumerate(zip(self.left.tolist(), self.right.tolist(), strict=True)):
            for child in children:
                if child > 0:  # it comes after its parent
                    depths[child] = depths[split] + 1
        return max(depths, default=0)


def read_trees(booster: lightgbm.Booster) -> Iterator[Tree]:
    """For boosters without linear leaves or `zero_as_missing`."""
    return map(Tree.parse, re.findall(r"^Tree=\d+\n((?:.+\n)+)", booster.model_to_string(), re.MULTILINE))


def _sets(words: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members and sizes of bit sets that lie end to end. Of many ids, most words hold none."""
    used = np.flatnonzero(words)
    places, bits = np.nonzero(words[used, None] >> np.arange(32, dtype=np.uint32) & 1)
    sets = np.searchsorted(starts, used[places], "right") - 1
    return (used[places] - starts[sets]) * 32 + bits, np.bincount(sets, minlength=len(starts[1:]))
