"""Work out what some labelled rows add to the rows that were counted before.

For each label, an impression has two *amounts*: the weight with which it was shown, and the weight with which
it was clicked. Equal rows within one input add up. Across inputs the greater amount stands, so the result
depends neither on the order of the inputs nor on how often one is given. The *gain* of a row is the amount by
which it raises what stands. For three inputs in turn, all with copies of one unweighted row::

    the input holds          its amounts    what then stands    the gain
    2 non-clicks             (2, 0)         (2, 0)              2 impressions
    1 click                  (1, 1)         (2, 1)              1 late click
    3 non-clicks             (3, 0)         (3, 1)              1 impression

Each of `Events.outcome_values`, such as a play time, is counted like one more label. Its amounts are the
weight with which it is known, and that weight times its number. So it counts once, and if it comes again with
another number, as when a play time was 0 until the click, the greater stands.
"""

from typing import NamedTuple

import numpy as np

from autoctr_cli.data.schema.labels import NOT_KNOWN
from autoctr_cli.features.identity.impressions import Impressions
from autoctr_cli.features.memory.events import LATE_CLICK, Events

# The positions of the two amounts on the last axis of `Entries.amounts`.
SHOWN = 0
CLICKED = 1

_ROUNDING = 1e-6  # a difference below this share of an amount may be no more than float32's rounding


class Entries(NamedTuple):
    """Impressions with their amounts. One impression may have several entries, which add up.

    Example::

        entries = Entries.of(impressions, labels=np.array([[1], [0]]), weights=np.array([1.0, 3.0]))
        entries.amounts[:, 0]  # [[1, 1], [3, 0]]
    """

    impressions: Impressions
    # float32 [entries, labels and then outcome values, 2], with `SHOWN` and `CLICKED` on the last axis
    amounts: np.ndarray

    @classmethod
    def of(
        cls,
        impressions: Impressions,
        labels: np.ndarray,
        weights: np.ndarray,
        outcome_values: np.ndarray | None = None,
    ) -> "Entries":
        """Return an entry for each row. `labels` is [rows, labels], and `weights` is [rows].

        A row does not count as shown for a label that is `NOT_KNOWN`, so a later row can still bring it.
        """
        outcomes = np.stack([labels != NOT_KNOWN, labels == 1], 2)
        if outcome_values is not None:
            outcomes = np.concatenate([outcomes, outcome_values], 1)
        return cls(impressions, (outcomes * weights[:, None, None]).astype(np.float32))

    @classmethod
    def join(cls, parts: "list[Entries]") -> "Entries":
        """Concatenate the entries of `parts`."""
        impressions = Impressions.join([part.impressions for part in parts])
        return cls(impressions, np.concatenate([part.amounts for part in parts]))

    def take(self, positions: np.ndarray | slice) -> "Entries":
        """Return the entries that an index array, a mask or a slice selects."""
        return Entries(self.impressions.take(positions), self.amounts[positions])


class Gains(NamedTuple):
    """What each of some rows adds to a ledger, for each label. Both arrays are float32 [rows, labels].

    After the labels come the outcome values, if the ledger has any.

    Here the first row is a new click, the second is a late click on a known impression, and the third is a
    repeat:

    >>> gains = Gains(shown=np.array([[1.0], [0.0], [0.0]]), clicks=np.array([[1.0], [1.0], [0.0]]))
    >>> gains.late_clicks[:, 0].tolist(), gains.adds_anything.tolist()
    ([0.0, 1.0, 0.0], [True, True, False])
    """

    shown: np.ndarray  # the weight with which the row is a new impression
    clicks: np.ndarray  # the weight with which the row is a new click

    @property
    def late_clicks(self) -> np.ndarray:
        """The weight [rows, labels] of the clicks that rows add to impressions counted earlier."""
        return _excess(self.clicks, self.shown)

    @property
    def adds_anything(self) -> np.ndarray:
        """A mask [rows] of the rows that add anything, for any label."""
        return (self.shown + self.clicks).max(1) > 0

    def take(self, positions: np.ndarray) -> "Gains":
        """Return the gains of the rows that an index array or a mask selects."""
        return Gains(self.shown[positions], self.clicks[positions])

    def of_labels(self, count: int) -> "Gains":
        """Return the gains of the `count` labels, without those of any outcome values."""
        return Gains(self.shown[:, :count], self.clicks[:, :count])

    def events(self, rows: Events) -> Events:
        """Return the events that bring a memory up to date, given the `rows` that these gains belong to.

        A row gives up to three events: a new impression with its own label, a new impression without its
        click, and a late click. In each, a label to which it adds nothing is `NOT_KNOWN`. The first has
        what the row adds to the outcome values, so it may have no label at all.
        """
        label_count = rows.labels.shape[1]
        gains = self.of_labels(label_count)
        bare_rows = rows._replace(outcome_values=None, outcome_delays=None)
        # Where rows are matched only by their number, a clicked row may be a new impression although its
        # click has been counted with another row. It then has to enter the memory as a non-click.
        shown_without_click = _excess(gains.shown, gains.clicks) * (rows.labels == 1)
        with_own_label = _events_of(rows, gains.shown - shown_without_click, rows.labels)
        if rows.outcome_values is not None:
            with_own_label = _with_outcome_gains(with_own_label, np.stack(self, 2)[:, label_count:])
        parts = [
            with_own_label,
            _events_of(bare_rows, shown_without_click, np.uint8(0)),
            _events_of(bare_rows, gains.late_clicks, np.uint8(LATE_CLICK)),
        ]
        return Events.join([part.take(part.weights > 0) for part in parts])


def find_gains(given: Entries, counted: Entries) -> tuple[Gains, Entries]:
    """Return what each `given` row adds to the `counted` entries, and the new entries for the ledger.

    Two limits apply to what rows may add. Equal rows add only the excess over what was counted for the same
    cells. Rows that share an anchor add only the excess over what was counted for it under any other layout,
    since those may have been the same impressions with other columns.

    Args:
        given: The rows of one input. There is at least one, and they all have the same layout.
        counted: Earlier entries, which must include all that share an anchor with a given row.
    """
    rows = given.impressions
    distinct_cells, first_rows, cells_group = np.unique(rows.cells, return_index=True, return_inverse=True)
    given_totals = _sums_by_group(given.amounts, cells_group, len(distinct_cells))
    counted_totals = sums_by_hash(counted.amounts, counted.impressions.cells, distinct_cells)
    new_by_cells = given_totals - counted_totals
    new_by_cells[new_by_cells <= _ROUNDING * given_totals] = 0

    distinct_anchors, anchor_group = np.unique(rows.anchors, return_inverse=True)
    new_in_this_layout = _sums_by_group(new_by_cells, anchor_group[first_rows], len(distinct_anchors))
    lead = _lead_of_other_layouts(counted, distinct_anchors, rows.layouts[0])
    new_by_anchor = (new_in_this_layout - lead).clip(min=0)

    gains = _gains_within_quotas(given.amounts, [(cells_group, new_by_cells), (anchor_group, new_by_anchor)])
    # What is new to this layout is recorded even if another layout had it, which uses up that layout's lead.
    new_entries = Entries(rows.take(first_rows), new_by_cells.astype(np.float32))
    return gains, new_entries.take(new_by_cells.any((1, 2)))


def _gains_within_quotas(amounts: np.ndarray, groupings: list[tuple[np.ndarray, np.ndarray]]) -> Gains:
    """Decide which rows are the new ones, when only so much of each group of rows is new.

    Args:
        amounts: The rows' amounts [rows, labels, 2].
        groupings: Pairs of each row's group [rows] and the groups' quotas [groups, labels, 2]. The rows'
            amounts are cut down to each of them in turn.
    """
    shown, clicks = np.zeros((2, *amounts.shape[:2]), np.float32)
    for label in range(amounts.shape[1]):
        new_shown = amounts[:, label, SHOWN]
        new_clicks = amounts[:, label, CLICKED]
        has_click = new_clicks > 0
        for groups, quotas in groupings:
            new_clicks = _deal_out(new_clicks, groups, quotas[:, label, CLICKED], turns=np.zeros(len(groups)))
        # Rows with a new click are the first to count as new impressions. The non-clicks come next, and last
        # the rows whose click had been counted.
        turns = np.select([new_clicks > 0, ~has_click], [0, 1], 2)
        for groups, quotas in groupings:
            new_shown = _deal_out(new_shown, groups, quotas[:, label, SHOWN], turns)
        shown[:, label] = new_shown
        clicks[:, label] = new_clicks
    return Gains(shown, clicks)


def _events_of(rows: Events, amounts: np.ndarray, labels: np.ndarray | np.uint8) -> Events:
    """Return the rows with the weight of their `amounts` [rows, labels], which may be 0, and these labels."""
    known_labels = np.where(amounts > 0, labels, np.uint8(NOT_KNOWN))
    return rows._replace(labels=known_labels, weights=amounts.max(1))


def _with_outcome_gains(rows: Events, amounts: np.ndarray) -> Events:
    """Return the rows with outcome values that, under their weights, add the `amounts` [rows, values, 2]."""
    weights = np.where(rows.weights > 0, rows.weights, amounts.max((1, 2)))
    outcome_values = amounts / np.where(weights > 0, weights, np.float32(1))[:, None, None]
    return rows._replace(weights=weights, outcome_values=outcome_values)


def _excess(amounts: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return `amounts - others`, with 0 where that is negative or within rounding."""
    difference = amounts - others
    return difference * (difference > _ROUNDING * amounts)


def _lead_of_other_layouts(counted: Entries, anchors: np.ndarray, layout: np.uint64) -> np.ndarray:
    """Return how far the greatest total under any layout exceeds that under `layout`, for each anchor.

    `anchors` must ascend. The result has the shape [anchors, labels, 2].
    """
    this_total, greatest_total = np.zeros((2, len(anchors), *counted.amounts.shape[1:]))
    for counted_layout in np.unique(counted.impressions.layouts):
        entries = counted.take(counted.impressions.layouts == counted_layout)
        total = sums_by_hash(entries.amounts, entries.impressions.anchors, anchors)
        greatest_total = np.maximum(greatest_total, total)
        if counted_layout == layout:
            this_total = total
    return greatest_total - this_total


def _sums_by_group(amounts: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Sum `amounts` [entries, labels, 2] by their `groups` [entries], as float64 [group_count, labels, 2]."""
    sums = np.zeros((group_count, *amounts.shape[1:]))
    for label, outcome in np.ndindex(*amounts.shape[1:]):
        sums[:, label, outcome] = np.bincount(groups, amounts[:, label, outcome], group_count)
    return sums


def sums_by_hash(amounts: np.ndarray, hashes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Sum `amounts` [entries, labels, 2] by their `hashes` [entries], as [wanted, labels, 2].

    The `wanted` hashes must ascend. Entries with any other hash are ignored.
    """
    positions = wanted.searchsorted(hashes).clip(max=len(wanted) - 1)
    is_wanted = wanted[positions] == hashes
    return _sums_by_group(amounts[is_wanted], positions[is_wanted], len(wanted))


def _deal_out(amounts: np.ndarray, groups: np.ndarray, quotas: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Deal each group's quota out to its rows, each up to its own amount, and return their shares [rows].

    `quotas` is [groups], and the other arguments are [rows]. Rows with a lower turn are served first, and
    equal turns in the order of the rows. A share within rounding of nothing or of the whole becomes just so.
    """
    order = np.lexsort((turns, groups))
    sorted_amounts = amounts[order].astype(np.float64)
    sorted_groups = groups[order]
    group_starts = sorted_groups.searchsorted(sorted_groups)
    claimed_before = np.cumsum(sorted_amounts) - sorted_amounts
    claimed_before -= claimed_before[group_starts]  # only the earlier rows of the same group count
    shares = np.empty(len(amounts))
    shares[order] = np.clip(quotas[sorted_groups] - claimed_before, 0, sorted_amounts)
    shares[shares <= _ROUNDING * amounts] = 0
    return np.where(shares >= (1 - _ROUNDING) * amounts, amounts, shares)
