"""Feature groups for data without `dataset.groups`: columns that vary together form a group."""

import itertools
import math

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform

from autoctr_cli.core.seeds import stream
from autoctr_cli.store.arrays import Store

_ROWS, _MIN_ROWS, _PAIRS = 50_000, 2000, 2e8  # the sample shrinks where rows x columns^2 would pass that
_LEVELS, _ALL_LEVELS = 64, 4096  # per column, and of all columns together
_MAX_CLUSTERS = 4


def clustered_groups(store: Store) -> dict[str, list[str]]:
    """Ward's clustering by the association between columns, on training rows and without their labels."""
    names = store.encoder.features
    if len(names) < 2:
        return {}
    distances = squareform(1 - _associations(_levels(store)), checks=False)
    count = min(math.ceil(math.sqrt(len(names))), _MAX_CLUSTERS)
    numbers = cut_tree(linkage(distances, "ward"), count)[:, 0]
    return {f"cluster{n}": list(itertools.compress(names, numbers == n)) for n in range(count)}


def _levels(store: Store) -> np.ndarray:
    """[rows, features] small integers: a number's quantile, or one of the commonest categories."""
    encoder, count = store.encoder, len(store.encoder.features)
    levels = max(2, min(_LEVELS, _ALL_LEVELS // count))
    rows = store.rows("train")
    size = min(len(rows), _ROWS, max(_MIN_ROWS, int(_PAIRS / count**2)))
    encoded = rows.take(np.sort(stream(0, "clustering").choice(len(rows), size, replace=False)))
    quantiles = encoded.bins.astype(int) * levels // 65
    columns = {column.name: quantiles[:, i] for i, column in enumerate(encoder.numeric)}
    for vocabulary, span in zip(encoder.categorical, encoder.spans, strict=True):
        ids = encoded.ids[:, span.start]
        ranks = np.argsort(np.argsort(-np.bincount(ids), kind="stable"))
        columns[vocabulary.name] = np.minimum(ranks[ids], levels - 1)
    return np.column_stack([columns[name] for name in encoder.features])


def _associations(levels: np.ndarray) -> np.ndarray:
    """Cramer's V of each pair of columns, less what chance would give."""
    (rows, count), size = levels.shape, levels.max() + 1
    cells = (levels + size * np.arange(count)).ravel()
    starts = np.arange(0, len(cells) + 1, count)
    one_hot = sparse.csr_array((np.ones(len(cells)), cells, starts), (rows, count * size))
    together = (one_hot.T @ one_hot).toarray()
    totals = together.diagonal()
    shares = together**2 / np.maximum(np.outer(totals, totals), 1)
    phi_squared = shares.reshape(count, size, count, size).sum((1, 3)) - 1
    freedom = (totals.reshape(count, size) > 0).sum(1) - 1
    excess = np.maximum(phi_squared - np.outer(freedom, freedom) / rows, 0)
    return np.sqrt(np.minimum(excess / np.maximum(np.minimum.outer(freedom, freedom), 1), 1))
