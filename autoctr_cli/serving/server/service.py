"""Hold the model in use, log the rows that it observes, and swap in a new one between requests."""

import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from autoctr_cli.core.errors import Conflict, RunError, UserError
from autoctr_cli.data.io.dicts import Row
from autoctr_cli.data.schema.keys import NO_MOMENT
from autoctr_cli.features.identity.observed import Observed, ObservedOutcomes
from autoctr_cli.formats.observed_log import request_digest
from autoctr_cli.serving.runtime.bundle import Bundle
from autoctr_cli.serving.server.metrics import Metrics
from autoctr_cli.serving.server.observations import Batch, ObservedLog
from autoctr_cli.serving.server.replay import Replay

log = logging.getLogger(__name__)

T = TypeVar("T")


class Service:
    """The state of a server, apart from HTTP. Threads may share it.

    A request keeps the bundle that it began with, so scoring neither fails nor waits during a swap.

    Args:
        model: The folder to serve, or a link to it. It is loaded at once, and again at each `reload`.
        load: Returns the bundle for that folder.
        observations: The log of observed rows, or None if the server does not observe.

    Attributes:
        bundle: The model in use.

    Example::

        service = Service(Path("bundles/current"), runtime.load, observations=None)
        probabilities = service.answer(lambda bundle: bundle.predict(rows))
        service.reload()  # after the link has been pointed at a new bundle
    """

    def __init__(self, model: Path, load: Callable[[Path], Bundle], observations: ObservedLog | None) -> None:
        self.observations = observations
        self.metrics = Metrics()
        self._model = model
        self._load = load
        self._swapping = threading.Lock()
        self._observing = threading.Lock()
        self._latest_request: Callable[[Bundle], object] = lambda _: None
        self._loaded_stamp = _file_stamp(model)  # of the files that were last loaded, or last refused
        self._since = 0  # the `Batch.since` of the model in use
        self._install(load(model))

    def answer(self, request: Callable[[Bundle], T]) -> T:
        """Call `request` with the model in use. If it succeeds, it is kept as a test for the next model."""
        result = request(self.bundle)
        self._latest_request = request
        return result

    def observe(self, rows: list[dict[str, Any]], key: str | None) -> int:
        """Write rows to the log, add them to the memory, and return how many added anything.

        `key` is the request's idempotency key, if it has one. A retry with the same key and rows returns 0,
        and the same key with other rows raises `Conflict`. A bad row raises `UserError`, and none is added.
        """
        assert self.observations
        digest = request_digest(rows) if key else None
        with self._observing:
            earlier_digest = self.observations.digest_of(key) if key else None
            if earlier_digest and earlier_digest != digest:
                raise Conflict(
                    "This Idempotency-Key came before with other rows, so these were not added. "
                    "Send them with a key of their own, or with none."
                )
            if earlier_digest or not rows:
                return 0
            streams = self.bundle.read_streams(rows)
            # Even rows that add nothing are logged, since the next model may lack them.
            self.observations.append([self._as_batch(*stream) for stream in streams], key or None, digest)
            added_rows = self.bundle.add(streams)
            if self.observations.needs_compacting:
                self._compact()
        return added_rows

    def reload(self) -> None:
        """Load the model again, and swap it in if it can answer the latest request.

        Any error is raised to the caller, and leaves the old model in use.
        """
        with self._swapping:
            self._loaded_stamp = _file_stamp(self._model)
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
        """Look at the model's files at intervals of `seconds` until `stop` is set, and reload after a change.

        Copying a model takes time, so the files must be the same at two looks in a row before they are read.
        """
        previous_stamp = self._loaded_stamp
        while not stop.wait(seconds):
            stamp = _file_stamp(self._model)
            if stamp and stamp == previous_stamp and stamp != self._loaded_stamp:
                try:
                    self.reload()
                except Exception as error:  # The next change may mend it.
                    log.warning("Model %s stays in use. %s", self.bundle.id, error)
            previous_stamp = stamp

    def _as_batch(self, rows: Sequence[Row], observed: Observed) -> Batch:
        """Return what the log stores of a request's `rows`, which the model has read as `observed`."""
        kept_rows = self.bundle.labelled.without_extra_columns(rows)
        if isinstance(observed, ObservedOutcomes):
            moments = observed.outcomes.moments
            latest = int(moments[moments != NO_MOMENT].max(initial=0))
            keys = observed.marks.keys[:, observed.key]
            return Batch(
                self.bundle.id, self._since, latest, kept_rows, layout=0, cells=keys, kind="outcomes"
            )
        impressions = observed.impressions
        return Batch(
            model=self.bundle.id,
            since=self._since,
            latest=int(impressions.times.max()),
            rows=kept_rows,
            layout=int(impressions.layouts[0]),
            cells=impressions.cells,
            kind="labelled" if observed.has_all_labels else "shown",
        )

    def _install(self, bundle: Bundle) -> None:
        """Make `bundle` the model in use, after it has caught up with the log of observed rows."""
        if not self.observations:
            self.bundle = bundle
        elif not bundle.memory:
            raise UserError(
                f"observe=true, but {self._model} has no memory to add rows to. Serve it without that key, "
                "or fit with dataset.user or dataset.item and with features.memory=true."
            )
        else:
            with self._observing:  # Otherwise a request could replace the snapshot while it is being read
                replay = Replay(bundle, self.observations)
            # Most of the log is replayed without the lock, while the old model goes on observing.
            replay.catch_up()
            with self._observing:
                replay.catch_up()
                self.bundle = bundle
                self._since = replay.since
                if replay.added_rows:
                    log.info("Replayed %d observed rows from %s", replay.added_rows, self.observations.folder)
                    self._compact()
        self.metrics.track_model(lambda: self.bundle)
        log.info("Model %s is in use.", bundle.id)

    def _compact(self) -> None:
        """Save a snapshot and shorten the log, or warn if that fails. The caller holds `_observing`."""
        assert self.observations
        assert self.bundle.memory
        try:
            self.observations.compact(self.bundle.id, self.bundle.memory, self.bundle.ledger)
        except (OSError, RunError) as error:  # The rows are safe in the log.
            log.warning("The log of observed rows cannot be shortened for now: %s", error)


def _file_stamp(folder: Path) -> list[tuple[str, int, int, int]]:
    """Return each file's name, inode, size and modification time, or nothing if they cannot be read."""
    try:
        stats = {path.name: path.stat() for path in folder.iterdir() if path.is_file()}
    except OSError:  # The folder is being replaced.
        return []
    return sorted((name, stat.st_ino, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
