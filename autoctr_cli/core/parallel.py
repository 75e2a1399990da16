"""Threads that work through a stream, and a worker process's place among its siblings."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 8  # each holds a chunk, and one parser feeds no more than this
WORKER_NUMBER = "AUTOCTR_WORKER"


def worker_number() -> int:
    """Counts a machine's worker processes from 0."""
    return int(os.environ.get(WORKER_NUMBER, 0))


def ordered_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Like `map`, in bounded memory. `Executor.map` would read all the items first."""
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
