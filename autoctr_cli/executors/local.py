"""Worker processes on this machine. One that dies fails its own task and no other."""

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


class LocalExecutor(Executor):
    """An executor whose workers are child processes, numbered from `first` and started when needed."""

    def __init__(self, workers: int, first: int = 0) -> None:
        self.workers, self._first = workers, first
        self._idle: list[_Worker] = []
        self._busy: dict[int, _Worker] = {}

    def submit(self, ticket: int, task: Task) -> None:
        self._idle = [worker for worker in self._idle if worker.process.is_alive()]
        taken = {worker.number for worker in self._busy.values()}
        free = next(number for number in itertools.count(self._first) if number not in taken)
        with starting_processes():
            worker = self._busy[ticket] = self._idle.pop() if self._idle else _Worker(free)
        with contextlib.suppress(ConnectionError):  # it has just died, which `collect` will find
            worker.pipe.send(task)

    def collect(self, timeout: float) -> list[tuple[int, Any]]:
        ready = wait([worker.pipe for worker in self._busy.values()], timeout)
        results = []
        for ticket, worker in [each for each in self._busy.items() if each[1].pipe in ready]:
            try:
                result, spoilt = worker.pipe.recv()
                results.append((ticket, result))
                if spoilt:
                    worker.stop()
                else:
                    self._idle.append(worker)
            except (EOFError, OSError):
                results.append((ticket, Failure(worker.cause_of_death())))
            del self._busy[ticket]
        return results

    def close(self) -> None:
        for worker in [*self._idle, *self._busy.values()]:
            worker.stop()
        self._idle, self._busy = [], {}


class _Worker:
    """One child process, and the pipe that carries its tasks and their results."""

    def __init__(self, number: int) -> None:
        self.number = number
        # Forking after LightGBM or torch has started threads hangs, so workers are spawned.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, number), daemon=True)
        # A worker would run the user's script again, and needs nothing of it.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            self.process.start()
        finally:
            sys.modules["__main__"] = main
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def cause_of_death(self) -> str:
        self.process.join(5)
        self.stop()
        code = self.process.exitcode or 0
        if code >= 0:
            return f"the worker exited with status {code}"
        # Windows has no SIGKILL, and Linux has no name for its real-time signals.
        names = {known.value: known.name for known in signal.Signals}
        name = names.get(-code, f"signal {-code}")
        hint = ", which is what the system sends when memory runs out" if name == "SIGKILL" else ""
        return f"the worker was killed by {name}{hint}"


def _serve(pipe: Connection, number: int) -> None:
    os.environ[WORKER_NUMBER] = str(number)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the driver handles it
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            pipe.poll(None)
            result = attempt(lambda: pipe.recv()())  # a task can fail while it is unpickled, too
            pipe.send((result, isinstance(result, Failure) and _uses_cuda()))
            del result


def _uses_cuda() -> bool:
    """After a CUDA error, all that the process asks of its GPU fails too."""
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
