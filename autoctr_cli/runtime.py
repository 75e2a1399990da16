"""Score raw rows with an exported bundle, without torch, pandas, Hydra or LightGBM."""

import os
from pathlib import Path

from autoctr_cli.core.errors import UserError
from autoctr_cli.serving.runtime.bundle import Bundle

__all__ = ["Bundle", "UserError", "load"]


def load(bundle: str | os.PathLike[str]) -> Bundle:
    """Open the folder that `autoctr export format=bundle` wrote, to `predict`, `rank` and `observe`."""
    return Bundle(Path(bundle).expanduser())
