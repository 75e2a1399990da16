"""Import LightGBM so that it is safe to use beside torch. All other modules import it from here."""

import sys

from autoctr_cli.core.errors import UserError

try:
    import lightgbm
except OSError as error:
    _source = "brew install libomp" if sys.platform == "darwin" else "the system's libgomp package"
    raise UserError(f"LightGBM cannot be loaded: {error}\nIt needs OpenMP, from {_source}.") from None

__all__ = ["lightgbm"]

if sys.platform == "darwin":
    # On macOS, torch and LightGBM each bring their own OpenMP, and the threads of one crash in the other.
    # Unlike the parameter `num_threads`, this call of LightGBM's C API also covers the loading of a model.
    lightgbm.basic._LIB.LGBM_SetMaxThreads(1)
