"""Find out whether the day or the month comes first in dates such as 01/02/2024."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import read_chunks
from autoctr_cli.data.schema.time_text import YEAR_LAST

log = logging.getLogger(__name__)

_LEADING_DATE = r"^(?:[A-Za-z]+,? )?(?P<date>\d\d?[-/.] ?\d\d?[-/.] ?\d+)"  # perhaps after a weekday
_MONTHS = 12


def year_comes_last(text: pa.Array) -> bool:
    """Return whether some cell starts with a date such as 01/02/2024, whose order may be ambiguous."""
    return bool(_day_and_month(text))


def day_order(columns: Iterable[pa.Array]) -> bool | None:
    """Return True if the dates in these columns have the day first, False if the month, and None if unknown.

    A number above 12 shows which part is the day. Dates with points, such as 01.02.2024, have the day first.

    >>> day_order([pa.array(["01/02/2024", "13/02/2024"])])
    True
    """
    for text in columns:
        if not pc.match_substring_regex(text, _LEADING_DATE).true_count:
            continue
        parts = _day_and_month(text)
        if any(int(second) > _MONTHS for _, _, second, _ in parts):
            return False
        if any(int(first) > _MONTHS or mark == "." for first, mark, _, _ in parts):
            return True
    return None


def reading_order(
    shown: bool | None, learnt: bool | None, warn: Callable[[str], object] = log.warning
) -> bool | None:
    """Return whether to read new rows with the day first.

    The order that the rows have `shown` wins over the one `learnt` in training, and `warn` is told if the two
    differ. None stands for an order that is unknown.
    """
    if shown is not None and learnt is not None and shown != learnt:
        first = "day" if shown else "month"
        warn(f"Unlike in training, a date has the {first} first, so all the dates are read that way.")
    return learnt if shown is None else shown


def day_order_in(paths: Sequence[Path], dialect: Dialect, columns: Sequence[str]) -> bool | None:
    """Return `day_order` for some columns of files, reading on until a date shows the order.

    A log that is sorted by time may take twelve days to get there. A file is given up at the first chunk
    that has no such dates.
    """
    if not columns:
        return None
    for path in paths:
        for chunk in read_chunks(path, dialect, columns):
            texts = [cells.keys(chunk, name) for name in columns]
            if not any(map(year_comes_last, texts)):
                break
            day_first = day_order(texts)
            if day_first is not None:
                return day_first
    return None


def _day_and_month(text: pa.Array) -> list[tuple[str, ...]]:
    """Return (first number, separator, second number, year) for each distinct date that ends in its year."""
    dates = pc.extract_regex(text, _LEADING_DATE).drop_null()
    matches = (re.fullmatch(YEAR_LAST, date) for date in dates.field("date").unique().to_pylist())
    return [match.groups() for match in matches if match]
