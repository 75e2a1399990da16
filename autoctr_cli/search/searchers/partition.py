"""The tree of LaNAS: ridge regressions that split the space into better and worse regions (Appendix B.1)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve

_ROOT = 1
_MIN_SAMPLES = 4  # that a node needs in order to be split
_MIN_SCORE_RANGE = 1e-9  # predictions that spread less than this differ only by rounding


@dataclass(frozen=True)
class Partition:
    """A binary tree whose leaves divide the architecture vectors into regions.

    Nodes are numbered as in a binary heap. The root is 1, and node n has the better child 2n and the worse
    child 2n + 1. So a node's parent is `n >> 1`, and its level is `n.bit_length()`, with the root on level 1.

    Attributes:
        splits: Maps each inner node to (weights, threshold). A vector goes to the worse child if
            `vector @ weights > threshold`. A node that is not listed is a leaf.

    >>> vectors = np.array([[0.0], [1.0], [2.0], [3.0]])
    >>> tree = Partition.fit(vectors, losses=np.array([0.1, 0.2, 0.3, 0.4]), depth=2, ridge=0.1)
    >>> tree.leaves(vectors).tolist()
    [2, 2, 3, 3]
    """

    splits: dict[int, tuple[np.ndarray, float]]

    @classmethod
    def fit(cls, vectors: np.ndarray, losses: np.ndarray, depth: int, ridge: float) -> "Partition":
        """Grow a tree of up to `depth` levels from `vectors` [trials, entries] and their `losses` [trials].

        Each node fits a ridge regression with the penalty `ridge` to its own trials, and splits them at their
        mean predicted loss.
        """
        splits = {}
        unvisited = [(_ROOT, vectors.astype(np.float64), losses)]
        while unvisited:
            node, node_vectors, node_losses = unvisited.pop()
            if node.bit_length() >= depth or len(node_losses) < _MIN_SAMPLES:
                continue
            weights = _ridge_weights(node_vectors, node_losses, ridge)
            scores = node_vectors @ weights
            if np.ptp(scores) > _MIN_SCORE_RANGE:
                threshold = float(scores.mean())
                splits[node] = weights, threshold
                is_worse = scores > threshold
                unvisited.append((2 * node, node_vectors[~is_worse], node_losses[~is_worse]))
                unvisited.append((2 * node + 1, node_vectors[is_worse], node_losses[is_worse]))
        return cls(splits)

    def leaves(self, vectors: np.ndarray) -> np.ndarray:
        """Return the number of the leaf [rows] that each of `vectors` [rows, entries] falls into."""
        nodes = np.full(len(vectors), _ROOT, np.int64)
        for node, (weights, threshold) in sorted(self.splits.items()):  # parents come before their children
            in_node = nodes == node
            nodes[in_node] = 2 * node + (vectors[in_node] @ weights > threshold)
        return nodes

    def choose(self, leaves: np.ndarray, values: np.ndarray, exploration: float) -> int:
        """Descend from the root, always to the child with the higher upper confidence bound. Return the leaf.

        A child's bound is infinite if it has no visit, and otherwise it is::

            mean value of its visits + exploration * sqrt(2 * ln(visits of its parent) / its visits)

        Args:
            leaves: The leaf of each visit so far, with shape [visits].
            values: The value of each visit, with shape [visits]. Higher is better.
            exploration: The weight of the second term.
        """
        _, leaf_levels = np.frexp(leaves)  # the binary exponent of an integer is its bit length

        def upper_bound(child: int) -> float:
            # This is the node that each visit passed on the child's level.
            ancestors = leaves >> np.maximum(leaf_levels - child.bit_length(), 0)
            in_child = ancestors == child
            if not in_child.any():
                return math.inf
            parent_visits = np.count_nonzero(ancestors >> 1 == child >> 1)
            uncertainty = math.sqrt(2 * math.log(parent_visits) / in_child.sum())
            return values[in_child].mean() + exploration * uncertainty

        node = _ROOT
        while node in self.splits:
            node = max((2 * node, 2 * node + 1), key=upper_bound)
        return node

    def closeness(self, vector: np.ndarray, leaf: int) -> tuple[int, float]:
        """Measure how close one `vector` [entries] comes to the region of `leaf`. A larger tuple is closer.

        Returns:
            The deepest level that the vector reaches on the path from the root to the leaf, and minus the
            margin by which it takes the wrong branch there. Inside the region, that is (the leaf's level, 0).
        """
        leaf_level = leaf.bit_length()
        for level in range(1, leaf_level):
            next_on_path = leaf >> (leaf_level - level - 1)
            weights, threshold = self.splits[next_on_path >> 1]
            margin = float(vector @ weights) - threshold
            vector_goes_to_worse = margin > 0
            path_goes_to_worse = next_on_path % 2 == 1
            if vector_goes_to_worse != path_goes_to_worse:
                return level, -abs(margin)
        return leaf_level, 0.0


def _ridge_weights(vectors: np.ndarray, losses: np.ndarray, ridge: float) -> np.ndarray:
    """Return the weights [entries] of a ridge regression of losses on vectors, with a free intercept."""
    centred = vectors - vectors.mean(0)
    gram = centred.T @ centred + ridge * np.eye(vectors.shape[1])
    return solve(gram, centred.T @ (losses - losses.mean()), assume_a="pos")
