"""Compile Python loops to machine code with numba, and cache the result on disk.

Importing this module takes about a third of a second, so modules that use it are imported only when needed.
"""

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

# The lock files that this process holds. Compiling a function also compiles the functions that it calls, and
# those must not wait for a lock that their caller has taken.
_held_locks: set[Path] = set()


class _CacheKeyedByInputs(FunctionCache):
    """numba's disk cache, with a key that also covers what a function takes from other files."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher = dispatcher

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        # The argument types count too, because a numba type of ours, such as a vector, defines operators.
        argument_types, _ = numba.core.sigutils.normalize_signature(signature)
        digest = inputs_digest(self._dispatcher, *map(type, argument_types))
        return (*super()._index_key(signature, codegen), digest)


def compiled(function: Callable[..., Any]) -> Any:
    """Decorate a function so that numba compiles it at its first call. Other compiled functions may call it.

    The compiled function releases the GIL, checks no array index, and divides by zero as NumPy does, without
    an exception. Its machine code is cached beside the source file, or else in the user's cache folder. If
    both are read-only, every process compiles it anew.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        dispatcher._cache = _CacheKeyedByInputs(dispatcher)
    except RuntimeError:  # numba has found no folder that it can write to
        return dispatcher
    lock_file = Path(dispatcher.stats.cache_path, "numba.lock")
    compile_without_lock = dispatcher.compile

    def compile_under_lock(signature: Any) -> Any:
        """Let one process compile while the others wait, so that they can then load its result."""
        with contextlib.ExitStack() as stack:
            # numba's own lock always comes first. Threads that took the two in other orders would deadlock.
            stack.enter_context(numba.core.compiler_lock.global_compiler_lock)
            if lock_file not in _held_locks:
                with contextlib.suppress(OSError):  # the lock file may belong to another user
                    stack.enter_context(locking(lock_file))
                _held_locks.add(lock_file)
                stack.callback(_held_locks.remove, lock_file)
            return compile_without_lock(signature)

    dispatcher.compile = compile_under_lock
    return dispatcher


class Kernel:
    """A decorator for a compiled function that Python calls very often, on arrays with any strides.

    It is compiled once for each combination of array dtypes and scalar types, where `compiled` would also
    compile for each memory layout. Nothing else about an argument is checked, so an array must have the same
    number of dimensions in every call. Array indices are not checked either.

    Example::

        @Kernel
        def scale(values, factor):
            for row in range(len(values)):
                values[row] *= factor

        scale(table[:, 0], 2.0)
        halve = scale.bind(table[:, 0], 0.5)
        halve()
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._dispatcher = compiled(function)
        self._entry_points: dict[tuple[Any, ...], Callable[..., Any]] = {}  # by the arguments' types

    def __call__(self, *arguments: Any) -> Any:
        return self._entry_point(arguments)(*arguments)

    def bind(self, *arguments: Any) -> Callable[..., Any]:
        """Return a function that runs the kernel on these arguments without looking up their types again."""
        return functools.partial(self._entry_point(arguments), *arguments)

    def _entry_point(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        """Return the machine code for arguments of these types, which is compiled or loaded on first use."""
        key = tuple([value.dtype if type(value) is np.ndarray else type(value) for value in arguments])
        if key not in self._entry_points:
            self._entry_points[key] = self._dispatcher.compile(tuple(map(_numba_type, arguments)))
        return self._entry_points[key]


def _numba_type(argument: Any) -> Any:
    """Return numba's type for an argument. An array gets the layout "A", which admits any strides."""
    exact_type = numba.typeof(argument)
    return exact_type.copy(layout="A") if isinstance(argument, np.ndarray) else exact_type
