"""Count one input against a ledger, whether it holds impressions or outcomes that came by themselves.

The fit, `update` and `observe` all count through these two functions. Either may be given its input twice,
and an outcome may come before its impression.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autoctr_cli.data.schema.keys import NO_KEY, NO_MOMENT
from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.identity.by_request import as_known_by_request
from autoctr_cli.features.identity.gains import CLICKED, SHOWN, Gains
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.logged import NO_ROW, LoggedRows, LoneOutcomes, Marks
from autoctr_cli.features.identity.remembered import Remembered
from autoctr_cli.features.memory.events import Events

WAITING_SHARE = 0.1  # of the horizon: so many outcomes may wait for their impressions


class Counted(NamedTuple):
    """What an input has added to a ledger.

    Example::

        counted = count_rows(ledger, rows)
        memory = memory.observe(counted.events)
    """

    ledger: Ledger  # with the input
    rows: LoggedRows  # as they were counted: at their request's time, and with the outcomes that had waited
    gains: Gains  # of each of those rows

    @property
    def events(self) -> Events:
        """The events that bring a memory up to date."""
        return self.gains.events(self.rows.events)


class Credited(NamedTuple):
    """What some outcomes have added to a ledger."""

    ledger: Ledger
    counted: Counted | None  # for the impressions that the outcomes have found, if they have found any
    waiting: int  # how many have found none


def count_rows(ledger: Ledger, rows: LoggedRows) -> Counted:
    """Record the rows of one input, and remember them for the outcomes that are still to come."""
    if ledger.scheme.request:
        rows = as_known_by_request(ledger, rows)
    tables = []
    for remembered in ledger.remembered:
        remembered, rows = _hand_over_waiting(ledger, remembered, rows)
        tables.append(remembered)
    dated = rows._replace(impressions=ledger.dated(rows.impressions))
    ledger = replace(ledger, remembered=tuple(remembered.with_rows(dated) for remembered in tables))
    ledger, gains = ledger.admit(rows.entries)
    return Counted(ledger, rows, gains)


def count_outcomes(ledger: Ledger, key: int, outcomes: LoneOutcomes, marks: Marks) -> Credited:
    """Credit outcomes to the impressions that the ledger remembers. Those that find none wait for theirs.

    Args:
        ledger: The model's ledger.
        key: The position of the outcomes' key in `IdentityScheme.outcome_keys`.
        outcomes: The outcomes.
        marks: The marks of the rows that they came in.
    """
    remembered = ledger.remembered[key]
    known = remembered.like(marks)
    found = _attribute(ledger, key, outcomes, known) if known else np.full(len(outcomes.keys), NO_ROW)
    is_found = found != NO_ROW

    unmatched = outcomes.take(~is_found & (outcomes.keys != NO_KEY))
    tables = list(ledger.remembered)
    tables[key] = remembered.with_waiting(unmatched, most=round(WAITING_SHARE * ledger.scheme.horizon))
    ledger = replace(ledger, remembered=tuple(tables))
    if not (known and is_found.any()):
        return Credited(ledger, None, len(unmatched.keys))

    positions, found_rows = np.unique(found[is_found], return_inverse=True)
    rows = known.take(positions)
    unlabelled = rows.events._replace(labels=np.full_like(rows.events.labels, NOT_KNOWN))
    if ledger.scheme.outcome_columns:
        no_values = np.zeros((rows.size, len(ledger.scheme.outcome_columns), 2), np.float32)
        unlabelled = unlabelled._replace(outcome_values=no_values)
    rows = _with_outcomes(
        rows._replace(events=unlabelled), outcomes.take(is_found), found_rows, bool(ledger.scheme.time)
    )
    ledger, gains = ledger.admit(rows.entries)
    return Credited(ledger, Counted(ledger, rows, gains), len(unmatched.keys))


def follow_counted(
    ledger: Ledger, key: int, outcomes: LoneOutcomes, marks: Marks, followed: int
) -> np.ndarray:
    """Mask the outcomes that have a remembered impression with the label at the position `followed`.

    The other arguments are those of `count_outcomes`.
    """
    known = ledger.remembered[key].like(marks)
    if not known:
        return np.zeros(len(outcomes.keys), bool)
    amounts = ledger.amounts_of(known.impressions.cells, known.impressions.anchors)
    keys = np.where(amounts[:, followed, CLICKED] > 0, known.marks.keys[:, key], NO_KEY)
    return outcomes.find(keys, known.marks.moments) != NO_ROW


def _attribute(ledger: Ledger, key: int, outcomes: LoneOutcomes, rows: LoggedRows) -> np.ndarray:
    """Return the position of each outcome's impression among the `rows`, or NO_ROW.

    As in a fit, an outcome whose label follows another prefers the impressions that have the other. So a
    purchase goes to the one that was clicked, even if the item has been shown again since.
    """
    keys = rows.marks.keys[:, key]
    moments = rows.marks.moments
    found = outcomes.find(keys, moments)
    if not ledger.scheme.follows:
        return found
    amounts = ledger.amounts_of(rows.impressions.cells, rows.impressions.anchors)
    is_positive = (amounts[..., CLICKED] > 0) | (rows.events.labels == 1)
    for label, followed in ledger.scheme.follows:
        is_beside = (outcomes.labels == followed) & (outcomes.values == 1) & (found != NO_ROW)
        is_positive[found[is_beside], followed] = True  # the click may come together with its purchase
        preferred = outcomes.find(np.where(is_positive[:, followed], keys, NO_KEY), moments)
        found = np.where((outcomes.labels == label) & (preferred != NO_ROW), preferred, found)
    return found


def _hand_over_waiting(
    ledger: Ledger, remembered: Remembered, rows: LoggedRows
) -> tuple[Remembered, LoggedRows]:
    """Move the outcomes that have waited for some of these rows into the rows' labels."""
    waiting = remembered.waiting
    if not (len(waiting.keys) and rows.size):
        return remembered, rows
    sorted_keys = np.sort(rows.marks.keys[:, remembered.key])
    nearest_keys = sorted_keys.take(sorted_keys.searchsorted(waiting.keys), mode="clip")
    concerned = np.flatnonzero(nearest_keys == waiting.keys)
    if not len(concerned):
        return remembered, rows
    found = _attribute(ledger, remembered.key, waiting.take(concerned), rows)
    is_found = found != NO_ROW
    if not is_found.any():
        return remembered, rows
    still_waits = np.ones(len(waiting.keys), bool)
    still_waits[concerned[is_found]] = False
    rows = _with_outcomes(rows, waiting.take(concerned[is_found]), found[is_found], bool(ledger.scheme.time))
    return replace(remembered, waiting=waiting.take(still_waits)), rows


def _with_outcomes(
    rows: LoggedRows, outcomes: LoneOutcomes, positions: np.ndarray, is_timed: bool
) -> LoggedRows:
    """Put each outcome into the labels of the row at its position. A click counts from its first time on."""
    events = rows.events
    is_label = outcomes.labels < events.labels.shape[1]
    if not is_label.all():
        events = _with_outcome_values(events, outcomes.take(~is_label), positions[~is_label], is_timed)
        outcomes = outcomes.take(is_label)
        positions = positions[is_label]
    labels = events.labels.copy()
    is_click = outcomes.values == 1
    misses = (positions[~is_click], outcomes.labels[~is_click])
    labels[misses] = labels[misses] == 1  # a click is never taken back
    clicks = (positions[is_click], outcomes.labels[is_click])
    labels[clicks] = 1
    weights = np.where(labels[:, 0] == 1, rows.click_weights, events.weights)
    with_labels = events._replace(labels=labels, weights=weights)
    if not is_timed:
        return rows._replace(events=with_labels)

    moments = outcomes.moments[is_click]
    waits = np.where(moments == NO_MOMENT, 0, moments - events.times[positions[is_click]]).clip(min=0)
    delays = np.where(events.labels == 1, events.filled("delays"), NO_MOMENT)
    np.minimum.at(delays, clicks, waits)
    delays[labels != 1] = 0
    return rows._replace(events=with_labels._replace(delays=delays if delays.any() else None))


def _with_outcome_values(
    events: Events, outcomes: LoneOutcomes, positions: np.ndarray, is_timed: bool
) -> Events:
    """Put each outcome into the outcome values of the row at its position. The greater number stands."""
    values = events.filled("outcome_values").copy()
    cells = (positions, outcomes.labels - events.labels.shape[1])
    values[..., SHOWN][cells] = 1
    np.maximum.at(values[..., CLICKED], cells, outcomes.values)
    if not is_timed:
        return events._replace(outcome_values=values)
    delays = events.filled("outcome_delays").copy()
    waits = np.where(outcomes.moments == NO_MOMENT, 0, outcomes.moments - events.times[positions])
    np.maximum.at(delays, positions, waits)
    return events._replace(outcome_values=values, outcome_delays=delays)
