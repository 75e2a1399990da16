"""Convert between plain data, as JSON and YAML hold it, and the frozen dataclasses that the code works with.

`parse` checks plain data against a dataclass's type annotations and `plain` goes back, both through pydantic.
A dataclass's field names are thus the keys of config files and stored files, so renaming one breaks them.
"""

import functools
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from autoctr_cli.core.errors import UserError, suggest

T = TypeVar("T")

# Types for dataclass fields whose range `parse` checks.
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
# The type of a field that only some files have. `plain` leaves its key out if it is None.
Omitted = Annotated[T | None, Field(exclude_if=lambda value: value is None)]

_MAX_QUOTED_LENGTH = 80  # characters of a bad value that an error message repeats
# pydantic's messages for these kinds of error name Python types. Ours say what to write on the command line.
_CLEARER_MESSAGES = {
    "tuple_type": "Input should be a list, as in [a,b]",
    "dataclass_type": "Input should be a group of keys, each set as GROUP.KEY=VALUE",
}


class Checked:
    """A base class for dataclasses that are read from outside. It makes `parse` refuse unknown keys.

    Only `parse` checks anything. Calling the dataclass's constructor does not.

    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Budget(Checked):
    ...     trials: Count = 10
    >>> plain(parse(Budget, {"trials": 3}, "budget"))
    {'trials': 3}
    >>> parse(Budget, {"trails": 3}, "budget")
    Traceback (most recent call last):
    autoctr_cli.core.errors.UserError: budget: trails: Unexpected keyword argument (got '3').
    """

    __pydantic_config__ = ConfigDict(extra="forbid")


@functools.cache
def _adapter(cls: Any) -> TypeAdapter[Any]:
    """Return pydantic's converter for a type. Building one is slow, so it is cached."""
    return TypeAdapter(cls)


def parse(cls: type[T], data: Any, source: str) -> T:
    """Build an instance of `cls` from plain data, checking every value against its annotation.

    The first bad value raises a `UserError` that names its key. The message begins with `source`, which says
    where the data came from, such as a file's path or a config group.
    """
    try:
        return _adapter(cls).validate_python(data)  # type: ignore[arg-type]
    except ValidationError as error:
        raise UserError(f"{source}: {_explain(error.errors()[0])}.") from None


def _explain(problem: ErrorDetails) -> str:
    """Word one of pydantic's errors as "key: what is wrong (got 'value')"."""
    # In a union, pydantic adds the member type to the location, which is no part of the key.
    key = ".".join(str(part) for part in problem["loc"] if str(part).isidentifier() or isinstance(part, int))
    message = _CLEARER_MESSAGES.get(problem["type"], problem["msg"])
    if problem["type"] != "missing":
        message += f" (got {str(problem['input'])[:_MAX_QUOTED_LENGTH]!r})"
    return f"{key}: {message}" if key else message


def plain(value: Any) -> Any:
    """Return a dataclass as nested dicts, lists and scalars, from which `parse` can rebuild it."""
    cls: Any = type(value)
    return _adapter(cls).dump_python(value, mode="json")


def flat_items(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each leaf of nested dicts. An empty dict counts as a leaf.

    >>> dict(flat_items({"seed": 1, "budget": {"minutes": 5}}))
    {'seed': 1, 'budget.minutes': 5}
    """
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from flat_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def find_class(kind: str, built_in: Mapping[str, str], base: Any, key: str) -> Any:
    """Import and return the class that a config names, or raise a `UserError`.

    Args:
        kind: A name in `built_in`, or the location of a user's class as `package.module:Class`.
        built_in: Maps each built-in name to the location of its class, in the same form.
        base: The class that the result must be a subclass of.
        key: The config key that `kind` came from, for error messages.
    """
    if kind not in built_in and ":" not in kind:
        advice = "A class of your own is written as module:Class."
        raise UserError(f"{key}: {kind!r} is unknown. {suggest(kind, built_in)} {advice}")
    try:
        imported = pkgutil.resolve_name(built_in.get(kind, kind))
    except AttributeError as error:
        raise UserError(f"{key}: cannot import {kind!r}: {error}.") from None
    except (ImportError, ValueError) as error:
        advice = "Install its module, or put its folder on PYTHONPATH."
        raise UserError(f"{key}: cannot import {kind!r}: {error}. {advice}") from None
    if not (isinstance(imported, type) and issubclass(imported, base)):
        raise UserError(f"{key}: {kind!r} is not a {base.__name__}.")
    return imported
