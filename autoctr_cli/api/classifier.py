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
from autoctr_cli.data.io.layout import fold_name

# Validation and test rows can be held out only of this much data. A smaller table is repeated.
_MIN_ROWS = 100
_MIN_ROWS_OF_A_CLASS = 10
# Fewer rows than this cannot tell candidates apart, so a single trial is trained, in this process.
_MIN_ROWS_TO_SEARCH = 500
_SINGLE_TRIAL_KEYS = {
    "budget": {"trials": 1, "minutes": None},
    "fidelity": {"rows": None},
    "executor": {"kind": "in_process"},
}
_SEED_LIMIT = 2**31  # a seed that is drawn from a `RandomState` fits a signed 32-bit integer
_NUMERIC_KINDS = "biuf"  # NumPy's codes for booleans, signed and unsigned integers, and floats


class AutoCTRClassifier(ClassifierMixin, BaseEstimator):
    """A binary classifier with scikit-learn's interface, whose `fit` searches for a model and trains it.

    `X` needs no preprocessing: a data frame may hold numbers, text, ids, lists, times and missing values. A
    bare numeric array is read as numbers only, whose columns are called `x0`, `x1` and so on.

    Args:
        minutes: The time budget of each `fit`, or None for no limit on time.
        time: The name of the column that has each row's time.
        user: The name of the column that has the user's id.
        item: The name of the column that has the item's id.
        request: The name of the column that says which rows were scored together. By default it is inferred.
        position: The name of the column that has the slot in which a row was shown.
        random_state: The seed, or a `RandomState` to draw one from. None draws it from NumPy's global state.
        options: Further keyword arguments of `autoctr_cli.fit`, which override the estimator's own choices.

    Attributes:
        model_: The model that `autoctr_cli.fit` returned.
        classes_: The two values of `y` in sorted order. The second one is treated as the click.

    Example::

        classifier = AutoCTRClassifier(minutes=10, time="timestamp", user="user_id", item="item_id")
        classifier.fit(train.drop(columns="click"), train["click"])
        click_probabilities = classifier.predict_proba(test.drop(columns="click"))[:, 1]
    """

    def __init__(
        self,
        minutes: float | None = 5,
        *,
        time: str | None = None,
        user: str | None = None,
        item: str | None = None,
        request: str | None = None,
        position: str | None = None,
        random_state: int | np.random.RandomState | None = 42,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.minutes = minutes
        self.time = time
        self.user = user
        self.item = item
        self.request = request
        self.position = position
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any) -> Self:
        """Search for a model of `y` [rows] given `X` [rows, columns], train it, and return this estimator.

        Unusable data or options raise a `ValueError`, as scikit-learn expects.
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        features = self._as_table(X, reset=True)
        y = _binary_target(y, len(features))
        classes, labels, class_counts = np.unique(y, return_inverse=True, return_counts=True)
        if len(classes) < 2:
            raise ValueError("y has 1 class, and a classifier needs two.")
        label = _unused_label_name(features.column_names)
        rows = features.append_column(label, pa.array(labels))
        keys: dict[str, Any] = {
            "label": label,
            "time": self.time,
            "user": self.user,
            "item": self.item,
            "request": self.request,
            "position": self.position,
            "baselines": "none",
            "seed": self._seed(),
        }
        if not is_table(X) and all(map(pa.types.is_floating, features.schema.types)):
            keys["numeric"] = features.column_names  # otherwise whole numbers might be taken for ids
        copies = math.ceil(max(_MIN_ROWS / len(y), _MIN_ROWS_OF_A_CLASS / class_counts.min()))
        if copies > 1:
            warnings.warn(
                "There are too few rows to hold any out, so the model is chosen on its training rows.",
                stacklevel=2,
            )
            rows = pa.concat_tables([rows] * copies)
            keys["split"] = "random"  # the copies of a row share its time, so a split by time would not help
            # They share its request too, which a split would keep whole.
            keys |= {"request": None, "infer_requests": False, "drop": self.request}
        if len(y) < _MIN_ROWS_TO_SEARCH:
            keys |= _SINGLE_TRIAL_KEYS
        options = self.options or {}
        try:
            self.model_ = fit(rows, self.minutes, options.get("out"), keys | options)
        except UserError as error:
            raise ValueError(str(error)) from None
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class as [rows, 2], with the columns in the order of `classes_`."""
        check_is_fitted(self, "model_")
        positive = self.model_.predict(self._as_table(X, reset=False))
        return np.column_stack([1 - positive, positive])

    def predict(self, X: Any) -> np.ndarray:
        """Return the likelier class of each row. With rare clicks, that is seldom the click."""
        likelier = self.predict_proba(X).argmax(1)
        return self.classes_[likelier]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _seed(self) -> int:
        """Return `random_state` if it is an integer, and otherwise a seed that is drawn from it."""
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(_SEED_LIMIT))

    def _as_table(self, X: Any, reset: bool) -> pa.Table:
        """Check `X`, and return it as an Arrow table with the column names that the estimator was fitted on.

        Columns are matched by position, as in scikit-learn. If `reset` is True, the names and the number of
        the columns are recorded, and otherwise they are checked against the record.
        """
        if is_table(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = as_table(X)
        else:
            array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
            if array.dtype.kind in _NUMERIC_KINDS:
                array = array.astype(float)
            table = as_table(pd.DataFrame(array))
        default_names = [f"x{number}" for number in range(table.num_columns)]
        return table.rename_columns(list(getattr(self, "feature_names_in_", default_names)))


def _binary_target(y: Any, row_count: int) -> np.ndarray:
    """Return `y` as an array [rows], or raise scikit-learn's usual error unless it is a binary target."""
    y = column_or_1d(y, warn=True)
    check_consistent_length(np.empty(row_count), y)
    check_classification_targets(y)
    kind = type_of_target(y, input_name="y")
    if kind != "binary":
        raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
    return y


def _unused_label_name(columns: list[str]) -> str:
    """Return a name for the label's column that differs from all of `columns` by more than its case."""
    taken = set(map(fold_name, columns))
    name = "label"
    while fold_name(name) in taken:
        name += "0"
    return name
