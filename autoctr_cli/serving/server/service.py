"""The model in use: it answers, logs what it observes, and gives way to a new one between requests."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from autoctr_cli.core.errors import Conflict, RunError, UserError
from autoctr_cli.features.identity.observed import Observed
from autoctr_cli.formats.observed_log import request_digest
from autoctr_cli.serving.runtime.bundle import Bundle
from autoctr_cli.serving.server.metrics import Metrics
from autoctr_cli.serving.server.observations import Batch, Observations
from autoctr_cli.serving.server.replay import Replay

log = logging.getLogger(__name__)

T = TypeVar("T")


class Service:
    """A request keeps the bundle that it began with, so none fails or waits when another takes its place."""

    def __init__(
        self, model: Path, load: Callable[[Path], Bundle], observations: Observations | None
    ) -> None:
        self.observations = observations
        self.metrics = Metrics()
        self._model = model
        self._load = load
        self._swapping = threading.Lock()
        self._observing = threading.Lock()
        self._latest_request: Callable[[Bundle], object] = lambda _: None
        self._stamp = _stamp(model)
        self._since = 0  # as in `Batch`, for the model in use
        self._install(load(model))

    def answer(self, request: Callable[[Bundle], T]) -> T:
        """Run a request on the model in use, and keep it to try the next model with."""
        result = request(self.bundle)
        self._latest_request = request
        return result

    def observe(self, rows: list[dict[str, Any]], key: str | None) -> int:
        """Return how many rows added anything to the memory. They are all on the disk by then."""
        assert self.observations
        digest = request_digest(rows) if key else None
        with self._observing:
            earlier = self.observations.digest_of(key) if key else None
            if earlier and earlier != digest:
                raise Conflict(
                    "This Idempotency-Key came before with other rows, so these were not added. "
                    "Send them with a key of their own, or with none."
                )
            if earlier or not rows:
                return 0
            observed = self.bundle.read_labelled(rows)
            # Even rows that add nothing are logged, since the next model may lack them.
            self.observations.append(self._as_batch(rows, observed), key or None, digest)
            adding = self.bundle.add(observed)
            if self.observations.is_due:
                self._compact()
        return adding

    def reload(self) -> None:
        """Load the model again and swap it in. Whatever goes wrong, the old one stays."""
        with self._swapping:
            self._stamp = _stamp(self._model)
            try:
                bundle = self._load(self._model)
                try:
                    self._latest_request(bundle)
                except UserError as error:
                    raise UserError(f"The new model would refuse the latest request. {error}") from None
                self._install(bundle)
            except Exception:
                self.metrics.swaps.labels("refused").inc()
                raise
            self.metrics.swaps.labels("done").inc()

    def watch(self, seconds: float, stop: threading.Event) -> None:
        """Reload once the files have changed and then stayed the same for a look, since a copy takes time."""
        earlier = self._stamp
        while not stop.wait(seconds):
            stamp = _stamp(self._model)
            if stamp and stamp == earlier and stamp != self._stamp:
                try:
                    self.reload()
                except Exception as error:  # the next change may mend it
                    log.warning("Model %s stays in use. %s", self.bundle.id, error)
            earlier = stamp

    def _as_batch(self, rows: list[dict[str, Any]], observed: Observed) -> Batch:
        impressions = observed.impressions
        return Batch(
            model=self.bundle.id,
            since=self._since,
            latest=int(impressions.times.max()),
            rows=self.bundle.labelled.own_cells(rows),
            layout=int(impressions.layouts[0]),
            cells=impressions.cells,
        )

    def _install(self, bundle: Bundle) -> None:
        if not self.observations:
            self.bundle = bundle
        elif not bundle.memory:
            raise UserError(
                f"observe=true, but {self._model} has no memory to add rows to. Serve it without that key, "
                "or fit with dataset.user or dataset.item and with features.memory=true."
            )
        else:
            with self._observing:  # or a request could replace the snapshot while it is being read
                replay = Replay(bundle, self.observations)
            replay.catch_up()  # most of it, while the old model goes on observing
            with self._observing:
                replay.catch_up()
                self.bundle = bundle
                self._since = replay.since
                if replay.rows:
                    log.info("Replayed %d observed rows from %s", replay.rows, self.observations.folder)
                    self._compact()
        self.metrics.describe(lambda: self.bundle)
        log.info("Model %s is in use.", bundle.id)

    def _compact(self) -> None:
        assert self.observations
        assert self.bundle.memory
        try:
            self.observations.compact(self.bundle.id, self.bundle.memory, self.bundle.ledger)
        except (OSError, RunError) as error:  # the rows are safe in the log
            log.warning("The log of observed rows cannot be shortened for now: %s", error)


def _stamp(folder: Path) -> list[tuple[str, int, int, int]]:
    """Return a value that changes whenever one of the folder's files does."""
    try:
        stats = {path.name: path.stat() for path in folder.iterdir() if path.is_file()}
    except OSError:  # it is being replaced
        return []
    return sorted((name, stat.st_ino, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
