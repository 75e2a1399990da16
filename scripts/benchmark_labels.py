"""One model of several labels against a model for each, which share the same total time.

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
_OUTCOMES = ["is_follow", "is_comment", "is_forward", "is_hate", "is_profile_enter", "play_time_ms"]
_OUTCOMES += ["profile_stay_time", "comment_stay_time"]
TOGETHER = "together"


def dataset(name: str, folder: Path, labels: list[str]) -> dict[str, Any]:
    keys: dict[str, Any] = {"label": labels if labels[1:] else labels[0]}
    keys["drop"] = [each for each in LABELS[name] if each not in labels]
    if name == "census":
        splits = {"path": "train", "valid_path": "valid", "test_path": "test"}
        return keys | {key: str(original(folder, stem)) for key, stem in splits.items()}
    keys["drop"] += [*_OUTCOMES, "date", "hourmin", "is_rand"]
    keys |= {"time": "time_ms", "user": "user_id", "item": "video_id", "refresh": "60s"}
    joins = [{"path": str(original(folder, f"{side}s")), "key": f"{side}_id"} for side in ("user", "video")]
    return keys | {"path": str(original(folder, "log")), "joins": joins}


def fit(work: Path, keys: dict[str, Any], minutes: float, seed: int) -> None:
    """On one worker, and with an empty cache."""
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


def table(out: Path, name: str, seeds: list[int], split: str) -> Iterator[str]:
    def read(run: str) -> list[dict[str, Any]]:
        paths = (out / f"{name}-{run}-{seed}" / "model" / "metrics.json" for seed in seeds)
        return [json.loads(path.read_text()) for path in paths]

    def cell(values: list[float]) -> str:
        return f"{statistics.mean(values):.5f}" + (f" ± {statistics.stdev(values):.5f}" if values[1:] else "")

    together, separate = read(TOGETHER), {label: read(label) for label in LABELS[name]}
    for label, runs in separate.items():
        ours = [run["labels"][label][split]["logloss"] for run in together]
        theirs = [run[split]["logloss"] for run in runs]
        yield f"| {name} | `{label}` | {cell(theirs)} | {cell(ours)} | {sum(ours) / sum(theirs) - 1:+.2%} |"
    one = sum(run["macs"] for run in together) / len(seeds)
    every = sum(run["macs"] for runs in separate.values() for run in runs) / len(seeds)
    yield f"| {name} | MACs | {every:,.0f} | {one:,.0f} | {one / every:.0%} of them |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", help=f"NAME=DIR, for {' and '.join(LABELS)}")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=2, help="for each label")
    parser.add_argument("--seeds", type=int, nargs="+", default=[42, 2019, 1234])
    parser.add_argument("--only", choices=["separate", TOGETHER], help="fit one side, and print nothing")
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    options = parser.parse_args()
    sources = {name: Path(folder).absolute() for name, _, folder in (x.partition("=") for x in options.data)}
    for name, folder in sources.items():
        runs = {label: [label] for label in LABELS[name] if options.only != TOGETHER}
        runs |= {} if options.only == "separate" else {TOGETHER: LABELS[name]}
        for seed in options.seeds:
            for run, labels in runs.items():
                work = options.out / f"{name}-{run}-{seed}"
                fit(work, dataset(name, folder, labels), options.minutes * len(labels), seed)
    if not options.only:
        print("| Data | Logloss | Separate | Together | Change |\n|---|---|---|---|---|")
        for name in sources:
            print("\n".join(table(options.out, name, options.seeds, options.split)))


if __name__ == "__main__":
    main()
