"""Cells as instants, however they are typed or spelt.

A time that states an offset or a zone is read by that. Any other is a reading of the clock in
`dataset.timezone`. Without that key it counts as written, and is refused wherever it would be compared with
a time that has a zone.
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

from autoctr_cli.config.dataset import Dialect, TimeForm
from autoctr_cli.core import zones
from autoctr_cli.data.io import cells, temporal
from autoctr_cli.data.io.layout import fold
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
_FORM_SAMPLE = 2000
_COMMON_ISO = re.compile(
    r"(19|20)\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-][01]\d:[0-5]\d)?", re.ASCII
)


class Form(enum.IntEnum):
    """How much a cell says about its zone."""

    NONE = 0  # it is missing, unreadable, or a number that only gives an order
    DATE = 1  # it has no zone, and no time of day but midnight
    CLOCK = 2  # it has a time of day, and no zone
    UTC = 3  # it is a Unix time, or its zone agrees with UTC
    OFFSET = 4  # its zone is ahead of UTC or behind it


_UNZONED = (Form.DATE, Form.CLOCK)
# Beside times in UTC, a date is a day in UTC, since nothing speaks of another zone.
_INCOMPARABLE = {
    Form.NONE: (),
    Form.DATE: (Form.OFFSET,),
    Form.CLOCK: (Form.UTC, Form.OFFSET),
    Form.UTC: (Form.CLOCK,),
    Form.OFFSET: (Form.CLOCK, Form.DATE),
}


class Times(NamedTuple):
    """A column's times as they are written."""

    seconds: np.ndarray  # an instant or a clock's reading, NaN for a missing cell, or UNREADABLE
    forms: np.ndarray


def seconds(chunk: Chunk, column: str, plain_numbers: bool = False, late: bool = False) -> np.ndarray:
    """Return each cell's Unix time, NaN for a missing cell, or UNREADABLE.

    With `plain_numbers` only the order counts: any number will do, and Unix times come to one unit. With
    `late`, a clock reading that occurs twice at the end of summer time is the later of its two instants.
    """
    dialect = chunk.dialect
    seconds, forms = _refined(_as_written(chunk, column, plain_numbers, late))
    for form in refused_forms(dialect, column):
        chunk.refuse_any(column, forms == form, _LACKS_A_ZONE if form in _UNZONED else _HAS_A_ZONE)
    given = None if fold(column) in chunk.joined else dialect.input_timezone
    input_zone = zones.find_zone(given) if given else None
    usual = usual_form(dialect, column) if input_zone else Form.NONE
    if input_zone and not dialect.timezone and usual in _UNZONED:
        # The model knows nothing but the readings of that zone's clock.
        zoned = forms >= Form.UTC
        seconds[zoned] = zones.to_clock(seconds[zoned], input_zone)
    elif input_zone or dialect.timezone:
        # A column of dates names the same days on every clock.
        zone = input_zone if input_zone and usual != Form.DATE else home_zone(dialect)
        unzoned = np.isin(forms, _UNZONED)
        seconds[unzoned] = zones.to_instants(seconds[unzoned], zone, late)
    return seconds


def number_seconds(numbers: np.ndarray, plain_numbers: bool = False) -> np.ndarray:
    """Read numbers as `seconds` does before it applies a zone. One that is no time gives NaN."""
    return _of_numbers(numbers, plain_numbers, short_years=False).seconds


def clock_readings(chunk: Chunk, column: str) -> np.ndarray:
    """Return `seconds` as the clock in `dataset.timezone` shows them, which gives hours and weekdays."""
    return zones.to_clock(seconds(chunk, column), home_zone(chunk.dialect))


def home_zone(dialect: Dialect) -> tzinfo:
    """Return the zone of the times that state none, in which hours and weekdays are counted too."""
    return zones.find_zone(dialect.timezone or "UTC") or UTC


def usual_form(dialect: Dialect, column: str) -> Form:
    """Return the form that the column's times had in training."""
    named = (form for name, form in dialect.time_forms.items() if fold(name) == fold(column))
    return Form[next(named, "none").upper()]


def refused_forms(dialect: Dialect, column: str) -> tuple[Form, ...]:
    """Return the forms that cannot be compared with the column's usual one, for want of a zone."""
    if dialect.timezone or dialect.input_timezone or fold(column) != fold(dialect.compared_time or ""):
        return ()
    return _INCOMPARABLE[usual_form(dialect, column)]


def comparing(dialect: Dialect, column: str, form: TimeForm | None) -> Dialect:
    """Return a dialect that reads the column for a comparison with times of that form."""
    return replace(dialect, time_forms={column: form} if form else {}, compared_time=column)


def form_of(text: pa.Array, dialect: Dialect) -> TimeForm | None:
    """Return the form that says most about its zone among a sample of keys. Nothing is refused."""
    if len(text) >= _FORM_SAMPLE:
        text = text.take(np.arange(0, len(text), len(text) // _FORM_SAMPLE + 1))
    iso = _of_iso(text)
    parts = _of_any_spelling(pc.ascii_lower(text), dialect) if iso is None else [iso]
    greatest = max(_refined(part).forms.max(initial=Form.NONE) for part in parts)
    return cast(TimeForm, Form(greatest).name.lower()) if greatest else None


def _of_any_spelling(text: pa.Array, dialect: Dialect) -> list[Times]:
    """Return the times that are numbers and those that are spelt out, with their forms."""
    numeric = _are_numbers(text)
    counted = _of_numbers(as_floats(text.filter(numeric)), False, have_short_years(text))
    spelt = time_text.parse(text.filter(~numeric), day_first=None)
    offsets = _stated_offsets(spelt, dialect, late=False)
    has_zone = ~np.isnan(offsets) | pc.not_equal(spelt.zone_names, "").to_numpy(False)
    return [counted, Times(spelt.clocks, np.where(has_zone, _zoned_forms(offsets), Form.CLOCK))]


def common_seconds(cell: object, zone: tzinfo = UTC, refused: Collection[Form] = ()) -> float | None:
    """Return what `seconds` gives for a Unix time or a time in ISO 8601, and None for other cells.

    `zone` is that of a time that states none. Each request has a time that no cache has met, and Arrow would
    take longer over it than a model does.
    """
    if isinstance(cell, datetime):
        cell = cell.isoformat()
    if type(cell) is str and not (len(cell) < 20 and cell.isascii() and cell.isdecimal()):
        try:
            moment = datetime.fromisoformat(cell) if _COMMON_ISO.fullmatch(cell) else None
        except ValueError:
            return None
        if moment is None or (refused and _form_of_moment(moment) in refused):
            return None
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    if Form.UTC not in refused and (type(cell) in (float, str) or (type(cell) is int and abs(cell) < 2**63)):
        for unit in (1, 10**3, 10**6, 10**9):  # from 2030 on, ten digits may spell a date
            if 10**9 * unit <= (number := float(cell)) < (19 * 10**8 if unit == 1 else 10**10 * unit):  # type: ignore[arg-type]
                return number / unit
    return None


def _form_of_moment(moment: datetime) -> Form:
    if moment.tzinfo:
        return Form.OFFSET if moment.utcoffset() else Form.UTC
    return Form.DATE if moment.time() == time.min else Form.CLOCK


def _refined(times: Times) -> Times:
    """Tell the dates from the other clock readings, and give no form to what is no time."""
    is_time = np.isfinite(times.seconds)
    forms = np.where(is_time, times.forms, Form.NONE.value)
    at_midnight = np.where(is_time, times.seconds, 0) % DAY_SECONDS == 0
    forms[at_midnight & (forms == Form.CLOCK.value)] = Form.DATE
    return Times(times.seconds, forms)


def _are_numbers(text: pa.Array) -> np.ndarray:
    if (decimal := pc.ascii_is_decimal(text).to_numpy(False)).all():
        return decimal
    return pc.match_substring_regex(text, f"{cells.NUMBER}|{cells.DECIMAL_COMMA}").to_numpy(False)


def _as_written(chunk: Chunk, column: str, plain_numbers: bool, late: bool) -> Times:
    """Read the cells, but leave a time without a zone as its clock's reading, with the form CLOCK."""
    typed = chunk.columns[column]
    if pa.types.is_timestamp(typed.type):
        return _of_timestamps(typed)
    text = cells.keys(chunk, column)
    if (iso := _of_iso(text)) is not None:
        return iso
    text = pc.ascii_lower(text)
    missing = pc.is_in(text, pa.array(time_text.NO_TIME_WORDS)).to_numpy(False)
    numeric = _are_numbers(text)
    seconds = np.full(len(text), np.nan)
    forms = np.full(len(text), Form.NONE, np.uint8)
    short_years = fold(column) in map(fold, chunk.dialect.short_years)
    numbers = as_floats(text.filter(numeric))
    seconds[numeric], forms[numeric] = _of_numbers(numbers, plain_numbers, short_years)
    if (spelt := ~(missing | numeric)).any():
        seconds[spelt], forms[spelt] = _of_spelt(chunk.where(spelt), column, text.filter(spelt), late)
    return Times(np.where(np.isnan(seconds) & ~missing, UNREADABLE, seconds), forms)


def _of_timestamps(typed: pa.Array) -> Times:
    seconds = temporal.timestamp_seconds(typed)
    if not typed.type.tz:
        return Times(seconds, np.full(len(seconds), Form.CLOCK, np.uint8))
    return Times(seconds, _zoned_forms(zones.offsets_at(seconds, temporal.zone_of(typed.type))))


def _of_iso(text: pa.Array) -> Times | None:
    """Most logs hold ISO 8601, which Arrow reads far faster if all cells have an offset or none has."""
    filled = pc.if_else(pc.equal(text, ""), None, text)
    for zone in (None, "UTC"):
        try:
            filled[:100].cast(pa.timestamp("ns", zone))  # it fails slowly, with a message for every cell
            seconds, forms = _of_timestamps(filled.cast(pa.timestamp("ns", zone)))
        except pa.ArrowInvalid:
            continue
        if zone:
            forms[~pc.match_substring_regex(text, r"(Z|[+-]00(:?00)?)$").to_numpy(False)] = Form.OFFSET
        return Times(seconds, forms)
    return None


def _of_numbers(numbers: np.ndarray, plain_numbers: bool, short_years: bool) -> Times:
    unix = unix_seconds(numbers)
    clocks = clock_seconds(numbers, short_years)
    is_unix = np.isnan(clocks)
    if plain_numbers:
        return Times(np.fmin(numbers, unix), np.where(is_unix & ~np.isnan(unix), Form.UTC, Form.NONE))
    return Times(np.where(is_unix, unix, clocks), np.where(is_unix, Form.UTC, Form.CLOCK))


def _of_spelt(chunk: Chunk, column: str, text: pa.Array, late: bool) -> Times:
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
    """Return each cell's offset, from its zone's name if it gives none. An unknown zone leaves NaN."""
    offsets = spelt.offsets.copy()
    names = pc.dictionary_encode(spelt.zone_names)
    positions = names.indices.to_numpy()
    for position, name in enumerate(names.dictionary.to_pylist()):
        if name and (zone := zones.zone_in_cell(name, dialect.timezone, dialect.zone_names)):
            named = (positions == position) & np.isnan(offsets)
            clocks = spelt.clocks[named]
            offsets[named] = np.round(clocks - zones.to_instants(clocks, zone, late))
    return offsets


def _zoned_forms(offsets: np.ndarray) -> np.ndarray:
    return np.where(offsets == 0, Form.UTC, Form.OFFSET).astype(np.uint8)


def _unknown_zone(name: str) -> str:
    if "/" in name:
        return "names a time zone that does not exist. Use a name such as Europe/Paris, or an offset."
    return (
        f"has the zone {name.upper()}, which is unknown or means different zones in different countries. "
        "Write an offset, or train with the zone that uses it in dataset.timezone, or with "
        f"dataset.zone_names.{name.upper()}=Region/City."
    )
