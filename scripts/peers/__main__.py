"""Run `autoctr fit` and its peers, and write OUT/table.md. `make benchmark` starts this.

Finished cells are skipped, and all others are run again. Several invocations may share OUT.
"""

import argparse
import itertools
import math
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from autoctr_cli.core.files import write_file
from peers.machine import free_cores
from peers.prepare import prepare
from peers.results import TOOLS, Cell, Folder
from peers.sources import SOURCES
from peers.table import markdown
from peers.tools import Runner


def main(arguments: list[str] | None = None) -> None:
    options, sources = _parse(arguments)
    out = Folder(options.out)
    if options.tools:
        out.agree({"MINUTES": options.minutes, "CORES": options.cores, "KEYS": options.keys})
        if options.portfolios:
            out.agree({"PORTFOLIOS": options.portfolios.name})
    for name, source in sources.items():
        with out.lock(name):
            prepare(name, source, out.data(name))
            out.agree({name: str(source)})
    python = options.peers.absolute() / "bin" / "python"
    runner = Runner(
        out, sources, options.minutes, options.cores, python, options.keys == "yes", options.portfolios
    )
    for seed, name, tool in itertools.product(options.seeds, sources, options.tools):
        cell = Cell(name, tool, seed)
        with suppress(Timeout), out.lock(cell.name).acquire(blocking=False):  # another invocation has it
            if (before := out.results().get(cell)) and before.status == "finished":
                continue
            out.save(cell, result := runner.run(cell))
            score = f"logloss {result.logloss:.4f}" if result.logloss is not None else result.status
            print(f"{cell.name}: {score} after {result.minutes:.1f} min. {result.note}", flush=True)
            _write_table(out)
    print(_write_table(out))


def _write_table(out: Folder) -> str:
    with out.lock("table"):
        write_file(out.path / "table.md", text := markdown(out))
    return text


def _parse(arguments: list[str] | None) -> tuple[argparse.Namespace, dict[str, Path]]:
    parser = argparse.ArgumentParser("peers", description=__doc__)
    parser.add_argument("data", nargs="+", metavar="NAME=DIR")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--cores", type=int, required=True)
    parser.add_argument("--tools", nargs="*", choices=TOOLS, required=True, help="with none, only prepare")
    parser.add_argument("--peers", type=Path, required=True, help="the environment of CatBoost and AutoGluon")
    parser.add_argument("--keys", choices=("yes", "no"), default="yes", help="tell autoctr the user and item")
    parser.add_argument("--portfolios", type=Path, help="the folder that learn_portfolio.py wrote")
    options, sources = parser.parse_args(arguments), {}
    for name, _, folder in (entry.partition("=") for entry in options.data):
        sources[name] = Path(folder).expanduser().resolve()
        if name not in SOURCES or not folder or not sources[name].is_dir():
            parser.error(f"{name}={folder} is not one of {', '.join(SOURCES)} with a folder")
    if not 1 <= options.cores <= free_cores():
        parser.error(f"CORES must be from 1 to the {free_cores()} that this process may use")
    if not 0 < options.minutes < math.inf:
        parser.error("MINUTES must be above 0")
    return options, sources


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The same command goes on from here.") from None
