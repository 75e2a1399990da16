"""Read durations as seconds, from the text that Python, pandas, polars, NumPy and databases write."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import temporal

_MAX_SECONDS = 9e12  # the microseconds of a longer duration would not fit into an int64
_GLANCE_CELLS = 10  # parsing these first rules out most columns at little cost
_MISSING = "nat"  # what pandas and NumPy write for a missing one, in lower case

# Each unit's length in seconds, and its spellings. Months and years have no fixed length.
_UNITS = {
    "weeks": (604_800, "w|weeks?"),
    "days": (86_400, "d|days?"),
    "hours": (3600, "h|hrs?|hours?"),
    "minutes": (60, "m|mins?|minutes?"),
    "seconds": (1, "s|secs?|seconds?"),
    "milliseconds": (1e-3, "ms|milliseconds?"),
    "microseconds": (1e-6, "us|\u00b5s|microseconds?"),
    "nanoseconds": (1e-9, "ns|nanoseconds?"),
}
_NUMBER = r"\d+(?:\.\d+)?"
_AMOUNTS = "".join(f"(?:(?P<{unit}>-?{_NUMBER}) ?(?:{words}),? ?)?" for unit, (_, words) in _UNITS.items())
_CLOCK = rf"(?P<clock_sign>[+-])?(?P<clock_hours>\d+):(?P<clock_minutes>\d\d):(?P<clock_seconds>{_NUMBER})"
_SPELT = rf"^{_AMOUNTS}(?:{_CLOCK})?$"  # 1 day, 0:01:30 or 0 days 00:01:30 or 1m 30s
_ISO = (
    rf"^(?P<sign>-)?p(?:(?P<weeks>-?{_NUMBER})w)?(?:(?P<days>-?{_NUMBER})d)?"
    rf"(?:t(?:(?P<hours>-?{_NUMBER})h)?(?:(?P<minutes>-?{_NUMBER})m)?(?:(?P<seconds>-?{_NUMBER})s)?)?$"
)
_MAY_BE_A_CODE = r"^p?\d+ ?[wdhms]$"  # 3D, 30s and 5m are more often a format, an age and a length
_MEASURED = r":|^-?p.*t"  # a clock such as 0:01:30, or the time part of ISO 8601


def seconds(text: pa.Array) -> np.ndarray:
    """Return each duration's seconds, to the microsecond, and NaN for any other cell."""
    text = pc.ascii_lower(text.fill_null(""))
    result = np.full(len(text), np.nan)
    has_digits = pc.match_substring_regex(text, r"\d").to_numpy(False)
    for pattern in (_ISO, _SPELT):
        parts = pc.extract_regex(text, pattern)
        matches = parts.is_valid().to_numpy(False) & has_digits
        if matches.any():
            result[matches] = _added_up(parts.filter(matches))
    return result


def with_na_as_key(text: pa.Array) -> pa.Array:
    """Write each duration in one form, such as PT90S, and NaT as nothing. Other cells stay as they are."""
    text = pc.if_else(pc.equal(pc.ascii_lower(text), _MISSING), "", text)
    is_zero = pc.equal(text, "0").to_numpy(False)  # the one bare number that needs no unit
    values = np.where(is_zero, 0, seconds(text)).clip(-_MAX_SECONDS, _MAX_SECONDS)
    microseconds = np.round(np.nan_to_num(values) * 1e6).astype(np.int64)
    typed = pa.array(microseconds, pa.duration("us"), mask=np.isnan(values))
    return pc.coalesce(temporal.as_text(typed), text)


def are_durations(text: pa.Array) -> bool:
    """Return whether all these non-empty cells are durations, and some cannot be a code such as `3D`."""
    if not len(text) or np.isnan(seconds(text[:_GLANCE_CELLS])).any():
        return False
    text = pc.ascii_lower(text.unique())
    codes = pc.match_substring_regex(text, _MAY_BE_A_CODE)
    return bool(codes.false_count and not np.isnan(seconds(text)).any())


def are_measured(text: pa.Array) -> bool:
    """Return whether some duration is written as a program writes one, such as 0:01:30 or PT90S.

    A person's `7 days` may be one choice of a menu, beside `lifetime`, and is then a category.
    """
    return pc.match_substring_regex(text, _MEASURED, ignore_case=True).true_count > 0


def _added_up(parts: pa.StructArray) -> np.ndarray:
    """Sum the regex groups of each duration into seconds.

    A sign holds for its own amount alone, as in Python's `-1 day, 23:59:00`. Only the sign before the P of
    ISO 8601 holds for the whole duration.
    """
    groups = {field.name: group for field, group in zip(parts.type, parts.flatten(), strict=True)}

    def amount(name: str) -> np.ndarray:
        return pc.if_else(pc.equal(groups[name], ""), "0", groups[name]).cast(pa.float64()).to_numpy()

    def sign(name: str) -> np.ndarray:
        return np.where(pc.equal(groups[name], "-").to_numpy(False), -1, 1)

    total = np.sum([amount(unit) * length for unit, (length, _) in _UNITS.items() if unit in groups], axis=0)
    if "sign" in groups:
        total *= sign("sign")
    else:
        clock = 3600 * amount("clock_hours") + 60 * amount("clock_minutes") + amount("clock_seconds")
        total += sign("clock_sign") * clock
    return np.round(total, 6) + 0.0  # adding 0 turns -0 into 0
