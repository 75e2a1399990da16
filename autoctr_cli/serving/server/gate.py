"""Check each request's access and size before the app sees it, and record it in the metrics."""

import asyncio
import time
from collections.abc import Collection

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from autoctr_cli.serving.server.access import Access
from autoctr_cli.serving.server.bodies import SMALL_BODY_BYTES
from autoctr_cli.serving.server.metrics import Metrics

PROBES = ("/live", "/ready")  # for a load balancer or Kubernetes, which send no token

_HELD_BYTES = 256e6  # the limit on the bodies of all the requests under way, which bounds their memory
_HELD_BODIES = 4  # That limit is raised if need be, so that this many bodies of the largest size fit.
_OPEN_PAGES = 16  # OpenAPI pages are sent at a time. Each may hold a file open while its client reads.


class Gate:
    """ASGI middleware that lets anyone reach the probes, and guards everything else.

    Paths other than the probes and the `routes` are the OpenAPI pages. They are the same for every model,
    and a browser cannot send a token for them, so they need none.
    """

    def __init__(
        self, app: ASGIApp, routes: Collection[str], access: Access, max_body_mb: float, metrics: Metrics
    ) -> None:
        self._app = app
        self._routes = routes
        self._access = access
        self._max_body_mb = max_body_mb
        self._metrics = metrics
        self._held_bytes = 0
        self._max_held_bytes = max(_HELD_BYTES, _HELD_BODIES * max_body_mb * 1e6)
        self._open_pages = asyncio.Semaphore(_OPEN_PAGES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path")
        if path in self._routes:
            await self._answer_route(scope, receive, send)
        elif path in PROBES:
            await self._app(scope, receive, send)
        else:
            await self._answer_page(scope, receive, send)

    async def _answer_page(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer a request for an OpenAPI page, or for a path that does not exist."""
        if refusal := self._access.locality_refusal(dict(scope["headers"])):
            await JSONResponse({"detail": refusal}, 403)(scope, receive, send)
        else:
            async with self._open_pages:
                await self._app(scope, receive, send)

    async def _answer_route(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse a request without access, or pass it to the app while counting the bytes of its body."""
        start = time.perf_counter()
        headers = dict(scope["headers"])
        status = 500  # It stays so if the app fails before it answers.
        body_bytes = 0

        async def receive_within_limits() -> Message:
            nonlocal body_bytes
            self._check_size(int(headers.get(b"content-length", 0)))
            message = await receive()
            if message["type"] == "http.disconnect":  # Only the metrics see this status.
                raise HTTPException(408)
            new_bytes = len(message.get("body", b""))
            body_bytes += new_bytes
            self._held_bytes += new_bytes
            self._check_size(body_bytes)
            if body_bytes > SMALL_BODY_BYTES and self._held_bytes > self._max_held_bytes:
                detail = "The server is busy with other large requests. Send this one again shortly."
                raise HTTPException(503, detail, {"Retry-After": "1"})
            return message

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if refusal := self._access.token_refusal(headers):
                response = JSONResponse({"detail": refusal}, 401, {"WWW-Authenticate": "Bearer"})
                await response(scope, receive, send_noting_status)
            elif refusal := self._access.locality_refusal(headers):
                await JSONResponse({"detail": refusal}, 403)(scope, receive, send_noting_status)
            else:
                await self._app(scope, receive_within_limits, send_noting_status)
        finally:
            self._held_bytes -= body_bytes
            self._metrics.requests.labels(scope["path"], status).inc()
            self._metrics.seconds.labels(scope["path"]).observe(time.perf_counter() - start)

    def _check_size(self, size: int) -> None:
        """Refuse a body of `size` bytes if it is too large. Starlette's own limit would not name the cure."""
        if size > self._max_body_mb * 1e6:
            cure = "Send fewer rows at a time, or raise max_body_mb."
            raise HTTPException(413, f"The body is larger than {self._max_body_mb:g} MB. {cure}")
