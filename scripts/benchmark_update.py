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
SIDE_TABLE_KEYS = {"users": "user_id", "videos": "video_id"}


def autoctr(*arguments: str, out: Path) -> float:
    """Run an `autoctr` command into `out` unless that has been done, and return the seconds that it took."""
    seconds_file = out.with_suffix(".seconds")
    if not seconds_file.exists():
        started = time.monotonic()
        command = [sys.executable, "-m", "autoctr_cli", *arguments, "workers=1", f"out={out}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds_file.write_text(str(time.monotonic() - started))
    return float(seconds_file.read_text())


def logloss(model: Path, rows: Path) -> float:
    """Return a model's logloss on a file of labelled rows. The evaluation is kept beside the model."""
    run = model.with_name(f"{model.name}-on-{rows.stem}")
    autoctr("evaluate", f"model={model}", f"input={rows}", out=run)
    return float(json.loads((run / "metrics.json").read_bytes())["logloss"])


def write_dataset(path: Path, rows: Path, data: Path) -> None:
    """Write the `dataset` keys for a file of the log's rows, with the side tables in the folder `data`."""
    joins = [{"path": str(data / f"{name}.csv.gz"), "key": key} for name, key in SIDE_TABLE_KEYS.items()]
    roles = {"label": "is_click", "time": "time_ms", "user": "user_id", "item": "video_id"}
    path.write_text(json.dumps({"path": str(rows), **roles, "joins": joins}))


def main() -> None:
    """Fit a model on the early days, walk the last ones, and print a row for each of those."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--days", type=int, default=5)
    parser.add_argument("--minutes", type=float, default=2, help="of the first fit, and of each refit")
    arguments = parser.parse_args()
    out = arguments.out.absolute()
    log = pd.read_csv(arguments.data / "log.csv.gz").sort_values("time_ms")
    out.mkdir(parents=True, exist_ok=True)
    # A row's date, except that a day ends where the next one's rows begin.
    days = log.date.cummax()
    dates = sorted(set(days))[-arguments.days - 1 :]
    shared = f"budget.minutes={arguments.minutes}", "refit=true", "baselines=none", f"cache={out / 'cache'}"

    def write_rows(name: str, is_chosen: pd.Series) -> Path:
        path = out / f"{name}.csv"
        log.loc[is_chosen, COLUMNS].to_csv(path, index=False)
        return path

    write_dataset(out / "log.yaml", write_rows("first", days < dates[0]), arguments.data.absolute())
    stale = out / "stale"
    autoctr("fit", f"dataset={out / 'log.yaml'}", *shared, out=stale)
    previous = stale
    table_rows = []
    for date, next_date in itertools.pairwise(dates):
        day = write_rows(f"{date}", days == date)
        so_far = write_rows(f"until-{date}", days <= date)
        next_day = write_rows(f"{next_date}", days == next_date)
        updated = out / f"updated-{date}"
        refitted = out / f"refitted-{date}"
        update_seconds = autoctr("update", f"model={previous}", f"input={day}", "refit=true", out=updated)
        refit_seconds = autoctr("final-fit", f"run={stale}", f"dataset.path={so_far}", *shared, out=refitted)
        losses = [logloss(model, next_day) for model in (stale, updated, refitted)]
        table_rows.append([next_date, *losses, update_seconds, refit_seconds])
        previous = updated
    header = ["day", "stale", "updated", "refitted", "update, s", "refit, s"]
    table = pd.DataFrame(table_rows, columns=header).set_index("day")
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(4).to_string())


if __name__ == "__main__":
    main()
