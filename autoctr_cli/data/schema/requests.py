"""Decide which rows are one request, from their ids and their times.

Rows with the same id are one request, unless a long pause lies between them: then the id has been used again.
All the rows of a request were scored at once, so each of them has the features of its first row's time.
"""

from typing import NamedTuple

import numpy as np

from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND, combine_hashes

LONGEST_PAUSE = 3600 * SECOND  # between two rows of one request


class Requests(NamedTuple):
    """Each row's request, as `Encoded.requests` has it, and the moment at which that request was scored."""

    ids: np.ndarray  # uint64 [rows]
    moments: np.ndarray  # int64 [rows], with NO_MOMENT if no row of the request has a time


def find_requests(hashes: np.ndarray, moments: np.ndarray) -> Requests:
    """Return the requests of some rows. The result does not depend on their order.

    Args:
        hashes: The `row_keys` of the request column, as uint64 [rows]. A row with an empty id stays ALONE.
        moments: Each row's time as int64 microseconds [rows], or NO_MOMENT. A row without a time joins the
            last request that has its id.

    >>> from autoctr_cli.core.requests import RequestGroups
    >>> day = 86_400 * SECOND
    >>> requests = find_requests(np.uint64([7, 7, 7, ALONE]), np.array([5, 0, day, 9]))
    >>> RequestGroups.of(requests.ids).numbers.tolist(), requests.moments.tolist() == [0, 0, day, 9]
    ([0, 0, 1, 2], True)
    """
    order = np.lexsort((moments, hashes))
    sorted_hashes = hashes[order]
    sorted_moments = moments[order]
    starts_request = np.ones(len(order), bool)
    follows_pause = (np.diff(sorted_moments) > LONGEST_PAUSE) & (sorted_moments[1:] != NO_MOMENT)
    starts_request[1:] = (sorted_hashes[1:] != sorted_hashes[:-1]) | follows_pause
    starts_request |= sorted_hashes == ALONE
    first_moments = np.empty(len(order), np.int64)
    first_moments[order] = sorted_moments[starts_request][starts_request.cumsum() - 1]
    nonzero_moments = first_moments.view(np.uint64) << np.uint64(1) | np.uint64(1)  # a 0 would void the hash
    return Requests(combine_hashes(len(order), [hashes, nonzero_moments]), first_moments)
