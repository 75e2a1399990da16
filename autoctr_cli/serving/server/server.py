"""Run the app in uvicorn until it is told to stop."""

import contextlib
import gc
import logging
import math
import os
import socket
import threading
import time
import warnings
from collections.abc import Iterator

import uvicorn

from autoctr_cli.config.serving import ServeSettings
from autoctr_cli.serving.server import listener
from autoctr_cli.serving.server.access import Access
from autoctr_cli.serving.server.app import make_app
from autoctr_cli.serving.server.service import Service

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20  # for the requests under way; less than Kubernetes waits before it kills
_REPEAT_SECONDS = 60  # between two log lines of one kind that clients can cause


def run(service: Service, settings: ServeSettings, access: Access, bound: socket.socket) -> None:
    """Answer requests on the socket from `bound_socket` until SIGINT or SIGTERM, and watch for new models."""
    server = make_server(service, settings, access, bound)
    stop = threading.Event()
    if settings.watch_seconds:
        threading.Thread(target=service.watch, args=(settings.watch_seconds, stop), daemon=True).start()
    gc.freeze()  # Otherwise a request would now and then wait while the collector scans all that is loaded.
    # uvicorn raises the signal again once it has stopped.
    with warnings.catch_warnings(), _without_repeated_lines(), contextlib.suppress(KeyboardInterrupt):
        warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
        host, port = bound.getsockname()[:2]
        url_host = f"[{host}]" if ":" in host else host  # A URL has an IPv6 address in brackets.
        log.info("Serving at http://%s:%d. /docs describes the routes.", url_host, port)
        server.run()
    stop.set()


def make_server(
    service: Service, settings: ServeSettings, access: Access, bound: socket.socket
) -> listener.Listener:
    """Start listening on `bound`, and return the server whose `run` answers there."""
    threads = _usable_cores() if settings.workers == "auto" else settings.workers
    app = make_app(service, settings, access, threads)
    config = uvicorn.Config(
        app,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=math.ceil(settings.keep_alive_seconds),
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    bound.listen(config.backlog)
    return listener.Listener(config, bound, settings, service.metrics)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextlib.contextmanager
def _without_repeated_lines() -> Iterator[None]:
    """Log each kind of trouble with connections once a minute at most, so that no client can fill a disk."""
    last_logged: dict[tuple[object, ...], float] = {}

    def is_news(record: logging.LogRecord) -> bool:
        error_type = record.exc_info and record.exc_info[0]
        kind = record.pathname, record.lineno, error_type
        now = time.monotonic()
        if now - last_logged.get(kind, -math.inf) < _REPEAT_SECONDS:
            return False
        last_logged[kind] = now
        return True

    with contextlib.ExitStack() as stack:
        for logger in (listener.log, logging.getLogger("uvicorn.error"), logging.getLogger("asyncio")):
            logger.addFilter(is_news)
            stack.callback(logger.removeFilter, is_news)
        yield
