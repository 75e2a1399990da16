"""Find feature groups for data without `dataset.groups`, by clustering the columns that vary together."""

import itertools
import math

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform

from autoctr_cli.core.seeds import stream
from autoctr_cli.features.encoding.columns import FINE_BINS
from autoctr_cli.store.arrays import Store

# The sample of training rows. To bound the time, it shrinks until rows * columns^2 is `_MAX_CELL_PAIRS`.
_MAX_ROWS = 50_000
_MIN_ROWS = 2000
_MAX_CELL_PAIRS = 2e8

# Each column is reduced to a few levels. The memory taken grows with the square of all the columns' levels.
_MAX_LEVELS = 64
_MAX_TOTAL_LEVELS = 4096

_MAX_CLUSTERS = 4


def clustered_groups(store: Store) -> dict[str, list[str]]:
    """Return the store's features in groups named `cluster0`, `cluster1` and so on.

    This is Ward's clustering by the association between columns, on a sample of the training rows and without
    their labels. With n features there are sqrt(n) groups, up to `_MAX_CLUSTERS`. One feature gives none.
    """
    names = store.encoder.features
    if len(names) < 2:
        return {}
    distances = squareform(1 - _associations(_sampled_levels(store)), checks=False)
    count = min(math.ceil(math.sqrt(len(names))), _MAX_CLUSTERS)
    clusters = cut_tree(linkage(distances, "ward"), count)[:, 0]
    return {
        f"cluster{number}": list(itertools.compress(names, clusters == number)) for number in range(count)
    }


def _sampled_levels(store: Store) -> np.ndarray:
    """Return sampled training rows as small integers [rows, features].

    A number's level is its quantile. A category's is its rank by frequency, and rare ones share the last.
    """
    encoder = store.encoder
    feature_count = len(encoder.features)
    levels = max(2, min(_MAX_LEVELS, _MAX_TOTAL_LEVELS // feature_count))
    rows = store.rows("train")
    size = min(len(rows), _MAX_ROWS, max(_MIN_ROWS, int(_MAX_CELL_PAIRS / feature_count**2)))
    encoded = rows.take(np.sort(stream(0, "clustering").choice(len(rows), size, replace=False)))
    quantiles = encoded.bins.astype(int) * levels // (FINE_BINS + 1)
    columns = {column.name: quantiles[:, position] for position, column in enumerate(encoder.numeric)}
    for vocabulary, span in zip(encoder.categorical, encoder.spans, strict=True):
        ids = encoded.ids[:, span.start]
        ranks = np.argsort(np.argsort(-np.bincount(ids), kind="stable"))
        columns[vocabulary.name] = np.minimum(ranks[ids], levels - 1)
    return np.column_stack([columns[name] for name in encoder.features])


def _associations(levels: np.ndarray) -> np.ndarray:
    """Return the bias-corrected Cramer's V [columns, columns] of levels [rows, columns], from 0 to 1."""
    rows, columns = levels.shape
    size = levels.max() + 1
    # One product of the one-hot matrix with itself gives the contingency tables of all the pairs of columns.
    ones = (levels + size * np.arange(columns)).ravel()
    row_starts = np.arange(0, len(ones) + 1, columns)
    one_hot = sparse.csr_array((np.ones(len(ones)), ones, row_starts), (rows, columns * size))
    together = (one_hot.T @ one_hot).toarray()
    totals = together.diagonal()
    terms = together**2 / np.maximum(np.outer(totals, totals), 1)
    phi_squared = terms.reshape(columns, size, columns, size).sum((1, 3)) - 1  # chi-squared divided by rows
    freedom = (totals.reshape(columns, size) > 0).sum(1) - 1  # each column's degrees of freedom
    beyond_chance = np.maximum(phi_squared - np.outer(freedom, freedom) / rows, 0)
    return np.sqrt(np.minimum(beyond_chance / np.maximum(np.minimum.outer(freedom, freedom), 1), 1))
