"""LightGBM, made safe to use beside torch. Import it from here."""

import sys

from autoctr_cli.core.errors import UserError

try:
    import lightgbm
except OSError as error:
    _cure = "brew install libomp" if sys.platform == "darwin" else "the system's libgomp package"
    raise UserError(f"LightGBM cannot be loaded: {error}\nIt needs OpenMP, from {_cure}.") from None

__all__ = ["lightgbm"]

if sys.platform == "darwin":
    # Each library brings its own OpenMP, and the threads of one crash in the other. Unlike `num_threads`,
    # this call of LightGBM's C API also covers the reading of a model.
    lightgbm.basic._LIB.LGBM_SetMaxThreads(1)
