"""Which Dask worker runs a task. Dask would give a worker one for each thread, however many a task uses."""

import itertools
import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import NamedTuple

from distributed.comm import get_address_host


class Place(NamedTuple):
    """Room for one task."""

    number: int  # among those of its machine, which decides its GPU
    worker: str


class Placement:
    """The places of a cluster, and which of them are taken. Threads may share it."""

    def __init__(self, places: Callable[[int], int]) -> None:
        self._places, self._changed, self._closed = places, threading.Condition(), False
        self._numbers: dict[str, range] = {}
        self._threads: dict[str, int] = {}
        self._taken: set[Place] = set()

    def __len__(self) -> int:
        return sum(map(len, self._numbers.values()))

    def __contains__(self, worker: str) -> bool:
        return worker in self._numbers

    def update(self, threads: Mapping[str, int]) -> None:
        """A worker's numbers are consecutive, so they go round whichever GPUs it sees."""
        with self._changed:
            numbers = {worker: own for worker, own in self._numbers.items() if worker in threads}
            for worker in sorted(threads.keys() - numbers.keys()):
                host, size = get_address_host(worker), self._places(threads[worker])
                used = {n for other, own in numbers.items() if get_address_host(other) == host for n in own}
                runs = (range(first, first + size) for first in itertools.count())
                numbers[worker] = next(run for run in runs if used.isdisjoint(run))
            self._numbers, self._threads = numbers, dict(threads)
            self._changed.notify_all()

    def take(self, preferred: str | None = None) -> Place:
        """Waits for a free place. Low numbers go first, which spreads tasks over machines and GPUs."""
        with self._changed:
            while not self._closed:
                places = {Place(n, worker) for worker, own in self._numbers.items() for n in own}
                if free := places - self._taken:
                    self._taken.add(place := min(free, key=lambda each: (each.worker != preferred, each)))
                    return place
                self._changed.wait()
        raise CancelledError

    def release(self, place: Place) -> None:
        with self._changed:
            self._taken.remove(place)
            self._changed.notify_all()

    def threads_for(self, tasks: int) -> int:
        """How many threads of workers like the present ones have room for so many tasks."""
        with self._changed:
            return math.ceil(tasks * sum(self._threads.values()) / len(self)) if self._threads else tasks

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
