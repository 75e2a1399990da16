"""Cells as moments in time, however they are spelt. A cell that names a time zone is read as UTC."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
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
_DIGITS_ONLY = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_EPOCH = 25569  # the serial number of 1970-01-01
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
    missing = pc.is_in(text, pa.array([*cells.no_numbers(chunk.dialect.typed), "nat"])).to_numpy(False)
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
    return _unix(pd.Series(digits).astype(str), _DIGITS_ONLY[10])


def written_in_digits(numbers: np.ndarray) -> np.ndarray:
    """The Unix times of numbers such as 20240331 or 2024033114: UNREADABLE for 20240230, NaN for others.

    Unix times of the 2030s have ten such digits too, but few of them spell a date.
    """
    found = np.full(len(numbers), np.nan)
    for length, spelling in _DIGITS_ONLY.items():
        alike = np.isin(numbers // 10.0 ** (length - 2), (19, 20)) & (numbers == np.floor(numbers))
        if alike.any():
            moments = _unix(pd.Series(numbers[alike].astype(np.int64)).astype(str), spelling)
            if np.isnan(moments).mean() <= 0.5:
                found[alike] = np.nan_to_num(moments, nan=UNREADABLE)
    return found


def unix_seconds(numbers: np.ndarray) -> np.ndarray:
    """From seconds, or their thousandths, millionths or billionths: each unit has a range of its own."""
    steps = np.searchsorted([1e11, 1e14, 1e17], numbers)
    return np.where((numbers >= 1e8) & (numbers < 1e20), numbers / 1000.0**steps, np.nan)


def year_comes_last(text: pa.Array) -> bool:
    return not _day_and_month(text).empty


def day_order(columns: Iterable[pa.Array]) -> bool | None:
    """Whether the day comes first in 01/02/2024, if some date among these shows it."""
    for text in columns:
        if not pc.match_substring_regex(text, _LEADING_DATE).true_count:
            continue
        parts = _day_and_month(text)
        if (parts[2].astype(int) > 12).any():
            return False
        if (parts[0].astype(int) > 12).any() or (parts[1] == ".").any():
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


def _day_and_month(text: pa.Array) -> pd.DataFrame:
    dates = pc.extract_regex(text, _LEADING_DATE).drop_null()
    return _series(dates.field("date").unique()).str.extract(f"^{_YEAR_LAST}$").dropna()


def _counted(numbers: np.ndarray) -> np.ndarray:
    serial = (numbers > _SPREADSHEET_EPOCH) & (numbers < 80_000)
    counted = np.where(serial, np.round((numbers - _SPREADSHEET_EPOCH) * _DAY_SECONDS), unix_seconds(numbers))
    return np.where(np.isnan(written := written_in_digits(numbers)), counted, written)


def _spelt(chunk: Chunk, column: str, text: pa.Array) -> np.ndarray:
    """The clock is read for each cell. Dates repeat, so pandas reads each of them once."""
    parts = pc.extract_regex(text, MOMENT)
    part = {field.name: each.fill_null("") for field, each in zip(parts.type, parts.flatten(), strict=True)}
    dates = pc.dictionary_encode(part["date"])
    days, ambiguous = _days(_series(dates.dictionary), chunk.dialect.day_first)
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


def _days(dates: pd.Series, day_first: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Each date's midnight, and whether it could be read in two ways."""
    first, _, second, year = (column for _, column in dates.str.extract(f"^{_YEAR_LAST}$").items())
    year = year.str.replace(r"^([0-6]\d)$", r"20\1", regex=True).str.replace(r"^(\d\d)$", r"19\1", regex=True)
    first, second = first.str.zfill(2), second.str.zfill(2)
    dmy, mdy = (_unix(f + "-" + s + "-" + year, "%d-%m-%Y") for f, s in ((first, second), (second, first)))
    found = np.fmin(dmy, mdy) if day_first is None else dmy if day_first else mdy
    named = dates.str.contains("[a-z]").to_numpy(bool)
    found[named] = _unix(dates[named], "mixed")
    iso = dates.str.match(r"\d{4}").to_numpy(bool)
    found[iso] = _unix(dates[iso], "ISO8601")
    return found, (np.abs(dmy - mdy) > 0) & (day_first is None)


def _unix(text: pd.Series, spelling: str) -> np.ndarray:
    moments = pd.to_datetime(text, format=spelling, errors="coerce").to_numpy("datetime64[s]")
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64))


def _series(text: pa.Array) -> pd.Series:
    return pd.Series(text.to_pylist(), dtype="string")


def _floats(text: pa.Array) -> np.ndarray:
    """An empty text is 0."""
    text = pc.if_else(pc.equal(text, ""), "0", pc.replace_substring(text, ",", "."))
    return text.cast(pa.float64()).to_numpy()
