"""An executor whose workers are processes on this machine. A worker that dies fails only its own task."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any

from autoctr_cli.core.parallel import WORKER_NUMBER
from autoctr_cli.executors.base import Executor, Failure, Task, attempt
from autoctr_cli.executors.interrupts import starting_processes

_EXIT_SECONDS = 5  # that a worker whose pipe has closed is given to exit, so that we learn its own exit code


class LocalExecutor(Executor):
    """An executor whose workers are child processes, which start when first needed and are then reused.

    Each worker has a number, counted from `first_number`. A task reads it with `core.parallel.worker_number`
    to choose its GPU.

    Example::

        with contextlib.closing(LocalExecutor(workers=2)) as executor:
            executor.submit(1, functools.partial(pow, 2, 10))
            executor.collect(timeout=60.0)  # [(1, 1024)]
    """

    def __init__(self, workers: int, first_number: int = 0) -> None:
        self.workers = workers
        self._first_number = first_number
        self._idle: list[_Worker] = []
        self._busy: dict[int, _Worker] = {}  # by the ticket of the task that it runs

    def submit(self, ticket: int, task: Task) -> None:
        """Send a task to an idle worker, or to a new one if none is idle."""
        self._idle = [worker for worker in self._idle if worker.process.is_alive()]
        with starting_processes():
            worker = self._idle.pop() if self._idle else _Worker(self._free_number())
            self._busy[ticket] = worker  # inside the block, so that `close` finds the worker after a Ctrl-C
        with contextlib.suppress(ConnectionError):  # the worker has just died, which `collect` will report
            worker.pipe.send(task)

    def collect(self, timeout: float) -> list[tuple[int, Any]]:
        """Return (ticket, result) for tasks that have ended. Wait up to `timeout` seconds for the first."""
        ready_pipes = wait([worker.pipe for worker in self._busy.values()], timeout)
        ended = {ticket: worker for ticket, worker in self._busy.items() if worker.pipe in ready_pipes}
        results = []
        for ticket, worker in ended.items():
            try:
                result, must_be_replaced = worker.pipe.recv()
                results.append((ticket, result))
                if must_be_replaced:
                    worker.stop()
                else:
                    self._idle.append(worker)
            except (EOFError, OSError):
                results.append((ticket, Failure(worker.cause_of_death())))
            del self._busy[ticket]
        return results

    def close(self) -> None:
        """Kill all workers, busy or idle. Later tasks start new ones."""
        for worker in [*self._idle, *self._busy.values()]:
            worker.stop()
        self._idle = []
        self._busy = {}

    def _free_number(self) -> int:
        """Return the lowest worker number that no busy worker has."""
        taken = {worker.number for worker in self._busy.values()}
        return next(number for number in itertools.count(self._first_number) if number not in taken)


class _Worker:
    """The driver's handle on one child process, and on the pipe that carries its tasks and their results."""

    def __init__(self, number: int) -> None:
        self.number = number
        # Forking hangs once LightGBM or torch has started threads, so workers are spawned.
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self.process = context.Process(target=_serve, args=(child_pipe, number), daemon=True)
        # A spawned process imports its parent's `__main__`, which would run the user's script again. A worker
        # needs nothing from that script, so it is hidden while the worker starts.
        main_module = sys.modules["__main__"]
        sys.modules["__main__"] = ModuleType("__main__")
        try:
            self.process.start()
        finally:
            sys.modules["__main__"] = main_module
        child_pipe.close()  # otherwise our end would never see the end of file when the worker dies

    def stop(self) -> None:
        """Kill the process, wait for it, and close the pipe."""
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def cause_of_death(self) -> str:
        """Clean up after a process that has died, and return a phrase that says how it ended."""
        self.process.join(_EXIT_SECONDS)
        self.stop()
        exit_code = self.process.exitcode or 0
        if exit_code >= 0:
            return f"the worker exited with status {exit_code}"
        signal_number = -exit_code
        # Windows has no SIGKILL, and Linux has no names for its real-time signals.
        signal_names = {known.value: known.name for known in signal.Signals}
        name = signal_names.get(signal_number, f"signal {signal_number}")
        hint = ", which is what the system sends when memory runs out" if name == "SIGKILL" else ""
        return f"the worker was killed by {name}{hint}"


def _serve(pipe: Connection, number: int) -> None:
    """Run in a worker process: answer each task with (result, whether to replace this worker)."""
    os.environ[WORKER_NUMBER] = str(number)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the driver handles it
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    def receive_and_run() -> Any:
        task = pipe.recv()  # unpickling can fail too, and counts as a failure of the task
        return task()

    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            pipe.poll(None)
            result = attempt(receive_and_run)
            # After a CUDA error, every later use of the GPU in the same process fails too.
            must_be_replaced = isinstance(result, Failure) and _has_used_cuda()
            pipe.send((result, must_be_replaced))
            del result  # an idle worker should not hold on to a trained model


def _has_used_cuda() -> bool:
    """Return whether this process has initialised CUDA, without importing torch to find out."""
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()


def _exit_with_parent() -> None:
    """Wait for the parent process to end, however it does, and then end this worker even in mid-task."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
