"""Read numbers as times: Unix times of any unit, a spreadsheet's serial numbers, and dates in digits.

The readers return float64 seconds since 1970, with NaN for a number that is not of their kind.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

UNREADABLE = np.inf  # stands in for the seconds of a cell that is filled, but is not a time
DIGITS_ONLY = (8, 10, 12, 14)  # the lengths of YYYYMMDDHHMMSS up to the day, hour, minute and second
SPREADSHEET_EPOCH = 25569  # the serial number of 1970-01-01
DAY_SECONDS = 86400

_FULL_DIGITS = DIGITS_ONLY[-1]
_LAST_SERIAL = 80_000  # in the year 2119
# Unix times from 1973 to 5138 fall into a different range in each unit, so a number's size gives its unit.
_MIN_UNIX = 1e8
_UNIX_UNIT_STARTS = (1e11, 1e14, 1e17)  # where milliseconds, microseconds and nanoseconds begin
_MAX_UNIX = 1e20


def unix_seconds(numbers: np.ndarray) -> np.ndarray:
    """Read Unix times in seconds, milliseconds, microseconds or nanoseconds, telling the unit by the size."""
    steps = np.searchsorted(_UNIX_UNIT_STARTS, numbers)
    return np.where((numbers >= _MIN_UNIX) & (numbers < _MAX_UNIX), numbers / 1000.0**steps, np.nan)


def clock_seconds(numbers: np.ndarray, short_years: bool) -> np.ndarray:
    """Read the numbers that are a local time without a zone: serial numbers, and dates in digits.

    If `short_years` is set, eight digits are read as YYMMDDHH where they can be.
    """
    is_serial = (numbers > SPREADSHEET_EPOCH) & (numbers < _LAST_SERIAL)
    seconds = np.where(is_serial, np.round((numbers - SPREADSHEET_EPOCH) * DAY_SECONDS), np.nan)
    readers = (written_in_digits, _with_short_years) if short_years else (written_in_digits,)
    for read in readers:
        written = read(numbers)
        seconds = np.where(np.isnan(written), seconds, written)
    return seconds


def written_in_digits(numbers: np.ndarray) -> np.ndarray:
    """Read dates such as 20240331 or 2024033114. An impossible one, such as 20240230, gives UNREADABLE.

    Unix times of the 2030s also have ten digits that begin with 19 or 20, but few of them spell a date.
    Numbers of one length are therefore read as dates only if at least half of them are valid.
    """
    seconds = np.full(len(numbers), np.nan)
    for length in DIGITS_ONLY:
        centuries = numbers // 10.0 ** (length - 2)
        alike = np.isin(centuries, (19, 20)) & (numbers == np.floor(numbers))
        if alike.any():
            dates = calendar_seconds(numbers[alike].astype(np.int64) * 10 ** (_FULL_DIGITS - length))
            if np.isnan(dates).mean() <= 0.5:
                seconds[alike] = np.nan_to_num(dates, nan=UNREADABLE)
    return seconds


def have_short_years(text: pa.Array) -> bool:
    """Return whether all filled cells are written as YYMMDDHH.

    20031205 fits both that and YYYYMMDD. It is read as a date, unless some cell beside it cannot be one.
    """
    text = text.filter(pc.not_equal(text, "")).unique()
    if not (len(text) and pc.all(pc.match_substring_regex(text, r"^[1-3]\d{7}$")).as_py()):
        return False
    numbers = as_floats(text)
    is_date_since_2000 = np.isfinite(written_in_digits(numbers)) & (numbers // 1e6 == 20)
    return not (is_date_since_2000.all() or np.isnan(_with_short_years(numbers)).any())


def calendar_seconds(digits: np.ndarray) -> np.ndarray:
    """Read integers of the form YYYYMMDDHHMMSS. A time that the calendar or the clock lacks gives NaN."""
    year = digits // 10**10
    month, day, hour, minute, second = (digits // 10**place % 100 for place in (8, 6, 4, 2, 0))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    is_real_day = (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
    is_real_time = (hour < 24) & (minute < 60) & (second < 62)  # C allows for two leap seconds
    seconds = days.astype(np.int64) * DAY_SECONDS + 3600 * hour + 60 * minute + second
    return np.where(is_real_day & is_real_time, seconds, np.nan)


def as_floats(text: pa.Array) -> np.ndarray:
    """Parse numbers with a decimal point or comma as float64. An empty text gives 0."""
    text = pc.if_else(pc.equal(text, ""), "0", pc.replace_substring(text, ",", "."))
    return text.cast(pa.float64()).to_numpy()


def _with_short_years(numbers: np.ndarray) -> np.ndarray:
    """Read numbers of the form YYMMDDHH as hours of the years 2010 to 2099."""
    digits = np.where((numbers >= 1e7) & (numbers < 1e8), numbers, 0).astype(np.int64) + 2_000_000_000
    return calendar_seconds(digits * 10**4)
