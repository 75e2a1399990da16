"""The driver's side of a Dask cluster: its own on loopback, or the user's."""

import concurrent.futures
import contextlib
import logging
import pickle
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster

from autoctr_cli import __version__
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.executors import dask_worker
from autoctr_cli.executors.base import Executor, Failure, Task
from autoctr_cli.executors.serialisation import SerialisedTask, UnusableWorker, pack

log = logging.getLogger(__name__)

_PIECE_BYTES = 16 << 20
_FAILED_DELIVERIES = 3  # of data for one task, since a worker may leave while it gets them
_COUNT_SECONDS, _NOTICE_SECONDS = 1.0, 60.0
_LOOPBACK = "127.0.0.1"
_RESUME = "Finished trials are kept: a search or a study goes on with resume=DIR."


@dataclass(eq=False)
class DaskExecutor(Executor):
    """An executor on a Dask cluster, which places each task and repeats one whose worker has gone."""

    address: str | None
    most: int | None  # the size of an own cluster, or else the most tasks at once
    send_data: bool = False
    places: Callable[[int], int] = int  # how many tasks a Dask worker with so many threads should get

    def __post_init__(self) -> None:
        self._connection: _Connection | None = None
        self._running: dict[concurrent.futures.Future[Any], int] = {}

    @property
    def workers(self) -> int:  # type: ignore[override]
        """One task waits in an empty cluster, so that the run goes on when a worker joins."""
        if not self.address:
            return self.most or 1
        places = max(1, sum(map(self.places, self._connected().threads())))
        return min(places, self.most or places)

    def submit(self, ticket: int, task: Task) -> None:
        connection, serialised, future = self._connected(), pack(task), concurrent.futures.Future[Any]()
        self._running[future] = ticket

        def attend() -> None:
            try:
                future.set_result(connection.run(serialised))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=attend, daemon=True).start()

    def collect(self, timeout: float) -> list[tuple[int, Any]]:
        self._connected().threads()  # notices a cluster that is empty or gone
        ended, _ = concurrent.futures.wait(self._running, timeout, concurrent.futures.FIRST_COMPLETED)
        return [(self._running.pop(future), future.result()) for future in ended]

    def close(self) -> None:
        connection, self._connection, self._running = self._connection, None, {}
        if connection:
            connection.close()

    def _connected(self) -> "_Connection":
        self._connection = self._connection or _Connection(self.address, self.most or 1, self.send_data)
        return self._connection


class _Connection:
    """One connection, with the tasks that were started through it."""

    def __init__(self, address: str | None, workers: int, send_data: bool) -> None:
        self._stack, self._owner, self._send_data = contextlib.ExitStack(), uuid.uuid4().hex, send_data
        self._sending: dict[tuple[str, Path], threading.Lock] = defaultdict(threading.Lock)
        self._threads, self._next_count, self._next_notice = list[int](), 0.0, 0.0
        self._futures: set[Any] = set()
        # A student's task holds its teachers' weights, which is no mistake.
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
        try:
            target = address or self._stack.enter_context(_own_cluster(workers))
            self._client = self._stack.enter_context(Client(target, set_as_default=False))
        except Exception as error:
            self._stack.close()
            raise UserError(
                f"executor.address: no Dask scheduler answers at {address or _LOOPBACK} ({error}). "
                "Give the address that `dask scheduler` prints, as in tcp://host:8786."
            ) from None

    def threads(self) -> list[int]:
        """Of each worker."""
        if (now := time.monotonic()) >= self._next_count:
            try:
                self._threads = list(self._client.nthreads().values())
            except Exception as error:
                raise _gone(error) from None
            self._next_count = now + _COUNT_SECONDS
            if not self._threads and now >= self._next_notice:
                log.warning("The Dask cluster has no worker. Waiting for one to join.")
                self._next_notice = now + _NOTICE_SECONDS
        return self._threads

    def run(self, serialised: SerialisedTask) -> Any:
        """A worker that lacks the task's data says so, is sent it, and gets the task again."""
        worker, problems = None, list[Exception]()
        while len(problems) < _FAILED_DELIVERIES:
            try:
                answer = self._answer(serialised, worker)
            except KilledWorker:
                return Failure("several Dask workers died or left while they ran it")
            except (concurrent.futures.CancelledError, OSError) as error:
                raise _gone(error) from None
            except Exception as error:
                raise UserError(
                    f"The Dask cluster cannot run autoctr: {type(error).__name__}: {error}. "
                    f"Install autoctr {__version__} for its scheduler and every worker."
                ) from None
            if isinstance(answer, UnusableWorker):
                raise UserError(f"The Dask worker {answer.reason}\nMend or remove it. {_RESUME}")
            if not isinstance(answer, dask_worker.MissingData):
                return answer if isinstance(answer, Failure) else pickle.loads(answer)
            try:
                for folder in answer.folders:
                    self._send(answer.worker, folder, serialised.files[folder])
                worker = answer.worker
            except Exception as error:
                worker, problems = None, [*problems, error]
        return Failure(f"the data could not be sent to a Dask worker: {problems[-1]}")

    def close(self) -> None:
        with self._stack, contextlib.suppress(Exception):  # the scheduler may be gone already
            self._client.cancel(list(self._futures))
            self._client.run(dask_worker.stop, self._owner, on_error="ignore")

    def _answer(self, serialised: SerialisedTask, worker: str | None) -> Any:
        folders = [str(folder) for folder in serialised.files]
        arguments = __version__, self._owner, serialised.content, folders, self._send_data
        placement = {"workers": worker, "allow_other_workers": bool(worker)}
        key = f"autoctr-{uuid.uuid4().hex}"
        future = self._client.submit(dask_worker.serve, *arguments, key=key, pure=False, **placement)
        self._futures.add(future)
        try:
            return future.result()
        finally:
            self._futures.discard(future)

    def _send(self, worker: str, folder: Path, files: list[Path]) -> None:
        def call(function: Any, *arguments: Any) -> Any:
            return self._client.run(function, folder.name, *arguments, workers=[worker])[worker]

        with self._sending[worker, folder]:
            if call(dask_worker.has_copy):  # another task asked first
                return
            log.info("Sending the data to the Dask worker %s", worker)
            for path in files:
                with path.open("rb") as file:
                    for start in range(0, max(path.stat().st_size, 1), _PIECE_BYTES):
                        call(dask_worker.receive, path.name, start, file.read(_PIECE_BYTES))
            call(dask_worker.finish_copy, [path.name for path in files])


def _own_cluster(workers: int) -> LocalCluster:
    """Dask's defaults would serve a dashboard on all interfaces."""
    return LocalCluster(
        n_workers=1,
        threads_per_worker=workers,
        processes=True,
        host=_LOOPBACK,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
        silence_logs=logging.CRITICAL,
    )


def _gone(error: BaseException) -> RunError:
    return RunError(f"The Dask scheduler is gone ({type(error).__name__}). {_RESUME}")
