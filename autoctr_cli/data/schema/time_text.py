"""Parse times that are written as text into their local time and what they say about their zone.

All text must be in lower case. `times` applies the zones.
"""

import contextlib
import re
from datetime import datetime
from typing import NamedTuple

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.zones import ABBREVIATIONS
from autoctr_cli.data.io.cells import MISSING_WORDS
from autoctr_cli.data.schema.time_numbers import as_floats, calendar_seconds

NO_TIME_WORDS = (*MISSING_WORDS, "nat")  # what stands for a missing time, in lower case

_FIRST_SHORT_YEAR = 70  # a year of two digits is one from 1970 to 2069

# These patterns are for text in lower case.
YEAR_LAST = r"(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)"
_YEAR_FIRST = r"(\d{4})([-/.]?)(\d\d?)\2(\d\d?)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{8}}|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{{4}}|\d\d)"
    rf"|(?:{_DAY}[-/ ]?{_MONTH}|{_MONTH}[-/ ]{_DAY})[-/, ]*(?:\d{{4}}|\d\d)"
)
_TIME_OF_DAY = (
    r"(?P<hour>[01]?\d|2[0-3]):?(?P<minute>[0-5]\d)(?::?(?P<second>[0-6]\d(?:[.,]\d+)?))?\pZ?(?P<half>[ap]m)?"
)
_ABBREVIATION = rf"(?P<abbreviation>{'|'.join(ABBREVIATIONS)}|[a-z]{{1,3}}t)"
# Go and JavaScript write the zone's name after its offset.
_OFFSET = r"(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?(?: [a-z]{3,5}| \([a-z ]+\))?"
_REGION = r"(?: +|\[)(?P<region>[a-z]+(?:/[\w+-]+){1,2})\]?"
# A whole cell: perhaps a weekday, then a date, then perhaps a time of day and a zone.
TIME_PATTERN = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{_DATE})"
    rf"(?:(?:t|:|,? +(?:at )?){_TIME_OF_DAY} ?{_ABBREVIATION}?(?: ?{_OFFSET})?)?(?:{_REGION})?$"
)
_CTIME = rf"^(?:[a-z]+,? +)?({_MONTH}) +(\d\d?) +(\d\d?:[\d:.]+)( [a-z]{{3,4}}| [+-]\d{{4}})? (\d{{4}})$"


class SpeltTimes(NamedTuple):
    """The parsed parts of some times. Each array has the shape [cells]."""

    clocks: np.ndarray  # seconds since 1970 on the cell's own clock; NaN if it is not a time
    offsets: np.ndarray  # the seconds by which that clock is ahead of UTC; NaN if the cell gives no offset
    zone_names: pa.Array  # an abbreviation or a name such as europe/paris; empty if the cell has neither
    ambiguous: np.ndarray  # whether the day or the month may come first


def without_missing(text: pa.Array) -> pa.Array:
    """Return the cells that are neither empty nor a word for a missing time, such as NaT."""
    return text.filter(pc.invert(pc.is_in(pc.ascii_lower(text), pa.array(NO_TIME_WORDS))))


def are_spelt(text: pa.Array) -> pa.Array:
    """Return a mask of the cells that have the shape of a date or a time, whether or not it exists."""
    return pc.match_substring_regex(_year_before_clock(text), TIME_PATTERN)


def parse(text: pa.Array, day_first: bool | None) -> SpeltTimes:
    """Parse each cell. `day_first` gives the order in dates such as 01/02/2024, or is None if it is unknown.

    >>> times = parse(pa.array(["1970-01-02 01:00 +02:00"]), day_first=None)
    >>> times.clocks.tolist(), times.offsets.tolist()
    ([90000.0], [7200.0])
    """
    matches = pc.extract_regex(_year_before_clock(text), TIME_PATTERN)
    groups = zip(matches.type, matches.flatten(), strict=True)
    parts = {field.name: group.fill_null("") for field, group in groups}
    dates = pc.dictionary_encode(parts["date"])  # dates repeat, so each is parsed only once
    midnights, ambiguous = _midnights(dates.dictionary.to_pylist(), day_first)
    positions = dates.indices.to_numpy()

    half = parts["half"].to_numpy(False)  # am, pm or nothing
    hour = as_floats(parts["hour"])
    hour = np.where(half == "", hour, hour % 12 + np.where(half == "pm", 12, 0))
    clocks = midnights[positions] + 3600 * hour + 60 * as_floats(parts["minute"]) + as_floats(parts["second"])

    sign = parts["sign"].to_numpy(False)
    distance = 3600 * as_floats(parts["zone_hour"]) + 60 * as_floats(parts["zone_minute"])
    offsets = np.select([sign == "+", sign == "-"], [distance, -distance], np.nan)
    names = pc.if_else(pc.equal(parts["abbreviation"], ""), parts["region"], parts["abbreviation"])
    return SpeltTimes(clocks, offsets, names, ambiguous[positions])


def _year_before_clock(text: pa.Array) -> pa.Array:
    """Rewrite C's `sun mar 31 14:05:00 2024` in the order that MOMENT expects."""
    return pc.replace_substring_regex(text, _CTIME, r"\1 \2 \5 \3\4")


def _midnights(dates: list[str], day_first: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the seconds since 1970 of each date's midnight, and a mask of the dates with two readings."""
    readings = np.array(list(map(_readings, dates)), np.int64).reshape(-1, 2)
    by_day, by_month = calendar_seconds(readings * 10**6).T  # the six zeros are HHMMSS
    if day_first is None:
        # An impossible reading is NaN, so it is passed over here, and leaves the other one unambiguous.
        return np.fmin(by_day, by_month), np.abs(by_day - by_month) > 0
    midnights = by_day if day_first else by_month
    return midnights, np.zeros(len(dates), bool)


def _readings(text: str) -> tuple[int, int]:
    """Return a date as YYYYMMDD twice: read with the day first, and with the month first. 0 means no date."""
    if match := re.fullmatch(YEAR_LAST, text):
        first, second, year = map(int, match.group(1, 3, 4))
        if len(match[4]) == 2:
            year += 2000 if year < _FIRST_SHORT_YEAR else 1900
        return _as_digits(year, month=second, day=first), _as_digits(year, month=first, day=second)
    if match := re.fullmatch(_YEAR_FIRST, text):
        digits = _as_digits(*map(int, match.group(1, 3, 4)))
        return digits, digits
    with contextlib.suppress(ValueError, OverflowError):
        if re.search("[a-z]", text):  # the month is named
            parsed = dateutil.parser.parse(text, default=datetime.min)
            digits = _as_digits(parsed.year, parsed.month, parsed.day)
            return digits, digits
    return 0, 0


def _as_digits(year: int, month: int, day: int) -> int:
    return year * 10**4 + month * 100 + day
