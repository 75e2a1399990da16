"""Survey a sample's dates for the time family: how fine the rows' times are, and which dates have an age."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.data.io.layout import words
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND
from autoctr_cli.data.schema.time_numbers import DAY_SECONDS, as_floats, unix_seconds
from autoctr_cli.features.pace import round_duration
from autoctr_cli.features.readings.moments import Moment
from autoctr_cli.features.schema import DateColumn

if TYPE_CHECKING:
    from autoctr_cli.features.sample import Sample

_UNIX_1990 = 6.3e8  # a smaller number is likelier an amount or an id than a time
_UNIX_2100 = 4.1e9
_PROBED_VALUES = 100  # of a category, the commonest
_LEAST_UNIX_SHARE = 0.5  # of a column's numbers; the others may stand for a missing date, as 0 does
_STRAY_SHARE = 0.01  # of the rows, which may lie outside the range of ages or have a later date
_DAY = DAY_SECONDS * SECOND
_HOUR = _DAY // 24


def has_minutes(sample: "Sample") -> bool:
    """Tell whether the rows' times say more about the time of day than their hour does."""
    if not (sample.design and sample.design.time in sample.encoder.timestamps):
        return False
    return bool(np.ptp(sample.parts[0].times % _HOUR))


def dates_with_an_age(sample: "Sample") -> Iterator[DateColumn]:
    """Yield the columns of dates that lie before their row's time, with the range of ages in training.

    A later date was often written after the click, as the end of a visit or a user's last login is. Its
    distance from the row would give the label away, so such a column is passed over.
    """
    design = sample.design
    if not (design and design.time and design.calendar and sample.cells):
        return
    for name in _possible_dates(sample):
        if name in (design.time, design.user, design.item):
            continue
        times, date_words = sample.learnt_cells(Moment(name))
        dates = date_words.view(np.int64)[:, 0]
        times = times[dates != NO_MOMENT]
        dates = dates[dates != NO_MOMENT]
        if not len(dates) or dates.min() == dates.max():  # the age of one date is merely the row's date
            continue
        # A date without a time of day may be that of a zone in which the next day has begun.
        slack = _DAY if _are_whole_days(dates) else 0
        if np.mean(dates > times + slack) > _STRAY_SHARE:
            continue
        ages = ((times - dates) / SECOND).clip(min=0)
        youngest, oldest = np.quantile(ages, [_STRAY_SHARE, 1 - _STRAY_SHARE])
        youngest = _rounded(youngest)
        oldest = _rounded(oldest)
        if oldest > max(youngest, slack / SECOND):  # or else it is the row's own day
            yield DateColumn(name, youngest, oldest)


def _possible_dates(sample: "Sample") -> list[str]:
    """Return the timestamps, and the numbers and categories that look like Unix times."""
    assert sample.cells
    encoder = sample.encoder
    surveyed = sample.codes[0]
    numbers = {column.name: np.array(column.edges) for column in encoder.numeric if column.name in surveyed}
    for field in encoder.categorical:
        values = field.values[:_PROBED_VALUES]
        is_digits = len(values) and not pc.ascii_is_decimal(values).false_count
        is_id = words(field.name).endswith("id")
        if field.reading.kind == "category" and field.name in surveyed and is_digits and not is_id:
            numbers[field.name] = as_floats(values)
    unix_times = [name for name, values in numbers.items() if _are_unix_times(values)]
    return list(dict.fromkeys([*encoder.timestamps, *sample.cells.unencoded_dates, *unix_times]))


def _are_unix_times(numbers: np.ndarray) -> bool:
    seconds = unix_seconds(numbers)
    return bool(np.mean((seconds > _UNIX_1990) & (seconds < _UNIX_2100)) >= _LEAST_UNIX_SHARE)


def _are_whole_days(dates: np.ndarray) -> bool:
    """Tell whether the dates are midnights. In a zone with summer time, those are two times of day in UTC."""
    return len(np.unique(dates % _DAY)) <= 2


def _rounded(seconds: float) -> int:
    """Return a duration that reads well: whole days, or below two days a round one."""
    if seconds >= 2 * DAY_SECONDS:
        return round(seconds / DAY_SECONDS) * DAY_SECONDS
    return round_duration(seconds) if seconds >= 1 else 0
