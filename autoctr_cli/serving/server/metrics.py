"""What the server tells Prometheus."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.serving.runtime.bundle import Bundle

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    """Its labels come from the server alone, so no client can make their number grow."""

    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("autoctr_requests", "Requests answered", ["route", "status"], registry=own)
        self.seconds = Histogram(
            "autoctr_request_seconds", "Time to answer", ["route"], buckets=_SECONDS, registry=own
        )
        self.rows = Counter("autoctr_rows", "Rows scored or observed", ["route"], registry=own)
        self.swaps = Counter("autoctr_swaps", "New models, done or refused", ["result"], registry=own)
        self.connections = Gauge("autoctr_connections", "Open connections", registry=own)
        self.dropped = Counter(
            "autoctr_dropped_connections", "Connections closed: timeout or full", ["reason"], registry=own
        )
        self._model = Info("autoctr_model", "The model in use", registry=own)
        self._newest = Gauge("autoctr_memory_newest_seconds", "Time of the memory's newest row", registry=own)
        self._behind = Gauge(
            "autoctr_memory_staleness_seconds",
            "How far a live memory is behind the latest request",
            registry=own,
        )
        self._stale = Gauge("autoctr_memory_stale", "1 while a live memory is stale", registry=own)

    def describe(self, bundle: Callable[[], Bundle]) -> None:
        self._model.info({"id": bundle().id})
        self._newest.set_function(lambda: memory.newest / SECOND if (memory := bundle().memory) else 0)
        self._behind.set_function(lambda: staleness.seconds if (staleness := bundle().staleness) else 0)
        self._stale.set_function(lambda: staleness.stale if (staleness := bundle().staleness) else 0)
