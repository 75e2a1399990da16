"""Judge the columns in which all the rows of a request are equal.

Such a column is no outcome of a single row, however well it predicts one. If every request has one click,
for example, a request's size settles the label of a lone row. It may still be an outcome of the request.
"""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.data.schema.leaks.evidence import Column, Target
from autoctr_cli.data.schema.leaks.giveaways import Giveaways


def is_shared(column: Column, requests: RequestGroups) -> bool:
    """Return whether no sampled request has two different values of a column."""
    return _are_equal(column, requests.first_rows[requests.numbers], slice(None))


def describes_requests(column: Column, requests: RequestGroups, clicked: np.ndarray) -> bool:
    """Return whether a column is shared, and varies even among the requests that have both labels.

    A rare outcome may seem shared in a sample, but only by never happening in such a request.
    """
    clicks = np.bincount(requests.numbers, clicked)
    mixed_rows = requests.first_rows[(clicks > 0) & (clicks < requests.sizes)]
    return not _are_equal(column, mixed_rows[1:], mixed_rows[:-1]) and is_shared(column, requests)


def find_request_leaks(columns: Sequence[Column], has_click: np.ndarray) -> dict[str, str]:
    """Return the reason for each column of requests that gives away which of them have a click.

    The `columns` and `has_click` have one row for each request. An example is the request's number of clicks,
    which says too little about any one row for `find_leaks`. Only signs that nothing could explain count.
    """
    target = Target(has_click, np.ones(len(has_click)), "requests with a click", "requests without one")
    giveaways = Giveaways(target.inverted() if target.mostly_clicks else target)
    signs = ((column.name, giveaways.sign(column)) for column in columns)
    return {name: sign.reason for name, sign in signs if sign and sign.marked is None}


def _are_equal(column: Column, rows: np.ndarray, other_rows: np.ndarray | slice) -> bool:
    return np.array_equal(column.values[rows], column.values[other_rows], equal_nan=column.is_numeric)
