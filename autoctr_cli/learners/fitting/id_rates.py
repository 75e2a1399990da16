"""Click rates of the ids of many-valued fields, which trees often use better than the ids themselves."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.fields import RESERVED, UNKNOWN
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.nn.view import FeatureView

_MANY_VALUES, _FOLDS = 32, 10
_SHORT_NUMBER = r"^-?\d{1,7}(\.\d+)?$"
_PRIOR_CLICKS = 4.0  # a rate is pulled towards the overall one by as many rows as would hold these clicks


class IdRates:
    """Each id's smoothed rate and its count, from the training rows."""

    def __init__(self, view: FeatureView, train: Rows) -> None:
        self._train, self._rate, features = train, train.click_rate, view.features
        weights = np.ones(len(train), np.float32) if train.weights is None else train.weights
        self._sums = weights * train.clicks, weights
        fields = zip(
            np.cumsum([0, *features.slots]).tolist(), features.slots, features.field_sizes, strict=False
        )
        self._all = {slot: size for slot, slots, size in fields if slots == 1}
        self._crosses = dict(enumerate(view.crosses, features.own_lookups - len(view.crosses)))
        self.sizes = {slot: size for slot, size in self._all.items() if size > RESERVED + _MANY_VALUES}

    def table(self, slot: int) -> np.ndarray:
        """[ids, 2]. Training rows get these counts too, since running ones would tell the date."""
        clicks, rows = (np.bincount(self._ids(slot), each, self.sizes[slot]) for each in self._sums)
        return np.column_stack([self._rates(clicks, rows), rows]).astype(np.float32)

    def out_of_fold(self, slot: int) -> np.ndarray:
        """Each training row's rate, without the labels of its fold."""
        ids = self._ids(slot)
        folds = self._train.same_within_row(stream(0, "folds").integers(_FOLDS, size=len(ids)))
        cells = ids * np.int64(_FOLDS) + folds
        return self._rates(*(np.bincount(ids, x)[ids] - np.bincount(cells, x)[cells] for x in self._sums))

    def time_ordered(self, slot: int, order: np.ndarray) -> np.ndarray:
        """Each training row's rate, from the rows before it in `order`, which must be a stable sort."""
        ids, found = self._ids(slot)[order], np.empty(len(order))
        parts = (pd.Series(each[order], dtype=np.float64) for each in self._sums)
        found[order] = self._rates(*((each.groupby(ids).cumsum() - each).to_numpy() for each in parts))
        return self._train.same_within_row(found)

    def _ids(self, slot: int) -> np.ndarray:
        if slot in self._crosses:
            cross, *slots = self._crosses[slot]
            return cross.ids(*(self._ids(each).astype(np.int64) for each in slots))
        ids = self._train.ids(slot)
        return np.where(ids < self._all[slot], ids, UNKNOWN)

    def _rates(self, clicks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        prior = _PRIOR_CLICKS / min(self._rate, 1 - self._rate)
        return (clicks + prior * self._rate) / (rows + prior)


def numbered_ids(encoder: Encoder, rare_below: int) -> dict[int, np.ndarray]:
    """By slot, the number that each id stands for, in fields such as a year that have an order as well."""
    found, numeric = {}, {column.name for column in encoder.numeric}
    for field, span in zip(encoder.categorical, encoder.spans, strict=True):
        values = field.values[: field.size(rare_below) - RESERVED]
        if field.name not in numeric and pc.all(pc.match_substring_regex(values, _SHORT_NUMBER)).as_py():
            found[span.start] = np.r_[[np.nan] * RESERVED, values.cast(pa.float32()).to_numpy()].astype(
                np.float32
            )
    return found
