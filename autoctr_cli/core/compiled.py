"""Loops that numba compiles. Importing this takes a third of a second, so its users are imported late."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache

from autoctr_cli.core.kernel_inputs import inputs_digest
from autoctr_cli.core.locks import locking

_held: set[Path] = set()  # compiling a function compiles those that it calls, under the same lock


class _CacheKeyedByInputs(FunctionCache):
    """numba's cache, with a key that also covers what the kernel takes from other files."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher = dispatcher

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        # A type of our own, such as a vector, brings its operators with it.
        argument_types, _ = numba.core.sigutils.normalize_signature(signature)
        digest = inputs_digest(self._dispatcher, *map(type, argument_types))
        return (*super()._index_key(signature, codegen), digest)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile `function` at its first call.

    The result is cached beside the source or else in the user's cache, and not at all if both are read-only.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        dispatcher._cache = _CacheKeyedByInputs(dispatcher)
    except RuntimeError:
        return dispatcher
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
