"""What some labelled rows add to the rows that were counted before.

For each label, an impression has two amounts: the weight with which it was shown, and the weight with which
it was clicked. Equal rows within one input add up. Across inputs the greater amount stands, so the result
depends neither on the order of the inputs nor on how often one is given.
"""

from typing import NamedTuple

import numpy as np

from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.memory.events import LATE_CLICK, Events

SHOWN, CLICKED = 0, 1
_ROUNDING = 1e-6  # the share of an amount that float32 may have lost


class Entries(NamedTuple):
    """Impressions with their amounts. One impression may have several entries, which add up."""

    impressions: Impressions
    amounts: np.ndarray  # float32 [entries, labels, 2]

    @classmethod
    def of(cls, impressions: Impressions, labels: np.ndarray, weights: np.ndarray) -> "Entries":
        """Return an entry for each row. `labels` is [rows, labels], and `weights` is [rows]."""
        outcomes = np.stack([labels != NOT_KNOWN, labels == 1], 2)
        return cls(impressions, (outcomes * weights[:, None, None]).astype(np.float32))

    @classmethod
    def join(cls, parts: "list[Entries]") -> "Entries":
        impressions = Impressions.join([part.impressions for part in parts])
        return cls(impressions, np.concatenate([part.amounts for part in parts]))

    def take(self, positions: np.ndarray | slice) -> "Entries":
        return Entries(self.impressions.take(positions), self.amounts[positions])


class Gains(NamedTuple):
    """What each row adds for each label, as float32 [rows, labels]."""

    shown: np.ndarray  # the weight with which it is a new impression
    clicks: np.ndarray  # the weight with which it is a new click

    @property
    def late_clicks(self) -> np.ndarray:
        """The weight with which it adds a click to an impression that was counted without one."""
        return _excess(self.clicks, self.shown)

    @property
    def adding(self) -> np.ndarray:
        """Which rows add anything at all."""
        return (self.shown + self.clicks).max(1) > 0

    def take(self, positions: np.ndarray) -> "Gains":
        return Gains(self.shown[positions], self.clicks[positions])

    def events(self, rows: Events) -> Events:
        """Return the part of these `rows` that the memory lacks."""
        # Among rows that are matched by number, another may have brought this one's click already.
        unclicked = _excess(self.shown, self.clicks) * (rows.labels == 1)
        kinds: list[tuple[np.ndarray, np.ndarray | np.uint8]] = [
            (self.shown - unclicked, rows.labels),
            (unclicked, np.uint8(0)),
            (self.late_clicks, np.uint8(LATE_CLICK)),
        ]
        parts = []
        for amounts, label in kinds:
            labels = np.where(amounts > 0, label, np.uint8(NOT_KNOWN))
            parts.append(rows._replace(labels=labels, weights=amounts.max(1)).take(amounts.max(1) > 0))
        return Events.join(parts)


def find_gains(given: Entries, counted: Entries) -> tuple[Gains, Entries]:
    """Return what each `given` row adds to the `counted` entries, and the entries that record it.

    The rows come from one input, so they have one layout. `counted` has all entries of their anchors.
    """
    rows = given.impressions
    identities, firsts, identity = np.unique(rows.cells, return_index=True, return_inverse=True)
    totals = _sums(given.amounts, identity, len(identities))
    beyond = totals - _sums_of(counted.amounts, counted.impressions.cells, identities)
    beyond[beyond <= _ROUNDING * totals] = 0

    anchors, anchor = np.unique(rows.anchors, return_inverse=True)
    elsewhere = _lead_of_other_layouts(counted, anchors, rows.layouts[0])
    unmatched = (_sums(beyond, anchor[firsts], len(anchors)) - elsewhere).clip(min=0)

    shown, clicks = np.zeros((2, *given.amounts.shape[:2]), np.float32)
    for label in range(shown.shape[1]):
        new_rows, new_clicks = given.amounts[:, label].T
        has_click = new_clicks > 0
        quotas = [(identity, beyond[:, label]), (anchor, unmatched[:, label])]
        for groups, quota in quotas:
            new_clicks = _shares(new_clicks, groups, quota[:, CLICKED], np.zeros(len(groups)))
        # Where only some of a group's rows are new, those with a new click come first, then the non-clicks.
        turns = np.select([new_clicks > 0, ~has_click], [0, 1], 2)
        for groups, quota in quotas:
            new_rows = _shares(new_rows, groups, quota[:, SHOWN], turns)
        shown[:, label] = new_rows
        clicks[:, label] = new_clicks
    recorded = Entries(rows.take(firsts), beyond.astype(np.float32)).take(beyond.any((1, 2)))
    return Gains(shown, clicks), recorded


def _excess(amounts: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (amounts - others) * (amounts - others > _ROUNDING * amounts)


def _lead_of_other_layouts(counted: Entries, anchors: np.ndarray, layout: np.uint64) -> np.ndarray:
    """Return for each anchor how much more was counted under another layout than under this one."""
    own, most = np.zeros((2, len(anchors), *counted.amounts.shape[1:]))
    for other in np.unique(counted.impressions.layouts):
        entries = counted.take(counted.impressions.layouts == other)
        amounts = _sums_of(entries.amounts, entries.impressions.anchors, anchors)
        most = np.maximum(most, amounts)
        if other == layout:
            own = amounts
    return most - own


def _sums(amounts: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, *amounts.shape[1:]))
    for label, part in np.ndindex(*amounts.shape[1:]):
        sums[:, label, part] = np.bincount(groups, amounts[:, label, part], count)
    return sums


def _sums_of(amounts: np.ndarray, hashes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Add up the amounts for each of the `wanted` hashes, which ascend."""
    places = wanted.searchsorted(hashes).clip(max=len(wanted) - 1)
    matching = wanted[places] == hashes
    return _sums(amounts[matching], places[matching], len(wanted))


def _shares(amounts: np.ndarray, groups: np.ndarray, quotas: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Deal out each group's quota to its rows, each up to its amount. They are served by their `turns`."""
    order = np.lexsort((turns, groups))
    ordered = amounts[order].astype(np.float64)
    before = np.cumsum(ordered) - ordered
    before -= before[groups[order].searchsorted(groups[order])]
    shares = np.empty(len(amounts))
    shares[order] = np.clip(quotas[groups[order]] - before, 0, ordered)
    shares[shares <= _ROUNDING * amounts] = 0
    return np.where(shares >= (1 - _ROUNDING) * amounts, amounts, shares)
