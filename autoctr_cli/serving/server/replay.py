"""Bring a bundle's memory up to date with the log of observed rows, so that each row counts once.

A new model may have been fitted or updated on some of the logged rows already. Its ledger records the
impressions that it has counted, so usually every logged row can be offered, and the known ones add nothing.
Most of this module deals with the cases in which the ledger cannot tell:

- It has only the latest impressions, up to its horizon, and none of a sampled period's missing non-clicks.
  Rows with a time are then judged by that (`_already_counted`), and others by their place in the log
  (`_should_replay`).
- Rows without a time may say too little to be recognised. They are matched by their numbers for each value of
  the memory's keys (`_matcher_for`).
"""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.dicts import Row
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.schema.keys import NO_KEY
from autoctr_cli.features.identity.by_keys import MatchByKeys
from autoctr_cli.features.identity.impressions import ANONYMOUS_LAYOUT
from autoctr_cli.features.identity.observed import Observed, ObservedOutcomes, ObservedRows
from autoctr_cli.features.identity.scheme import REQUEST_KEY
from autoctr_cli.serving.runtime.bundle import Bundle
from autoctr_cli.serving.server.observations import Batch, ObservedLog
from autoctr_cli.serving.server.snapshots import Snapshot

log = logging.getLogger(__name__)

_DROPPED = (
    "The log has dropped rows that this model may lack, so it does without them. "
    "Replace the model more often, or raise max_log_mb."
)
_BEYOND_HORIZON = (
    "The log has more rows than this model recognises, so it is taken to hold the oldest. "
    "A larger dataset.horizon at the fit keeps more of them."
)
_UNREADABLE = "This model does without the logged rows that it cannot read."


class Replay:
    """Adds the logged rows that a newly loaded bundle lacks to its memory, in place.

    Construction moves the bundle on to the log's snapshot of it, if there is one. `catch_up` does the rest.

    Attributes:
        since: The `Batch.since` of the batches that this bundle goes on to accept.
        added_rows: How many of the replayed rows have added anything so far.
    """

    def __init__(self, bundle: Bundle, observations: ObservedLog) -> None:
        assert bundle.memory
        self._bundle = bundle
        self._observations = observations
        self._exported_ledger = bundle.ledger  # as it was exported, without any logged rows
        self._is_timed = bool(bundle.ledger.scheme.time)
        self._has_trimmed_since = functools.cache(bundle.ledger.has_trimmed_since)
        self._matcher: MatchByKeys | None = None
        self._warnings: set[str] = set()
        self.since = bundle.memory.newest if self._is_timed else bundle.ledger.inputs
        self.added_rows = 0
        exported = Snapshot(bundle.memory, bundle.ledger, batch=0)
        bundle.memory, bundle.ledger, self._last_batch = observations.snapshots.latest(bundle.id, exported)
        last_dropped, latest_dropped_time = observations.dropped() or (0, 0)
        if last_dropped > self._last_batch and (latest_dropped_time > self.since or not self._is_timed):
            self._warn(_DROPPED)

    def catch_up(self) -> None:
        """Replay the batches that the bundle has not been given yet. Call it again for any logged since."""
        bundle = self._bundle
        for page in self._observations.pages(self._last_batch):
            batches = list(filter(self._should_replay, page))
            if self._is_timed:
                batches = _with_outcomes_gathered(batches, bundle.ledger.scheme.outcome_keys)
            for _, similar in itertools.groupby(batches, _group_key):
                self._add(list(similar))
            self._last_batch = page[-1].number
        assert bundle.memory
        bundle.memory = bundle.memory.settle()

    def _should_replay(self, batch: Batch) -> bool:
        """Say whether to offer a batch to the bundle, or to take it that the bundle has counted it all."""
        if batch.model == self._bundle.id:
            return True
        if batch.only_for:
            return False
        if self._is_timed or batch.number > self._last_beyond_horizon:
            return True
        if self._has_trimmed_since(batch.since):
            self._warn(_BEYOND_HORIZON)
            return False
        return True

    @functools.cached_property
    def _last_beyond_horizon(self) -> int:
        """The number of the last batch that a full ledger would have forgotten, or 0 if it is not full."""
        ledger = self._exported_ledger
        is_full = ledger.size >= ledger.scheme.horizon
        return self._observations.last_followed_by(ledger.size) if is_full else 0

    def _add(self, batches: Sequence[Batch]) -> None:
        """Add batches with one `_group_key` to the memory. They are read together, which is far quicker.

        If that fails, each half is tried, so that only the batches with an unreadable row are lost.
        """
        try:
            observed = self._read(batches)
        except UserError as error:
            if len(batches) > 1:
                self._add(batches[: len(batches) // 2])
                self._add(batches[len(batches) // 2 :])
            else:
                self._warn(_UNREADABLE, str(error))
            return
        bundle = self._bundle
        assert bundle.memory
        if isinstance(observed, ObservedOutcomes):
            bundle.memory, bundle.ledger, added = observed.count_once(bundle.memory, bundle.ledger)
            self.added_rows += added
            return
        # A row with a request and an item is the same impression under any anchor.
        anchors = observed.impressions.anchors
        keys = observed.marks.keys[:, REQUEST_KEY] if bundle.ledger.scheme.item else np.zeros_like(anchors)
        has_key = keys != NO_KEY
        matcher = None if has_key.all() else self._matcher_for(batches[0], observed)
        batch_sizes = [len(batch.rows) for batch in batches]
        for rows in _without_repeats(np.where(has_key, keys, anchors), batch_sizes):
            part = observed.between(rows.start, rows.stop)
            bundle.memory, bundle.ledger, added = part.count_once(bundle.memory, bundle.ledger, matcher)
            self.added_rows += added

    def _read(self, batches: Sequence[Batch]) -> Observed:
        """Return the batches' rows, except those that the bundle has counted but its ledger lacks."""
        first = batches[0]
        rows = [row for batch in batches for row in batch.rows]
        if first.kind == "outcomes":
            return self._read_as_one_input(rows)
        # Another model may count by a column that the log has not kept. Its other counts still gain.
        logged = {fold_name(str(key)) for row in first.rows for key in row}
        reader = self._bundle.labelled
        needed = reader.needed if first.kind == "labelled" else reader.forms.of_memory
        absent = [name for name in needed if fold_name(name) not in logged]
        if absent and self._is_timed:
            rows = [dict.fromkeys(absent) | dict(row) for row in rows]
        observed = self._read_as_one_input(rows)
        if isinstance(observed, ObservedOutcomes):  # to this model, the rows have too few cells to be more
            return observed
        cells = np.concatenate([batch.cells for batch in batches])
        impressions = observed.impressions.with_cells(cells, np.full(len(cells), first.layout, np.uint64))
        is_counted = self._already_counted(first, impressions.times, has_all_columns=not absent)
        return observed._replace(impressions=impressions).where(~is_counted)

    def _read_as_one_input(self, rows: Sequence[Row]) -> Observed:
        """Read logged rows. Their warnings were given when they were accepted."""
        assert self._bundle.memory
        return self._bundle.labelled.of_dicts(rows, self._bundle.memory, remarks={})

    def _already_counted(self, batch: Batch, times: np.ndarray, has_all_columns: bool) -> np.ndarray:
        """Mask the rows that the bundle is taken to have counted by their `times`, as bool [rows].

        This applies if the bundle has counted further than the model that accepted the `batch`, and its
        ledger cannot recognise the rows: it has forgotten their period or saw only a sample of it, or the
        rows lack a column that it identifies them by.
        """
        ledger = self._exported_ledger
        is_counted = np.zeros(len(times), bool)
        if batch.model == self._bundle.id or not self._is_timed:
            return is_counted
        if ledger.forgotten_until > batch.since:
            is_counted |= ledger.has_forgotten(times)
        if self.since > batch.since:
            is_counted |= ledger.has_sampled(times) if has_all_columns else times <= self.since
        return is_counted

    def _matcher_for(self, batch: Batch, observed: ObservedRows) -> MatchByKeys | None:
        """Return a matcher for rows that the ledger could not recognise, or None if it can decide itself."""
        if batch.model == self._bundle.id or not observed.impressions.lack_anchors.any():
            return None
        if batch.layout != ANONYMOUS_LAYOUT and batch.layout in self._exported_ledger.layouts:
            return None
        self._matcher = self._matcher or MatchByKeys(self._exported_ledger, batch.since)
        return self._matcher

    def _warn(self, problem: str, detail: str = "") -> None:
        """Log each kind of problem once."""
        if problem not in self._warnings:
            self._warnings.add(problem)
            log.warning("%s", f"{problem} {detail}".strip())


def _group_key(batch: Batch) -> tuple[object, ...]:
    """Return what batches must share to be read together: the model that took them, and their columns."""
    return batch.model, batch.since, batch.kind, batch.layout, set().union(*batch.rows)


def _with_outcomes_gathered(batches: Sequence[Batch], keys: Sequence[Sequence[str]]) -> list[Batch]:
    """Move batches of outcomes behind the impressions that follow them, so that long runs are read together.

    Live traffic alternates between the two. No outcome passes an impression that shares the cells of one of
    the outcome `keys` with it, since that may be the next use of an id.
    """
    if all(batch.kind != "outcomes" for batch in batches):
        return list(batches)
    ordered: list[Batch] = []
    held_back: list[Batch] = []
    held_cells: set[tuple[str, ...]] = set()
    for batch in batches:
        key_cells = _key_cells(batch, keys)
        if batch.kind == "outcomes" and key_cells:
            held_back.append(batch)
            held_cells |= key_cells
            continue
        if batch.kind == "outcomes" or not held_cells.isdisjoint(key_cells):
            ordered += held_back
            held_back.clear()
            held_cells.clear()
        ordered.append(batch)
    return ordered + held_back


def _key_cells(batch: Batch, keys: Sequence[Sequence[str]]) -> set[tuple[str, ...]]:
    """Return the cells of each row in each of the `keys` that the batch has."""
    names = {fold_name(name): name for name in batch.rows[0]}
    present = [
        [names[fold_name(name)] for name in key] for key in keys if names.keys() >= set(map(fold_name, key))
    ]
    return {tuple(str(row.get(name)) for name in key) for key in present for row in batch.rows}


def _without_repeats(anchors: np.ndarray, sizes: Sequence[int]) -> Iterator[range]:
    """Yield the row ranges of runs of batches that share no impression, and so may be counted in one step.

    `anchors` [rows] has a hash of each row's impression, and `sizes` has the number of rows in each batch.

    >>> list(_without_repeats(np.array([1, 2, 3, 2, 4]), sizes=[2, 1, 2]))
    [range(0, 3), range(3, 5)]
    """
    seen: set[int] = set()
    run_start = 0
    batch_start = 0
    for size in sizes:
        batch_anchors = anchors[batch_start : batch_start + size].tolist()
        if not seen.isdisjoint(batch_anchors):
            yield range(run_start, batch_start)
            run_start = batch_start
            seen.clear()
        seen.update(batch_anchors)
        batch_start += size
    yield range(run_start, batch_start)
