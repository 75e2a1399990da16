"""Strings as Unix times, in ONNX's operators: ISO 8601, and the numbers that `times.seconds` reads."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core import zones
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.time_numbers import DIGITS_ONLY, SPREADSHEET_EPOCH
from autoctr_cli.serving.export.raw.nodes import Value
from autoctr_cli.serving.export.raw.text import NUMBER, as_number, is_missing, parts

_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:[0-5]\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?"
_ZONED = r".*[T ].*(Z|[+-]\d\d(:?\d\d)?)"
_IN_UTC = r".*(Z|[+-]00(:?00)?)"
_FIRST_YEAR = 1900
_MONTHS = (
    np.arange(f"{_FIRST_YEAR}-01", "2200-02", dtype="datetime64[M]").astype("datetime64[D]").astype(float)
)
_DAY = 86400.0
_QUARTER_HOUR = 900.0


def seconds(
    key: Value, column: str, dialect: Dialect, plain_numbers: bool, lenient: bool = False
) -> tuple[Value, Value]:
    """NaN where there is none, and whether that is because the cell is missing.

    Other spellings make the row unreadable, but in a `lenient` column a text without a digit is no time.
    """
    is_number, is_iso = key.matches(NUMBER), key.matches(_ISO)
    number = as_number(is_number.choose(key, "0"))
    unit = (number > 1e17).choose(1e9, (number > 1e14).choose(1e6, (number > 1e11).choose(1e3, 1.0)))
    is_unix = (number >= 1e8) & (number < 1e20)
    counted = is_unix.choose(number / unit, number if plain_numbers else math.nan)
    is_zoned = is_iso & key.matches(_ZONED)
    is_clock = is_iso & ~is_zoned
    if not plain_numbers:
        clocks = _dates(number, fold(column) in map(fold, dialect.short_years))
        counted = clocks.is_nan().choose(counted, clocks)
        is_unix &= clocks.is_nan()
        is_clock |= ~clocks.is_nan()
    found = is_number.choose(counted, is_iso.choose(_iso(is_iso.choose(key, "1970-01-01")), math.nan))
    if refused := times.refused_forms(dialect, column):
        at_midnight = (found / _DAY).floor().equals(found / _DAY)
        in_utc = key.matches(_IN_UTC)
        forms = {
            times.Form.DATE: is_clock & at_midnight,
            times.Form.CLOCK: is_clock & ~at_midnight,
            times.Form.UTC: is_unix | (is_zoned & in_utc),
            times.Form.OFFSET: is_zoned & ~in_utc,
        }
        key.graph.unreadable += [forms[form] for form in refused]
    if dialect.timezone:
        zone = times.home_zone(dialect)
        found = is_clock.choose(_shifted(found, lambda clocks: zones.to_instants(clocks, zone)), found)
    missing = is_missing(key, "nat")
    no_time = found.is_nan() & ~missing
    key.graph.unreadable.append(no_time & key.matches(r"(?s).*\d.*") if lenient else no_time)
    return found, missing


def clock_readings(instants: Value, dialect: Dialect) -> Value:
    """Return what the clock in `dataset.timezone` shows at each instant."""
    zone = times.home_zone(dialect)
    return _shifted(instants, lambda moments: zones.to_clock(moments, zone)) if dialect.timezone else instants


def _shifted(seconds: Value, convert: Callable[[np.ndarray], np.ndarray]) -> Value:
    """Apply a zone's conversion, by a table of the times at which its shift changes."""
    days = np.arange(_MONTHS[0], _MONTHS[-1]) * _DAY
    changing_days = days[:-1][np.diff(convert(days) - days) != 0]
    quarters = changing_days[:, None] + np.arange(0, _DAY + 1, _QUARTER_HOUR)
    probes = np.unique(np.append(quarters, days[0]))
    shifts = convert(probes) - probes
    changes = np.append(True, np.diff(shifts) != 0)
    passed = (seconds.as_column() >= probes[changes]).cast(np.int64).then("ReduceSum", [1], keepdims=0)
    return seconds + passed.among(np.append(shifts[0], shifts[changes]))


def _dates(number: Value, short_years: bool) -> Value:
    """Read a spreadsheet's serial numbers, and dates in digits such as 20240331. Other numbers give NaN."""
    serial = (number > float(SPREADSHEET_EPOCH)) & (number < 80_000.0)
    counted = serial.choose(((number - float(SPREADSHEET_EPOCH)) * _DAY).round(), math.nan)
    digits = number.graph.constant(0.0)
    for length in DIGITS_ONLY:
        alike = (number >= 19 * 10.0 ** (length - 2)) & (number < 21 * 10.0 ** (length - 2))
        digits = (alike & number.floor().equals(number)).choose(number * 10.0 ** (14 - length), digits)
    short = ((number >= 1e7) & (number < 1e8)).choose((number.floor() + 2e9) * 1e4, 0.0)
    for each in [digits, *[short] * short_years]:
        heads = [(each / 10.0**n).floor() for n in range(10, -1, -2)]
        written = _civil(heads[0], *(low - high * 100.0 for high, low in itertools.pairwise(heads)))
        counted = written.is_nan().choose(counted, written)
    return counted


def _iso(text: Value) -> Value:
    before, after = parts(parts(text, "Z", 1)[0], "T", 2)
    date, clock = parts(before.followed_by(" ").followed_by(after), " ", 2)
    clock, east = parts(clock, "+", 2)
    clock, west = parts(clock, "-", 2)
    hours, minutes = _numbers(east.followed_by(west), ":", 2)
    hundreds = east.followed_by(west).matches(r"\d{4}").choose((hours / 100.0).floor(), 0.0)
    offset = east.followed_by(west).matches(r"\d{4}").choose(hours - hundreds * 40.0, hours * 60.0 + minutes)
    return _civil(*_numbers(date, "-", 3), *_numbers(clock, ":", 3)) - offset * west.equals("").choose(
        60.0, -60.0
    )


def _numbers(text: Value, separator: str, count: int) -> list[Value]:
    """Return the first parts as numbers, with 0 for an absent one. Only a third may have a fraction."""
    filled = [text.graph.add("StringConcat", "0", part) for part in parts(text, separator, count)]
    return [part.cast(np.float64) for part in filled[:2]] + [as_number(part) for part in filled[2:]]


def _civil(year: Value, month: Value, day: Value, hour: Value, minute: Value, second: Value) -> Value:
    """NaN where the calendar or the clock has no such time."""
    months = (year - float(_FIRST_YEAR)) * 12.0 + month - 1.0
    real = (months >= 0.0) & (months < len(_MONTHS) - 1.0) & (month >= 1.0) & (month <= 12.0)
    place = real.choose(months, 0.0).cast(np.int64)
    days = place.among(_MONTHS) + day - 1.0
    real &= (
        (day >= 1.0) & (days < (place + 1).among(_MONTHS)) & (hour < 24.0) & (minute < 60.0) & (second < 62.0)
    )
    return real.choose(days * _DAY + hour * 3600.0 + minute * 60.0 + second, math.nan)
