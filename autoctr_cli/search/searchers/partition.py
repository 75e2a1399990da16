"""LaNAS's tree: ridge regressions that split the space into better and worse regions."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve

_MIN_SAMPLES = 4  # to split a node
_NOISE = 1e-9  # predictions that spread less than this tell nothing apart


@dataclass(frozen=True)
class Partition:
    """A binary tree of regions from root 1. Node n has the better child 2n and the worse 2n + 1, or none."""

    splits: dict[int, tuple[np.ndarray, float]]  # the weights, and the score above which a vector is worse

    @classmethod
    def fit(cls, vectors: np.ndarray, losses: np.ndarray, depth: int, ridge: float) -> "Partition":
        """A tree of up to `depth` levels. Each node splits its samples at their mean predicted loss."""
        splits, waiting = {}, [(1, vectors.astype(np.float64), losses)]
        while waiting:
            node, x, y = waiting.pop()
            if node.bit_length() >= depth or len(y) < _MIN_SAMPLES:
                continue
            centred = x - x.mean(0)
            gram = centred.T @ centred + ridge * np.eye(x.shape[1])
            weights = solve(gram, centred.T @ (y - y.mean()), assume_a="pos")
            scores = x @ weights
            if np.ptp(scores) > _NOISE:
                splits[node] = weights, float(scores.mean())
                worse = scores > scores.mean()
                waiting += [(2 * node, x[~worse], y[~worse]), (2 * node + 1, x[worse], y[worse])]
        return cls(splits)

    def leaves(self, vectors: np.ndarray) -> np.ndarray:
        nodes = np.ones(len(vectors), np.int64)
        for node, (weights, threshold) in sorted(self.splits.items()):
            here = nodes == node
            nodes[here] = 2 * node + (vectors[here] @ weights > threshold)
        return nodes

    def choose(self, leaves: np.ndarray, values: np.ndarray, exploration: float) -> int:
        """The leaf that UCB reaches, given the leaf and the value of each visit. Higher values are better."""
        levels, node = np.frexp(leaves)[1], 1

        def bound(child: int) -> float:
            below = leaves >> np.maximum(levels - child.bit_length(), 0)
            here, visits = below == child, np.count_nonzero(below >> 1 == child >> 1)
            if not here.any():
                return math.inf
            return values[here].mean() + exploration * math.sqrt(2 * math.log(visits) / here.sum())

        while node in self.splits:
            node = max((2 * node, 2 * node + 1), key=bound)
        return node

    def closeness(self, vector: np.ndarray, leaf: int) -> tuple[int, float]:
        """How far down the path to `leaf` a vector gets, and minus the margin by which it then leaves it."""
        for level in range(1, leaf.bit_length()):
            child = leaf >> (leaf.bit_length() - level - 1)
            weights, threshold = self.splits[child >> 1]
            if ((margin := float(vector @ weights) - threshold) > 0) != bool(child & 1):
                return level, -abs(margin)
        return leaf.bit_length(), 0.0
