"""The entry point of `python -m autoctr_cli`, and of the `autoctr` script of the runtime-only package.

That package has all of autoctr's code, but only the dependencies that scoring an exported bundle needs. Most
commands therefore fail there on an import, and this module turns that failure into advice.
"""

import sys
from importlib.util import find_spec

from autoctr_cli.core import extras
from autoctr_cli.core.errors import UserError

_USER_ERROR_STATUS = 2  # the exit status with which the command line reports any `UserError`


def main() -> None:
    """Run the command line. If only the runtime is installed and a module is missing, say what to install."""
    try:
        from autoctr_cli.cli import main as command_line

        command_line.main()
    except ModuleNotFoundError as error:
        if find_spec("torch"):  # this is a full installation, so the error is a real fault
            raise
        print(f"Error: {_what_to_install(error)}", file=sys.stderr)
        sys.exit(_USER_ERROR_STATUS)


def _what_to_install(error: ModuleNotFoundError) -> str:
    """Return advice for a command that the runtime-only package could not run, because of `error`."""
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
