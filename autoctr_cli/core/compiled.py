"""Loops that numba compiles. Importing this takes a third of a second, so its users are imported late."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from autoctr_cli.core.locks import locking

_held: set[Path] = set()  # compiling a function compiles those that it calls, under the same lock


def compiled(function: Callable[..., Any]) -> Any:
    """Cached beside the source or else in the user's cache, and not at all if both are read-only."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)
    lock, unlocked = Path(dispatcher.stats.cache_path, "numba.lock"), dispatcher.compile

    def compile_in_turn(signature: Any) -> Any:
        """One worker compiles, and the others then read its result."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                numba.core.compiler_lock.global_compiler_lock
            )  # always first, or threads lock up
            if lock not in _held:
                with contextlib.suppress(OSError):  # the lock may be another user's file
                    stack.enter_context(locking(lock))
                _held.add(lock)
                stack.callback(_held.remove, lock)
            return unlocked(signature)

    dispatcher.compile = compile_in_turn
    return dispatcher


class Kernel:
    """A loop over strided arrays, compiled once for each choice of their types. It checks no index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._dispatcher, self._entries = compiled(function), dict[tuple[Any, ...], Callable[..., Any]]()

    def __call__(self, *arguments: Any) -> Any:
        return self._entry(arguments)(*arguments)

    def bind(self, *arguments: Any) -> Callable[..., Any]:
        """A call that is ready, and spends no time on types."""
        return functools.partial(self._entry(arguments), *arguments)

    def _entry(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        key = tuple([each.dtype if type(each) is np.ndarray else type(each) for each in arguments])
        if key not in self._entries:
            self._entries[key] = self._dispatcher.compile(tuple(map(_type, arguments)))
        return self._entries[key]


def _type(argument: Any) -> Any:
    found = numba.typeof(argument)
    return found.copy(layout="A") if isinstance(argument, np.ndarray) else found
