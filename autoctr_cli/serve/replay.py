"""Bring a bundle's memory up to date with the log of observed rows, so that each row counts once."""

import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.identity.observed import Observed
from autoctr_cli.data.io.layout import fold
from autoctr_cli.runtime.bundle import Bundle
from autoctr_cli.serve.observations import Batch, Observations
from autoctr_cli.serve.snapshots import Snapshot

log = logging.getLogger(__name__)


class Replay:
    """Gives a bundle every logged row. Its ledger tells which of them it has counted already."""

    def __init__(self, bundle: Bundle, observations: Observations) -> None:
        assert bundle.memory
        self._bundle = bundle
        self._observations = observations
        self._own_ledger = bundle.ledger
        self._has_warned = False
        self.since = bundle.memory.newest  # the time up to which the bundle's own memory is complete
        self.rows = 0  # how many have added anything so far
        own = Snapshot(bundle.memory, bundle.ledger, batch=0)
        bundle.memory, bundle.ledger, self._last = observations.snapshots.latest(bundle.id, own)
        number, latest = observations.dropped() or (0, 0)
        if number > self._last and (latest > self.since or not bundle.ledger.scheme.time):
            log.warning(
                "The log has dropped rows that this model may lack, so it does without them. "
                "Replace the model more often, or raise max_log_mb."
            )

    def catch_up(self) -> None:
        bundle = self._bundle
        for page, last in self._observations.pages(self._last):
            wanted = (batch for batch in page if batch.only_for in (None, bundle.id))
            for _, alike in itertools.groupby(wanted, _kind):
                self._add(list(alike))
            self._last = last
        assert bundle.memory
        bundle.memory = bundle.memory.settle()

    def _add(self, batches: Sequence[Batch]) -> None:
        """Alike batches are read as one, which is far quicker."""
        try:
            observed = self._read(batches)
        except UserError as error:
            if len(batches) > 1:
                self._add(batches[: len(batches) // 2])
                self._add(batches[len(batches) // 2 :])
            elif not self._has_warned:
                self._has_warned = True
                log.warning("This model does without the logged rows that it cannot read. %s", error)
            return
        for rows in _without_repeats(observed.impressions.anchors, [len(batch.rows) for batch in batches]):
            self.rows += self._bundle.add(observed.between(rows.start, rows.stop))

    def _read(self, batches: Sequence[Batch]) -> Observed:
        """Return the batches' rows, without those that the bundle holds although its ledger lacks them."""
        first = batches[0]
        rows = [row for batch in batches for row in batch.rows]
        # Another model may count by a column that the log has not kept. Its other counts still gain.
        logged = {fold(str(key)) for row in first.rows for key in row}
        absent = [name for name in self._bundle.labelled.needed if fold(name) not in logged]
        if absent:
            rows = [dict.fromkeys(absent) | dict(row) for row in rows]
        observed = self._bundle.read_labelled(rows)
        cells = np.concatenate([batch.cells for batch in batches])
        impressions = observed.impressions.with_cells(cells, np.full(len(cells), first.layout, np.uint64))
        held = self._held(first, impressions.times, is_whole=not absent)
        return observed._replace(impressions=impressions).where(~held)

    def _held(self, batch: Batch, times: np.ndarray, is_whole: bool) -> np.ndarray:
        """Go by time where the ledger cannot tell: a model holds the rows that its memory has moved past."""
        ledger = self._own_ledger
        held = np.zeros(len(times), bool)
        if batch.model == self._bundle.id or not ledger.scheme.time:
            return held
        if ledger.forgotten_until > batch.since:
            held |= ledger.has_forgotten(times)
        if self.since > batch.since:
            held |= ledger.has_sampled(times) if is_whole else times <= self.since
        return held


def _kind(batch: Batch) -> tuple[object, ...]:
    return batch.model, batch.since, batch.layout, set().union(*batch.rows)


def _without_repeats(anchors: np.ndarray, sizes: Sequence[int]) -> Iterator[range]:
    """Yield the rows of successive batches that share no impression, and so may be counted in one step."""
    seen: set[int] = set()
    first = start = 0
    for size in sizes:
        own = anchors[start : start + size].tolist()
        if not seen.isdisjoint(own):
            yield range(first, start)
            first = start
            seen.clear()
        seen.update(own)
        start += size
    yield range(first, start)
