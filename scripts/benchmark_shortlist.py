"""Hide each logged request among other items, rank them with a bundle, and score the logged ones' order.

    python scripts/benchmark_shortlist.py MODEL LOG [--row-wise MODEL] [--others 200]

LOG has one row for each candidate, with its label. It may be the model's test file or its whole log. With a
live memory, only the rows after the validation rows are ranked: the memory starts as it was before them, and
observes each request after it has been ranked. Without one, give only the test rows.

The other items are those that were shown nearest in time. Each brings the cells of its own row in the
columns that vary within requests, and takes the rest from the request that it joins. The times are of one
thread, with the candidates' cells already in the runtime's caches.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from autoctr_cli.core.ranking import request_scores
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.dicts import Row
from autoctr_cli.data.io.reader import read_files
from autoctr_cli.data.schema.keys import SECOND, row_times
from autoctr_cli.features.encoding.placement import placement_columns
from autoctr_cli.model.model import Model
from autoctr_cli.serving.export.onnx_check import make_probe
from autoctr_cli.serving.export.onnx_file import as_encoded_onnx
from autoctr_cli.serving.runtime.bundle import Bundle
from autoctr_cli.serving.runtime.storage import BundleContents, write_bundle

# The columns that `read_log` adds.
SECONDS = "(seconds)"
CLICKED = "(clicked)"

ROW_WISE = "Row by row"
TWO_PASSES = "Among the others, in two passes"
AS_LOGGED = "By themselves, as logged"
SECOND_MODEL = "The row-wise model, among the others"

VARYING_SHARE = 0.05  # a column belongs to the candidates if it varies within more of the requests than this
NEAREST_ROWS = 1000  # are searched for other items at first, on each side of a request


class Keys(NamedTuple):
    """The columns that say in which request a row was shown, when, and of which item."""

    request: str
    time: str
    item: str


def bundle_before_test(model: Model) -> Bundle:
    """Return a bundle of the model in which a live memory has not yet counted the test rows."""
    memory = model.memory
    ledger = model.ledger
    if memory and memory.design.lag:
        memory = model.memory_before_test()
        if not memory:
            raise SystemExit("A model has no memory from before its test rows. Use one that fit wrote.")
        ledger = ledger.until(memory.newest)
    graph = as_encoded_onnx(model, make_probe(model, encoded_inputs=True).inputs)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary, "bundle")
        write_bundle(folder, BundleContents("", model.encoder, memory, ledger, graph))
        return Bundle(folder)


def read_log(path: Path, models: list[Model], keys: Keys) -> pd.DataFrame:
    """Return the cells that the models read, as text and in order of time, with SECONDS and CLICKED."""
    encoder = models[0].encoder
    read = [name for model in models for name in (*model.encoder.columns, *model.encoder.label_names)]
    parts = []
    for chunk in read_files([path], encoder.dialect, [*read, *keys, *placement_columns(encoder)]):
        part = pd.DataFrame({name: cells.keys(chunk, name).to_pylist() for name in chunk.columns})
        part[SECONDS] = row_times(chunk, keys.time)
        part[CLICKED] = encoder.read_labels(chunk, encoder.label_names)[:, 0] == 1
        parts.append(part)
    return pd.concat(parts).sort_values([SECONDS, keys.request], ignore_index=True)


def drawn_requests(test: pd.DataFrame, keys: Keys, count: int) -> list[pd.DataFrame]:
    """Return at most `count` random requests that have a click and a non-click, in order of time."""
    by_request = test.groupby(keys.request, sort=False)
    has_order = by_request[CLICKED].nunique() > 1
    names = has_order.index[has_order]
    drawn = np.sort(np.random.default_rng(0).permutation(len(names))[:count])
    return [by_request.get_group(name) for name in names[drawn]]


def candidate_columns(test: pd.DataFrame, keys: Keys, columns: list[str]) -> list[str]:
    """Return those of the `columns` that describe a candidate. The others are a request's context."""
    varying_shares = (test.groupby(keys.request)[columns].nunique() > 1).mean()
    return [name for name in columns if varying_shares[name] > VARYING_SHARE and name != keys.time]


def as_dicts(rows: pd.DataFrame) -> list[Row]:
    """Return some of the log's rows as a bundle takes them."""
    return rows.drop(columns=[SECONDS, CLICKED], errors="ignore").to_dict("records")


def other_items(log: pd.DataFrame, logged: pd.DataFrame, item: str, count: int) -> pd.DataFrame:
    """Return a row for each of the `count` items that were shown nearest to a request, but not in it."""
    centre = logged.index[0]
    reach = NEAREST_ROWS
    while True:
        near = log.iloc[max(centre - reach, 0) : centre + reach]
        near = near.iloc[np.argsort(np.abs(near.index - centre), kind="stable")].drop_duplicates(item)
        near = near[~near[item].isin(logged[item])]
        if len(near) >= count or reach >= len(log):
            return near.head(count)
        reach *= 4


def replayed(
    test: pd.DataFrame, requests: list[pd.DataFrame], live_bundles: list[Bundle]
) -> Iterator[pd.DataFrame]:
    """Yield the requests in their order, each once the bundles have observed all the rows before it."""
    observed_until = test.index[0]
    for logged in requests:
        earlier = as_dicts(test.loc[observed_until : logged.index[0] - 1])
        for bundle in live_bundles:
            bundle.observe(earlier)
        observed_until = logged.index[0]
        yield logged


def timed_scores(bundle: Bundle, context: Row, candidates: list[Row]) -> tuple[np.ndarray, float]:
    """Rank the candidates. Return their scores in their own order, and the CPU milliseconds that it took."""
    started = time.thread_time()
    order, scores = bundle.rank(context, candidates)
    return scores[np.argsort(order)], 1e3 * (time.thread_time() - started)


def print_table(
    requests: list[pd.DataFrame], scores: dict[str, list[np.ndarray]], milliseconds: dict[str, list[float]]
) -> None:
    """Print each order's metrics, with their paired differences from the row-wise order of the same model."""
    numbers = np.arange(len(requests)).repeat(list(map(len, requests)))
    clicks = pd.concat(requests)[CLICKED].to_numpy(float)
    ranked = {
        name: request_scores(numbers, np.concatenate(parts), clicks, np.ones(len(clicks)))
        for name, parts in scores.items()
    }
    print("| The logged candidates | AUC | Gain (95%) | NDCG@10 | Gain (95%) | p50 ms | p99 ms |")
    print("|---|---|---|---|---|---|---|")
    for name, result in ranked.items():
        figures = []
        for ours, row_wise in ((result.auc, ranked[ROW_WISE].auc), (result.ndcg, ranked[ROW_WISE].ndcg)):
            gains = ours - row_wise
            margin = 1.96 * gains.std(ddof=1) / np.sqrt(len(gains))
            figures += [
                f"{ours.mean():.4f}",
                "" if name == ROW_WISE else f"{gains.mean():+.4f} ± {margin:.4f}",
            ]
        figures += [f"{value:.2f}" for value in np.percentile(milliseconds[name], [50, 99])]
        print(f"| {name} | {' | '.join(figures)} |")


def main() -> None:
    """Replay the test rows, rank a sample of their requests in each way, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("log", type=Path)
    parser.add_argument("--row-wise", type=Path, help="a second model, fitted on the same split")
    parser.add_argument("--others", type=int, default=200, help="items to hide each request among")
    parser.add_argument("--requests", type=int, default=3000, help="the most to rank, drawn at random")
    arguments = parser.parse_args()
    models = [Model.load(folder) for folder in (arguments.model, arguments.row_wise) if folder]
    request = models[0].encoder.request
    named = models[0].key_columns
    if not (request and named.time and named.item):
        raise SystemExit("The model must have a dataset.request, a dataset.time and a dataset.item.")
    keys = Keys(request.name, named.time, named.item)
    log = read_log(arguments.log, models, keys)
    bundles = list(map(bundle_before_test, models))
    live_memories = {
        bundle: bundle.memory for bundle in bundles if bundle.memory and bundle.memory.design.lag
    }
    counted_until = max((memory.newest for memory in live_memories.values()), default=-np.inf)
    test = log[(log[SECONDS] * SECOND).round() > counted_until]
    requests = drawn_requests(test, keys, arguments.requests)
    read = list(dict.fromkeys(name for bundle in bundles for name in bundle.columns))
    varying = candidate_columns(test, keys, read)
    shared = [name for name in read if name not in varying]

    scores = defaultdict(list)
    milliseconds = defaultdict(list)
    counts = []
    for logged in replayed(test, requests, list(live_memories)):
        context = logged[shared].iloc[0].to_dict()
        others = other_items(log, logged, keys.item, arguments.others)
        candidates = as_dicts(pd.concat([logged, others])[varying])
        counts.append(len(candidates))
        bundles[0].predict_labels(candidates, context)  # so that the first way does not fill the caches
        started = time.thread_time()
        row_wise = bundles[0].predict_labels(candidates, context)[bundles[0].labels[0]]
        results = {ROW_WISE: (row_wise, 1e3 * (time.thread_time() - started))}
        results[TWO_PASSES] = timed_scores(bundles[0], context, candidates)
        results[AS_LOGGED] = timed_scores(bundles[0], context, candidates[: len(logged)])
        if arguments.row_wise:
            bundles[1].predict_labels(candidates, context)
            results[SECOND_MODEL] = timed_scores(bundles[1], context, candidates)
        for name, (all_scores, elapsed) in results.items():
            scores[name].append(all_scores[: len(logged)])
            milliseconds[name].append(elapsed)

    shortlist = f"a shortlist of {request.size}" if models[0].looks_across else "no member that looks across"
    print(f"{len(requests):,} requests, of {np.mean(counts):.0f} candidates with the others; {shortlist}")
    print_table(requests, scores, milliseconds)


if __name__ == "__main__":
    main()
