"""Find out whether the day or the month comes first in dates such as 01/02/2024."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import read_chunks
from autoctr_cli.data.schema.time_text import YEAR_LAST

log = logging.getLogger(__name__)

_LEADING_DATE = r"^(?:[A-Za-z]+,? )?(?P<date>\d\d?[-/.] ?\d\d?[-/.] ?\d+)"


def year_comes_last(text: pa.Array) -> bool:
    return bool(_day_and_month(text))


def day_order(columns: Iterable[pa.Array]) -> bool | None:
    """Tell whether the day comes first, if some date in these columns shows it."""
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
    """Return the order for new rows: the one that they show, or else that of the training files."""
    if shown is not None and learnt is not None and shown != learnt:
        first = "day" if shown else "month"
        warn(f"Unlike in training, a date has the {first} first, so all the dates are read that way.")
    return learnt if shown is None else shown


def day_order_in(paths: Sequence[Path], dialect: Dialect, columns: Sequence[str]) -> bool | None:
    """Read on until a date shows the order. A log in order of time may take twelve days to get there."""
    for path in paths if columns else ():
        for chunk in read_chunks(path, dialect, columns):
            texts = [cells.keys(chunk, name) for name in columns]
            if not any(map(year_comes_last, texts)):
                break
            if (order := day_order(texts)) is not None:
                return order
    return None


def _day_and_month(text: pa.Array) -> list[tuple[str, ...]]:
    dates = pc.extract_regex(text, _LEADING_DATE).drop_null()
    matches = (re.fullmatch(YEAR_LAST, date) for date in dates.field("date").unique().to_pylist())
    return [match.groups() for match in matches if match]
