"""Run the command line as `python -m autoctr_cli`, and where only the runtime is installed."""

import sys
from importlib.util import find_spec


def main() -> None:
    try:
        from autoctr_cli.cli import main as command_line

        command_line.main()
    except ModuleNotFoundError as error:
        if find_spec("torch"):
            raise
        cure = "For `serve`, install it with its extra [serve]. The other commands need the whole of autoctr."
        print(f"Error: this is autoctr's runtime, which lacks {error.name}. {cure}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
