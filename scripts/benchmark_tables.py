"""From the runs of `benchmark.py`, print the test scores and what each stage gained.

python scripts/benchmark_tables.py runs/benchmark
"""

import json
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from autoctr_cli.search.journal import read_records
from autoctr_cli.search.leaderboard import Leaderboard

Row = tuple[str, Callable[[Path], str]]


def finished(folder: Path, step: str) -> list[Path]:
    return sorted(marker.with_suffix("") for marker in folder.glob(f"{step}*.done"))


def metrics(folder: Path, step: str) -> list[dict[str, Any]]:
    return [json.loads((run / "metrics.json").read_text()) for run in finished(folder, step)]


def baseline(folder: Path, name: str) -> list[dict[str, Any]]:
    runs = finished(folder, "baselines")
    found = (json.loads((run / "baselines.json").read_text())["baselines"] for run in runs)
    return [scores[name] for scores in found if name in scores]


def mean(values: Iterable[float]) -> str:
    found = list(values)
    if len(found) < 2:
        return f"{found[0]:.4f}" if found else "not run"
    return f"{statistics.fmean(found):.4f} ± {statistics.stdev(found):.4f}"


def test_scores(runs: list[dict[str, Any]]) -> str:
    if not runs:
        return "not run"
    return (
        f"{mean(r['test']['logloss'] for r in runs)} / {statistics.fmean(r['test']['auc'] for r in runs):.4f}"
    )


def valid_loss(runs: list[dict[str, Any]]) -> str:
    return mean(run["valid"]["logloss"] for run in runs)


def macs(runs: list[dict[str, Any]]) -> str:
    return f"{statistics.fmean(run['macs'] for run in runs) / 1e6:.2f}M" if runs else "not run"


def verdicts(folder: Path, step: str = "ensemble") -> str:
    results = Counter(run["verdict"]["result"] for run in metrics(folder, step))
    return ", ".join(f"{count} {result}" for result, count in results.items()) or "not run"


def best_after(folder: Path, step: str, stages: set[str]) -> str:
    """The best single trial of those stages, which is lucky by selection."""
    runs = (
        [r.outcome for r in read_records(run) if r.trial.stage in stages] for run in finished(folder, step)
    )
    return mean(min(o.valid_logloss for o in outcomes if o.valid_logloss is not None) for outcomes in runs)


def first_trial(folder: Path) -> str:
    return mean(read_records(run)[0].outcome.valid_logloss or 0.0 for run in finished(folder, "evo"))


def trial_counts(folder: Path, step: str) -> str:
    runs = [Counter[str](r.trial.stage for r in read_records(run)) for run in finished(folder, step)]
    if not runs:
        return "not run"
    stages = (("tune",), ("initial", "search"), ("refine",), ("reseed",))
    return " / ".join(
        f"{statistics.fmean(sum(run[s] for s in group) for run in runs):.0f}" for group in stages
    )


def fresh_seeds(folder: Path, step: str) -> str:
    """The named best on the seeds that did not put it among the leaders."""
    means = []
    for records in map(read_records, finished(folder, step)):
        if len(losses := Leaderboard(records).finalists()[0].losses) > 1:
            means.append(statistics.fmean(losses[1:]))
    return mean(means)


RESULTS: list[Row] = [
    ("autoctr", lambda f: test_scores(metrics(f, "ensemble"))),
    ("LightGBM", lambda f: test_scores(baseline(f, "lightgbm"))),
    ("Logistic regression", lambda f: test_scores(baseline(f, "logistic"))),
    ("DeepFM 3 x 400, tuned", lambda f: test_scores(baseline(f, "deepfm_small"))),
    ("Verdicts of `autoctr`", verdicts),
]
GAINS: list[Row] = [
    ("Starting network, first recipe", first_trial),
    ("Best trial after tuning", lambda f: best_after(f, "evo", {"tune"})),
    ("... after evolution", lambda f: best_after(f, "evo", {"tune", "initial", "search"})),
    ("Ensemble", lambda f: valid_loss(metrics(f, "ensemble"))),
]


def main(out: Path) -> None:
    folders = sorted(folder for folder in out.iterdir() if folder.is_dir() and any(folder.glob("*.done")))
    for title, rows in (("Test logloss / AUC", RESULTS), ("Validation logloss", GAINS)):
        lines = [[title, *(folder.name for folder in folders)], ["---"] * (len(folders) + 1)]
        lines += [[name, *map(cell, folders)] for name, cell in rows]
        print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n", end="\n\n")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/benchmark"))
