"""Time the trainer on the candidates that searches really trained, and print the table of docs/benchmarks.md.

    python scripts/benchmark_trainer.py RUN [RUN ...]

Each RUN is a search of `blocks=paper`, or a folder that holds some. Run it on one idle core. A timing covers
building the network, some steps and a validation. The trainers take turns, and the best round counts.
"""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from plain_trainer import train_plainly
from speed_setup import sampled

from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.fused.products import multiplying
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import Candidate, Plan
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import TrainingSet, new_state, train
from autoctr_cli.runs.directory import find_runs
from autoctr_cli.search.stored import StoredSearch


def ours(plan: Plan, candidate: Candidate, rows: TrainingSet, hardware: Hardware) -> float:
    started = time.perf_counter()
    train(new_state(plan, candidate.recipe, rows, hardware, 0), rows)
    return time.perf_counter() - started


def products(plan: Plan, batch: int, steps: int, bf16: bool) -> float:
    """Of the linear layers alone: three for a training row, and one for a validation row."""
    dtype, total = torch.bfloat16 if bf16 else torch.float32, 0.0
    for layer in (m for m in Network(plan).blocks.modules() if isinstance(m, torch.nn.Linear)):
        n, k = layer.out_features, -(-layer.in_features // 16) * 16
        x, w, y = (torch.zeros(shape, dtype=dtype) for shape in ((batch, k), (n, k), (batch, n)))
        for share, factors in ((9 / 8, (x, w.T, y)), (1, (y, w, x)), (1, (y.T, x, w))):
            total += steps * share * min(timeit.repeat(multiplying(*factors), number=1, repeat=4))
    return total


def time_candidate(data: TrainingData, candidate: Candidate, options: argparse.Namespace) -> dict[str, float]:
    """Microseconds for a training row, by trainer."""
    recipe = replace(candidate.recipe, epochs=1)
    candidate, steps = (
        candidate._replace(recipe=recipe),
        min(options.rows, data.train_rows) // recipe.batch_size,
    )
    plan, rows = data.plan(*candidate), sampled(data, recipe, count := steps * recipe.batch_size)
    timers: dict[str, Callable[[], float]] = {}
    for name in ("fp32", "bf16")[: 1 + Hardware.choose("cpu", "auto", 1).bf16]:
        timers[f"ours {name}"] = partial(ours, plan, candidate, rows, Hardware(bf16=name == "bf16"))
        timers[f"products {name}"] = partial(products, plan, recipe.batch_size, steps, name == "bf16")
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(options.rounds)]
    fastest = {name: 1e6 * min(timings[name] for timings in rounds) / count for name in timers}
    _, plain_seconds = train_plainly(data, Hardware(), candidate, count // 4, 0)
    return fastest | {"plain": 1e6 * plain_seconds / (count // 4)}


def table_rows(title: str, times: list[dict[str, float]]) -> None:
    for name in (name for name in ("bf16", "fp32") if f"ours {name}" in times[0]):
        gain = statistics.geometric_mean(t["plain"] / t[f"ours {name}"] for t in times)
        share = statistics.mean(t[f"products {name}"] / t[f"ours {name}"] for t in times)
        speed = statistics.geometric_mean(t[f"ours {name}"] for t in times)
        print(f"| {title}, {len(times)} | {name} | {speed:.1f} | {gain:.1f} | {share:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--candidates", type=int, default=8, help="of each search, evenly spaced")
    parser.add_argument("--rows", type=int, default=32_768)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    print("| Search, candidates | Precision | µs a row | x the plain trainer | In products |")
    print("|---" * 5 + "|")
    everything = []
    for run in map(StoredSearch.read, find_runs(options.runs, "search")):
        data = TrainingData(run.store(), buildable_types({}))
        tried = list(dict.fromkeys(record.trial.candidate for record in run.records))
        chosen = np.unique(np.linspace(0, len(tried) - 1, options.candidates).round().astype(int))
        times = [time_candidate(data, tried[n], options) for n in chosen]
        table_rows(str(run.folder), times)
        everything += times
    table_rows("All", everything)


if __name__ == "__main__":
    main()
