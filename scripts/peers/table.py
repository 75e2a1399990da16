"""Sum up the benchmark's results as the Markdown tables that docs/benchmarks.md shows."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from peers.frames import read_labels
from peers.results import TOOLS, Cell, Folder, Result

_TITLES = {"kdd": "KDD", "kuairand": "KuaiRand", "movielens": "MovieLens"}  # other names are capitalised
_COLUMN_ORDER = ("frappe", "criteo", "avazu", "kdd", "kuairand", "movielens", "flights", "census")

# Turns the finished runs of one tool on one data set, which differ in their seed, into the text of an entry.
Summary = Callable[[list[Result]], str]


def markdown(out: Folder) -> str:
    """Return the tables of test logloss, test AUC and minutes, followed by the conditions of the runs.

    Each table has a row for each tool and a column for each data set.
    """
    results = out.results()
    data_names = [name for name in _COLUMN_ORDER if any(cell.data == name for cell in results)]
    tools = [tool for tool in TOOLS if any(cell.tool == tool for cell in results)]

    def row(title: str, tool: str, summary: Summary) -> list[str]:
        return [title, *(_entry(_runs_of(results, name, tool), summary) for name in data_names)]

    def tool_rows(summary: Summary) -> list[list[str]]:
        return [row(TOOLS[tool], tool, summary) for tool in tools]

    logloss_rows = [["Base rate", *(f"{_base_rate_logloss(out.data(name)):.4f}" for name in data_names)]]
    logloss_rows += tool_rows(lambda runs: _mean_and_sd(run.logloss for run in runs))
    if "autoctr" in tools:
        logloss_rows.append(row("`autoctr`'s own LightGBM", "autoctr", _own_lightgbm_logloss))
        logloss_rows.append(row("`autoctr`'s verdict", "autoctr", _verdicts))
    rows_by_title = {
        "Test logloss": logloss_rows,
        "Test AUC": tool_rows(lambda runs: _mean_and_sd(run.auc for run in runs)),
        "Minutes used (seeds finished)": tool_rows(_minutes),
    }
    header = [_TITLES.get(name, name.capitalize()) for name in data_names]
    tables = [_table([title, *header], rows) for title, rows in rows_by_title.items()]
    return "\n\n".join([*tables, _conditions(out, results)]) + "\n"


def _runs_of(results: dict[Cell, Result], data: str, tool: str) -> list[Result]:
    """Return the results of one tool on one data set, for all the seeds."""
    return [result for cell, result in results.items() if cell.data == data and cell.tool == tool]


def _entry(runs: list[Result], summary: Summary) -> str:
    """Return the summary of the finished runs, followed by how many failed or were missing their tool."""
    finished = [run for run in runs if run.status == "finished"]
    unfinished = Counter(run.status for run in runs if run.status != "finished")
    if not finished:
        return ", ".join(unfinished)
    return ", ".join([summary(finished), *(f"{count} {status}" for status, count in unfinished.items())])


def _mean_and_sd(values: Iterable[float | None]) -> str:
    """Return "mean ± standard deviation" of the values that are not None, or the only such value."""
    known = [value for value in values if value is not None]
    if len(known) > 1:
        return f"{statistics.mean(known):.4f} ± {statistics.stdev(known):.4f}"
    return f"{known[0]:.4f}" if known else "none"


def _own_lightgbm_logloss(runs: list[Result]) -> str:
    return _mean_and_sd(run.own_lightgbm for run in runs)


def _verdicts(runs: list[Result]) -> str:
    """Return how often each verdict was reached, as in "won 2, tied 1", or a single run's verdict alone."""
    counts = Counter(run.verdict or "none" for run in runs)
    return ", ".join(f"{verdict} {count}" if len(runs) > 1 else verdict for verdict, count in counts.items())


def _minutes(runs: list[Result]) -> str:
    """Return the runs' mean minutes, and their number in brackets."""
    return f"{statistics.mean(run.minutes for run in runs):.1f} ({len(runs)})"


def _base_rate_logloss(data: Path) -> float:
    """Return the test logloss of always predicting the training rows' click rate."""
    train_rate = read_labels(data, "train").mean()
    test_rate = read_labels(data, "test").mean()
    return -test_rate * math.log(train_rate) - (1 - test_rate) * math.log(1 - train_rate)


def _table(header: list[str], rows: list[list[str]]) -> str:
    header_line, *lines = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([header_line, "|---" * len(header) + "|", *lines])


def _conditions(out: Folder, results: dict[Cell, Result]) -> str:
    """Return the lines under the tables, on the seeds, time, hardware and versions of the finished runs."""
    terms = out.terms()
    finished = {cell: run for cell, run in results.items() if run.status == "finished"}
    if not finished:
        return "No run has finished."
    runs = finished.values()
    seeds = ", ".join(str(seed) for seed in sorted({cell.seed for cell in finished}))
    cpus = " or ".join(sorted({run.cpu for run in runs}))
    versions = sorted({f"{name} {number}" for run in runs for name, number in run.versions.items()})
    unpinned = sum(run.free_cores > terms["CORES"] for run in runs)

    lines = [
        f"Mean ± standard deviation over the finished seeds, of {seeds}. An empty cell was not run.",
        f"Each run had {terms['MINUTES']:g} min on {terms['CORES']} of the cores of: {cpus}.",
    ]
    if unpinned:
        lines.append(f"Not pinned, and so free to use more cores: {unpinned} of {len(runs)} runs.")
    lines.append(f"Versions: {', '.join(versions)}.")
    return "\n".join(lines)
