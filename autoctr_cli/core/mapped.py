"""Let go of the data cache's memory-mapped files, so that they can be deleted.

Windows refuses to delete or replace a mapped file. Other systems keep its disk space until it is unmapped.
"""

import functools
import gc
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar, cast

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_clearers: list[Callable[[], None]] = []


def cache_of_rows(maxsize: int) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Like `functools.lru_cache`, for a function whose arguments or result may hold mapped rows."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        cached = functools.lru_cache(maxsize)(function)
        _clearers.append(cached.cache_clear)
        return cast("Callable[Arguments, Result]", cached)

    return decorate


@contextmanager
def temporary_cache() -> Iterator[str]:
    """Yield a folder for encoded data, which is unmapped and deleted after the block."""
    # After a failure, its traceback still holds the rows. The failure matters more than the folder.
    with tempfile.TemporaryDirectory(prefix="autoctr-", ignore_cleanup_errors=True) as folder:
        try:
            yield folder
        finally:
            for clear in _clearers:
                clear()
            gc.collect()  # rows are also held by reference cycles
