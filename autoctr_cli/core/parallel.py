"""Helpers for parallel work: a threaded `map` over a stream, and the number of the current worker process."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 8  # each thread holds a chunk of data in memory, and one file parser cannot feed more of them
WORKER_NUMBER = "AUTOCTR_WORKER"  # the environment variable in which a worker process has its number


def worker_number() -> int:
    """Return this process's number among the machine's workers, counted from 0. The driver also gets 0."""
    return int(os.environ.get(WORKER_NUMBER, 0))


def ordered_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Yield `function(item)` for each item in order, computed on up to `threads` threads.

    It reads only one more item ahead than it has threads, so it can work through a stream that would not fit
    in memory. `ThreadPoolExecutor.map` would read all the items first. At most `MAX_THREADS` are used.

    >>> list(ordered_map(str.upper, "abc", threads=2))
    ['A', 'B', 'C']
    """
    threads = min(threads, MAX_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
