"""Walk KuaiRand's last days: each is scored by a stale model, by an updated one and by a refitted one.

    python scripts/benchmark_update.py KUAIRAND_DIR --out runs/walk

Every model has seen only the days before the one that it scores. Times are those of whole commands.
"""

import argparse
import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

COLUMNS = ["is_click", "time_ms", "user_id", "video_id", "duration_ms", "tab"]


def autoctr(*arguments: str, out: Path) -> float:
    """Its seconds. A command that has run is not run again."""
    if not (note := out.with_suffix(".seconds")).exists():
        started = time.monotonic()
        command = [sys.executable, "-m", "autoctr_cli", *arguments, "workers=1", f"out={out}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        note.write_text(str(time.monotonic() - started))
    return float(note.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--days", type=int, default=5)
    parser.add_argument("--minutes", type=float, default=2, help="of the first fit, and of each refit")
    arguments = parser.parse_args()
    out, log = arguments.out.absolute(), pd.read_csv(arguments.data / "log.csv.gz").sort_values("time_ms")
    out.mkdir(parents=True, exist_ok=True)
    # A row's date, except that a day ends where the next one's rows begin.
    days = log.date.cummax()
    dates = sorted(set(days))[-arguments.days - 1 :]
    sides = {"users": "user_id", "videos": "video_id"}
    joins = [
        {"path": str(arguments.data.absolute() / f"{name}.csv.gz"), "key": key} for name, key in sides.items()
    ]
    shared = f"budget.minutes={arguments.minutes}", "refit=true", "baselines=none", f"cache={out / 'cache'}"

    def rows(name: str, chosen: pd.Series) -> Path:
        log.loc[chosen, COLUMNS].to_csv(path := out / f"{name}.csv", index=False)
        return path

    def logloss(model: Path, day: Path) -> float:
        autoctr(
            "evaluate", f"model={model}", f"input={day}", out=(run := out / f"{model.name}-on-{day.stem}")
        )
        return float(json.loads((run / "metrics.json").read_bytes())["logloss"])

    keys = {"label": "is_click", "time": "time_ms", "user": "user_id", "item": "video_id", "joins": joins}
    (out / "log.yaml").write_text(json.dumps({"path": str(rows("first", days < dates[0])), **keys}))
    autoctr("fit", f"dataset={out / 'log.yaml'}", *shared, out=(stale := out / "stale"))
    updated, table = stale, []
    for date, following in itertools.pairwise(dates):
        day, until, scored = (
            rows(f"{date}", days == date),
            rows(f"until-{date}", days <= date),
            rows(f"{following}", days == following),
        )
        before, updated, refitted = updated, out / f"updated-{date}", out / f"refitted-{date}"
        updating = autoctr("update", f"model={before}", f"input={day}", "refit=true", out=updated)
        refitting = autoctr("final-fit", f"run={stale}", f"dataset.path={until}", *shared, out=refitted)
        table.append(
            [following, *(logloss(each, scored) for each in (stale, updated, refitted)), updating, refitting]
        )
    found = pd.DataFrame(
        table, columns=["day", "stale", "updated", "refitted", "update, s", "refit, s"]
    ).set_index("day")
    print(pd.concat([found, found.mean().to_frame("mean").T]).round(4).to_string())


if __name__ == "__main__":
    main()
