"""Bring a bundle's memory up to date with the log of observed rows, without counting any row twice."""

import itertools
import logging

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.memory.events import Events
from autoctr_cli.runtime.bundle import Bundle
from autoctr_cli.serve.observations import Batch, Observations

log = logging.getLogger(__name__)


class Replay:
    """A model is taken to hold the logged rows that its memory has moved past since they were accepted."""

    def __init__(self, bundle: Bundle, observations: Observations) -> None:
        assert bundle.memory
        self._bundle, self._observations, self._timed = bundle, observations, bool(bundle.memory.design.time)
        self.since, self.rows, self._refusal = bundle.memory.newest, 0, ""
        bundle.memory, self._last = observations.snapshot(bundle.id, bundle.memory)
        number, latest = observations.dropped() or (0, 0)
        if number > self._last and latest > self.since:
            log.warning(
                "The log has dropped rows that are newer than this model's memory, so it does without them. "
                "Replace the model more often, or raise max_log_mb."
            )

    def catch_up(self) -> None:
        for page in self._observations.pages(self._last):
            wanted = (
                batch for batch in page if self._is_new(batch) or (self._timed and batch.latest > self.since)
            )
            for (is_new, _), batches in itertools.groupby(wanted, self._kind):
                for events in self._read(list(batches)):
                    events = events if is_new else events.take(np.flatnonzero(events.times > self.since))
                    self._bundle.add(events)
                    self.rows += len(events.times)
            self._last = page[-1].number

    def _is_new(self, batch: Batch) -> bool:
        """Whether even its late rows are. Without times, any other model is taken to hold it."""
        return self.since <= batch.since if self._timed else batch.model == self._bundle.id

    def _kind(self, batch: Batch) -> tuple[bool, set[str]]:
        """Alike batches are read as one, which is far quicker."""
        return self._is_new(batch), set().union(*batch.rows)

    def _read(self, batches: list[Batch]) -> list[Events]:
        try:
            return [self._bundle.events([row for batch in batches for row in batch.rows])]
        except UserError as error:
            if len(batches) > 1:
                return [*self._read(batches[: len(batches) // 2]), *self._read(batches[len(batches) // 2 :])]
            if not self._refusal:
                self._refusal = str(error)
                log.warning("This model does without the logged rows that it cannot read. %s", error)
            return []
