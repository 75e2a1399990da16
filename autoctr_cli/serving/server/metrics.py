"""Define the metrics that the server reports to Prometheus."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.serving.runtime.bundle import Bundle

_LATENCY_BUCKETS_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    """The counters and gauges of one server, in a registry of their own.

    The values of their Prometheus labels come from the server alone, so no client can add time series.
    """

    def __init__(self) -> None:
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "autoctr_requests", "Requests answered", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "autoctr_request_seconds",
            "Time to answer",
            ["route"],
            buckets=_LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )
        self.rows = Counter("autoctr_rows", "Rows scored or observed", ["route"], registry=registry)
        self.swaps = Counter("autoctr_swaps", "New models, done or refused", ["result"], registry=registry)
        self.connections = Gauge("autoctr_connections", "Open connections", registry=registry)
        self.dropped = Counter(
            "autoctr_dropped_connections",
            "Connections closed: timeout or full",
            ["reason"],
            registry=registry,
        )
        self._model = Info("autoctr_model", "The model in use", registry=registry)
        self._newest = Gauge(
            "autoctr_memory_newest_seconds", "Time of the memory's newest row", registry=registry
        )
        self._behind = Gauge(
            "autoctr_memory_staleness_seconds",
            "How far a live memory is behind the latest request",
            registry=registry,
        )
        self._stale = Gauge("autoctr_memory_stale", "1 while a live memory is stale", registry=registry)

    def track_model(self, current_bundle: Callable[[], Bundle]) -> None:
        """Report the id of the model in use, and from now on read the state of its memory at each scrape.

        Call this after each swap. A gauge is 0 if the model has no memory, or no live one.
        """

        def newest_seconds() -> float:
            memory = current_bundle().memory
            return memory.newest / SECOND if memory else 0

        def seconds_behind() -> float:
            staleness = current_bundle().staleness
            return staleness.seconds if staleness else 0

        def is_stale() -> float:
            staleness = current_bundle().staleness
            return staleness.stale if staleness else 0

        self._model.info({"id": current_bundle().id})
        self._newest.set_function(newest_seconds)
        self._behind.set_function(seconds_behind)
        self._stale.set_function(is_stale)
