"""Time a bundle on one thread, beside its bare graph and CatBoost, and with --wrk its server on loopback.

    python scripts/benchmark_serving.py BUNDLE LOG.csv.gz --candidate video_id duration_ms --wrk

The bare graph is the bundle's ONNX session alone, on rows that have been encoded beforehand.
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
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier

from autoctr_cli import runtime
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.frames import read_frame
from autoctr_cli.serving.runtime.graph import TOGETHER
from autoctr_cli.serving.runtime.placer import Placed
from autoctr_cli.serving.runtime.session import graph_inputs

CANDIDATES = 200  # in one ranking
TOP = 10  # how many of them a ranking returns
ROWS_BETWEEN_RANKINGS = 10  # every tenth row of the log is the context of a ranking
OBSERVED_ROWS = 100  # in one request to /observe
CATBOOST_TRAINING_ROWS = 20_000
CATBOOST_TREES = 1000
BARE_GRAPH = "bare graph"
# The script with which wrk posts the lines of a file in turn.
LUA = """
local bodies, n = {}, 0
for line in io.lines("%s") do bodies[#bodies + 1] = line end
request = function()
  n = n %% #bodies + 1
  return wrk.format("POST", nil, {["Content-Type"] = "application/json"}, bodies[n])
end
"""
Row = dict[str, Any]
Call = Callable[[], object]  # one request, ready to be timed


class Ranking(NamedTuple):
    """One request to rank candidates."""

    context: Row
    candidates: list[Row]

    @property
    def rows(self) -> list[Row]:
        """The whole row of each candidate."""
        return [self.context | candidate for candidate in self.candidates]


class CatBoostPeer:
    """A CatBoost model of a bundle's columns. It has no memory, and its timed calls are spared the join."""

    def __init__(self, bundle: runtime.Bundle, training_rows: pd.DataFrame) -> None:
        encoder = bundle._encoder
        self._encoder = encoder
        self._categorical = [
            field.name for field in encoder.categorical if field.name not in encoder.timestamps
        ]
        label = encoder.dialect.label
        labels = encoder.read_labels(read_frame(training_rows, encoder.dialect, [label]), (label,))[:, 0]
        # A stated rate and sample keep the training short. The trees have its default number and depth.
        self._model = CatBoostClassifier(
            CATBOOST_TREES,
            learning_rate=0.05,
            subsample=0.2,
            rsm=0.1,
            thread_count=1,
            verbose=0,
            allow_writing_files=False,
        )
        first_categorical = len(encoder.numbers)
        positions = list(range(first_categorical, first_categorical + len(self._categorical)))
        self._model.fit(self._features(training_rows.to_dict("records")), labels, cat_features=positions)

    def calls(self, requests: list[list[Row]]) -> list[Call]:
        """Return a call that scores the rows of each request. All the requests have equally many rows."""
        features = self._features(list(itertools.chain(*requests)))
        size = len(requests[0])
        return [
            partial(self._model.predict_proba, features[start : start + size], thread_count=1)
            for start in range(0, len(features), size)
        ]

    def _features(self, rows: list[Row]) -> list[list[Any]]:
        """Join the rows to the side tables, and return each as its numbers followed by its categories."""
        encoder = self._encoder
        chunk = encoder.joins.join(read_frame(pd.DataFrame(rows), encoder.dialect, encoder.columns))
        columns = [cells.numbers(chunk, name).tolist() for name in encoder.numbers]
        columns += [cells.keys(chunk, name).to_pylist() for name in self._categorical]
        return list(map(list, zip(*columns, strict=True)))


def print_latencies(title: str, calls: dict[str, list[Call]], calls_per_turn: int) -> None:
    """Time each scorer's calls, and print a table with a line for each scorer.

    The scorers take turns, so that all meet the same state of the machine. A turn has many calls, so that
    each scorer has its own data in the processor's cache.
    """
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for start, name in itertools.product(range(0, len(calls[BARE_GRAPH]), calls_per_turn), calls):
        for call in calls[name][start : start + calls_per_turn]:
            began = time.thread_time()
            call()
            seconds[name].append(time.thread_time() - began)
    print(f"\n| {title} | p50 ms | p99 ms | p50 over the bare graph's |\n|---|---|---|---|")
    for name, timings in seconds.items():
        median, tail = np.percentile(timings, [50, 99])
        ratio = median / np.median(seconds[BARE_GRAPH])
        print(f"| {name} | {median * 1e3:.2f} | {tail * 1e3:.2f} | {ratio:.2f} |")


def bare_graph_call(bundle: runtime.Bundle, rows: list[Row]) -> Call:
    """Encode the rows now, and return a call that only runs the bundle's ONNX graph on them."""
    inputs = graph_inputs(bundle._encode(Placed(bundle._candidate_reader.columns(rows, {})), len(rows), {}))
    inputs[TOGETHER] = np.array(False)
    feed = {name: inputs[name] for name in bundle._graph._inputs}
    return lambda: bundle._graph._session.run(None, feed)


def load_test(folder: Path, bodies_by_route: dict[str, list[Row]], seconds: int) -> None:
    """Serve the bundle in `folder`, and print wrk's figures for each route with 1 and 8 connections."""
    print("\n| Route | Connections | Requests a second | p50 | p99 |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        observes = "observe" in bodies_by_route
        keys = f"model={folder}", "port=0", f"observe={observes}", f"out={scratch}/observed"
        server = subprocess.Popen(
            [sys.executable, "-m", "autoctr_cli", "serve", *keys],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            url = announced_url(server)
            for (route, bodies), connections in itertools.product(bodies_by_route.items(), (1, 8)):
                figures = run_wrk(f"{url}/{route}", bodies, connections, seconds, Path(scratch))
                print(f"| /{route} | {connections} | {' | '.join(figures)} |", flush=True)
        finally:
            server.terminate()
            server.wait()


def announced_url(server: subprocess.Popen[str]) -> str:
    """Wait until the server prints the address that it listens on, and return that address."""
    for line in server.stderr or ():
        address = re.search(r"http://[\d.]+:\d+", line)
        if address:
            return address[0]
    raise SystemExit("The server ended before it listened.")


def run_wrk(url: str, bodies: list[Row], connections: int, seconds: int, scratch: Path) -> list[str]:
    """Post the bodies in turn, and return the requests a second, the p50 and the p99 as wrk prints them."""
    bodies_file = scratch / "bodies"
    bodies_file.write_text("\n".join(map(json.dumps, bodies)))
    script = scratch / "post.lua"
    script.write_text(LUA % bodies_file)
    command = f"wrk -t1 -c{connections} -d{seconds} --latency -s {script} {url}"
    output = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in output or "Socket errors" in output:
        raise SystemExit(output)
    return [re.findall(rf"{name}\s+(\S+)\n", output)[0] for name in ("Requests/sec:", "50%", "99%")]


def parse_options() -> argparse.Namespace:
    """Return the command line's options."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("log", type=Path, help="a CSV file, whose last rows are the requests")
    parser.add_argument("--candidate", nargs="+", required=True, help="the columns that differ in a ranking")
    parser.add_argument("--requests", type=int, default=3000)
    parser.add_argument("--no-catboost", action="store_true")
    parser.add_argument("--wrk", type=int, nargs="?", const=10, metavar="SECONDS")
    return parser.parse_args()


def main() -> None:
    """Time single rows and rankings in this process, and then through the server if asked."""
    options = parse_options()
    warnings.simplefilter("ignore")
    bundle = runtime.load(options.bundle)
    # This copy encodes for the other scorers, so that `bundle` meets each request for the first time.
    second_bundle = runtime.load(options.bundle)
    log = pd.read_csv(options.log)

    latest = log.tail(options.requests + CANDIDATES)
    labelled = json.loads(latest[[*bundle.columns, bundle._encoder.dialect.label]].to_json(orient="records"))
    rows = [{name: row[name] for name in bundle.columns} for row in labelled]
    items = [{name: row[name] for name in options.candidate} for row in rows]
    singles = [[row] for row in rows[: options.requests]]
    rankings = [
        Ranking(rows[start], items[start : start + CANDIDATES])
        for start in range(0, options.requests, ROWS_BETWEEN_RANKINGS)
    ]
    peer = None if options.no_catboost else CatBoostPeer(second_bundle, log.head(CATBOOST_TRAINING_ROWS))

    def calls_by_scorer(runtime_calls: list[Call], requests: list[list[Row]]) -> dict[str, list[Call]]:
        calls = {"runtime": runtime_calls}
        calls[BARE_GRAPH] = [bare_graph_call(second_bundle, request) for request in requests]
        if peer:
            calls["CatBoost"] = peer.calls(requests)
        return calls

    predict_calls: list[Call] = [partial(bundle.predict, request) for request in singles]
    print_latencies("One row", calls_by_scorer(predict_calls, singles), calls_per_turn=100)
    rank_calls: list[Call] = [partial(bundle.rank, *ranking, TOP) for ranking in rankings]
    ranked_rows = [ranking.rows for ranking in rankings]
    print_latencies(f"Rank {CANDIDATES}", calls_by_scorer(rank_calls, ranked_rows), calls_per_turn=10)

    if options.wrk:
        bodies: dict[str, list[Row]] = {"predict": [{"rows": request} for request in singles]}
        bodies["rank"] = [ranking._asdict() | {"top": TOP} for ranking in rankings]
        if bundle.memory:
            starts = range(0, options.requests, OBSERVED_ROWS)
            bodies["observe"] = [{"rows": labelled[start : start + OBSERVED_ROWS]} for start in starts]
        load_test(options.bundle, bodies, options.wrk)


if __name__ == "__main__":
    main()
