"""Check for optional packages, and tell the user how to install those that are missing.

autoctr is on no package index, so advising `pip install autoctr[...]` could fetch a stranger's package. The
error names the missing packages themselves. That command works in any folder, and also where only the runtime
is installed.
"""

import importlib.util
import shlex
import sys

from autoctr_cli.core.errors import UserError

# The requirement that provides each module. A test compares these with the two pyproject.toml files.
REQUIREMENTS = {
    "catboost": "catboost>=1.2.8",
    "deltalake": "deltalake>=1.7",
    "distributed": "distributed>=2024.9",
    "fastapi": "fastapi>=0.169",
    "fastapi_offline": "fastapi-offline>=1.7.7",
    "httptools": "httptools>=0.9",
    "huggingface_hub": "huggingface-hub>=1.0",
    "hydra": "hydra-core>=1.3,<1.4",
    "mlflow": "mlflow-skinny>=3.0",
    "omegaconf": "omegaconf>=2.3,<2.4",
    "onnx": "onnx>=1.17",
    "onnxruntime": "onnxruntime>=1.24.4",
    "onnxscript": "onnxscript>=0.6",
    "prometheus_client": "prometheus-client>=0.27",
    "rich": "rich>=13.7",
    "tokenizers": "tokenizers>=1.0",
    "uvicorn": "uvicorn>=0.58,<0.59",  # pinned, because the server extends its private HTTP protocol class
    "yaml": "pyyaml>=6",
}
SERVER_MODULES = ("fastapi", "fastapi_offline", "httptools", "prometheus_client", "uvicorn")
COMMAND_LINE_MODULES = ("hydra", "omegaconf", "rich", "yaml")  # optional where only the runtime is installed


def require(*modules: str, purpose: str, extra: str) -> None:
    """Raise a `UserError` with an install command unless all `modules` are installed.

    Args:
        modules: Names to import, each a key of `REQUIREMENTS`. They are looked for, but not imported.
        purpose: What needs them, as the subject of the message's first sentence, such as "Serving".
        extra: The name of the extra in `pyproject.toml` that has them.
    """
    missing = [module for module in modules if not importlib.util.find_spec(module)]
    if missing:
        raise missing_extra(*missing, purpose=purpose, extra=extra)


def missing_extra(*modules: str, purpose: str, extra: str) -> UserError:
    """Return the error that `require` would raise, for `modules` that are already known to be missing."""
    # Double quotes mean the same to a POSIX shell and to those of Windows.
    requirements = " ".join(f'"{REQUIREMENTS[module]}"' for module in modules)
    python = "python" if sys.platform == "win32" else shlex.quote(sys.executable)
    return UserError(
        f"{purpose} needs the extra {extra!r}. Install what is missing with:\n"
        f"  {python} -m pip install {requirements}"
    )
