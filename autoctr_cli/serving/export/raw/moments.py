"""Read strings as Unix times, with ONNX's operators.

This covers ISO 8601 and the numbers that `times.seconds` reads, but no spelling such as "3 March 2024".
A *clock reading* is a time that states no zone, counted in seconds from 1970 as if it were in UTC.
An *instant* is a true Unix time. Both are float64 [rows], with NaN where there is none.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core import zones
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.time_numbers import DIGITS_ONLY, SPREADSHEET_EPOCH
from autoctr_cli.serving.export.raw.nodes import Value
from autoctr_cli.serving.export.raw.text import NUMBER, as_number, is_missing, parts

_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:[0-5]\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?"
_ZONED = r".*[T ].*(Z|[+-]\d\d(:?\d\d)?)"
_IN_UTC = r".*(Z|[+-]00(:?00)?)"

# The graph's calendar is a table of the day, counted from 1970, on which each month of 300 years begins.
_FIRST_YEAR = 1900
_MONTH_STARTS = (
    np.arange(f"{_FIRST_YEAR}-01", "2200-02", dtype="datetime64[M]").astype("datetime64[D]").astype(float)
)
_DAY = 86400.0  # in seconds
_QUARTER_HOUR = 900.0  # in seconds. A change of a zone's offset is located to within this.

_LEAST_UNIX_TIME = 1e8  # as seconds, in 1973
_UNIX_TIME_LIMIT = 1e20
# A Unix time above each bound is taken to count milliseconds, microseconds and nanoseconds.
_UNITS_PER_SECOND = {1e11: 1e3, 1e14: 1e6, 1e17: 1e9}
_SPREADSHEET_DAY_LIMIT = 80_000.0  # a spreadsheet's serial number of a day in 2119
_STAMP_DIGITS = 14  # of a time that is written as YYYYMMDDhhmmss


def seconds(
    key: Value, column: str, dialect: Dialect, plain_numbers: bool, lenient: bool = False
) -> tuple[Value, Value]:
    """Read a column's keys [rows] as instants, as `times.seconds` does.

    A key that is neither missing nor a time in a known spelling makes its row unreadable.

    Args:
        plain_numbers: Whether a number is never a date. One that is no Unix time then counts as it is.
        lenient: Whether a text without a digit, such as "never", counts as no time, and not as unreadable.

    Returns:
        The instants, and a mask of the rows whose key stands for a missing value.
    """
    is_number = key.matches(NUMBER)
    is_iso = key.matches(_ISO)
    is_zoned = is_iso & key.matches(_ZONED)
    is_clock = is_iso & ~is_zoned

    number = as_number(is_number.choose(key, "0"))
    is_unix = (number >= _LEAST_UNIX_TIME) & (number < _UNIX_TIME_LIMIT)
    from_number = is_unix.choose(number / _units_per_second(number), number if plain_numbers else math.nan)
    if not plain_numbers:
        dates = _dates_in_numbers(number, fold_name(column) in map(fold_name, dialect.short_years))
        is_no_date = dates.is_nan()
        from_number = is_no_date.choose(from_number, dates)
        is_unix &= is_no_date
        is_clock |= ~is_no_date
    from_iso = is_iso.choose(_read_iso(is_iso.choose(key, "1970-01-01")), math.nan)
    result = is_number.choose(from_number, from_iso)  # It still has clock readings where `is_clock`.

    refused_forms = times.refused_forms(dialect, column)
    if refused_forms:
        is_midnight = (result / _DAY).floor().equals(result / _DAY)
        is_in_utc = key.matches(_IN_UTC)
        has_form = {
            times.Form.DATE: is_clock & is_midnight,
            times.Form.CLOCK: is_clock & ~is_midnight,
            times.Form.UTC: is_unix | (is_zoned & is_in_utc),
            times.Form.OFFSET: is_zoned & ~is_in_utc,
        }
        key.graph.unreadable += [has_form[form] for form in refused_forms]
    if dialect.timezone:
        zone = times.home_zone(dialect)
        result = is_clock.choose(_shifted(result, lambda clocks: zones.to_instants(clocks, zone)), result)

    is_absent = is_missing(key, "nat")
    is_unreadable = result.is_nan() & ~is_absent
    if lenient:
        is_unreadable &= key.matches(r"(?s).*\d.*")
    key.graph.unreadable.append(is_unreadable)
    return result, is_absent


def clock_readings(instants: Value, dialect: Dialect) -> Value:
    """Return what the clock in `dataset.timezone` shows at each instant."""
    zone = times.home_zone(dialect)
    return _shifted(instants, lambda moments: zones.to_clock(moments, zone)) if dialect.timezone else instants


def _shifted(seconds: Value, convert: Callable[[np.ndarray], np.ndarray]) -> Value:
    """Convert between instants and a zone's clock readings, as the NumPy function `convert` does.

    ONNX knows no time zones. So `convert` is sampled here, first by days and then by quarters of an hour, to
    find the times at which its shift changes. The graph counts how many of those each row has passed.
    """
    days = np.arange(_MONTH_STARTS[0], _MONTH_STARTS[-1]) * _DAY
    changing_days = days[:-1][np.diff(convert(days) - days) != 0]
    quarters = changing_days[:, None] + np.arange(0, _DAY + 1, _QUARTER_HOUR)
    samples = np.unique(np.append(quarters, days[0]))
    shifts = convert(samples) - samples
    is_change = np.append(True, np.diff(shifts) != 0)
    has_passed = seconds.as_column() >= samples[is_change]
    changes_passed = has_passed.cast(np.int64).apply("ReduceSum", [1], keepdims=0)
    return seconds + changes_passed.take_from(np.append(shifts[0], shifts[is_change]))


def _units_per_second(unix_time: Value) -> Value:
    """Tell the unit of each Unix time by its size, and return how many of that unit make a second."""
    units = unix_time.graph.constant(1.0)
    for bound, units_above in _UNITS_PER_SECOND.items():
        units = (unix_time > bound).choose(units_above, units)
    return units


def _dates_in_numbers(number: Value, short_years: bool) -> Value:
    """Read a spreadsheet's serial numbers, and dates in digits such as 20240331, as clock readings.

    Other numbers give NaN. If the column has `short_years`, eight digits are first tried as YYMMDDhh.
    """
    is_serial = (number > float(SPREADSHEET_EPOCH)) & (number < _SPREADSHEET_DAY_LIMIT)
    clocks = is_serial.choose(((number - float(SPREADSHEET_EPOCH)) * _DAY).round(), math.nan)
    stamps = [_stamp_of_long_year(number)]
    if short_years:
        stamps.append(_stamp_of_short_year(number))
    for stamp in stamps:
        from_stamp = _read_stamp(stamp)
        clocks = from_stamp.is_nan().choose(clocks, from_stamp)
    return clocks


def _stamp_of_long_year(number: Value) -> Value:
    """Extend dates in digits that begin with 19 or 20 to YYYYMMDDhhmmss. Other numbers give 0."""
    is_whole = number.floor().equals(number)
    stamp = number.graph.constant(0.0)
    for length in DIGITS_ONLY:
        century = 10.0 ** (length - 2)
        has_length = (number >= 19 * century) & (number < 21 * century)
        stamp = (has_length & is_whole).choose(number * 10.0 ** (_STAMP_DIGITS - length), stamp)
    return stamp


def _stamp_of_short_year(number: Value) -> Value:
    """Extend YYMMDDhh to 20YYMMDDhh0000. Numbers that do not have eight digits give 0."""
    has_eight_digits = (number >= 1e7) & (number < 1e8)
    return has_eight_digits.choose((number.floor() + 2e9) * 1e4, 0.0)


def _read_stamp(stamp: Value) -> Value:
    """Read the numbers YYYYMMDDhhmmss as clock readings."""
    prefixes = [(stamp / 10.0**dropped).floor() for dropped in (10, 8, 6, 4, 2, 0)]  # YYYY, YYYYMM, ...
    month_to_second = [longer - shorter * 100.0 for shorter, longer in itertools.pairwise(prefixes)]
    return _from_calendar(prefixes[0], *month_to_second)


def _read_iso(text: Value) -> Value:
    """Read strings that match `_ISO`: as instants if they state an offset, or else as clock readings."""
    without_z = parts(text, "Z", 1)[0]
    before_t, after_t = parts(without_z, "T", 2)
    date, clock = parts(before_t.followed_by(" ").followed_by(after_t), " ", 2)  # T or a space parts them.
    clock, east_offset = parts(clock, "+", 2)
    clock, west_offset = parts(clock, "-", 2)
    offset_minutes = _offset_minutes(east_offset.followed_by(west_offset))  # At least one of them is empty.
    offset_seconds = offset_minutes * west_offset.equals("").choose(60.0, -60.0)
    return _from_calendar(*_numbers(date, "-", 3), *_numbers(clock, ":", 3)) - offset_seconds


def _offset_minutes(offset: Value) -> Value:
    """Read offsets without a sign, such as "05:30", "0530", "05" or "", as minutes."""
    leading, minutes = _numbers(offset, ":", 2)
    is_compact = offset.matches(r"\d{4}")
    compact_hours = is_compact.choose((leading / 100.0).floor(), 0.0)
    # The number 0530 counts 100 for each hour, which is 40 too many.
    return is_compact.choose(leading - compact_hours * 40.0, leading * 60.0 + minutes)


def _numbers(text: Value, separator: str, count: int) -> list[Value]:
    """Return the first `count` parts as float64, with 0 for an absent one. The first two must be whole."""
    filled = [text.graph.add("StringConcat", "0", part) for part in parts(text, separator, count)]
    return [part.cast(np.float64) for part in filled[:2]] + [as_number(part) for part in filled[2:]]


def _from_calendar(year: Value, month: Value, day: Value, hour: Value, minute: Value, second: Value) -> Value:
    """Return the clock reading of a date and a time of day, or NaN if there is none, as on 30 February."""
    months = (year - float(_FIRST_YEAR)) * 12.0 + month - 1.0
    is_month = (months >= 0.0) & (months < len(_MONTH_STARTS) - 1.0) & (month >= 1.0) & (month <= 12.0)
    month_index = is_month.choose(months, 0.0).cast(np.int64)
    days = month_index.take_from(_MONTH_STARTS) + day - 1.0
    is_day = (day >= 1.0) & (days < (month_index + 1).take_from(_MONTH_STARTS))
    is_time = is_day & (hour < 24.0) & (minute < 60.0) & (second < 62.0)  # 60 and 61 are leap seconds.
    return (is_month & is_time).choose(days * _DAY + hour * 3600.0 + minute * 60.0 + second, math.nan)
