"""What runs on a Dask worker: keep copies of the data, and run each task in a process of its own.

A thread could not be stopped at the deadline, a crash would take the worker with it, and Dask would
count the mapped data against the worker's memory limit.
"""

import contextlib
import functools
import itertools
import multiprocessing
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import get_worker

from autoctr_cli import __version__
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.local import LocalExecutor
from autoctr_cli.executors.placement import Place
from autoctr_cli.executors.serialisation import UnusableWorker, run_serialised

_POLL_SECONDS = 0.2
_IDLE_SECONDS = 300.0  # after which a process gives back its memory, in case its driver was killed

_lock = threading.Lock()
_processes: dict[int, LocalExecutor] = {}  # by number, which decides a process's GPU
_timers: dict[int, threading.Timer] = {}
_busy: set[int] = set()
_stopped: set[str] = set()  # drivers that have ended


@dataclass(frozen=True)
class MissingData:
    """The answer of a worker that has to be sent these cache folders first."""

    worker: str
    folders: list[Path]


@dataclass(frozen=True)
class Misplaced:
    """The answer of a worker that Dask gave another's task. Only the driver knows whether it has room."""

    worker: str


def serve(version: str, owner: str, content: bytes, folders: list[str], send_data: bool, place: Place) -> Any:
    """The packed result, a `Failure`, `UnusableWorker`, `Misplaced` or `MissingData`."""
    worker, places = get_worker(), {}
    if version != __version__:
        return UnusableWorker(f"{worker.address} has autoctr {__version__}, and not {version}.")
    if worker.address != place.worker:
        return Misplaced(worker.address)
    for folder in map(Path, folders):
        # A cache folder's name is the fingerprint of its data, and it appears only once it is whole.
        shared = not send_data and folder.is_dir()
        places[folder] = folder if shared else _copy(worker, folder.name)
    if lacking := [folder for folder, path in places.items() if not path.is_dir()]:
        return MissingData(worker.address, lacking)
    with _lock:
        number = next(n for n in itertools.count(place.number) if n not in _busy)  # drivers may share it
        _busy.add(number)
        process = _processes.setdefault(number, LocalExecutor(1, first=number))
        if timer := _timers.pop(number, None):
            timer.cancel()
        multiprocessing.current_process().daemon = False  # Dask's default forbids child processes
    try:
        process.submit(0, functools.partial(run_serialised, content, places))
        while owner not in _stopped:
            for _, result in process.collect(_POLL_SECONDS):
                unusable = isinstance(result, UnusableWorker)
                return UnusableWorker(f"{worker.address}: {result.reason}") if unusable else result
        return Failure("its run has ended")
    finally:
        with _lock:
            if owner in _stopped:
                process.close()
            _busy.remove(number)
            timer = _timers[number] = threading.Timer(_IDLE_SECONDS, _close_idle, [number])
            timer.daemon = True
            timer.start()


def stop(owner: str) -> None:
    """End a driver's tasks, and give back the memory of idle processes."""
    _stopped.add(owner)
    _close_idle(*_processes)


def _close_idle(*numbers: int) -> None:
    with _lock:
        for number in set(numbers) - _busy:
            _processes[number].close()


def has_copy(name: str, dask_worker: Any) -> bool:
    return _copy(dask_worker, name).is_dir()


def receive(name: str, file: str, start: int, content: bytes, dask_worker: Any) -> None:
    """Two drivers that send the same data at once write the same bytes to the same places."""
    if has_copy(name, dask_worker):
        return
    path = _copy(dask_worker, name).with_suffix(".partial") / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    if path.stat().st_size < start:
        raise OSError("the worker restarted while it got them")
    with path.open("r+b") as target:
        target.seek(start)
        target.write(content)


def finish_copy(name: str, files: list[str], dask_worker: Any) -> None:
    copy = _copy(dask_worker, name)
    if not (copy.is_dir() or all((copy.with_suffix(".partial") / file).exists() for file in files)):
        raise OSError("the worker restarted while it got them")
    with contextlib.suppress(FileNotFoundError):  # another driver finished first
        copy.with_suffix(".partial").rename(copy)


def _copy(worker: Any, name: str) -> Path:
    """Dask removes a worker's local directory when the worker ends."""
    return Path(worker.local_directory, "autoctr", name)
