"""Accept connections up to a limit, and close those whose clients are silent or too slow.

asyncio's own server accepts until the process has no file left, and then logs a traceback for each attempt.
"""

import asyncio
import logging
import socket
import sys
import time
from typing import cast

import uvicorn

from autoctr_cli.config.serving import ServeSettings
from autoctr_cli.serving.server.connections import Connection, Phase
from autoctr_cli.serving.server.metrics import Metrics

log = logging.getLogger(__name__)

_RESERVED_FILES = 128  # for the observed log, a model that is being loaded, and the OpenAPI pages
_SWEEP_SECONDS = 0.5  # between looks for connections that have timed out
_RETRY_SECONDS = 0.01  # between attempts to accept while there is no room
_PROTECTED_SECONDS = 0.25  # A client has this long to send, however full the server is.
_EVICTED_SHARE = 1 / 16  # of the limit is closed in one go, so that a flood does not cost a sort for each


def connection_limit(max_connections: int) -> int:
    """Return `max_connections`, or fewer if the process could not open that many files."""
    if sys.platform == "win32":
        return max_connections
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return max_connections
    return min(max_connections, max(files - _RESERVED_FILES, files // 2))


class Listener(uvicorn.Server):
    """A uvicorn server with its own loop for accepting connections on the socket `listening`.

    When it is full, it closes old connections to make room for new ones. `make_server` builds it.
    """

    def __init__(
        self, config: uvicorn.Config, listening: socket.socket, settings: ServeSettings, metrics: Metrics
    ) -> None:
        super().__init__(config)
        self._listening = listening
        self._settings = settings
        self._metrics = metrics
        self._limit = connection_limit(settings.max_connections)
        self._open_count = 0  # includes the sockets that are not yet among the connections
        self._opening: set[asyncio.Task[None]] = set()  # asyncio itself refers to tasks only weakly
        self._connections = cast(set[Connection], self.server_state.connections)
        metrics.connections.set_function(lambda: self._open_count)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])  # An empty list keeps uvicorn from accepting connections itself.
        self._listening.setblocking(False)
        self._accepting = asyncio.create_task(self._accept())
        self._sweeping = asyncio.create_task(self._sweep())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting, *self._opening])
        self._listening.close()
        await super().shutdown()
        self._sweeping.cancel()

    async def _accept(self) -> None:
        """Accept connections until cancelled, and make room for each if the server is full."""
        loop = asyncio.get_running_loop()
        while True:
            try:
                client, _ = await loop.sock_accept(self._listening)
            except ConnectionError:  # The client left before its turn came.
                continue
            except OSError as error:
                log.warning("A connection cannot be accepted: %s.", error.strerror)
                await self._make_room()
                continue
            while self._open_count >= self._limit:
                log.warning(
                    "All %d connections are in use, so those that have waited longest are being closed. "
                    "If real clients need more, raise `ulimit -n` and max_connections.",
                    self._limit,
                )
                await self._make_room()
            self._open_count += 1
            task = asyncio.create_task(self._open(client))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)

    async def _open(self, client: socket.socket) -> None:
        """Hand an accepted socket to the event loop, with a `Connection` as its protocol."""
        try:
            await asyncio.get_running_loop().connect_accepted_socket(self._new_connection, client)
        except OSError:  # On some systems, a socket that its client has reset takes no options.
            client.close()
            self._count_closed()

    def _new_connection(self) -> Connection:
        return Connection(self.config, self.server_state, self._settings, self._count_closed)

    def _count_closed(self) -> None:
        self._open_count -= 1

    async def _make_room(self) -> None:
        """Close some of the connections that have waited longest.

        They are taken from the larger of two groups: those that wait for their clients, and all the others.
        Thus a flood of silent connections displaces its own kind, and a load balancer keeps its idle ones.
        """
        protected_from = time.monotonic() - _PROTECTED_SECONDS
        await asyncio.sleep(_RETRY_SECONDS)  # Whatever has arrived is read meanwhile.
        waiting = {connection for connection in self._connections if connection.phase is Phase.WAITING}
        larger_group = max(waiting, self._connections - waiting, key=len)
        oldest_first = sorted(
            larger_group, key=lambda connection: (connection.phase is Phase.WORKING, connection.waiting_since)
        )
        for connection in oldest_first[: 1 + int(self._limit * _EVICTED_SHARE)]:
            if connection.phase is Phase.WORKING or connection.waiting_since > protected_from:
                connection.retire(within=0)  # It closes after its next answer.
            else:
                connection.drop()
                self._metrics.dropped.labels("full").inc()
        await asyncio.sleep(0)  # The dropped ones close now.

    async def _sweep(self) -> None:
        """Close the connections that have timed out, at regular intervals until cancelled."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            overdue = [connection for connection in self._connections if connection.is_overdue(now)]
            for connection in overdue:
                if connection.phase is Phase.WAITING:
                    self._metrics.dropped.labels("timeout").inc()
                connection.drop()
