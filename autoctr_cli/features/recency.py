"""Tell how recent rows are, for models that are judged on rows which come after all their training."""

import numpy as np

from autoctr_cli.features.encoding.rows import Rows

_MAX_LATE_SHARE = 0.01  # of training rows that may be later than the median validation row in a split by time


def is_split_by_time(train: Rows, valid: Rows) -> bool:
    """Tell whether every row has a time, and the validation rows come after nearly all the training rows."""
    train_times = train.times
    valid_times = valid.times
    if train_times is None or valid_times is None or np.isnan(train_times + valid_times.min()).any():
        return False
    return bool(np.mean(train_times > np.median(valid_times)) <= _MAX_LATE_SHARE)


def row_ages(rows: Rows) -> np.ndarray:
    """Return for each row the share of the rows that are later, as [rows]. Without times, it is always 0."""
    times = rows.times
    if times is None:
        return np.zeros(len(rows))
    return 1 - np.sort(times).searchsorted(times, "right") / len(rows)


def latest_rows(rows: Rows, count: int) -> Rows:
    """Return about the `count` latest rows, in whole units. Without times, those are the last in order."""
    times = rows.times
    order = np.arange(len(rows)) if times is None else np.argsort(times, kind="stable")
    return rows.select(np.isin(rows.units, rows.units[order[-count:]]))
