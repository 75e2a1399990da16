"""A scikit-learn estimator around `autoctr_cli.fit`."""

import math
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from autoctr_cli.api.fitting import fit
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.frames import as_table, is_table
from autoctr_cli.data.io.layout import fold

_LEAST_ROWS, _LEAST_OF_A_CLASS = 100, 10  # to hold some out
_SEARCHED_ROWS = 500
# So few rows can tell no candidates apart.
_BRIEF = {
    "budget": {"trials": 1, "minutes": None},
    "fidelity": {"rows": None},
    "executor": {"kind": "in_process"},
}


class AutoCTRClassifier(ClassifierMixin, BaseEstimator):
    """A binary classifier that searches for `minutes`. A frame may hold text, ids, lists and times.

    `time`, `user` and `item` name its columns. `options` are further arguments of `autoctr_cli.fit`.
    Once fitted, `model_` is the model that `autoctr_cli.fit` gave.
    """

    def __init__(
        self,
        minutes: float | None = 5,
        *,
        time: str | None = None,
        user: str | None = None,
        item: str | None = None,
        random_state: int | np.random.RandomState | None = 42,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.minutes = minutes
        self.time = time
        self.user = user
        self.item = item
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any) -> Self:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table, y = self._table(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(np.empty(len(table)), y)
        check_classification_targets(y)
        if (kind := type_of_target(y, input_name="y")) != "binary":
            raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        classes, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
        if len(classes) < 2:
            raise ValueError("y has 1 class, and a classifier needs two.")
        label, state = "label", self.random_state
        while fold(label) in map(fold, table.column_names):
            label += "0"
        keys: dict[str, Any] = {
            "label": label,
            "time": self.time,
            "user": self.user,
            "item": self.item,
            "baselines": "none",
        }
        keys["seed"] = int(
            state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31)
        )
        if not is_table(X) and all(map(pa.types.is_floating, table.schema.types)):
            keys["numeric"] = table.column_names  # in a bare array, whole numbers are no ids
        rows = table.append_column(label, pa.array(labels))
        if (copies := math.ceil(max(_LEAST_ROWS / len(y), _LEAST_OF_A_CLASS / counts.min()))) > 1:
            warnings.warn(
                "There are too few rows to hold any out, so the model is chosen on its own.", stacklevel=2
            )
            rows = pa.concat_tables([rows] * copies)
            keys["split"] = "random"  # the copies of a row share its time
        try:
            brief = _BRIEF if len(y) < _SEARCHED_ROWS else {}
            self.model_ = fit(
                rows, self.minutes, (self.options or {}).get("out"), keys | brief | (self.options or {})
            )
        except UserError as error:
            raise ValueError(str(error)) from None
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, 2], in the order of `classes_`."""
        check_is_fitted(self, "model_")
        found = self.model_.predict(self._table(X, reset=False))
        return np.column_stack([1 - found, found])

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(1)
        return self.classes_[chosen]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _table(self, X: Any, reset: bool) -> pa.Table:
        """Columns are known by their position, as in scikit-learn."""
        if is_table(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = as_table(X)
        else:
            array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
            table = as_table(pd.DataFrame(array.astype(float) if array.dtype.kind in "biuf" else array))
        numbered = [f"x{number}" for number in range(table.num_columns)]
        return table.rename_columns(list(getattr(self, "feature_names_in_", numbered)))
