"""Cells as moments in time, however they are spelt. A cell that names a time zone is read as UTC."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.reader import Chunk, read_chunks

log = logging.getLogger(__name__)

UNREADABLE = np.inf
NOT_A_TIME = "is not a date or time. Write it as 2024-03-31 or 2024-03-31 14:05:00."

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_YEAR_LAST = r"(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)"
_LEADING_DATE = r"^(?:[A-Za-z]+,? )?(?P<date>\d\d?[-/.] ?\d\d?[-/.] ?\d+)"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{8}}|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{{4}}|\d\d)"
    rf"|(?:{_DAY}[-/ ]?{_MONTH}|{_MONTH}[-/ ]{_DAY})[-/, ]*(?:\d{{4}}|\d\d)"
)
MOMENT = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{_DATE})"
    r"(?:(?:t|:|,? +(?:at )?)(?P<hour>[01]?\d|2[0-3]):?(?P<minute>[0-5]\d)"
    r"(?::?(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"\pZ?(?P<half>[ap]m)? ?(?:z|utc|[a-z]{2,3}t)?"
    r"(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_CTIME = rf"^(?:[a-z]+,? +)?({_MONTH}) +(\d\d?) +(\d\d?:[\d:.]+)( [a-z]{{3,4}}| [+-]\d{{4}})? (\d{{4}})$"
_ZONE_NAME = r"([\dzm])(?: +|\[)[a-z]+(?:/[\w+-]+){1,2}\]?$"
CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
_OFFSET = rf"{CLOCK} ?(?:UTC|GMT)?[+-](?:0[1-9]|1\d|00:?[1-5])"
_YEAR_FIRST = r"(\d{4})([-/.]?)(\d\d?)\2(\d\d?)"
_ISO = re.compile(r"(19|20)\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-][01]\d:[0-5]\d)?", re.ASCII)
DIGITS_ONLY = (8, 10, 12, 14)  # up to the day, the hour, the minute and the second
SPREADSHEET_EPOCH = 25569  # the serial number of 1970-01-01
_DAY_SECONDS = 86400


def seconds(chunk: Chunk, column: str, plain_numbers: bool = False) -> np.ndarray:
    """Unix time, NaN for a missing cell, or UNREADABLE.

    With `plain_numbers` only the order counts: any number will do, and Unix times come to one unit.
    """
    text = cells.keys(chunk, column)
    for zone in (None, "UTC"):  # most logs hold ISO 8601, which Arrow reads far faster
        try:
            filled = pc.if_else(pc.equal(text, ""), None, text)
            filled[:100].cast(pa.timestamp("ns", zone))  # it fails slowly, with a message for every cell
            moments = filled.cast(pa.timestamp("ns", zone))
        except pa.ArrowInvalid:
            continue
        return pc.divide(moments.cast(pa.int64()), 1000).cast(pa.float64(), safe=False).to_numpy(False) / 1e6
    text = pc.ascii_lower(text)
    missing = pc.is_in(text, pa.array([*cells.NO_NUMBER, "nat"])).to_numpy(False)
    if not (numeric := pc.ascii_is_decimal(text).to_numpy(False)).all():
        numeric = pc.match_substring_regex(text, f"{cells.NUMBER}|{cells.DECIMAL_COMMA}").to_numpy(False)
    found, spelt = np.full(len(text), np.nan), ~(missing | numeric)
    numbers = _floats(text.filter(numeric))
    found[numeric] = np.fmin(numbers, unix_seconds(numbers)) if plain_numbers else _counted(numbers)
    if not plain_numbers and fold(column) in map(fold, chunk.dialect.short_years):
        found[numeric] = np.where(np.isnan(short := _short_years(numbers)), found[numeric], short)
    if spelt.any():
        found[spelt] = _spelt(chunk.where(spelt), column, usual(text.filter(spelt)))
    return np.where(np.isnan(found) & ~missing, UNREADABLE, found)


def common_seconds(cell: object) -> float | None:
    """What `seconds` gives for a Unix time or a time in ISO 8601, and None for other cells.

    Each request has a time that no cache has met, and Arrow would take longer over it than a model does.
    """
    if isinstance(cell, datetime):
        cell = cell.isoformat()
    if type(cell) is str and not (len(cell) < 20 and cell.isascii() and cell.isdecimal()):
        try:
            moment = datetime.fromisoformat(cell) if _ISO.fullmatch(cell) else None
        except ValueError:
            return None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
    if type(cell) in (float, str) or (type(cell) is int and abs(cell) < 2**63):
        for unit in (1, 10**3, 10**6, 10**9):  # from 2030 on, ten digits may spell a date
            if 10**9 * unit <= (number := float(cell)) < (19 * 10**8 if unit == 1 else 10**10 * unit):  # type: ignore[arg-type]
                return number / unit
    return None


def usual(text: pa.Array) -> pa.Array:
    """Lower-case times as MOMENT has them: the year before the clock, and no zone such as Etc/UTC."""
    text = pc.replace_substring_regex(text, _CTIME, r"\1 \2 \5 \3\4")
    return pc.replace_substring_regex(text, _ZONE_NAME, r"\1")


def have_offsets(text: pa.Array) -> bool:
    """Whether reading them in UTC moves the clock of some."""
    return pc.match_substring_regex(text, _OFFSET).true_count > 0


def have_short_years(text: pa.Array) -> bool:
    """Whether all are spelt YYMMDDHH. 20031205 is taken for a date, unless others beside it are none."""
    text = text.filter(pc.not_equal(text, "")).unique()
    if not (len(text) and pc.all(pc.match_substring_regex(text, r"^[1-3]\d{7}$")).as_py()):
        return False
    numbers = _floats(text)
    dates = np.isfinite(written_in_digits(numbers)) & (numbers // 1e6 == 20)
    return not (dates.all() or np.isnan(_short_years(numbers)).any())


def _short_years(numbers: np.ndarray) -> np.ndarray:
    digits = np.where((numbers >= 1e7) & (numbers < 1e8), numbers, 0).astype(np.int64) + 2_000_000_000
    return _unix(digits * 10**4)


def written_in_digits(numbers: np.ndarray) -> np.ndarray:
    """The Unix times of numbers such as 20240331 or 2024033114: UNREADABLE for 20240230, NaN for others.

    Unix times of the 2030s have ten such digits too, but few of them spell a date.
    """
    found = np.full(len(numbers), np.nan)
    for length in DIGITS_ONLY:
        alike = np.isin(numbers // 10.0 ** (length - 2), (19, 20)) & (numbers == np.floor(numbers))
        if alike.any():
            moments = _unix(numbers[alike].astype(np.int64) * 10 ** (14 - length))
            if np.isnan(moments).mean() <= 0.5:
                found[alike] = np.nan_to_num(moments, nan=UNREADABLE)
    return found


def unix_seconds(numbers: np.ndarray) -> np.ndarray:
    """From seconds, or their thousandths, millionths or billionths: each unit has a range of its own."""
    steps = np.searchsorted([1e11, 1e14, 1e17], numbers)
    return np.where((numbers >= 1e8) & (numbers < 1e20), numbers / 1000.0**steps, np.nan)


def year_comes_last(text: pa.Array) -> bool:
    return bool(_day_and_month(text))


def day_order(columns: Iterable[pa.Array]) -> bool | None:
    """Whether the day comes first in 01/02/2024, if some date among these shows it."""
    for text in columns:
        if not pc.match_substring_regex(text, _LEADING_DATE).true_count:
            continue
        parts = _day_and_month(text)
        if any(int(second) > 12 for _, _, second, _ in parts):
            return False
        if any(int(first) > 12 or mark == "." for first, mark, _, _ in parts):
            return True
    return None


def reading_order(
    shown: bool | None, learnt: bool | None, warn: Callable[[str], object] = log.warning
) -> bool | None:
    """The order of day and month in new rows: the one that they show, or else that of the training files."""
    if shown is not None and learnt is not None and shown != learnt:
        first = "day" if shown else "month"
        warn(f"Unlike in training, a date has the {first} first, so all the dates are read that way.")
    return learnt if shown is None else shown


def day_order_in(paths: Sequence[Path], dialect: Dialect, columns: Sequence[str]) -> bool | None:
    """Reads on until a date shows the order. A log in order of time may take twelve days to get there."""
    for path in paths if columns else ():
        for chunk in read_chunks(path, dialect, columns):
            texts = [cells.keys(chunk, name) for name in columns]
            if not any(map(year_comes_last, texts)):
                break
            if (found := day_order(texts)) is not None:
                return found
    return None


def _day_and_month(text: pa.Array) -> list[tuple[str, ...]]:
    dates = pc.extract_regex(text, _LEADING_DATE).drop_null()
    found = (re.fullmatch(_YEAR_LAST, each) for each in dates.field("date").unique().to_pylist())
    return [each.groups() for each in found if each]


def _counted(numbers: np.ndarray) -> np.ndarray:
    serial = (numbers > SPREADSHEET_EPOCH) & (numbers < 80_000)
    counted = np.where(serial, np.round((numbers - SPREADSHEET_EPOCH) * _DAY_SECONDS), unix_seconds(numbers))
    return np.where(np.isnan(written := written_in_digits(numbers)), counted, written)


def _spelt(chunk: Chunk, column: str, text: pa.Array) -> np.ndarray:
    """The clock is read for each cell. Dates repeat, so each of them is read once."""
    parts = pc.extract_regex(text, MOMENT)
    part = {field.name: each.fill_null("") for field, each in zip(parts.type, parts.flatten(), strict=True)}
    dates = pc.dictionary_encode(part["date"])
    days, ambiguous = _days(dates.dictionary.to_pylist(), chunk.dialect.day_first)
    codes = dates.indices.to_numpy()
    cure = "Add dataset.day_first=true or dataset.day_first=false."
    chunk.refuse_any(column, ambiguous[codes], f"may have the day or the month first. {cure}")
    hour, minute, second, zone_hour, zone_minute = (
        _floats(part[name]) for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    half, sign = (part[name].to_numpy(False) for name in ("half", "sign"))
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    offset = np.where(sign == "-", -60, 60) * (60 * zone_hour + zone_minute)
    return days[codes] + 3600 * hour + 60 * minute + second - offset


def _days(dates: list[str], day_first: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Each date's midnight, and whether it could be read in two ways."""
    dmy, mdy = _unix(np.array(list(map(_readings, dates)), np.int64) * 10**6).T
    found = np.fmin(dmy, mdy) if day_first is None else dmy if day_first else mdy
    return found, (np.abs(dmy - mdy) > 0) & (day_first is None)


def _readings(text: str) -> tuple[int, int]:
    """As YYYYMMDD, if the day comes first and if the month does. 0 is no date."""
    if found := re.fullmatch(_YEAR_LAST, text):
        first, second, year = int(found[1]), int(found[3]), int(found[4])
        year += 0 if len(found[4]) > 2 else 2000 if year < 70 else 1900
        return year * 10**4 + second * 100 + first, year * 10**4 + first * 100 + second
    if found := re.fullmatch(_YEAR_FIRST, text):
        return (int(found[1]) * 10**4 + int(found[3]) * 100 + int(found[4]),) * 2
    with contextlib.suppress(ValueError, OverflowError):
        if re.search("[a-z]", text):
            named = dateutil.parser.parse(text, default=datetime.min)
            return (named.year * 10**4 + named.month * 100 + named.day,) * 2
    return 0, 0


def _unix(digits: np.ndarray) -> np.ndarray:
    """Of YYYYMMDDHHMMSS, and NaN where the calendar or the clock has no such time."""
    year, (month, day, hour, minute, second) = (
        digits // 10**10,
        (digits // 10**n % 100 for n in (8, 6, 4, 2, 0)),
    )
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    real = (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
    found = days.astype(np.int64) * _DAY_SECONDS + 3600 * hour + 60 * minute + second
    return np.where(real & (hour < 24) & (minute < 60) & (second < 62), found, np.nan)


def _floats(text: pa.Array) -> np.ndarray:
    """An empty text is 0."""
    text = pc.if_else(pc.equal(text, ""), "0", pc.replace_substring(text, ",", "."))
    return text.cast(pa.float64()).to_numpy()
