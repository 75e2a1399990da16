"""Decide which Dask worker runs each task.

Left to itself, Dask gives a worker one task for each of its threads, however many threads or how much of a
GPU a task uses. So the driver divides each worker into *places*, with room for one task each, and submits a
task only once it has reserved a place.
"""

import itertools
import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import NamedTuple

from distributed.comm import get_address_host


class Place(NamedTuple):
    """Room for one task on a Dask worker."""

    number: int  # unique among the places of one machine; it decides the task's GPU
    worker: str  # the worker's address


class Placement:
    """The places of a cluster, and which of them are taken. Several threads may use it at once.

    `places_for_threads` is given a worker's number of threads, and returns how many places it gets.
    `len(placement)` counts all places, and `address in placement` tells whether a worker is in the cluster.

    >>> placement = Placement(lambda threads: threads // 4)
    >>> placement.update({"tcp://127.0.0.1:9000": 8})
    >>> len(placement)
    2
    >>> placement.take()
    Place(number=0, worker='tcp://127.0.0.1:9000')
    """

    def __init__(self, places_for_threads: Callable[[int], int]) -> None:
        self._places_for_threads = places_for_threads
        self._changed = threading.Condition()
        self._closed = False
        self._numbers: dict[str, range] = {}  # the numbers of each worker's places, by its address
        self._threads: dict[str, int] = {}  # each worker's number of threads, by its address
        self._taken: set[Place] = set()

    def __len__(self) -> int:
        return sum(map(len, self._numbers.values()))

    def __contains__(self, worker: str) -> bool:
        return worker in self._numbers

    def update(self, threads: Mapping[str, int]) -> None:
        """Bring the places up to date with `threads`, which maps each present worker to its thread count.

        Workers that were present before keep their places, and those of departed workers are dropped.
        """
        with self._changed:
            numbers = {worker: span for worker, span in self._numbers.items() if worker in threads}
            for worker in sorted(threads.keys() - numbers.keys()):
                count = self._places_for_threads(threads[worker])
                numbers[worker] = _free_numbers(get_address_host(worker), count, numbers)
            self._numbers = numbers
            self._threads = dict(threads)
            self._changed.notify_all()

    def take(self, preferred: str | None = None) -> Place:
        """Wait for a free place, and reserve it until `release`. Raise `CancelledError` once closed.

        A place on the worker `preferred` comes first. Otherwise the lowest number does, which spreads tasks
        over machines and GPUs.
        """
        with self._changed:
            while not self._closed:
                places = {Place(number, worker) for worker, span in self._numbers.items() for number in span}
                if free_places := places - self._taken:
                    chosen = min(free_places, key=lambda place: (place.worker != preferred, place))
                    self._taken.add(chosen)
                    return chosen
                self._changed.wait()
        raise CancelledError

    def release(self, place: Place) -> None:
        """Give back a place that `take` returned."""
        with self._changed:
            self._taken.remove(place)
            self._changed.notify_all()

    def threads_for(self, tasks: int) -> int:
        """Return how many threads give room for so many tasks, if new workers are like the present ones.

        While the cluster is empty, one thread a task is assumed.
        """
        with self._changed:
            if not self._threads:
                return tasks
            return math.ceil(tasks * sum(self._threads.values()) / len(self))

    def close(self) -> None:
        """Make every call of `take`, waiting or future, raise `CancelledError`."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def _free_numbers(host: str, count: int, numbers: Mapping[str, range]) -> range:
    """Return the lowest `count` consecutive place numbers that no worker on `host` has in `numbers`.

    They are consecutive so that a worker's tasks take its GPUs in turn, however many it sees.
    """
    used: set[int] = set()
    for worker, span in numbers.items():
        if get_address_host(worker) == host:
            used.update(span)
    spans = (range(first, first + count) for first in itertools.count())
    return next(span for span in spans if used.isdisjoint(span))
