"""Read cells as Unix times, however they are typed or written.

An instant is a Unix time. A clock reading is a local time, counted in seconds as if its clock stood in UTC. A
time that states an offset or a zone is an instant. Any other is a reading of the clock in `dataset.timezone`.
Without that setting it counts as written, and is refused wherever it would be compared with a time that has a
zone.
"""

import enum
import re
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime, time, tzinfo
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect, TimeForm
from autoctr_cli.core import zones
from autoctr_cli.data.io import cells, temporal
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import time_text
from autoctr_cli.data.schema.time_numbers import (
    DAY_SECONDS,
    UNREADABLE,
    as_floats,
    clock_seconds,
    have_short_years,
    unix_seconds,
)

NOT_A_TIME = "is not a date or time. Write it as 2024-03-31 or 2024-03-31 14:05:00."
SET_TIMEZONE = "Say in which zone the times without one are, as in dataset.timezone=Europe/Berlin or UTC."

_LACKS_A_ZONE = f"states no time zone, but is compared with times that have one. {SET_TIMEZONE}"
_HAS_A_ZONE = f"has a time zone or is a Unix time, but is compared with times that state none. {SET_TIMEZONE}"
_FORM_SAMPLE = 2000  # the most cells that `form_of` parses
_ISO_PROBE_CELLS = 100
_MAX_UNIX_DIGITS = 19  # those of a time in nanoseconds
# The Unix times that `common_seconds` reads, as (ticks per second, first tick, end). They begin in 2001.
_COMMON_UNIX_RANGES = (
    (1, 10**9, 19 * 10**8),  # from 2030 on, ten digits may also spell a date
    (10**3, 10**12, 10**13),
    (10**6, 10**15, 10**16),
    (10**9, 10**18, 10**19),
)
_COMMON_ISO = re.compile(
    r"(19|20)\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-][01]\d:[0-5]\d)?", re.ASCII
)


class Form(enum.IntEnum):
    """How much a time says about its zone. The forms UTC and OFFSET are instants.

    >>> form_of(pa.array(["2024-03-31 14:05:00"]), Dialect("click"))
    'clock'
    >>> usual_form(Dialect("click", time_forms={"shown": "clock"}), "shown")
    <Form.CLOCK: 2>
    """

    NONE = 0  # it is missing, unreadable, or a number that only gives an order
    DATE = 1  # it has no zone, and no time of day but midnight
    CLOCK = 2  # it has a time of day, and no zone
    UTC = 3  # it is a Unix time, or its zone agrees with UTC
    OFFSET = 4  # its zone is ahead of UTC or behind it


_UNZONED = (Form.DATE, Form.CLOCK)
# For a column's usual form, the forms that cannot be compared with it unless a zone is set.
# Beside times in UTC, a date is a day in UTC, since nothing speaks of another zone.
_INCOMPARABLE = {
    Form.NONE: (),
    Form.DATE: (Form.OFFSET,),
    Form.CLOCK: (Form.UTC, Form.OFFSET),
    Form.UTC: (Form.CLOCK,),
    Form.OFFSET: (Form.CLOCK, Form.DATE),
}


class Times(NamedTuple):
    """A column's times as they are written, before a default zone is applied."""

    seconds: np.ndarray  # [rows]: an instant or a clock reading, NaN for a missing cell, or UNREADABLE
    forms: np.ndarray  # [rows]: the `Form` of each


def seconds(chunk: Chunk, column: str, plain_numbers: bool = False, late: bool = False) -> np.ndarray:
    """Return each cell's Unix time as float64 seconds [rows], NaN for a missing cell, or UNREADABLE.

    Set `plain_numbers` where only the order counts. Any number is then accepted as it is, except that Unix
    times are brought to seconds. Set `late` to read a local time that occurs twice, at the end of summer
    time, as the later of its two instants.

    >>> columns = {"shown": pa.array(["2024-01-01T01:00:00+01:00", "1704067200000", ""])}
    >>> seconds(Chunk("log.csv", np.arange(3), columns, Dialect("click")), "shown").tolist()
    [1704067200.0, 1704067200.0, nan]
    """
    dialect = chunk.dialect
    seconds, forms = _with_exact_forms(_as_written(chunk, column, plain_numbers, late))
    for form in refused_forms(dialect, column):
        chunk.refuse_any(column, forms == form, _LACKS_A_ZONE if form in _UNZONED else _HAS_A_ZONE)
    # The zone of one input does not hold for the columns that come from a stored side table.
    zone_name = None if fold_name(column) in chunk.joined else dialect.input_timezone
    input_zone = zones.find_zone(zone_name) if zone_name else None
    usual = usual_form(dialect, column) if input_zone else Form.NONE
    if input_zone and not dialect.timezone and usual in _UNZONED:
        # The model was trained on local times without a zone, so instants are turned into local times.
        zoned = forms >= Form.UTC
        seconds[zoned] = zones.to_clock(seconds[zoned], input_zone)
    elif input_zone or dialect.timezone:
        # A column of dates names the same days on every clock.
        zone = input_zone if input_zone and usual != Form.DATE else home_zone(dialect)
        unzoned = np.isin(forms, _UNZONED)
        seconds[unzoned] = zones.to_instants(seconds[unzoned], zone, late)
    return seconds


def number_seconds(numbers: np.ndarray, plain_numbers: bool = False) -> np.ndarray:
    """Read numbers as `seconds` does before it applies a zone. A number that is not a time gives NaN."""
    return _read_numbers(numbers, plain_numbers, short_years=False).seconds


def clock_readings(chunk: Chunk, column: str) -> np.ndarray:
    """Return each cell's local time in `dataset.timezone`, in seconds, for hours and weekdays."""
    return zones.to_clock(seconds(chunk, column), home_zone(chunk.dialect))


def home_zone(dialect: Dialect) -> tzinfo:
    """Return the zone of the times that state none, in which hours and weekdays are counted too."""
    return zones.find_zone(dialect.timezone or "UTC") or UTC


def usual_form(dialect: Dialect, column: str) -> Form:
    """Return the form that the column's times had in training."""
    named = (form for name, form in dialect.time_forms.items() if fold_name(name) == fold_name(column))
    return Form[next(named, "none").upper()]


def refused_forms(dialect: Dialect, column: str) -> tuple[Form, ...]:
    """Return the forms that cannot be compared with the column's usual one, for want of a zone."""
    if (
        dialect.timezone
        or dialect.input_timezone
        or fold_name(column) != fold_name(dialect.compared_time or "")
    ):
        return ()
    return _INCOMPARABLE[usual_form(dialect, column)]


def comparing(dialect: Dialect, column: str, form: TimeForm | None) -> Dialect:
    """Return a dialect under which `seconds` refuses times that cannot be compared with `form`."""
    return replace(dialect, time_forms={column: form} if form else {}, compared_time=column)


def form_of(text: pa.Array, dialect: Dialect) -> TimeForm | None:
    """Return the name of the greatest `Form` among sampled keys, or None. Nothing is refused."""
    if len(text) >= _FORM_SAMPLE:
        text = text.take(np.arange(0, len(text), len(text) // _FORM_SAMPLE + 1))
    iso = _read_iso(text)
    parts = _parse_leniently(pc.ascii_lower(text), dialect) if iso is None else [iso]
    greatest = max(_with_exact_forms(part).forms.max(initial=Form.NONE) for part in parts)
    return cast(TimeForm, Form(greatest).name.lower()) if greatest else None


def _parse_leniently(text: pa.Array, dialect: Dialect) -> list[Times]:
    """Parse lower-case cells without refusing any. Return the numbers, and then the times written as text."""
    numeric = _are_numbers(text)
    counted = _read_numbers(
        as_floats(text.filter(numeric)), plain_numbers=False, short_years=have_short_years(text)
    )
    spelt = time_text.parse(text.filter(~numeric), day_first=None)
    offsets = _stated_offsets(spelt, dialect, late=False)
    has_zone = ~np.isnan(offsets) | pc.not_equal(spelt.zone_names, "").to_numpy(False)
    return [counted, Times(spelt.clocks, np.where(has_zone, _zoned_forms(offsets), Form.CLOCK))]


def common_seconds(cell: object, zone: tzinfo = UTC, refused: Collection[Form] = ()) -> float | None:
    """Return what `seconds` gives for one Unix time or one time in ISO 8601, without the cost of Arrow.

    Each request to a server has a time that no cache has met, and Arrow would take longer over it than the
    model does. `zone` is that of a time that states none. The result is None for any other kind of cell, and
    for one whose form is among the `refused`. The caller then falls back on `seconds`.
    """
    if isinstance(cell, datetime):
        cell = cell.isoformat()
    if type(cell) is str:
        if not (len(cell) <= _MAX_UNIX_DIGITS and cell.isascii() and cell.isdecimal()):
            return _common_iso_seconds(cell, zone, refused)
    elif not (type(cell) is float or (type(cell) is int and abs(cell) < 2**63)):
        return None
    if Form.UTC in refused:
        return None
    ticks = float(cell)
    for per_second, first, end in _COMMON_UNIX_RANGES:
        if first <= ticks < end:
            return ticks / per_second
    return None


def _common_iso_seconds(text: str, zone: tzinfo, refused: Collection[Form]) -> float | None:
    if not _COMMON_ISO.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    if refused and _form_of_moment(moment) in refused:
        return None
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


def _form_of_moment(moment: datetime) -> Form:
    if moment.tzinfo:
        return Form.OFFSET if moment.utcoffset() else Form.UTC
    return Form.DATE if moment.time() == time.min else Form.CLOCK


def _with_exact_forms(times: Times) -> Times:
    """Give the form DATE to clock readings at midnight, and the form NONE to cells that are not times."""
    is_time = np.isfinite(times.seconds)
    forms = np.where(is_time, times.forms, Form.NONE.value)
    at_midnight = np.where(is_time, times.seconds, 0) % DAY_SECONDS == 0
    forms[at_midnight & (forms == Form.CLOCK.value)] = Form.DATE
    return Times(times.seconds, forms)


def _are_numbers(text: pa.Array) -> np.ndarray:
    """Return a mask of the cells that are numbers. Plain digits, the usual case, are spared the regex."""
    are_digits = pc.ascii_is_decimal(text).to_numpy(False)
    if are_digits.all():
        return are_digits
    return pc.match_substring_regex(text, f"{cells.NUMBER}|{cells.DECIMAL_COMMA}").to_numpy(False)


def _as_written(chunk: Chunk, column: str, plain_numbers: bool, late: bool) -> Times:
    """Read a column, but leave a time without a zone as a clock reading, with the form CLOCK."""
    typed = chunk.columns[column]
    if pa.types.is_timestamp(typed.type):
        return _read_timestamps(typed)
    text = cells.keys(chunk, column)
    iso = _read_iso(text)
    if iso is not None:
        return iso
    text = pc.ascii_lower(text)
    missing = pc.is_in(text, pa.array(time_text.NO_TIME_WORDS)).to_numpy(False)
    numeric = _are_numbers(text)
    seconds = np.full(len(text), np.nan)
    forms = np.full(len(text), Form.NONE, np.uint8)
    short_years = fold_name(column) in map(fold_name, chunk.dialect.short_years)
    numbers = as_floats(text.filter(numeric))
    seconds[numeric], forms[numeric] = _read_numbers(numbers, plain_numbers, short_years)
    spelt = ~(missing | numeric)
    if spelt.any():
        seconds[spelt], forms[spelt] = _read_spelt(chunk.where(spelt), column, text.filter(spelt), late)
    return Times(np.where(np.isnan(seconds) & ~missing, UNREADABLE, seconds), forms)


def _read_timestamps(typed: pa.Array) -> Times:
    """Read Arrow timestamps, which are instants if their type has a zone, and otherwise clock readings."""
    seconds = temporal.timestamp_seconds(typed)
    if not typed.type.tz:
        return Times(seconds, np.full(len(seconds), Form.CLOCK, np.uint8))
    return Times(seconds, _zoned_forms(zones.offsets_at(seconds, temporal.zone_of(typed.type))))


def _read_iso(text: pa.Array) -> Times | None:
    """Read ISO 8601 with Arrow's fast parser. Return None unless all cells have an offset, or none has."""
    filled = pc.if_else(pc.equal(text, ""), None, text)
    for zone in (None, "UTC"):
        try:
            # A few cells go first, since Arrow fails slowly: it builds a message for every bad cell.
            filled[:_ISO_PROBE_CELLS].cast(pa.timestamp("ns", zone))
            seconds, forms = _read_timestamps(filled.cast(pa.timestamp("ns", zone)))
        except pa.ArrowInvalid:
            continue
        if zone:
            forms[~pc.match_substring_regex(text, r"(Z|[+-]00(:?00)?)$").to_numpy(False)] = Form.OFFSET
        return Times(seconds, forms)
    return None


def _read_numbers(numbers: np.ndarray, plain_numbers: bool, short_years: bool) -> Times:
    """Read numbers as dates in digits, serial numbers or Unix times. `seconds` explains plain ones."""
    unix = unix_seconds(numbers)
    clocks = clock_seconds(numbers, short_years)
    is_unix = np.isnan(clocks)
    if plain_numbers:  # `fmin` takes the Unix time in seconds where there is one, and else the number itself
        return Times(np.fmin(numbers, unix), np.where(is_unix & ~np.isnan(unix), Form.UTC, Form.NONE))
    return Times(np.where(is_unix, unix, clocks), np.where(is_unix, Form.UTC, Form.CLOCK))


def _read_spelt(chunk: Chunk, column: str, text: pa.Array, late: bool) -> Times:
    """Read times written as `text`, which is in lower case, and refuse an ambiguous date or zone."""
    spelt = time_text.parse(text, chunk.dialect.day_first)
    cure = "Add dataset.day_first=true or dataset.day_first=false."
    chunk.refuse_any(column, spelt.ambiguous, f"may have the day or the month first. {cure}")
    offsets = _stated_offsets(spelt, chunk.dialect, late)
    unstated = np.isnan(offsets)
    unknown = unstated & pc.not_equal(spelt.zone_names, "").to_numpy(False) & ~np.isnan(spelt.clocks)
    if unknown.any():
        index = int(unknown.argmax())
        raise chunk.refuse(column, index, _unknown_zone(spelt.zone_names[index].as_py()))
    forms = np.where(unstated, Form.CLOCK, _zoned_forms(offsets))
    return Times(spelt.clocks - np.nan_to_num(offsets), forms)


def _stated_offsets(spelt: time_text.SpeltTimes, dialect: Dialect, late: bool) -> np.ndarray:
    """Return each cell's seconds ahead of UTC, by its offset or its zone's name, or NaN if unknown."""
    offsets = spelt.offsets.copy()
    names = pc.dictionary_encode(spelt.zone_names)
    positions = names.indices.to_numpy()
    for position, name in enumerate(names.dictionary.to_pylist()):
        zone = zones.zone_in_cell(name, dialect.timezone, dialect.zone_names) if name else None
        if zone:
            named = (positions == position) & np.isnan(offsets)
            clocks = spelt.clocks[named]
            offsets[named] = np.round(clocks - zones.to_instants(clocks, zone, late))
    return offsets


def _zoned_forms(offsets: np.ndarray) -> np.ndarray:
    return np.where(offsets == 0, Form.UTC, Form.OFFSET).astype(np.uint8)


def _unknown_zone(name: str) -> str:
    """Return the end of the error message for a cell whose zone is called `name`."""
    if "/" in name:
        return "names a time zone that does not exist. Use a name such as Europe/Paris, or an offset."
    return (
        f"has the zone {name.upper()}, which is unknown or means different zones in different countries. "
        "Write an offset, or train with the zone that uses it in dataset.timezone, or with "
        f"dataset.zone_names.{name.upper()}=Region/City."
    )
