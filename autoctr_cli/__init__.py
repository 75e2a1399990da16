"""Find, train and ship the best neural click-through-rate model for a click log.

This module is the Python interface: `fit` trains a model, `load` opens a saved one, and `AutoCTRClassifier`
offers the same as a scikit-learn estimator. Importing it is quick, because torch and scikit-learn are
imported only once one of these is used.
"""

import os
from typing import TYPE_CHECKING, Any

from autoctr_cli.core.errors import UserError

if TYPE_CHECKING:
    from autoctr_cli.api.classifier import AutoCTRClassifier
    from autoctr_cli.model.predictor import Predictor

__all__ = ["AutoCTRClassifier", "UserError", "fit", "load"]
__version__ = "0.4.0"


def fit(
    data: Any,
    label: str | list[str] = "label",
    *,
    minutes: float | None = 5,
    out: str | os.PathLike[str] | None = None,
    **keys: Any,
) -> "Predictor":
    """Search for a model and train it, as the command `autoctr fit` does, and return it ready to predict.

    Args:
        data: The click log, as a pandas, polars or Arrow table, or as a path.
        label: The name of the column to predict, or a list of names for a multi-label model.
        minutes: The time budget, or None for no limit on time.
        out: A new folder in which to keep the run, with its model, its scores and its report. Without it, the
            run goes into a temporary folder that lasts only as long as the returned model.
        keys: Any other keys of the data set, such as `time` and `user`, or of the command, such as `seed`. A
            group of keys is given as a dict, as in `limits={"macs": 100_000}`.

    Raises:
        UserError: The data or a key cannot be used. The message says how to correct it.

    Example::

        model = autoctr_cli.fit(log, label="click", time="timestamp", minutes=10, out="runs/model")
        probabilities = model.predict(new_rows)
    """
    from autoctr_cli.api import fitting

    return fitting.fit(data, minutes, out, {"label": label, **keys})


def __getattr__(name: str) -> Any:
    """Import `AutoCTRClassifier` only when it is asked for, because it brings in scikit-learn and torch."""
    if name == "AutoCTRClassifier":
        from autoctr_cli.api.classifier import AutoCTRClassifier

        return AutoCTRClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def load(folder: str | os.PathLike[str], *, before_test: bool = False) -> "Predictor":
    """Open a saved model, whose `predict` takes tables or dicts.

    Args:
        folder: The folder that `fit` or `final-fit` wrote.
        before_test: This matters only for a model with a live memory, that is, point-in-time counts and
            histories that it keeps up to date. If True, the memory is as it was before the first test row, so
            that the test rows can be replayed without seeing their own labels.

    Example::

        model = autoctr_cli.load("runs/model")
        probabilities = model.predict([{"user": "u1", "item": "i7"}])
    """
    from autoctr_cli.model.predictor import Predictor  # it imports torch, which would slow down `--help`

    return Predictor(folder, before_test)
