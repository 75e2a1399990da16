"""The Markdown that docs/benchmarks.md shows."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from peers.frames import read_labels
from peers.results import TOOLS, Cell, Folder, Result

_TITLES = {"kdd": "KDD", "kuairand": "KuaiRand", "movielens": "MovieLens"}
_ORDER = ("frappe", "criteo", "avazu", "kdd", "kuairand", "movielens", "flights", "census")

Show = Callable[[list[Result]], str]


def markdown(out: Folder) -> str:
    results = out.results()
    names = [name for name in _ORDER if any(cell.data == name for cell in results)]
    tools = [tool for tool in TOOLS if any(cell.tool == tool for cell in results)]

    def row(title: str, tool: str, show: Show) -> list[str]:
        runs = ([r for c, r in results.items() if (c.data, c.tool) == (name, tool)] for name in names)
        return [title, *(_entry(each, show) for each in runs)]

    def by_tool(show: Show) -> list[list[str]]:
        return [row(TOOLS[tool], tool, show) for tool in tools]

    losses = [["Base rate", *(f"{_base_rate(out.data(name)):.4f}" for name in names)]]
    losses += by_tool(lambda runs: _spread(run.logloss for run in runs))
    if "autoctr" in tools:
        own = row("`autoctr`'s own LightGBM", "autoctr", lambda runs: _spread(r.own_lightgbm for r in runs))
        losses += [own, row("`autoctr`'s verdict", "autoctr", _verdicts)]
    tables = {
        "Test logloss": losses,
        "Test AUC": by_tool(lambda runs: _spread(run.auc for run in runs)),
        "Minutes used (seeds finished)": by_tool(_minutes),
    }
    header = [_TITLES.get(name, name.capitalize()) for name in names]
    parts = [_table([title, *header], rows) for title, rows in tables.items()]
    return "\n\n".join([*parts, _conditions(out, results)]) + "\n"


def _entry(runs: list[Result], show: Show) -> str:
    finished = [run for run in runs if run.status == "finished"]
    others = Counter(run.status for run in runs if run.status != "finished")
    if not finished:
        return ", ".join(others)
    return ", ".join([show(finished), *(f"{count} {status}" for status, count in others.items())])


def _spread(values: Iterable[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) > 1:
        return f"{statistics.mean(known):.4f} ± {statistics.stdev(known):.4f}"
    return f"{known[0]:.4f}" if known else "none"


def _verdicts(runs: list[Result]) -> str:
    counts = Counter(run.verdict or "none" for run in runs)
    return ", ".join(f"{verdict} {count}" if len(runs) > 1 else verdict for verdict, count in counts.items())


def _minutes(runs: list[Result]) -> str:
    return f"{statistics.mean(run.minutes for run in runs):.1f} ({len(runs)})"


def _base_rate(data: Path) -> float:
    """The test logloss of the training rows' rate."""
    guess, rate = (read_labels(data, split).mean() for split in ("train", "test"))
    return -rate * math.log(guess) - (1 - rate) * math.log(1 - guess)


def _table(header: list[str], rows: list[list[str]]) -> str:
    first, *lines = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *lines])


def _conditions(out: Folder, results: dict[Cell, Result]) -> str:
    terms, runs = out.terms(), {cell: run for cell, run in results.items() if run.status == "finished"}
    if not runs:
        return "No run has finished."
    seeds = ", ".join(str(seed) for seed in sorted({cell.seed for cell in runs}))
    cpus = " or ".join(sorted({run.cpu for run in runs.values()}))
    versions = sorted({f"{name} {number}" for run in runs.values() for name, number in run.versions.items()})
    loose = sum(run.free_cores > terms["CORES"] for run in runs.values())
    return (
        f"Mean ± standard deviation over the finished seeds, of {seeds}. An empty cell was not run.\n"
        f"Each run had {terms['MINUTES']:g} min on {terms['CORES']} of the cores of: {cpus}.\n"
        + f"Not pinned, and so free to use more cores: {loose} of {len(runs)} runs.\n" * bool(loose)
        + f"Versions: {', '.join(versions)}."
    )
