"""Compare one multi-label model with a model for each label, when both sides get the same total time.

    python scripts/benchmark_labels.py kuairand=DIR census=DIR --out runs/labels

It goes on from the runs that `--out` holds, and ends by printing a table in Markdown.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from peers.sources import original

LABELS = {"kuairand": ["is_click", "long_view", "is_like"], "census": ["income_gt_50k", "never_married"]}
# KuaiRand's other columns that are only known after the impression.
_OUTCOMES = ["is_follow", "is_comment", "is_forward", "is_hate", "is_profile_enter", "play_time_ms"]
_OUTCOMES += ["profile_stay_time", "comment_stay_time"]
TOGETHER = "together"  # the name of the multi-label run; the other runs are named after their label
SEPARATE = "separate"


def dataset(name: str, folder: Path, labels: list[str]) -> dict[str, Any]:
    """Return the `dataset` keys that learn these labels of a data set, and drop its other labels."""
    keys: dict[str, Any] = {"label": labels if len(labels) > 1 else labels[0]}
    keys["drop"] = [label for label in LABELS[name] if label not in labels]
    if name == "census":
        splits = {"path": "train", "valid_path": "valid", "test_path": "test"}
        return keys | {key: str(original(folder, stem)) for key, stem in splits.items()}
    keys["drop"] += [*_OUTCOMES, "date", "hourmin", "is_rand"]
    keys |= {"time": "time_ms", "user": "user_id", "item": "video_id", "refresh": "60s"}
    joins = [{"path": str(original(folder, f"{side}s")), "key": f"{side}_id"} for side in ("user", "video")]
    return keys | {"path": str(original(folder, "log")), "joins": joins}


def fit(work: Path, keys: dict[str, Any], minutes: float, seed: int) -> None:
    """Fit a model in the folder `work`, on one worker and with an empty cache, unless it is there already."""
    if (work / "model" / "metrics.json").exists():
        return
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    (work / "data.yaml").write_text(yaml.safe_dump(keys))
    command = [sys.executable, "-m", "autoctr_cli", "fit", "dataset=data.yaml", "out=model", "cache=cache"]
    command += ["workers=1", f"budget.minutes={minutes}", f"seed={seed}"]
    with (work / "output.txt").open("w") as output:
        subprocess.run(command, cwd=work, stdout=output, stderr=subprocess.STDOUT, check=True)
    shutil.rmtree(work / "cache")


def fit_all(name: str, folder: Path, options: argparse.Namespace) -> None:
    """Fit the chosen sides of the comparison on one data set, for each seed."""
    labels_by_run = {}
    if options.only != TOGETHER:
        labels_by_run = {label: [label] for label in LABELS[name]}
    if options.only != SEPARATE:
        labels_by_run[TOGETHER] = LABELS[name]
    for seed in options.seeds:
        for run, labels in labels_by_run.items():
            work = options.out / f"{name}-{run}-{seed}"
            fit(work, dataset(name, folder, labels), options.minutes * len(labels), seed)


def mean_and_sd(values: list[float]) -> str:
    """Return "mean ± standard deviation", or the only value."""
    if len(values) == 1:
        return f"{values[0]:.5f}"
    return f"{statistics.mean(values):.5f} ± {statistics.stdev(values):.5f}"


def table(out: Path, name: str, seeds: list[int], split: str) -> Iterator[str]:
    """Yield one data set's lines of the table: the logloss of each label on `split`, and then the MACs."""

    def read_metrics(run: str) -> list[dict[str, Any]]:
        paths = (out / f"{name}-{run}-{seed}" / "model" / "metrics.json" for seed in seeds)
        return [json.loads(path.read_text()) for path in paths]

    together = read_metrics(TOGETHER)
    separate = {label: read_metrics(label) for label in LABELS[name]}
    for label, runs in separate.items():
        together_losses = [run["labels"][label][split]["logloss"] for run in together]
        separate_losses = [run[split]["logloss"] for run in runs]
        change = sum(together_losses) / sum(separate_losses) - 1
        losses = f"{mean_and_sd(separate_losses)} | {mean_and_sd(together_losses)}"
        yield f"| {name} | `{label}` | {losses} | {change:+.2%} |"
    together_macs = sum(run["macs"] for run in together) / len(seeds)
    separate_macs = sum(run["macs"] for runs in separate.values() for run in runs) / len(seeds)
    share = together_macs / separate_macs
    yield f"| {name} | MACs | {separate_macs:,.0f} | {together_macs:,.0f} | {share:.0%} of them |"


def main() -> None:
    """Fit the models that are still missing, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", help=f"NAME=DIR, for {' and '.join(LABELS)}")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=2, help="for each label")
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 2019, 1234])
    parser.add_argument("--only", choices=[SEPARATE, TOGETHER], help="fit one side, and print nothing")
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    options = parser.parse_args()
    sources = {}
    for entry in options.data:
        name, _, folder = entry.partition("=")
        sources[name] = Path(folder).absolute()
    for name, source in sources.items():
        fit_all(name, source, options)
    if not options.only:
        print("| Data | Logloss | Separate | Together | Change |\n|---|---|---|---|---|")
        for name in sources:
            print("\n".join(table(options.out, name, options.seeds, options.split)))


if __name__ == "__main__":
    main()
