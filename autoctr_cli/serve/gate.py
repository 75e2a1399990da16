"""What every request passes before its body is read: the check of access, the limit of size, the metrics."""

import time
from collections.abc import Collection

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from autoctr_cli.serve.access import Access
from autoctr_cli.serve.metrics import Metrics


class Gate:
    """Paths other than the `routes` are the OpenAPI pages, which are the same for every model, and open."""

    def __init__(
        self, app: ASGIApp, routes: Collection[str], access: Access, megabytes: float, metrics: Metrics
    ) -> None:
        self._app, self._routes, self._access, self._megabytes, self._metrics = (
            app,
            routes,
            access,
            megabytes,
            metrics,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (route := scope.get("path")) not in self._routes:
            return await self._app(scope, receive, send)
        start, headers, status, size = time.perf_counter(), dict(scope["headers"]), 500, 0

        async def limited() -> Message:
            nonlocal size
            self._check_size(int(headers.get(b"content-length", 0)))
            message = await receive()
            self._check_size(size := size + len(message.get("body", b"")))
            return message

        async def noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if refusal := self._access.refusal(headers):
                challenge = {"WWW-Authenticate": "Bearer"} if refusal[0] == 401 else None
                await JSONResponse({"detail": refusal[1]}, refusal[0], challenge)(scope, receive, noted)
            else:
                await self._app(scope, limited, noted)
        finally:
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - start)

    def _check_size(self, size: int) -> None:
        """Starlette's own limit would name neither the size nor the cure."""
        if size > self._megabytes * 1e6:
            cure = "Send fewer rows at a time, or raise max_body_mb."
            raise HTTPException(413, f"The body is larger than {self._megabytes:g} MB. {cure}")
