"""Run the command line as `python -m autoctr_cli`, and where only the runtime is installed."""

import sys
from importlib.util import find_spec

from autoctr_cli.core import extras
from autoctr_cli.core.errors import UserError


def main() -> None:
    try:
        from autoctr_cli.cli import main as command_line

        command_line.main()
    except ModuleNotFoundError as error:
        if find_spec("torch"):
            raise
        print(f"Error: {_runtime_problem(error)}", file=sys.stderr)
        sys.exit(2)


def _runtime_problem(error: ModuleNotFoundError) -> str:
    """Say what to install where the runtime alone cannot run a command."""
    if sys.argv[1:2] == ["serve"]:
        try:
            modules = (*extras.COMMAND_LINE_MODULES, *extras.SERVER_MODULES)
            extras.require(*modules, purpose="Serving", extra="serve")
        except UserError as missing:
            return str(missing)
    return (
        f"this is autoctr's runtime, which lacks {error.name}. It can only `serve` a bundle. For the other "
        "commands, install the whole of autoctr into another environment: run `pip install .` in a checkout."
    )


if __name__ == "__main__":
    main()
