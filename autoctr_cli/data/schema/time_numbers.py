"""Numbers as times: Unix times of any unit, a spreadsheet's serial numbers, and dates in digits."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

UNREADABLE = np.inf  # the seconds of a cell that is filled, but is no time
DIGITS_ONLY = (8, 10, 12, 14)  # up to the day, the hour, the minute and the second
SPREADSHEET_EPOCH = 25569  # the serial number of 1970-01-01
DAY_SECONDS = 86400


def unix_seconds(numbers: np.ndarray) -> np.ndarray:
    """Read seconds, or their thousandths, millionths or billionths. Each unit has a range of its own."""
    steps = np.searchsorted([1e11, 1e14, 1e17], numbers)
    return np.where((numbers >= 1e8) & (numbers < 1e20), numbers / 1000.0**steps, np.nan)


def clock_seconds(numbers: np.ndarray, short_years: bool) -> np.ndarray:
    """Read the numbers that are a clock's reading and not a Unix time. The others give NaN."""
    is_serial = (numbers > SPREADSHEET_EPOCH) & (numbers < 80_000)
    seconds = np.where(is_serial, np.round((numbers - SPREADSHEET_EPOCH) * DAY_SECONDS), np.nan)
    for read in (written_in_digits, _with_short_years) if short_years else (written_in_digits,):
        written = read(numbers)
        seconds = np.where(np.isnan(written), seconds, written)
    return seconds


def written_in_digits(numbers: np.ndarray) -> np.ndarray:
    """Read numbers such as 20240331 or 2024033114. 20240230 gives UNREADABLE, and other numbers NaN.

    Unix times of the 2030s have ten such digits too, but few of them spell a date.
    """
    seconds = np.full(len(numbers), np.nan)
    for length in DIGITS_ONLY:
        alike = np.isin(numbers // 10.0 ** (length - 2), (19, 20)) & (numbers == np.floor(numbers))
        if alike.any():
            moments = calendar_seconds(numbers[alike].astype(np.int64) * 10 ** (14 - length))
            if np.isnan(moments).mean() <= 0.5:
                seconds[alike] = np.nan_to_num(moments, nan=UNREADABLE)
    return seconds


def have_short_years(text: pa.Array) -> bool:
    """Tell whether all cells are spelt YYMMDDHH. 20031205 is a date, unless others beside it are none."""
    text = text.filter(pc.not_equal(text, "")).unique()
    if not (len(text) and pc.all(pc.match_substring_regex(text, r"^[1-3]\d{7}$")).as_py()):
        return False
    numbers = as_floats(text)
    dates = np.isfinite(written_in_digits(numbers)) & (numbers // 1e6 == 20)
    return not (dates.all() or np.isnan(_with_short_years(numbers)).any())


def calendar_seconds(digits: np.ndarray) -> np.ndarray:
    """Read integers of the form YYYYMMDDHHMMSS. A time that the calendar or the clock lacks gives NaN."""
    year = digits // 10**10
    month, day, hour, minute, second = (digits // 10**place % 100 for place in (8, 6, 4, 2, 0))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    real = (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
    seconds = days.astype(np.int64) * DAY_SECONDS + 3600 * hour + 60 * minute + second
    return np.where(real & (hour < 24) & (minute < 60) & (second < 62), seconds, np.nan)


def as_floats(text: pa.Array) -> np.ndarray:
    """Read numbers with a decimal point or comma. An empty text is 0."""
    text = pc.if_else(pc.equal(text, ""), "0", pc.replace_substring(text, ",", "."))
    return text.cast(pa.float64()).to_numpy()


def _with_short_years(numbers: np.ndarray) -> np.ndarray:
    digits = np.where((numbers >= 1e7) & (numbers < 1e8), numbers, 0).astype(np.int64) + 2_000_000_000
    return calendar_seconds(digits * 10**4)
