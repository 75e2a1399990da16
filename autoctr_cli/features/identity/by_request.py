"""Recognise rows by their request and their item, and give each request's rows one time.

A row that comes again may differ in any other cell, such as a price that has changed or the time at which its
click was logged. So it takes over the identity and the cells with which its impression was first counted.
"""

import numpy as np

from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.schema.keys import NO_KEY, combine_hashes
from autoctr_cli.data.schema.requests import find_requests
from autoctr_cli.features.identity.impressions import REQUEST_LAYOUT, hash_columns
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.logged import LoggedRows
from autoctr_cli.features.identity.scheme import REQUEST_KEY
from autoctr_cli.features.memory.events import Events


def as_known_by_request(ledger: Ledger, given: LoggedRows) -> LoggedRows:
    """Return the rows of one input as they are to be counted. Those without a request id stay as they are."""
    scheme = ledger.scheme
    if not given.marks.requests.any():
        return given
    known = None
    if scheme.item:
        given = _with_request_identities(given)
        known = ledger.remembered[REQUEST_KEY].like(given.marks)
    # The known rows come first, so that they are the first of any equal ones.
    rows = LoggedRows.join([known, given]) if known else given
    known_count = rows.size - given.size
    requests = find_requests(rows.marks.requests, rows.marks.moments)

    events = rows.events._replace(requests=requests.ids)
    if scheme.time:
        # What has been counted cannot be moved, so a known request keeps its time.
        first_rows = _first_equal(requests.ids)
        times = np.where(first_rows < known_count, events.times[first_rows], requests.moments)
        events = events._replace(times=np.where(requests.ids == ALONE, events.times, times))

    positions = np.arange(known_count, rows.size)
    originals = positions
    if scheme.item:
        impression_hashes = combine_hashes(rows.size, [requests.ids, rows.marks.keys[:, REQUEST_KEY]])
        originals = _first_equal(impression_hashes)[known_count:]
    counted_as = events.take(np.where(originals < known_count, originals, positions))
    return given._replace(
        impressions=rows.impressions.take(originals), events=_with_labels_of(counted_as, given.events)
    )


def _with_request_identities(rows: LoggedRows) -> LoggedRows:
    """Identify the rows that have a request and an item by those, and by the time, since an id may recur."""
    keys = rows.marks.keys[:, REQUEST_KEY]
    has_key = keys != NO_KEY
    impressions = rows.impressions
    cells = np.where(has_key, hash_columns(rows.size, [keys, rows.marks.moments]), impressions.cells)
    layouts = np.where(has_key, np.uint64(REQUEST_LAYOUT), impressions.layouts)
    return rows._replace(impressions=impressions.with_cells(cells, layouts))


def _with_labels_of(events: Events, given: Events) -> Events:
    """Return the `events` with the outcomes of the `given` ones, which become known no sooner than there."""
    delays = (given.filled("delays") + (given.times - events.times)[:, None]).clip(min=0)
    return events._replace(
        labels=given.labels,
        weights=given.weights,
        delays=delays if delays.any() else None,
        outcome_values=given.outcome_values,
    )


def _first_equal(hashes: np.ndarray) -> np.ndarray:
    """Return the position [rows] of the first row with each row's hash. NO_KEY equals no other.

    >>> _first_equal(np.uint64([7, NO_KEY, 7, NO_KEY])).tolist()
    [0, 1, 0, 3]
    """
    _, first_rows, groups = np.unique(hashes, return_index=True, return_inverse=True)
    return np.where(hashes == NO_KEY, np.arange(len(hashes)), first_rows[groups])
