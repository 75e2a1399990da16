"""Time a bundle on one thread, beside its bare graph and CatBoost, and with --wrk its server on loopback.

python scripts/benchmark_serving.py BUNDLE LOG.csv.gz --candidate video_id duration_ms --wrk
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier

from autoctr_cli import runtime
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.frames import read_frame
from autoctr_cli.serving.runtime.session import graph_inputs

CANDIDATES, TRAINING_ROWS, TREES = 200, 20_000, 1000
LUA = """
local bodies, n = {}, 0
for line in io.lines("%s") do bodies[#bodies + 1] = line end
request = function()
  n = n %% #bodies + 1
  return wrk.format("POST", nil, {["Content-Type"] = "application/json"}, bodies[n])
end
"""
Row = dict[str, Any]


def catboost_on(
    bundle: runtime.Bundle, frame: pd.DataFrame
) -> tuple[Any, Callable[[list[Row]], list[list[Any]]]]:
    """A model of the joined columns, and what makes its rows. It is spared the join, and has no memory."""
    encoder = bundle._encoder

    def features(rows: list[Row]) -> list[list[Any]]:
        chunk = encoder.joins.join(read_frame(pd.DataFrame(rows), encoder.dialect, encoder.columns))
        columns = [cells.numbers(chunk, name).tolist() for name in encoder.numbers]
        columns += [cells.keys(chunk, name).to_pylist() for name in categories]
        return list(map(list, zip(*columns, strict=True)))

    categories = [v.name for v in encoder.categorical if v.name not in encoder.timestamps]
    first, label = len(encoder.numbers), encoder.dialect.label
    labels = encoder.read_labels(read_frame(frame, encoder.dialect, [label]), (label,))[:, 0]
    # A stated rate and sample keep the training short. The trees have its default number and depth.
    model = CatBoostClassifier(
        TREES, 0.05, subsample=0.2, rsm=0.1, thread_count=1, verbose=0, allow_writing_files=False
    )
    model.fit(features(frame.to_dict("records")), labels, list(range(first, first + len(categories))))
    return model, features


def timed(title: str, calls: dict[str, list[Callable[[], object]]], block: int) -> None:
    """In turns of `block` calls, so that all meet the same machine, each with its own data in the cache."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for start, name in itertools.product(range(0, len(calls["bare graph"]), block), calls):
        for call in calls[name][start : start + block]:
            began = time.thread_time()
            call()
            seconds[name].append(time.thread_time() - began)
    print(f"\n| {title} | p50 ms | p99 ms | p50 over the bare graph's |\n|---|---|---|---|")
    for name, each in seconds.items():
        middle, tail = np.percentile(each, [50, 99])
        ratio = middle / np.median(seconds["bare graph"])
        print(f"| {name} | {middle * 1e3:.2f} | {tail * 1e3:.2f} | {ratio:.2f} |")


def bare(bundle: runtime.Bundle, rows: list[Row]) -> Callable[[], object]:
    inputs = graph_inputs(bundle._encode(bundle._reader.columns(rows, {}), len(rows), {}))
    feed = {name: inputs[name] for name in bundle._inputs}
    return lambda: bundle._session.run(None, feed)


def load_test(folder: Path, bodies: dict[str, list[Row]], seconds: int) -> None:
    print("\n| Route | Connections | Requests a second | p50 | p99 |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        keys = f"model={folder}", "port=0", f"observe={'observe' in bodies}", f"out={scratch}/observed"
        server = subprocess.Popen(
            [sys.executable, "-m", "autoctr_cli", "serve", *keys],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            url = next(
                found[0] for line in server.stderr or () if (found := re.search(r"http://[\d.]+:\d+", line))
            )
            for (route, each), connections in itertools.product(bodies.items(), (1, 8)):
                (listed := Path(scratch, "bodies")).write_text("\n".join(map(json.dumps, each)))
                (script := Path(scratch, "post.lua")).write_text(LUA % listed)
                command = f"wrk -t1 -c{connections} -d{seconds} --latency -s {script} {url}/{route}"
                shown = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
                if "Non-2xx" in shown or "Socket errors" in shown:
                    raise SystemExit(shown)
                figures = (re.findall(rf"{x}\s+(\S+)\n", shown)[0] for x in ("Requests/sec:", "50%", "99%"))
                print(f"| /{route} | {connections} | {' | '.join(figures)} |", flush=True)
        finally:
            server.terminate()
            server.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("log", type=Path, help="a CSV file, whose last rows are the requests")
    parser.add_argument("--candidate", nargs="+", required=True, help="the columns that differ in a ranking")
    parser.add_argument("--requests", type=int, default=3000)
    parser.add_argument("--no-catboost", action="store_true")
    parser.add_argument("--wrk", type=int, nargs="?", const=10, metavar="SECONDS")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    bundle, helper, frame = (
        runtime.load(options.bundle),
        runtime.load(options.bundle),
        pd.read_csv(options.log),
    )
    label, latest = bundle._encoder.dialect.label, frame.tail(options.requests + CANDIDATES)
    labelled = json.loads(latest[[*bundle.columns, label]].to_json(orient="records"))
    rows = [{name: row[name] for name in bundle.columns} for row in labelled]
    items = [{name: row[name] for name in options.candidate} for row in rows]
    rankings = [(rows[at], items[at : at + CANDIDATES]) for at in range(0, options.requests, 10)]
    singles, batches = (
        [[row] for row in rows[: options.requests]],
        [[row | x for x in each] for row, each in rankings],
    )
    peer = None if options.no_catboost else catboost_on(helper, frame.head(TRAINING_ROWS))

    def calls(ours: list[Callable[[], object]], inputs: list[list[Row]]) -> dict[str, list[Any]]:
        """The `helper` encodes for the others, so that the bundle meets each request for the first time."""
        found = {"runtime": ours, "bare graph": [bare(helper, each) for each in inputs]}
        if peer:
            joined, size = peer[1](list(itertools.chain(*inputs))), len(inputs[0])
            parts = (joined[at : at + size] for at in range(0, len(joined), size))
            found["CatBoost"] = [partial(peer[0].predict_proba, x, thread_count=1) for x in parts]
        return found

    timed("One row", calls([partial(bundle.predict, each) for each in singles], singles), 100)
    timed(f"Rank {CANDIDATES}", calls([partial(bundle.rank, *each, 10) for each in rankings], batches), 10)
    if options.wrk:
        bodies: dict[str, list[Row]] = {"predict": [{"rows": each} for each in singles]}
        bodies["rank"] = [{"context": row, "candidates": each, "top": 10} for row, each in rankings]
        if bundle.memory:
            bodies["observe"] = [{"rows": labelled[at : at + 100]} for at in range(0, options.requests, 100)]
        load_test(options.bundle, bodies, options.wrk)


if __name__ == "__main__":
    main()
