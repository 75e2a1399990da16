"""The errors that end a command with a message instead of a traceback."""

import difflib
from collections.abc import Iterable

_MAX_LISTED_NAMES = 20  # a log may have hundreds of columns, and a message should stay readable


class UserError(Exception):
    """A mistake in the input or the config. Its message says where the mistake is and how to correct it.

    Example::

        raise UserError(f"out: {folder} already holds files. Choose another folder.")
    """


class Conflict(UserError):
    """A request that contradicts an earlier one, such as by reusing its idempotency key for other rows."""


class RunError(Exception):
    """A run cannot go on although its input is sound, for example because its trials keep failing."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name closest to `name`, or lists them if none is close.

    >>> suggest("clik", ["click", "price"])
    "Did you mean 'click'?"
    >>> suggest("label", ["click", "price"])
    'Found: click, price.'
    """
    names = list(known)
    if closest := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {closest[0]!r}?"
    listed = names[:_MAX_LISTED_NAMES]
    if len(names) > _MAX_LISTED_NAMES:
        listed.append("...")
    return f"Found: {', '.join(listed)}."
