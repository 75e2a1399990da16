"""Find, train and ship the best neural click-through-rate model for a click log."""

import os
from typing import TYPE_CHECKING, Any

from autoctr_cli.core.errors import UserError

if TYPE_CHECKING:
    from autoctr_cli.api.classifier import AutoCTRClassifier
    from autoctr_cli.model.predictor import Predictor

__all__ = ["AutoCTRClassifier", "UserError", "fit", "load"]
__version__ = "0.2.0"


def fit(
    data: Any,
    label: str | list[str] = "label",
    *,
    minutes: float | None = 5,
    out: str | os.PathLike[str] | None = None,
    **keys: Any,
) -> "Predictor":
    """Run `autoctr fit` on a pandas, polars or Arrow table, or on a path, and open its model.

    Other arguments are keys of the data set, such as `time` and `user`, and of the command, such as `seed`
    and `limits={"macs": 100_000}`. `out` keeps the run, with its report and its scores.
    """
    from autoctr_cli.api import fitting

    return fitting.fit(data, minutes, out, {"label": label, **keys})


def __getattr__(name: str) -> Any:
    if name == "AutoCTRClassifier":  # it brings in scikit-learn and torch
        from autoctr_cli.api.classifier import AutoCTRClassifier

        return AutoCTRClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def load(folder: str | os.PathLike[str], *, before_test: bool = False) -> "Predictor":
    """Open the model that `fit` or `final-fit` wrote, to `predict` on tables or dicts.

    With `before_test`, a live memory is the one that the test rows began with, so that they can be replayed.
    """
    from autoctr_cli.model.predictor import Predictor  # it brings in torch, which `--help` does without

    return Predictor(folder, before_test)
