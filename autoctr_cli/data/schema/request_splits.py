"""Deal whole requests into the buckets of a random split, and warn of what would spoil a split by request."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from autoctr_cli.core.requests import ALONE
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import combine_hashes
from autoctr_cli.data.schema.request_index import RequestIndex
from autoctr_cli.data.schema.requests import LONGEST_PAUSE, Spans


def deal_requests(ids: np.ndarray, buckets: int, seed: int, classes: np.ndarray | None = None) -> np.ndarray:
    """Return a random bucket for each of the requests' `ids`. It does not depend on their order.

    If `classes` [requests] is given, the requests of each class fill the buckets in turn, from the first.

    >>> sorted(deal_requests(np.uint64([5, 6, 7]), buckets=10, seed=0, classes=np.zeros(3)).tolist())
    [0, 1, 2]
    """
    salt = stream(seed, "request split").integers(1, 2**63, dtype=np.uint64)
    draws = combine_hashes(len(ids), [np.full(len(ids), salt), ids])
    if classes is None:
        return (draws % buckets).astype(np.int8)
    order = np.lexsort((draws, classes))
    ranks_in_class = np.empty(len(ids), np.int64)
    ranks_in_class[order] = np.arange(len(ids)) - classes[order].searchsorted(classes[order])
    return (ranks_in_class % buckets).astype(np.int8)


def request_classes(
    index: RequestIndex, labelled_chunks: Iterable[tuple[Chunk, np.ndarray]], label_count: int
) -> np.ndarray:
    """Return a class for each request, which is the same where the same values of the labels occur.

    Each chunk comes with its labels [rows, labels]. The rows that are ALONE get a class of their own.
    """
    occurs = np.zeros((len(index.ids), label_count, 2), bool)
    for chunk, chunk_labels in labelled_chunks:
        rows, labels, values = np.nonzero(chunk_labels[:, :, None] == (0, 1))
        occurs[index.find(chunk)[rows], labels, values] = True
    classes = np.unique(occurs.reshape(len(occurs), 2 * label_count), axis=0, return_inverse=True)[1]
    return np.where(index.ids == ALONE, -1, classes.ravel())


def request_warnings(indexes: Mapping[str, RequestIndex]) -> Iterator[str]:
    """Warn of requests that last too long to be requests, and of those that two splits' files share.

    `indexes` has an index for `path`, and for each other `dataset` key that names a split's files.
    """
    training = indexes["path"]
    if long_lived := np.count_nonzero(training.spans.lasts - training.spans.firsts > LONGEST_PAUSE):
        yield (
            f"In column {training.column!r}, {long_lived:,} requests go on for more than an hour. All their "
            "rows count as scored at the time of the first. If the column holds sessions, or a placeholder "
            "for a missing id, check dataset.request or leave those cells empty."
        )
    for key, other_key in itertools.combinations(indexes, 2):
        if shared := _shared_requests(indexes[key].spans, indexes[other_key].spans):
            yield (
                f"dataset.{key} and dataset.{other_key} share {shared:,} ids of column {training.column!r}. "
                "If these are the same requests, the scores are wrong: keep each request in one file, or put "
                "all the rows in dataset.path, whose splits keep a request whole."
            )


def _shared_requests(spans: Spans, other_spans: Spans) -> int:
    """Return how many requests fewer there would be if two inputs were one."""
    both = Spans.join([spans, other_spans])
    return len(both.sizes) - len(both.merged().with_timeless_rows_joined().sizes)
