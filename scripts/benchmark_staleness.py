"""Score MIND's test requests with a live memory that is fed, with a stale one, and without any.

    python scripts/benchmark_staleness.py MIND_DIR --out runs/staleness

The folder holds `log.csv` (request_id, time, user_id, item_id, click), `news.csv` (item_id, category, title)
and `histories.csv` (user_id, history). A model that is already in `--out` is not fitted again.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from autoctr_cli.core.metrics import gauc, logloss
from autoctr_cli.data.io.frames import read_frame
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.memory.events import Events, MemoryValues
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import Hardware

HOUR = 3600 * SECOND
MODELS = {
    "default": ["features.memory=true"],
    "always-fed": ["features.memory=true", "features.stale_share=0"],
    "no-memory": ["features.memory=false"],
}
OUTAGE_HOURS = (1, 6, 24, 48)
SPLIT_STARTS = (0.7, 0.8)  # the shares of the log after which its validation rows and its test rows begin


def write_dataset(data: Path, log: pd.DataFrame, out: Path) -> pd.DataFrame:
    """Split the log 70/10/20 by time, write it with its `mind.yaml`, and return the test rows."""
    starts = [log.time.iloc[int(share * len(log))] for share in SPLIT_STARTS]
    splits = np.searchsorted(starts, log.time.to_numpy(), "right")
    dataset = {
        "label": "click",
        "time": "time",
        "user": "user_id",
        "item": "item_id",
        "refresh": "60s",
        "drop": ["request_id", "title"],
        "sequences": {"history": "item_id"},
        "joins": [
            {"path": str(data / "news.csv"), "key": "item_id"},
            {"path": str(data / "histories.csv"), "key": "user_id"},
        ],
    }
    for number, key in enumerate(("path", "valid_path", "test_path")):
        dataset[key] = str(out / f"{key}.csv")
        log[splits == number].to_csv(out / f"{key}.csv", index=False)
    (out / "mind.yaml").write_text(json.dumps(dataset))
    return log[splits == 2]


def joined(model: Model, rows: pd.DataFrame) -> Chunk:
    """Return the rows with the columns that the model reads from its side tables."""
    encoder = model.encoder
    return encoder.joins.complete(read_frame(rows, encoder.dialect, encoder.columns), encoder.joined_columns)


def after_outage(empty: Memory, log: Events, queries: Events, hours: int) -> MemoryValues:
    """Answer each hour's rows from a memory that was last fed `hours` before that hour began.

    `empty` is a memory that has seen nothing, `log` has all the events, and `queries` are the rows to answer.
    """
    hour_of_row = queries.times // HOUR
    answers = []
    for hour in np.unique(hour_of_row):
        unfed = empty.with_pending(log.take(log.times <= (hour - hours) * HOUR))
        in_hour = hour_of_row == hour
        answers.append(unfed.look_up(queries.values[in_hour], queries.times[in_hour]))
    return MemoryValues(*map(np.concatenate, zip(*answers, strict=True)))


def encodings(model: Model, log: pd.DataFrame, test: pd.DataFrame) -> dict[str, Encoded]:
    """Return the test rows as the model sees them under each state of its memory."""
    flat = model.encoder.encode(joined(model, test))
    if not model.memory:
        return {"fed": flat}
    events = model.encoder.events(joined(model, log), needs_times=True).labelled(log.click.to_numpy(), None)
    queries = events.take(slice(-len(test), None))
    empty = Memory.empty(model.memory.design)
    before_test = events.take(slice(-len(test)))
    answers_by_state = {
        "fed": empty.with_pending(events).look_up(queries.values, queries.times),
        "never fed": empty.with_pending(before_test).look_up(queries.values, queries.times),
    }
    answers_by_state |= {f"{hours} h": after_outage(empty, events, queries, hours) for hours in OUTAGE_HOURS}
    return {state: flat.with_memory(answers) for state, answers in answers_by_state.items()}


def print_scores(model: Model, log: pd.DataFrame, test: pd.DataFrame) -> None:
    """Print a line for each state of the model's memory: its logloss and GAUC, and each member's GAUC."""
    labels = test.click.to_numpy()
    requests = test.request_id.to_numpy()
    for state, encoded in encodings(model, log, test).items():
        logits = model.logits(encoded, Hardware())[:, 0]
        scores = f"{logloss(labels, logits):.4f} / {gauc(labels, logits, requests):.3f}"
        member_gaucs = [
            gauc(labels, member.logits(encoded, Hardware())[:, 0], requests) for member in model.members
        ]
        print(f"  {state:10} {scores}   {' '.join(f'{score:.3f}' for score in member_gaucs)}", flush=True)


def main() -> None:
    """Fit each of MODELS, and print its scores under each state of its memory."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=3, help="of each fit")
    arguments = parser.parse_args()
    out = arguments.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    log = pd.read_csv(arguments.data / "log.csv").sort_values("time", kind="stable")
    test = write_dataset(arguments.data.absolute(), log, out)
    print("Logloss / GAUC by request, of the model and then the GAUC of each member")
    for name, keys in MODELS.items():
        if not (out / name).exists():
            shared = f"dataset={out / 'mind.yaml'}", f"budget.minutes={arguments.minutes}", "baselines=none"
            command = [sys.executable, "-m", "autoctr_cli", "fit", *shared, *keys, "workers=1", "threads=1"]
            subprocess.run([*command, f"out={out / name}"], check=True, stdout=subprocess.DEVNULL)
        model = Model.load(out / name)
        print(f"{name}: {', '.join(member.dump().kind for member in model.members)}")
        print_scores(model, log, test)


if __name__ == "__main__":
    main()
