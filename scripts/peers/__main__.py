"""Run `autoctr fit` and its peers, and write OUT/table.md. `make benchmark` starts this.

Each tool runs once for each data set and seed. Runs that have finished are skipped, and all others are run
again. Several invocations may share OUT.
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
    """Prepare the data sets, run every cell that is still to do, and print the table."""
    options, sources = _parse(arguments)
    out = Folder(options.out)
    if options.tools:
        _record_terms(out, options)
    for name, source in sources.items():
        with out.lock(name):
            prepare(name, source, out.data(name))
            out.agree({name: str(source)})

    runner = Runner(
        out,
        sources,
        options.minutes,
        options.cores,
        peers_python=options.peers.absolute() / "bin" / "python",
        keys=options.keys == "yes",
        portfolios=options.portfolios,
    )
    for seed, name, tool in itertools.product(options.seeds, sources, options.tools):
        cell = Cell(name, tool, seed)
        # A lock that is taken means that another invocation is running this cell.
        with suppress(Timeout), out.lock(cell.name).acquire(blocking=False):
            _run_unless_finished(runner, cell)
    print(_write_table(out))


def _record_terms(out: Folder, options: argparse.Namespace) -> None:
    """Record the options that all runs in OUT must share, under their names in `make benchmark`."""
    out.agree({"MINUTES": options.minutes, "CORES": options.cores, "KEYS": options.keys})
    if options.portfolios:
        out.agree({"PORTFOLIOS": options.portfolios.name})


def _run_unless_finished(runner: Runner, cell: Cell) -> None:
    """Run a cell that has no finished result, and then save and print its result and renew the table."""
    out = runner.out
    earlier = out.results().get(cell)
    if earlier and earlier.status == "finished":
        return
    result = runner.run(cell)
    out.save(cell, result)
    score = f"logloss {result.logloss:.4f}" if result.logloss is not None else result.status
    print(f"{cell.name}: {score} after {result.minutes:.1f} min. {result.note}", flush=True)
    _write_table(out)


def _write_table(out: Folder) -> str:
    """Write table.md from all the results so far, and return its text."""
    with out.lock("table"):
        text = markdown(out)
        write_file(out.path / "table.md", text)
    return text


def _parse(arguments: list[str] | None) -> tuple[argparse.Namespace, dict[str, Path]]:
    """Return the options, and the folder of each data set's original files by the data set's name."""
    parser = argparse.ArgumentParser("peers", description=__doc__)
    parser.add_argument("data", nargs="+", metavar="NAME=DIR")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--cores", type=int, required=True)
    parser.add_argument("--tools", nargs="*", choices=TOOLS, required=True, help="none: only prepare data")
    parser.add_argument("--peers", type=Path, required=True, help="the environment of CatBoost and AutoGluon")
    parser.add_argument("--keys", choices=("yes", "no"), default="yes", help="tell autoctr the user and item")
    parser.add_argument("--portfolios", type=Path, help="the folder that learn_portfolio.py wrote")
    options = parser.parse_args(arguments)

    sources = {}
    for entry in options.data:
        name, _, folder = entry.partition("=")
        sources[name] = Path(folder).expanduser().resolve()
        if name not in SOURCES or not folder or not sources[name].is_dir():
            parser.error(f"{entry}: give one of {', '.join(SOURCES)} and an existing folder, as NAME=DIR")
    if not 1 <= options.cores <= free_cores():
        parser.error(f"CORES must be from 1 to the {free_cores()} that this process may use")
    if not 0 < options.minutes < math.inf:
        parser.error("MINUTES must be above 0")
    return options, sources


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. Run the same command again to continue.") from None
