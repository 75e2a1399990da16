"""The errors that end a command with a message instead of a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the input or the config. The message names the place and the cure."""


class Conflict(UserError):
    """The request contradicts an earlier one."""


class RunError(Exception):
    """A run that cannot go on although its input is sound."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or else lists the known ones."""
    names = list(known)
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Found: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
