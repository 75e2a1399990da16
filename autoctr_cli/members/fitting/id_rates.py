"""Click rates of the ids of many-valued fields, which trees often use better than the ids themselves."""

import numpy as np
import pandas as pd

from autoctr_cli.core.seeds import stream
from autoctr_cli.data.features.encoder import Encoder
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.data.schema.fields import RESERVED, UNKNOWN

_MANY_VALUES, _FOLDS = 32, 10
_PRIOR_CLICKS = 4.0  # a rate is pulled towards the overall one by as many rows as would hold these clicks


class IdRates:
    """Each id's smoothed rate and its count, from the training rows."""

    def __init__(self, encoder: Encoder, train: Rows, rare_below: int) -> None:
        self._train, self._rate = train, train.click_rate
        weights = np.ones(len(train), np.float32) if train.weights is None else train.weights
        self._sums = weights * train.labels, weights
        fields = zip(encoder.categorical, encoder.spans, strict=True)
        sizes = {span.start: field.size(rare_below) for field, span in fields if field.reading.slots == 1}
        self.sizes = {slot: size for slot, size in sizes.items() if size > RESERVED + _MANY_VALUES}

    def table(self, slot: int) -> np.ndarray:
        """[ids, 2], for rows that were not trained on."""
        return self._columns(*(np.bincount(self._ids(slot), each, self.sizes[slot]) for each in self._sums))

    def out_of_fold(self, slot: int) -> np.ndarray:
        """[training rows, 2], each rate without the labels of its row's fold."""
        ids = self._ids(slot)
        cells = ids * np.int64(_FOLDS) + stream(0, "folds").integers(_FOLDS, size=len(ids))
        found = self._columns(*(np.bincount(ids, x)[ids] - np.bincount(cells, x)[cells] for x in self._sums))
        found[:, 1] = np.bincount(ids, self._sums[1])[ids]
        return found

    def time_ordered(self, slot: int, order: np.ndarray) -> np.ndarray:
        """[training rows, 2], each from the rows before it in `order`."""
        ids, found = self._ids(slot)[order], np.empty((len(order), 2), np.float32)
        parts = (pd.Series(each[order], dtype=np.float64) for each in self._sums)
        found[order] = self._columns(*((each.groupby(ids).cumsum() - each).to_numpy() for each in parts))
        return found

    def _ids(self, slot: int) -> np.ndarray:
        ids = self._train.ids(slot)
        return np.where(ids < self.sizes[slot], ids, UNKNOWN)

    def _columns(self, clicks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        prior = _PRIOR_CLICKS / min(self._rate, 1 - self._rate)
        return np.column_stack([(clicks + prior * self._rate) / (rows + prior), rows]).astype(np.float32)
