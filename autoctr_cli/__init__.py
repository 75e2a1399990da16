"""Find, train and ship the best neural click-through-rate model for a click log."""

import os
from typing import TYPE_CHECKING

from autoctr_cli.core.errors import UserError

if TYPE_CHECKING:
    from autoctr_cli.ensemble.predictor import Predictor

__all__ = ["UserError", "load"]
__version__ = "0.1.0"


def load(folder: str | os.PathLike[str], *, before_test: bool = False) -> "Predictor":
    """Open the model that `fit` or `final-fit` wrote, to `predict` on data frames.

    With `before_test`, a live memory is the one that the test rows began with, so that they can be replayed.
    """
    from autoctr_cli.ensemble.predictor import Predictor  # it brings in torch, which `--help` does without

    return Predictor(folder, before_test)
