"""The driver's side of a Dask cluster: its own on loopback, or the user's."""

import concurrent.futures
import contextlib
import functools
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
from autoctr_cli.executors.interrupts import starting_processes
from autoctr_cli.executors.placement import Place, Placement
from autoctr_cli.executors.serialisation import SerialisedTask, UnusableWorker, pack

log = logging.getLogger(__name__)

_PIECE_BYTES = 16 << 20
_FAILED_DELIVERIES = 3  # of data for one task, since a worker may leave while it gets them
_LOST_WORKERS = 3  # that one task survives
_COUNT_SECONDS, _NOTICE_SECONDS, _RETRY_SECONDS = 1.0, 60.0, 0.2
_LOOPBACK = "127.0.0.1"
_RESUME = "Finished trials are kept: a fit, a search or a study goes on with resume=DIR."
_WORKERS_LOST = Failure("several Dask workers died or left while they ran it")


@dataclass(eq=False)
class DaskExecutor(Executor):
    """An executor on a Dask cluster, which repeats a task whose worker has gone."""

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
        places = max(1, self._connected().places())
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
        connection, running = self._connected(), len(self._running)
        places = connection.places()  # notices a cluster that is empty or gone
        if self.address:
            wanted = self.most or places + 1
            connection.ask_for(wanted if running >= places and wanted > places else 0, min(running, places))
        ended, _ = concurrent.futures.wait(self._running, timeout, concurrent.futures.FIRST_COMPLETED)
        return [(self._running.pop(future), future.result()) for future in ended]

    def close(self) -> None:
        connection, self._connection, self._running = self._connection, None, {}
        if connection:
            connection.close()

    def _connected(self) -> "_Connection":
        if not self._connection:
            places = self.places if self.address else int  # an own cluster has a thread for each task
            self._connection = _Connection(Placement(places), self.send_data)
            try:
                self._connection.open(self.address, self.most or 1)
            except BaseException:
                self.close()
                raise
        return self._connection


class _Connection:
    """One connection, with the tasks that were started through it."""

    def __init__(self, placement: Placement, send_data: bool) -> None:
        self._stack, self._owner, self._send_data = contextlib.ExitStack(), uuid.uuid4().hex, send_data
        self._sending: dict[tuple[str, Path], threading.Lock] = defaultdict(threading.Lock)
        self._placement, self._next_count, self._next_notice = placement, 0.0, 0.0
        self._futures: set[Any] = set()
        self._demand: list[Any] = []

    def open(self, address: str | None, workers: int) -> None:
        # A student's task holds its teachers' weights, which is no mistake.
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
        try:
            with starting_processes():
                target = address or self._stack.enter_context(_own_cluster(workers))
            self._client = self._stack.enter_context(Client(target, set_as_default=False))
        except Exception as error:
            raise UserError(
                f"executor.address: no Dask scheduler answers at {address or _LOOPBACK} ({error}). "
                "Give the address that `dask scheduler` prints, as in tcp://host:8786."
            ) from None

    def places(self) -> int:
        if (now := time.monotonic()) >= self._next_count:
            self._count()
            self._next_count = now + _COUNT_SECONDS
            if not self._placement and now >= self._next_notice:
                log.warning("The Dask cluster has no worker. Waiting for one to join.")
                self._next_notice = now + _NOTICE_SECONDS
        return len(self._placement)

    def ask_for(self, places: int, running: int) -> None:
        """An adaptive cluster grows by the tasks that wait. These ask for a resource that no worker has.

        They share the prefix of the real tasks' keys, by which Dask expects them to take as long.
        """
        count = max(0, self._placement.threads_for(places) - running)
        del self._demand[count:]
        try:
            for _ in range(count - len(self._demand)):
                self._demand.append(self._client.submit(int, key=_key(), resources={"autoctr-demand": 1}))
        except Exception as error:
            raise _gone(error) from None

    def run(self, serialised: SerialisedTask) -> Any:
        """A worker that lacks the task's data says so, is sent it, and gets the task again."""
        worker, lost, problems = None, 0, list[Exception]()
        while len(problems) < _FAILED_DELIVERIES:
            place = self._placement.take(worker)
            try:
                answer = self._answer(serialised, place)
                if not isinstance(answer, dask_worker.MissingData | dask_worker.Misplaced):
                    return answer if isinstance(answer, Failure) else pickle.loads(answer)
                worker = answer.worker
                if isinstance(answer, dask_worker.Misplaced):
                    time.sleep(_RETRY_SECONDS)
                    self._count()
                    if (lost := lost + (place.worker not in self._placement)) > _LOST_WORKERS:
                        return _WORKERS_LOST
                    continue
                try:
                    for folder in answer.folders:
                        self._send(worker, folder, serialised.files[folder])
                except Exception as error:
                    worker, problems = None, [*problems, error]
            finally:
                self._placement.release(place)
        return Failure(f"the data could not be sent to a Dask worker: {problems[-1]}")

    def close(self) -> None:
        self._placement.close()
        with self._stack, contextlib.suppress(Exception):  # the scheduler may be gone already
            self._client.cancel([*self._futures, *self._demand])
            self._client.run(dask_worker.stop, self._owner, on_error="ignore")

    def _count(self) -> None:
        try:
            self._placement.update(self._client.nthreads())
        except Exception as error:
            raise _gone(error) from None

    def _answer(self, serialised: SerialisedTask, place: Place) -> Any:
        folders = [str(folder) for folder in serialised.files]
        # Dask would take a tuple among the arguments apart.
        serve = functools.partial(dask_worker.serve, send_data=self._send_data, place=place)
        arguments, future = (__version__, self._owner, serialised.content, folders), None
        try:
            where = {"workers": place.worker, "allow_other_workers": True}  # or it would wait for a dead one
            future = self._client.submit(serve, *arguments, key=_key(), pure=False, **where)
            self._futures.add(future)
            answer = future.result()
        except KilledWorker:
            return _WORKERS_LOST
        except (concurrent.futures.CancelledError, OSError) as error:
            raise _gone(error) from None
        except Exception as error:
            raise UserError(
                f"The Dask cluster cannot run autoctr: {type(error).__name__}: {error}. "
                f"Install autoctr {__version__} for its scheduler and every worker."
            ) from None
        finally:
            self._futures.discard(future)
        if isinstance(answer, UnusableWorker):
            raise UserError(f"The Dask worker {answer.reason}\nMend or remove it. {_RESUME}")
        return answer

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


def _key() -> str:
    return f"autoctr-{uuid.uuid4().hex}"


def _gone(error: BaseException) -> RunError:
    return RunError(f"The Dask scheduler is gone ({type(error).__name__}). {_RESUME}")
