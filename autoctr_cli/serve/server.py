"""Run the app in uvicorn until it is told to stop."""

import contextlib
import gc
import logging
import os
import socket
import threading
import warnings

import uvicorn

from autoctr_cli.config.serving import ServeSettings
from autoctr_cli.serve.access import Access
from autoctr_cli.serve.app import make_app
from autoctr_cli.serve.service import Service

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20  # for the requests under way; less than Kubernetes waits before it kills


def run(service: Service, settings: ServeSettings, access: Access, bound: socket.socket) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    app = make_app(service, settings, access, cores if settings.workers == "auto" else settings.workers)
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=75,  # longer than a load balancer's, which would otherwise reuse a closed one
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    watching = settings.watch_seconds, (stop := threading.Event())
    if settings.watch_seconds:
        threading.Thread(target=service.watch, args=watching, daemon=True).start()
    gc.freeze()  # or a request would now and then wait for a pass over all the modules
    # uvicorn raises the signal again once it has stopped.
    with warnings.catch_warnings(), contextlib.suppress(KeyboardInterrupt):
        warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
        bound.listen(config.backlog)
        host, port = bound.getsockname()[:2]
        log.info(
            "Serving at http://%s:%d. /docs describes the routes.", f"[{host}]" if ":" in host else host, port
        )
        uvicorn.Server(config).run([bound])
    stop.set()
