"""Click rates of the ids of many-valued fields, which trees often use better than the ids themselves."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.schema.fields import RESERVED, UNKNOWN
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.smoothing import prior_counts, smoothed_odds
from autoctr_cli.features.visibility import Visibility
from autoctr_cli.nn.view import FeatureView

_MANY_VALUES = 32  # trees split a field with no more values well enough by its ids
_SHORT_NUMBER = r"^-?\d{1,7}(\.\d+)?$"  # which a float32 holds exactly enough


class IdRates:
    """The smoothed odds and the count of each id of a view's slots, from training rows of one label.

    With `time_ordered`, a training row's odds come from the earlier rows, and else from the other folds.
    `sizes` has the number of ids of each slot that has enough of them to be given rates.
    """

    def __init__(self, view: FeatureView, train: Rows, time_ordered: bool = False) -> None:
        self._train = train
        self._times = train.times if time_ordered else None
        self._prior = prior_counts(train.click_rate)
        self._amounts = np.column_stack(train.outcomes())
        features = view.features
        starts = np.cumsum([0, *features.slots]).tolist()
        fields = zip(starts, features.slots, features.field_sizes, strict=False)
        self._single_sizes = {slot: size for slot, slots, size in fields if slots == 1}
        self._hashed = dict(enumerate(view.hashed, features.table_field_lookups - len(view.hashed)))
        self.sizes = {
            slot: size for slot, size in self._single_sizes.items() if size > RESERVED + _MANY_VALUES
        }

    def table(self, slot: int) -> np.ndarray:
        """Return each id's odds and count over all the training rows, as [ids, 2].

        Training rows get these counts too, since running ones would tell the date. So the counts are not
        corrected for position as the odds are: that would make them depend on the row's own label.
        """
        ids = self._ids(slot)
        rows, clicks = (np.bincount(ids, amount, self.sizes[slot]) for amount in self._amounts.T)
        counts = np.bincount(ids, self._train.weights, self.sizes[slot])
        return np.column_stack([smoothed_odds(rows, clicks, *self._prior), counts]).astype(np.float32)

    def of_training_rows(self, slot: int) -> np.ndarray:
        """Return each training row's odds [rows], from the other rows that it may see."""
        rows, clicks = self._visibility.sums(self._ids(slot), self._amounts).T
        return smoothed_odds(rows, clicks, *self._prior)

    @functools.cached_property
    def _visibility(self) -> Visibility:
        if self._times is None:
            return Visibility.other_folds(self._train)
        return Visibility.earlier_rows(self._times)

    def _ids(self, slot: int) -> np.ndarray:
        if slot in self._hashed:
            field, *inputs = self._hashed[slot]
            return field.ids(*(self._ids(source).astype(np.int64) for source in inputs))
        ids = self._train.ids(slot)
        return np.where(ids < self._single_sizes[slot], ids, UNKNOWN)


def numbered_ids(encoder: Encoder, rare_below: int) -> dict[int, np.ndarray]:
    """Return by slot the number that each id stands for, in fields such as a year that have an order too."""
    numbers = {}
    for field, span in zip(encoder.categorical, encoder.spans, strict=True):
        values = field.values[: field.size(rare_below) - RESERVED]
        are_numbers = pc.all(pc.match_substring_regex(values, _SHORT_NUMBER)).as_py()
        if are_numbers and field.name not in encoder.numbers:
            reserved = np.full(RESERVED, np.nan, np.float32)
            numbers[span.start] = np.concatenate([reserved, values.cast(pa.float32()).to_numpy()])
    return numbers
