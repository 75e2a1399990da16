"""The `autoctr` entry point: arguments in, exit status out."""

import argparse
import errno
import functools
import gc
import importlib
import io
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autoctr_cli import __version__
from autoctr_cli.cli.commands import COMMANDS, Command
from autoctr_cli.cli.display import show
from autoctr_cli.cli.terminal import console, reporting, say
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import RunError, UserError, suggest

_BAD_PATH = ("EACCES", "EEXIST", "EISDIR", "ENAMETOOLONG", "ENOENT", "ENOTDIR", "EROFS")
_WRITE_PAGES = ("fit", "final-fit", "report")


def main() -> None:
    """Run the command in `sys.argv` as a process, and exit with its status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop is a Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a character of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()  # or Python would spend most of a second collecting torch's modules
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command line, given without the program's name, and return its exit status.

    The status is 0 for success, 1 for a run that failed, 2 for a user's mistake and 130 for an interrupt.
    """
    errors = console(stderr=True)
    try:
        _dispatch(arguments)
    except (UserError, RunError) as error:
        say(errors, f"Error: {error}", "red")
        return 2 if isinstance(error, UserError) else 1
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        say(errors, f"Error: {error.strerror or error}{place}.", "red")
        return 2 if errno.errorcode.get(error.errno or 0) in _BAD_PATH else 1
    except KeyboardInterrupt:
        say(errors, "Interrupted.", "red")
        return 130
    return 0


def _dispatch(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: autoctr COMMAND [key=value ...]\n")
        for command in COMMANDS.values():
            print(f"  {command.name:<18}{command.help[0].rstrip('.')}")
        print("\n`autoctr COMMAND --help` shows examples, and every key with its default.")
    elif arguments[0] == "--version":
        print(f"autoctr {__version__}")
    elif arguments[0] in COMMANDS:
        _run_command(COMMANDS[arguments[0]], arguments[1:])
    else:
        raise UserError(f"{arguments[0]!r} is not a command. {suggest(arguments[0], COMMANDS)}")


def _run_command(command: Command, arguments: Sequence[str]) -> None:
    """Print the command's help or config, or run it. Hydra is imported late so that `--help` is quick."""
    import yaml

    from autoctr_cli.cli.help import settings_help

    parser = _parser(command)
    options, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        example = f"{unknown[0].lstrip('-').partition('=')[0]}=VALUE"
        raise UserError(f"{unknown[0]} is not an option. Settings are written without dashes, as {example}.")
    if options.help:
        print(f"{parser.format_help()}\n{settings_help(command)}")
        return
    configs = _configs(command, options)
    _separate_outputs(configs)
    if options.cfg:
        allow_unicode = not console().options.ascii_only
        print(yaml.safe_dump_all(configs, sort_keys=False, allow_unicode=allow_unicode), end="")
    else:
        _execute(command, configs)


def _configs(command: Command, options: argparse.Namespace) -> list[dict[str, Any]]:
    """Return the config of each run: one, or with `--multirun` one for each combination of values."""
    from autoctr_cli.cli.config import build_config, config_groups
    from autoctr_cli.cli.overrides import read_overrides

    # Hydra's own spelling is `--cfg job`.
    arguments = [argument for argument in options.overrides if not (options.cfg and argument == "job")]
    try:
        runs = read_overrides(arguments, options.multirun, config_groups(options.config_dir))
        configs = [build_config(command, overrides, options.config_dir) for overrides in runs]
    except RecursionError:
        raise UserError("A value on the command line or in a config file is nested too deeply.") from None
    for key in runs[0].keys:
        if key.startswith(("hydra.", "hydra/")) and key != "hydra.searchpath":
            cure = (
                "out=DIR names the run directory."
                if key.endswith("dir")
                else "Hydra only composes the config."
            )
            say(console(stderr=True), f"{key} has no effect: {cure}", "yellow")
    return configs


def _separate_outputs(configs: list[dict[str, Any]]) -> None:
    """Give the runs of a sweep numbered folders if they share `out`, and refuse a shared `output` file."""
    if len({config["out"] for config in configs}) < len(configs):
        for number, config in enumerate(configs):
            if config["out"]:
                config["out"] = str(Path(config["out"], str(number)))
    outputs = [config["output"] for config in configs if config.get("output")]
    if len(set(outputs)) < len(outputs):
        raise UserError("output: the runs of this sweep would replace each other's file. Leave it out.")


def _parser(command: Command) -> argparse.ArgumentParser:
    summary, *examples = command.help
    parser = argparse.ArgumentParser(
        f"autoctr {command.name}",
        description=summary,
        epilog=f"\n  autoctr {command.name} ".join(["examples:", *examples]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="settings, as Hydra overrides")
    parser.add_argument("-h", "--help", action="store_true", help="show this help")
    parser.add_argument("--cfg", action="store_true", help="print the composed config and stop")
    parser.add_argument("-m", "--multirun", action="store_true", help="run each combination of key=a,b,c")
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="also look for config groups in DIR")
    return parser


def _execute(command: Command, configs: list[dict[str, Any]]) -> None:
    """Run the command's workflow on each config, and print each result.

    The workflow and its display are imported here, because they bring in torch and `--cfg` does without.
    """
    importlib.import_module(f"autoctr_cli.cli.{command.display}")
    workflow = getattr(importlib.import_module(f"autoctr_cli.workflows.{command.function}"), command.function)
    if command.name in _WRITE_PAGES:  # a page shows a command line, which only this package can write
        from autoctr_cli.cli.reproduce import format_command

        workflow = functools.partial(workflow, format_command=format_command)
    # A mistake in the last run of a sweep is reported before the first one starts.
    all_settings = [parse(command.settings, config, "config") for config in configs]
    for settings in all_settings:
        with reporting(console(stderr=True)):
            result = workflow(settings)
        show(result, console())
