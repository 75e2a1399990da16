"""Put names into the sentences that users read."""

from collections.abc import Sequence


def listed(names: Sequence[str]) -> str:
    """Join names as a sentence lists them.

    >>> listed(["user"]), listed(["user", "item", "time"])
    ('user', 'user, item and time')
    """
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"
