"""A digest of everything that numba builds into the machine code of a compiled function, or *kernel*.

numba copies the constants and the functions that a kernel uses into its machine code, but its disk cache
notices changes only to the kernel's own file. After an imported constant changed, it would load stale code.
So this digest, which follows the kernel's names into other files, is added to the cache's key. It covers only
what those names lead to, so an unrelated edit in such a file causes no recompilation.
"""

import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.extending import is_jitted

# Names are not followed into these packages. numba's own key has the versions of numba and Python, and numba
# replaces NumPy's functions with its own implementations.
_COMPILER_PACKAGES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_CONSTANT_TYPES = (bool, int, float, complex, str, bytes, slice, np.generic, np.dtype)


def inputs_digest(*roots: Any) -> str:
    """Return a hex digest of these kernels or numba types, and of all constants and functions they use."""
    facts = _describe(roots, visited=set())
    return hashlib.sha256("\n".join(facts).encode()).hexdigest()


def _describe(value: Any, visited: set[Any]) -> Iterator[str]:
    """Yield lines of text that differ whenever `value` would compile differently.

    `visited` collects the functions that have been described, so that a recursive one does not loop for ever.
    """
    if isinstance(value, Enum):
        yield from _describe((type(value), value.value), visited)
    elif isinstance(value, _CONSTANT_TYPES):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items {getattr(value, '_fields', '')}"
        for item in value:
            yield from _describe(item, visited)
    elif isinstance(value, dict):
        yield from _describe(list(value.items()), visited)
    elif isinstance(value, set | frozenset):
        yield from _describe(sorted(value, key=repr), visited)
    elif isinstance(value, CodeType):
        yield value.co_code.hex()
        yield from _describe((value.co_names, value.co_consts), visited)
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif is_jitted(value):
        yield from _describe(value.targetoptions, visited)
        yield from _describe_function(value.py_func, visited)
    else:
        yield from _describe_extension(inspect.unwrap(value), visited)


def _describe_extension(value: Any, visited: set[Any]) -> Iterator[str]:
    """Describe a numba intrinsic, an uncompiled function, a class, or an instance by its class.

    The whole file that defines it counts, because that file may register overloads and operators with numba,
    which no name in the kernel leads to.
    """
    definition = value if hasattr(value, "__name__") else type(value)
    module_name = getattr(definition, "__module__", None) or "builtins"
    yield f"{module_name}.{definition.__name__}"
    if _belongs_to_compiler(module_name):
        return
    yield _source_digest(module_name)
    if isinstance(definition, FunctionType):
        yield from _describe_function(definition, visited)


def _describe_function(function: FunctionType, visited: set[Any]) -> Iterator[str]:
    """Describe a function's bytecode, defaults and closure, and the globals that it uses."""
    yield function.__qualname__
    if function in visited:
        return
    visited.add(function)
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    yield from _describe((function.__code__, function.__defaults__, closure), visited)
    names = sorted(set(_names_in(function.__code__)))
    yield from _describe_named(names, function.__globals__, visited, modules_above=())


def _describe_named(
    names: list[str], namespace: dict[str, Any], visited: set[Any], modules_above: tuple[ModuleType, ...]
) -> Iterator[str]:
    """Describe the values that `names` have in `namespace`.

    Bytecode lists `fields.MISSING` as two separate names, so all of `names` are also looked up in any module
    among those values. `modules_above` are the modules that led here, which are not entered again.
    """
    for name in names:
        if name not in namespace:
            continue
        value = namespace[name]
        yield from _describe(value, visited)
        is_new_module = isinstance(value, ModuleType) and value not in modules_above
        if is_new_module and not _belongs_to_compiler(value.__name__):
            yield from _describe_named(names, vars(value), visited, (*modules_above, value))


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals and attributes that the code and its inner functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _belongs_to_compiler(module_name: str) -> bool:
    return module_name.partition(".")[0] in _COMPILER_PACKAGES


@functools.cache
def _source_digest(module_name: str) -> str:
    """Return the SHA-256 of an imported module's file, or a fixed text if it has none."""
    file_name = getattr(sys.modules.get(module_name), "__file__", None)
    if file_name is None or not Path(file_name).is_file():
        return "no source"
    return hashlib.sha256(Path(file_name).read_bytes()).hexdigest()
