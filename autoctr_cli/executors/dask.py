"""The driver's side of a Dask cluster, which is either the user's or a private one on loopback.

Each running task has a thread in the driver. That thread reserves a place on a Dask worker (see `placement`),
submits the task, and sends the worker the training data if it lacks them. `dask_worker` is the other side.
"""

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

_CHUNK_BYTES = 16 << 20  # a file is sent in chunks, so that neither side holds all of it in memory
_MAX_FAILED_TRANSFERS = 3  # of one task's data; a worker may leave while it receives them
_MAX_LOST_WORKERS = 3  # a task fails once it has lost more workers than this
_REFRESH_SECONDS = 1.0  # between requests for the scheduler's list of workers
_WARNING_SECONDS = 60.0  # between warnings that the cluster is empty
_RETRY_SECONDS = 0.2  # before a task that reached the wrong worker is submitted again
_LOOPBACK = "127.0.0.1"
_HOW_TO_RESUME = "Finished trials are kept: a fit, a search or a study goes on with resume=DIR."
_WORKERS_LOST = Failure("several Dask workers died or left while they ran it")


@dataclass(eq=False)
class DaskExecutor(Executor):
    """An executor on a Dask cluster. A task whose worker dies or leaves is run again on another.

    It connects when it is first used, and again after `close`.

    Attributes:
        address: The address of the user's scheduler, or None to start a private cluster on this machine.
        max_tasks: The most tasks to run at once. None means as many as the user's cluster has room for, or
            one on a private cluster.
        send_data: Whether to copy the data even to a worker that can see the driver's cache folder.
        places_for_threads: Given a Dask worker's number of threads, returns how many tasks it should run at
            once. A private cluster ignores it.

    Example::

        with contextlib.closing(DaskExecutor("tcp://scheduler:8786", max_tasks=8)) as executor:
            run_jobs(executor, jobs)
    """

    address: str | None
    max_tasks: int | None
    send_data: bool = False
    places_for_threads: Callable[[int], int] = lambda threads: threads

    def __post_init__(self) -> None:
        self._connection: _Connection | None = None
        self._running: dict[concurrent.futures.Future[Any], int] = {}  # the ticket of each unfinished task

    @property
    def workers(self) -> int:  # type: ignore[override]
        """The number of tasks that can run at once, which changes as Dask workers join and leave.

        It is 1 for an empty cluster, so that one task waits there and the run goes on when a worker joins.
        """
        if not self.address:
            return self.max_tasks or 1
        places = max(1, self._connected().count_places())
        return min(places, self.max_tasks or places)

    def submit(self, ticket: int, task: Task) -> None:
        """Start a thread that sees the task through on the cluster."""
        connection = self._connected()
        serialised = pack(task)
        future = concurrent.futures.Future[Any]()
        self._running[future] = ticket

        def run_on_cluster() -> None:
            try:
                future.set_result(connection.run(serialised))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run_on_cluster, daemon=True).start()

    def collect(self, timeout: float) -> list[tuple[int, Any]]:
        """Return (ticket, result) for tasks that have ended. Wait up to `timeout` seconds for the first.

        A fault of the cluster, as opposed to one of a task, is raised as a `UserError` or a `RunError`.
        """
        connection = self._connected()
        places = connection.count_places()  # this also notices a cluster that is empty or gone
        if self.address:
            self._signal_demand(connection, places)
        ended, _ = concurrent.futures.wait(self._running, timeout, concurrent.futures.FIRST_COMPLETED)
        return [(self._running.pop(future), future.result()) for future in ended]

    def close(self) -> None:
        """Cancel the running tasks and disconnect. A private cluster is shut down."""
        connection = self._connection
        self._connection = None
        self._running = {}
        if connection:
            connection.close()

    def _signal_demand(self, connection: "_Connection", places: int) -> None:
        """Ask an adaptive cluster to grow if all its `places` are busy and more tasks would be allowed."""
        running = len(self._running)
        wanted = self.max_tasks or places + 1
        should_grow = running >= places and wanted > places
        connection.request_places(wanted if should_grow else 0, running=min(running, places))

    def _connected(self) -> "_Connection":
        """Return the connection to the cluster, which is opened first if there is none."""
        if not self._connection:
            # A private cluster is started with exactly one thread for each task.
            places_for_threads = self.places_for_threads if self.address else lambda threads: threads
            self._connection = _Connection(Placement(places_for_threads), self.send_data)
            try:
                self._connection.open(self.address, self.max_tasks or 1)
            except BaseException:
                self.close()
                raise
        return self._connection


class _Connection:
    """One Dask client and the tasks that were started through it. The threads of those tasks share it."""

    def __init__(self, placement: Placement, send_data: bool) -> None:
        self._placement = placement
        self._send_data = send_data
        self._resources = contextlib.ExitStack()  # closes the client and any private cluster
        self._driver_id = uuid.uuid4().hex  # tells our tasks from those of other drivers on the same workers
        # There is a lock for each (worker, cache folder), so that two tasks do not send the same data.
        self._transfer_locks: dict[tuple[str, Path], threading.Lock] = defaultdict(threading.Lock)
        self._next_refresh = 0.0  # on the clock of `time.monotonic()`
        self._next_warning = 0.0
        self._futures: set[Any] = set()  # Dask's futures of the running tasks
        self._placeholders: list[Any] = []  # Dask's futures of the tasks that only signal demand

    def open(self, address: str | None, private_threads: int) -> None:
        """Connect to the scheduler at `address`, or else start a private cluster with so many threads."""
        # Dask warns of large tasks, but a distillation task rightly carries its teachers' weights.
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
        try:
            with starting_processes():
                target = address or self._resources.enter_context(_private_cluster(private_threads))
            self._client = self._resources.enter_context(Client(target, set_as_default=False))
        except Exception as error:
            raise UserError(
                f"executor.address: no Dask scheduler answers at {address or _LOOPBACK} ({error}). "
                "Give the address that `dask scheduler` prints, as in tcp://host:8786."
            ) from None

    def count_places(self) -> int:
        """Return how many tasks the cluster has room for, and warn now and then if it has no worker."""
        now = time.monotonic()
        if now >= self._next_refresh:
            self._refresh_workers()
            self._next_refresh = now + _REFRESH_SECONDS
            if not self._placement and now >= self._next_warning:
                log.warning("The Dask cluster has no worker. Waiting for one to join.")
                self._next_warning = now + _WARNING_SECONDS
        return len(self._placement)

    def request_places(self, places: int, running: int) -> None:
        """Ask an adaptive cluster for room for `places` tasks in all, of which `running` have started.

        Such a cluster grows with the number of waiting tasks, but our real tasks wait in the driver. So
        placeholder tasks are submitted, which never start because they need a resource that no worker has.
        Their keys have the prefix of the real tasks, from which Dask concludes that they take as long.
        A request for 0 places withdraws them.
        """
        count = max(0, self._placement.threads_for(places) - running)
        del self._placeholders[count:]  # Dask cancels a task once its future is dropped
        try:
            for _ in range(count - len(self._placeholders)):
                placeholder = self._client.submit(int, key=_new_task_key(), resources={"autoctr-demand": 1})
                self._placeholders.append(placeholder)
        except Exception as error:
            raise _scheduler_gone(error) from None

    def run(self, serialised: SerialisedTask) -> Any:
        """Run one task on the cluster, wait for it, and return its result or a `Failure`.

        A worker may answer that it lacks the task's data, which are then sent, or that the task was meant for
        another worker. In both cases the task is submitted again, preferably to the worker that answered.
        """
        preferred_worker = None
        lost_workers = 0
        transfer_errors: list[Exception] = []
        while len(transfer_errors) < _MAX_FAILED_TRANSFERS:
            place = self._placement.take(preferred_worker)
            try:
                answer = self._submit_and_wait(serialised, place)
                if isinstance(answer, dask_worker.Misplaced):
                    preferred_worker = answer.worker
                    time.sleep(_RETRY_SECONDS)
                    self._refresh_workers()
                    if place.worker not in self._placement:
                        lost_workers += 1
                    if lost_workers > _MAX_LOST_WORKERS:
                        return _WORKERS_LOST
                elif isinstance(answer, dask_worker.MissingData):
                    preferred_worker = answer.worker
                    try:
                        for folder in answer.folders:
                            self._send_folder(answer.worker, folder, serialised.files[folder])
                    except Exception as error:
                        preferred_worker = None
                        transfer_errors.append(error)
                else:
                    return answer if isinstance(answer, Failure) else pickle.loads(answer)
            finally:
                self._placement.release(place)
        return Failure(f"the data could not be sent to a Dask worker: {transfer_errors[-1]}")

    def close(self) -> None:
        """End this driver's tasks, whether they wait for a place or run, and then close the client."""
        self._placement.close()
        with self._resources, contextlib.suppress(Exception):  # the scheduler may be gone already
            self._client.cancel([*self._futures, *self._placeholders])
            self._client.run(dask_worker.stop, self._driver_id, on_error="ignore")

    def _refresh_workers(self) -> None:
        """Ask the scheduler which workers it has now, and update the placement."""
        try:
            self._placement.update(self._client.nthreads())
        except Exception as error:
            raise _scheduler_gone(error) from None

    def _submit_and_wait(self, serialised: SerialisedTask, place: Place) -> Any:
        """Submit a task once, and return the answer of `dask_worker.serve`.

        The answer `UnusableWorker` is raised as a `UserError`, because it would recur with every task.
        """
        folders = [str(folder) for folder in serialised.files]
        # `place` is a tuple, which Dask would take apart if it were among the task's arguments.
        serve = functools.partial(dask_worker.serve, send_data=self._send_data, place=place)
        future = None
        try:
            future = self._client.submit(
                serve,
                __version__,
                self._driver_id,
                serialised.content,
                folders,
                key=_new_task_key(),
                pure=False,
                workers=place.worker,
                allow_other_workers=True,  # otherwise the task would wait for ever if that worker had died
            )
            self._futures.add(future)
            answer = future.result()
        except KilledWorker:
            return _WORKERS_LOST
        except (concurrent.futures.CancelledError, OSError) as error:
            raise _scheduler_gone(error) from None
        except Exception as error:
            raise UserError(
                f"The Dask cluster cannot run autoctr: {type(error).__name__}: {error}. "
                f"Install autoctr {__version__} for its scheduler and every worker."
            ) from None
        finally:
            self._futures.discard(future)
        if isinstance(answer, UnusableWorker):
            raise UserError(f"The Dask worker {answer.reason}\nMend or remove it. {_HOW_TO_RESUME}")
        return answer

    def _send_folder(self, worker: str, folder: Path, files: list[Path]) -> None:
        """Copy the `files` of a cache folder to the Dask worker at the address `worker`."""

        def call_on_worker(function: Any, *arguments: Any) -> Any:
            return self._client.run(function, folder.name, *arguments, workers=[worker])[worker]

        with self._transfer_locks[worker, folder]:
            if call_on_worker(dask_worker.has_copy):  # another task's thread has sent it meanwhile
                return
            log.info("Sending the data to the Dask worker %s", worker)
            for path in files:
                with path.open("rb") as file:
                    # An empty file still needs one chunk, which creates it.
                    for start in range(0, max(path.stat().st_size, 1), _CHUNK_BYTES):
                        call_on_worker(dask_worker.receive, path.name, start, file.read(_CHUNK_BYTES))
            call_on_worker(dask_worker.finish_copy, [path.name for path in files])


def _private_cluster(threads: int) -> LocalCluster:
    """Start a cluster of one Dask worker with so many threads, which listens on loopback alone.

    Dask's defaults would serve a dashboard on all network interfaces.
    """
    return LocalCluster(
        n_workers=1,
        threads_per_worker=threads,
        processes=True,
        host=_LOOPBACK,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
        silence_logs=logging.CRITICAL,
    )


def _new_task_key() -> str:
    """Return a unique Dask key. Dask learns how long tasks take by the prefix that their keys share."""
    return f"autoctr-{uuid.uuid4().hex}"


def _scheduler_gone(error: BaseException) -> RunError:
    return RunError(f"The Dask scheduler is gone ({type(error).__name__}). {_HOW_TO_RESUME}")
