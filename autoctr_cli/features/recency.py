"""Tell how recent rows are, for models that are judged on rows which come after all their training."""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.features.encoding.rows import Rows

_MAX_LATE_SHARE = 0.01  # of training rows that may be later than the median validation row in a split by time
_TURNOVER_ROWS = 100_000  # of each split, at most, on which turnover is measured


def is_split_by_time(train: Rows, valid: Rows) -> bool:
    """Tell whether every row has a time, and the validation rows come after nearly all the training rows."""
    train_times = train.times
    valid_times = valid.times
    if train_times is None or valid_times is None or np.isnan(train_times + valid_times.min()).any():
        return False
    return bool(np.mean(train_times > np.median(valid_times)) <= _MAX_LATE_SHARE)


def turnovers(train: Rows, valid: Rows, slots: Sequence[int]) -> list[float]:
    """Return for each slot the share of validation rows whose id has appeared since the middle of training.

    The share that a long tail would give without any turnover is taken off.
    """
    return [found - expected for found, expected in unseen_shares(train, valid, slots)]


def unseen_shares(train: Rows, valid: Rows, slots: Sequence[int]) -> list[tuple[float, float]]:
    """Return two shares of the validation rows for each slot. The training rows must have times.

    The first is that of the rows whose id the earlier half of training lacks. The second is what a long tail
    alone would make the first, which is the share of the ids that occur only once (Good, 1953).
    """
    times = train.times
    assert times is not None
    early = _thinned(train.select(times <= np.median(times)))
    late = _thinned(valid)
    shares = []
    for slot in slots:
        early_ids = early.ids(slot)
        late_ids = late.ids(slot)
        counts = np.bincount(early_ids, minlength=max(late_ids.max(), UNKNOWN) + 1)
        counts[UNKNOWN] = 0
        shares.append((float(np.mean(counts[late_ids] == 0)), float(np.mean(counts[early_ids] <= 1))))
    return shares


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


def _thinned(rows: Rows) -> Rows:
    return rows.select(slice(None, None, 1 + len(rows) // _TURNOVER_ROWS))
