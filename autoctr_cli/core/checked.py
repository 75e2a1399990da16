"""Checked conversion between plain data and the frozen dataclasses used everywhere else."""

import functools
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from autoctr_cli.core.errors import UserError, suggest

T = TypeVar("T")

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Checked:
    """Base of the dataclasses that are read from outside: an unknown key is an error."""

    __pydantic_config__ = ConfigDict(extra="forbid")


@functools.cache
def _adapter(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


def parse(cls: type[T], data: Any, source: str) -> T:
    """Build `cls` from plain data, or raise a `UserError` that names `source` and the bad key."""
    try:
        return _adapter(cls).validate_python(data)  # type: ignore[arg-type]
    except ValidationError as error:
        problem = error.errors()[0]
        # A union adds the name of its member to the location, which is no part of the key.
        key = ".".join(str(p) for p in problem["loc"] if str(p).isidentifier() or isinstance(p, int))
        value = "" if problem["type"] == "missing" else f" (got {str(problem['input'])[:80]!r})"
        message = {
            "tuple_type": "Input should be a list, as in [a,b]",
            "dataclass_type": "Input should be a group of keys, each set as GROUP.KEY=VALUE",
        }.get(problem["type"], problem["msg"])
        raise UserError(f"{source}: {key and f'{key}: '}{message}{value}.") from None


def plain(value: Any) -> Any:
    """A dataclass as the dicts, lists and scalars that JSON and YAML hold."""
    cls: Any = type(value)
    return _adapter(cls).dump_python(value, mode="json")


def flat_items(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts under dotted keys."""
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from flat_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def find_class(kind: str, built_in: Mapping[str, str], base: Any, key: str) -> Any:
    """The subclass of `base` that `kind` names: a built-in name, or `package.module:Class`."""
    if kind not in built_in and ":" not in kind:
        raise UserError(f"{key}: {kind!r} is unknown. {suggest(kind, built_in)}")
    try:
        found = pkgutil.resolve_name(built_in.get(kind, kind))
    except (ImportError, AttributeError, ValueError) as error:
        cure = "Install its module, or put its folder on PYTHONPATH."
        raise UserError(f"{key}: cannot import {kind!r}: {error}. {cure}") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{key}: {kind!r} is not a {base.__name__}.")
    return found
