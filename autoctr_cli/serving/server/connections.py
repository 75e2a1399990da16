"""Track what the server is waiting for on one connection, and for how long it will wait.

uvicorn only times the pause after an answer, and it buffers headers and pipelined requests without limit.
"""

import enum
import json
import time
from collections.abc import Callable
from http import HTTPStatus

from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from autoctr_cli.config.serving import ServeSettings

_MIN_BODY_BYTES_PER_SECOND = 16_000  # A client that keeps sending more slowly than this times out.
_MAX_HEADER_BYTES = 64_000  # of one request, with its URL; all of them are held in memory
_MAX_PIPELINED = 100  # requests that may queue on one connection behind the one being answered


class Phase(enum.Enum):
    """Says whose turn it is on a connection: the client's, the server's or nobody's."""

    WAITING = enum.auto()  # The client has yet to send all of a request, or to read an answer.
    WORKING = enum.auto()  # The server is working on a request.
    IDLE = enum.auto()  # Every request has been answered, and the connection is kept alive.


class Connection(HttpToolsProtocol):
    """Extends uvicorn's HTTP/1.1 protocol to keep track of how long its client has been silent or slow.

    The methods from `data_received` on are callbacks of asyncio, uvicorn and the httptools parser. Among the
    inherited attributes, `cycle` is the latest request with its response, `pipeline` holds the requests that
    wait behind an unanswered one, and `flow` says whether reading or writing is paused.

    Attributes:
        waiting_since: The `time.monotonic()` from which the client's timeout is counted.
    """

    def __init__(
        self, config: Config, state: ServerState, settings: ServeSettings, on_closed: Callable[[], None]
    ) -> None:
        super().__init__(config, state, app_state={})
        self._settings = settings
        self._on_closed = on_closed
        self._request_is_due = True  # The first request, or the rest of one that has begun, has yet to come.
        self._headers_are_partial = False
        self._header_bytes = 0  # received since the parser last finished the headers or a part of a body
        self.waiting_since = time.monotonic()

    @property
    def phase(self) -> Phase:
        """The party whose turn it is now."""
        owes_answer = self.cycle is not None and not self.cycle.response_complete
        if not owes_answer:
            return Phase.WAITING if self._request_is_due else Phase.IDLE
        needs_body = self.cycle.more_body and not (self.flow.read_paused or self.pipeline)
        return Phase.WAITING if needs_body or self.flow.write_paused else Phase.WORKING

    def is_overdue(self, now: float) -> bool:
        """Say whether the client has used up its time. The server's own work does not count against it."""
        phase = self.phase
        if phase is Phase.WORKING:
            self.waiting_since = now
        allowed = self._settings.keep_alive_seconds if phase is Phase.IDLE else self._settings.timeout_seconds
        return now - self.waiting_since > allowed

    def drop(self) -> None:
        """Close the connection at once. A client that is part of the way through a request is told why."""
        body_is_partial = self.cycle is not None and self.cycle.more_body and not self.cycle.response_started
        if self._headers_are_partial or body_is_partial:
            detail = "The request did not arrive in time. Send it without pauses, or raise timeout_seconds."
            self._refuse(HTTPStatus.REQUEST_TIMEOUT, detail)
        else:
            self.transport.abort()

    def _refuse(self, status: HTTPStatus, detail: str) -> None:
        """Write a refusal straight to the socket, since the app has no whole request, and disconnect."""
        content = json.dumps({"detail": detail})
        lines = [
            f"HTTP/1.1 {status.value} {status.phrase}",
            "content-type: application/json",
            f"content-length: {len(content)}",
            "connection: close",
            "",
            content,
        ]
        # Behind an earlier request that is still unanswered, this would be taken for that one's answer.
        is_unanswered = self.cycle is not None and not self.cycle.response_complete
        is_behind_another = bool(self.pipeline) or (self._headers_are_partial and is_unanswered)
        if not is_behind_another:
            self.transport.write("\r\n".join(lines).encode())
        self.transport.abort()  # `close` would wait for ever for a client that does not read.

    def data_received(self, data: bytes) -> None:
        # The callbacks below reset the count whenever the parser gets further than headers or trailers.
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES:
            self._refuse_headers()

    def _refuse_headers(self) -> None:
        detail = f"The headers are larger than {_MAX_HEADER_BYTES:,} bytes. Send smaller ones."
        self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, detail)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._request_is_due = True
        self._headers_are_partial = True
        self.waiting_since = time.monotonic()

    def on_headers_complete(self) -> None:
        # An exception stops the parser, and uvicorn then closes the connection.
        header_bytes = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
        if header_bytes > _MAX_HEADER_BYTES:
            self._refuse_headers()
            raise ValueError("The headers are too large.")
        if len(self.pipeline) >= _MAX_PIPELINED:
            raise ValueError("Too many requests are waiting for their answers.")
        self._headers_are_partial = False
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._header_bytes = 0
        if not self.cycle.response_complete:
            # Each byte earns some time, so a large body may take long, but a trickle runs out of time.
            earned_seconds = len(body) / _MIN_BODY_BYTES_PER_SECOND
            self.waiting_since = min(self.waiting_since + earned_seconds, time.monotonic())

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._request_is_due = False

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self.waiting_since = time.monotonic()

    def pause_writing(self) -> None:
        super().pause_writing()
        self.waiting_since = time.monotonic()

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_closed()
        # After a reset, uvicorn's timer would keep this object in memory.
        self._unset_keepalive_if_required()
        super().connection_lost(exc)
