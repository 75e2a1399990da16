"""Unmap the data cache's memory-mapped files, so that a temporary cache can be deleted.

Windows refuses to delete or replace a mapped file, and other systems keep its disk space until it is
unmapped. A file stays mapped while any array refers to it, including one that a memoised function remembers.
"""

import functools
import gc
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar, cast

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_cache_clearers: list[Callable[[], None]] = []  # one for each function that `clearable_cache` has decorated


def clearable_cache(maxsize: int) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Return a decorator like `functools.lru_cache(maxsize)`, whose cache `temporary_cache` can clear.

    Use it for any function whose arguments or result may refer to memory-mapped rows.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        cached = functools.lru_cache(maxsize)(function)
        _cache_clearers.append(cached.cache_clear)
        return cast("Callable[Arguments, Result]", cached)

    return decorate


@contextmanager
def temporary_cache() -> Iterator[str]:
    """Yield the path of a temporary folder for encoded data, which is unmapped and deleted afterwards."""
    # If the block raises, the traceback may keep rows mapped. A failure to delete must not hide that error.
    with tempfile.TemporaryDirectory(prefix="autoctr-", ignore_cleanup_errors=True) as folder:
        try:
            yield folder
        finally:
            for clear in _cache_clearers:
                clear()
            gc.collect()  # reference cycles keep rows mapped too
