"""Bring a bundle's memory up to date with the log of observed rows, so that each row counts once."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import fold
from autoctr_cli.features.identity.by_keys import MatchByKeys
from autoctr_cli.features.identity.impressions import ANONYMOUS_LAYOUT
from autoctr_cli.features.identity.observed import Observed
from autoctr_cli.serving.runtime.bundle import Bundle
from autoctr_cli.serving.server.observations import Batch, Observations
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
    """Gives a bundle every logged row. Its ledger tells which of them it has counted already."""

    def __init__(self, bundle: Bundle, observations: Observations) -> None:
        assert bundle.memory
        self._bundle = bundle
        self._observations = observations
        self._own_ledger = bundle.ledger
        self._is_timed = bool(bundle.ledger.scheme.time)
        self._has_trimmed_since = functools.cache(bundle.ledger.has_trimmed_since)
        self._matcher: MatchByKeys | None = None
        self._warnings: set[str] = set()
        self.since = bundle.memory.newest if self._is_timed else bundle.ledger.inputs  # as in `Batch`
        self.rows = 0  # how many have added anything so far
        own = Snapshot(bundle.memory, bundle.ledger, batch=0)
        bundle.memory, bundle.ledger, self._last = observations.snapshots.latest(bundle.id, own)
        number, latest = observations.dropped() or (0, 0)
        if number > self._last and (latest > self.since or not self._is_timed):
            self._warn(_DROPPED)

    def catch_up(self) -> None:
        bundle = self._bundle
        for page in self._observations.pages(self._last):
            for _, alike in itertools.groupby(filter(self._is_wanted, page), _kind):
                self._add(list(alike))
            self._last = page[-1].number
        assert bundle.memory
        bundle.memory = bundle.memory.settle()

    def _is_wanted(self, batch: Batch) -> bool:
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
        """The last batch that is followed by as many rows as the bundle's ledger holds, if that is full."""
        ledger = self._own_ledger
        return self._observations.last_before(ledger.size) if ledger.size >= ledger.scheme.horizon else 0

    def _add(self, batches: Sequence[Batch]) -> None:
        """Alike batches are read as one, which is far quicker."""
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
        matcher = self._matcher_for(batches[0], observed)
        for rows in _without_repeats(observed.impressions.anchors, [len(batch.rows) for batch in batches]):
            part = observed.between(rows.start, rows.stop)
            bundle.memory, bundle.ledger, adding = part.count_once(bundle.memory, bundle.ledger, matcher)
            self.rows += adding

    def _read(self, batches: Sequence[Batch]) -> Observed:
        """Return the batches' rows, without those that the bundle holds although its ledger lacks them."""
        first = batches[0]
        rows = [row for batch in batches for row in batch.rows]
        # Another model may count by a column that the log has not kept. Its other counts still gain.
        logged = {fold(str(key)) for row in first.rows for key in row}
        absent = [name for name in self._bundle.labelled.needed if fold(name) not in logged]
        if absent and self._is_timed:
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
        if batch.model == self._bundle.id or not self._is_timed:
            return held
        if ledger.forgotten_until > batch.since:
            held |= ledger.has_forgotten(times)
        if self.since > batch.since:
            held |= ledger.has_sampled(times) if is_whole else times <= self.since
        return held

    def _matcher_for(self, batch: Batch, observed: Observed) -> MatchByKeys | None:
        """Return None if the ledger would recognise these rows, had the model counted them."""
        if batch.model == self._bundle.id or not observed.impressions.lack_anchors.any():
            return None
        if batch.layout != ANONYMOUS_LAYOUT and batch.layout in self._own_ledger.layouts:
            return None
        self._matcher = self._matcher or MatchByKeys(self._own_ledger, batch.since)
        return self._matcher

    def _warn(self, problem: str, detail: str = "") -> None:
        if problem not in self._warnings:
            self._warnings.add(problem)
            log.warning("%s", f"{problem} {detail}".strip())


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
