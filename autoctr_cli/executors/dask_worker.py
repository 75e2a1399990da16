"""The code that runs on a Dask worker. It keeps copies of the data, and runs each task in a child process.

Dask's own threads are unfit for training: a thread cannot be stopped at the deadline, a crash would take the
whole worker with it, and Dask would count the memory-mapped data against the worker's memory limit.

Several drivers may use one worker at once, and they share the state of this module. Dask itself fills the
argument named `dask_worker` of a function that the driver calls through `Client.run`.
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

_POLL_SECONDS = 0.2  # between a running task's checks of whether its driver has stopped
_IDLE_SECONDS = 300.0  # an idle child process then ends and frees its memory, in case its driver was killed

# Child processes are kept between tasks. Each has a number, which decides the GPU that it uses.
_lock = threading.Lock()  # guards the next three
_processes: dict[int, LocalExecutor] = {}
_idle_timers: dict[int, threading.Timer] = {}
_busy_numbers: set[int] = set()
_stopped_drivers: set[str] = set()


@dataclass(frozen=True)
class MissingData:
    """The answer of a worker that must be sent some cache folders before it can run the task."""

    worker: str  # the worker's address
    folders: list[Path]  # as the driver names them


@dataclass(frozen=True)
class Misplaced:
    """The answer of a worker to which Dask gave a task that was meant for another worker.

    It does not run the task, because only the driver knows whether it has room for one.
    """

    worker: str  # the address of the worker that answers


def serve(
    version: str, driver_id: str, content: bytes, folders: list[str], send_data: bool, place: Place
) -> Any:
    """Run one task in a child process of this Dask worker, and wait for it.

    Args:
        version: The driver's version of autoctr, which has to be the same as this worker's.
        driver_id: The driver that the task belongs to. `stop(driver_id)` ends the task.
        content: The pickled task, as `serialisation.pack` wrote it.
        folders: The cache folders that the task reads, as paths on the driver's machine.
        send_data: Whether to read only copies of those folders, even if this worker can see the originals.
        place: The worker and the process number that the driver reserved for the task.

    Returns:
        The pickled result, or else a `Failure`, `UnusableWorker`, `Misplaced` or `MissingData`.
    """
    worker = get_worker()
    if version != __version__:
        return UnusableWorker(f"{worker.address} has autoctr {__version__}, and not {version}.")
    if worker.address != place.worker:
        return Misplaced(worker.address)
    local_folders = {folder: _local_folder(worker, folder, send_data) for folder in map(Path, folders)}
    missing = [folder for folder, local_folder in local_folders.items() if not local_folder.is_dir()]
    if missing:
        return MissingData(worker.address, missing)
    number, process = _reserve_process(place.number)
    try:
        process.submit(0, functools.partial(run_serialised, content, local_folders))
        while driver_id not in _stopped_drivers:
            for _, result in process.collect(_POLL_SECONDS):
                if isinstance(result, UnusableWorker):
                    return UnusableWorker(f"{worker.address}: {result.reason}")
                return result
        return Failure("its run has ended")
    finally:
        _release_process(number, driver_id)


def stop(driver_id: str) -> None:
    """End the tasks of one driver, and end all idle child processes to free their memory."""
    _stopped_drivers.add(driver_id)
    _close_if_idle(*_processes)


def _local_folder(worker: Any, folder: Path, send_data: bool) -> Path:
    """Return where this worker reads the driver's cache `folder`: the folder itself, or the worker's copy."""
    # A cache folder is named after the fingerprint of its data, and appears only once it is complete. So a
    # folder at the same path holds the right data.
    if not send_data and folder.is_dir():
        return folder
    return _path_of_copy(worker, folder.name)


def _reserve_process(lowest_number: int) -> tuple[int, LocalExecutor]:
    """Mark the first free child process from `lowest_number` on as busy. Return its number and its executor.

    The number that the driver reserved may be in use by another driver.
    """
    with _lock:
        number = next(number for number in itertools.count(lowest_number) if number not in _busy_numbers)
        _busy_numbers.add(number)
        process = _processes.setdefault(number, LocalExecutor(1, first_number=number))
        if timer := _idle_timers.pop(number, None):
            timer.cancel()
        # Dask makes its workers daemon processes by default, and those may not have children.
        multiprocessing.current_process().daemon = False
    return number, process


def _release_process(number: int, driver_id: str) -> None:
    """Mark a child process as idle. It ends at once if its driver has stopped, or else if it stays idle."""
    with _lock:
        if driver_id in _stopped_drivers:
            _processes[number].close()
        _busy_numbers.remove(number)
        timer = threading.Timer(_IDLE_SECONDS, _close_if_idle, [number])
        _idle_timers[number] = timer
        timer.daemon = True
        timer.start()


def _close_if_idle(*numbers: int) -> None:
    with _lock:
        for number in set(numbers) - _busy_numbers:
            _processes[number].close()


def has_copy(folder_name: str, dask_worker: Any) -> bool:
    """Return whether this worker has a complete copy of the cache folder with this name."""
    return _path_of_copy(dask_worker, folder_name).is_dir()


def receive(folder_name: str, file_name: str, start: int, content: bytes, dask_worker: Any) -> None:
    """Write one chunk of a file, from byte `start` on, into the unfinished copy of a cache folder.

    Two drivers may send the same folder at once without harm: they write the same bytes at the same offsets.
    """
    if has_copy(folder_name, dask_worker):
        return
    path = _path_of_copy(dask_worker, folder_name).with_suffix(".partial") / file_name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    if path.stat().st_size < start:
        raise OSError("the worker restarted while it got them")
    with path.open("r+b") as target:
        target.seek(start)
        target.write(content)


def finish_copy(folder_name: str, file_names: list[str], dask_worker: Any) -> None:
    """Check that all the files of a cache folder have arrived, and give the copy its final name."""
    copy = _path_of_copy(dask_worker, folder_name)
    draft = copy.with_suffix(".partial")
    if not (copy.is_dir() or all((draft / file_name).exists() for file_name in file_names)):
        raise OSError("the worker restarted while it got them")
    with contextlib.suppress(FileNotFoundError):  # another driver finished first
        draft.rename(copy)


def _path_of_copy(worker: Any, folder_name: str) -> Path:
    """Return where a worker keeps its copy of a cache folder. Dask deletes it when the worker ends."""
    return Path(worker.local_directory, "autoctr", folder_name)
