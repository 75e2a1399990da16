"""Score raw rows with an exported bundle, without torch, pandas, Hydra or LightGBM."""

import os
from pathlib import Path

from autoctr_cli.core.errors import UserError
from autoctr_cli.serving.runtime.bundle import Bundle

__all__ = ["Bundle", "UserError", "load"]


def load(bundle: str | os.PathLike[str]) -> Bundle:
    """Open the folder that `autoctr export format=bundle` wrote, to `predict`, `rank` and `observe`.

    Loading checks the files and fills the caches, so load once and share the result among requests.
    A folder that is no bundle, or is damaged, raises `UserError`.

    Example::

        from autoctr_cli import runtime

        bundle = runtime.load("bundle")
        probabilities = bundle.predict([{"user": "u7", "item": "i3", "price": 9.5}])
    """
    return Bundle(Path(bundle).expanduser())
