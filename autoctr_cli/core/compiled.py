"""Loops that numba compiles. Importing this takes a third of a second, so its users are imported late."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Cached beside the source or else in the user's cache, and not at all if both are read-only."""
    options = {"nogil": True, "error_model": "numpy"} | options
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)
