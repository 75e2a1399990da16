"""Print the test scores of the runs of `benchmark.py`, and what each stage gained.

    python scripts/benchmark_tables.py runs/benchmark

Each data set has a folder of runs there. A *step* is the start of their names, such as `evo` in `evo-42`, so
it stands for one command on all the seeds. Other benchmarks build their tables from these functions too.
"""

import argparse
import json
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from autoctr_cli.search.journal import read_records
from autoctr_cli.search.leaderboard import Leaderboard

Row = tuple[str, Callable[[Path], str]]  # a row's title, and what makes its cell from a data set's folder
NOT_RUN = "not run"


def finished(folder: Path, step: str) -> list[Path]:
    """Return the folders of a step's finished runs."""
    return sorted(marker.with_suffix("") for marker in folder.glob(f"{step}*.done"))


def metrics(folder: Path, step: str) -> list[dict[str, Any]]:
    """Return the content of metrics.json for each of a step's finished runs."""
    return [json.loads((run / "metrics.json").read_text()) for run in finished(folder, step)]


def baseline(folder: Path, name: str) -> list[dict[str, Any]]:
    """Return the scores of the named baseline, from each finished run of baselines that has it."""
    runs = finished(folder, "baselines")
    documents = (json.loads((run / "baselines.json").read_text())["baselines"] for run in runs)
    return [scores[name] for scores in documents if name in scores]


def mean(values: Iterable[float]) -> str:
    """Return "mean ± standard deviation", or the only value."""
    numbers = list(values)
    if len(numbers) < 2:
        return f"{numbers[0]:.4f}" if numbers else NOT_RUN
    return f"{statistics.fmean(numbers):.4f} ± {statistics.stdev(numbers):.4f}"


def test_scores(runs: list[dict[str, Any]]) -> str:
    """Return "logloss / AUC" on the test rows, averaged over the runs' metrics."""
    if not runs:
        return NOT_RUN
    logloss = mean(run["test"]["logloss"] for run in runs)
    auc = statistics.fmean(run["test"]["auc"] for run in runs)
    return f"{logloss} / {auc:.4f}"


def valid_loss(runs: list[dict[str, Any]]) -> str:
    """Return the validation logloss, averaged over the runs' metrics."""
    return mean(run["valid"]["logloss"] for run in runs)


def macs(runs: list[dict[str, Any]]) -> str:
    """Return the millions of multiply-accumulates for a row, averaged over the runs' metrics."""
    return f"{statistics.fmean(run['macs'] for run in runs) / 1e6:.2f}M" if runs else NOT_RUN


def verdicts(folder: Path, step: str = "ensemble") -> str:
    """Return how often a step's models reached each verdict, as in "2 won, 1 tied"."""
    results = Counter(run["verdict"]["result"] for run in metrics(folder, step))
    return ", ".join(f"{count} {result}" for result, count in results.items()) or NOT_RUN


def best_after(folder: Path, step: str, stages: set[str]) -> str:
    """Return the lowest validation logloss in these stages, averaged over a step's searches.

    The figure is optimistic, since the best of many trials was also a lucky one.
    """
    lowest = []
    for run in finished(folder, step):
        losses = [
            record.outcome.valid_logloss for record in read_records(run) if record.trial.stage in stages
        ]
        lowest.append(min(loss for loss in losses if loss is not None))
    return mean(lowest)


def first_trial(folder: Path) -> str:
    """Return the validation logloss of a search's first trial, averaged over the seeds."""
    return mean(read_records(run)[0].outcome.valid_logloss or 0.0 for run in finished(folder, "evo"))


def trial_counts(folder: Path, step: str) -> str:
    """Return a step's mean numbers of trials, as "tuning / architectures / refining / reseeding"."""
    runs = finished(folder, step)
    if not runs:
        return NOT_RUN
    totals = Counter[str](record.trial.stage for run in runs for record in read_records(run))
    counts = (totals["tune"], totals["initial"] + totals["search"], totals["refine"], totals["reseed"])
    return " / ".join(f"{count / len(runs):.0f}" for count in counts)


def fresh_seeds(folder: Path, step: str) -> str:
    """Return the validation logloss of a search's best network, averaged over a step's searches.

    The network's first seed is left out, because luck on that seed helped to put it among the leaders.
    """
    means = []
    for records in map(read_records, finished(folder, step)):
        fresh_losses = Leaderboard(records).finalists()[0].losses[1:]
        if fresh_losses:
            means.append(statistics.fmean(fresh_losses))
    return mean(means)


RESULTS: list[Row] = [
    ("autoctr", lambda folder: test_scores(metrics(folder, "ensemble"))),
    ("LightGBM", lambda folder: test_scores(baseline(folder, "lightgbm"))),
    ("Logistic regression", lambda folder: test_scores(baseline(folder, "logistic"))),
    ("DeepFM 3 x 400, tuned", lambda folder: test_scores(baseline(folder, "deepfm_small"))),
    ("Verdicts of `autoctr`", verdicts),
]
GAINS: list[Row] = [
    ("Starting network, first recipe", first_trial),
    ("Best trial after tuning", lambda folder: best_after(folder, "evo", {"tune"})),
    ("... after evolution", lambda folder: best_after(folder, "evo", {"tune", "initial", "search"})),
    ("Ensemble", lambda folder: valid_loss(metrics(folder, "ensemble"))),
]


def main() -> None:
    """Print both tables, with a column for each data set that has a finished run."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, nargs="?", default=Path("runs/benchmark"))
    out = parser.parse_args().out
    folders = sorted(folder for folder in out.iterdir() if folder.is_dir() and any(folder.glob("*.done")))
    for title, rows in (("Test logloss / AUC", RESULTS), ("Validation logloss", GAINS)):
        lines = [[title, *(folder.name for folder in folders)], ["---"] * (len(folders) + 1)]
        lines += [[name, *map(cell, folders)] for name, cell in rows]
        print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
