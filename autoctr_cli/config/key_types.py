"""The kinds of value that several `dataset` keys share: text, lists of names, and durations."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(rf"(?P<amount>\d+(?:\.\d+)?) ?(?P<unit>{'|'.join(_SECONDS_PER_UNIT)})")
_MAX_SECONDS = 1e10  # about 300 years, far beyond the span of any log


def _number_as_text(value: Any) -> Any:
    """Turn a number back into text, since YAML reads a column name or a cell such as 4 as a number."""
    return str(value) if isinstance(value, int | float) else value


def _name_as_list(value: Any) -> Any:
    """Accept a single name in place of a list of one."""
    return [value] if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_number_as_text)]
FilledText = Annotated[str, Field(min_length=1), BeforeValidator(_number_as_text)]
Names = Annotated[tuple[Text, ...], BeforeValidator(_name_as_list), Field(min_length=1)]


def duration_seconds(text: str) -> float | None:
    """Return the seconds of a duration with a unit, or None if the text is no such duration.

    >>> duration_seconds("1.5h"), duration_seconds("90")
    (5400.0, None)
    """
    duration = _DURATION.fullmatch(text.strip().lower())
    if not duration:
        return None
    seconds = float(duration["amount"]) * _SECONDS_PER_UNIT[duration["unit"]]
    return seconds if seconds <= _MAX_SECONDS else None
