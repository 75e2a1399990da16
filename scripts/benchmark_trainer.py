"""Time the trainer on the candidates that searches really trained, and print a table of its speed.

    python scripts/benchmark_trainer.py RUN [RUN ...]

Each RUN is a search of `blocks=paper`, or a folder that holds some. Run it on one idle core. A timing covers
building the network, some steps and a validation. The trainers take turns, and the best round counts.
"""

import argparse
import math
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from plain_trainer import train_plainly
from speed_setup import TRAINING_ROWS_PER_VALID_ROW, sampled

from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.fused.products import bind_product
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import Candidate, Plan
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import TrainingSet, new_state, train
from autoctr_cli.runs.directory import find_runs
from autoctr_cli.search.journal import searched_networks
from autoctr_cli.search.stored import StoredSearch

_INPUT_MULTIPLE = 16  # the fused trainer pads a layer's inputs to a multiple of this
_PLAIN_ROWS_DIVISOR = 4  # the plain trainer is slow, so it gets only a quarter of the rows


def training_seconds(plan: Plan, candidate: Candidate, rows: TrainingSet, hardware: Hardware) -> float:
    """Return the seconds that our trainer takes to build a network, train it and validate it."""
    started = time.perf_counter()
    train(new_state(plan, candidate.recipe, rows, hardware, 0), rows)
    return time.perf_counter() - started


def product_seconds(plan: Plan, batch: int, steps: int, bf16: bool) -> float:
    """Return the seconds of only the linear layers' matrix products, in `steps` batches of `batch` rows.

    A training row takes three products in each layer, and a validation row takes the forward one.
    """
    dtype = torch.bfloat16 if bf16 else torch.float32
    forwards_per_step = 1 + 1 / TRAINING_ROWS_PER_VALID_ROW
    layers = [module for module in Network(plan).blocks.modules() if isinstance(module, torch.nn.Linear)]
    total = 0.0
    for layer in layers:
        padded_width = math.ceil(layer.in_features / _INPUT_MULTIPLE) * _INPUT_MULTIPLE
        inputs = torch.zeros((batch, padded_width), dtype=dtype)
        weights = torch.zeros((layer.out_features, padded_width), dtype=dtype)
        outputs = torch.zeros((batch, layer.out_features), dtype=dtype)
        forward = _fastest_product(inputs, weights.T, outputs)
        input_gradient = _fastest_product(outputs, weights, inputs)
        weight_gradient = _fastest_product(outputs.T, inputs, weights)
        total += steps * (forwards_per_step * forward + input_gradient + weight_gradient)
    return total


def _fastest_product(left: torch.Tensor, right: torch.Tensor, result: torch.Tensor) -> float:
    """Return the fewest seconds that one matrix product takes in a few tries."""
    return min(timeit.repeat(bind_product(left, right, result), number=1, repeat=4))


def time_candidate(data: TrainingData, candidate: Candidate, options: argparse.Namespace) -> dict[str, float]:
    """Return the microseconds per training row, under "plain", "ours PRECISION" and "products PRECISION"."""
    recipe = replace(candidate.recipe, epochs=1)
    candidate = candidate._replace(recipe=recipe)
    steps = min(options.rows, data.train_rows) // recipe.batch_size
    row_count = steps * recipe.batch_size
    plan = data.plan(*candidate)
    rows = sampled(data, recipe, row_count)

    precisions = ["fp32", "bf16"] if Hardware.choose("cpu", "auto", 1).bf16 else ["fp32"]
    timers: dict[str, Callable[[], float]] = {}
    for precision in precisions:
        bf16 = precision == "bf16"
        timers[f"ours {precision}"] = partial(training_seconds, plan, candidate, rows, Hardware(bf16=bf16))
        timers[f"products {precision}"] = partial(product_seconds, plan, recipe.batch_size, steps, bf16)
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(options.rounds)]
    fastest = {name: 1e6 * min(timings[name] for timings in rounds) / row_count for name in timers}

    plain_rows = row_count // _PLAIN_ROWS_DIVISOR
    _, plain_seconds = train_plainly(data, Hardware(), candidate, plain_rows, 0)
    return fastest | {"plain": 1e6 * plain_seconds / plain_rows}


def print_rows(title: str, timings: list[dict[str, float]]) -> None:
    """Print the table's line for each precision, given what `time_candidate` returned for each candidate."""
    for precision in ("bf16", "fp32"):
        ours = f"ours {precision}"
        if ours not in timings[0]:
            continue
        gain = statistics.geometric_mean(timing["plain"] / timing[ours] for timing in timings)
        share = statistics.mean(timing[f"products {precision}"] / timing[ours] for timing in timings)
        microseconds = statistics.geometric_mean(timing[ours] for timing in timings)
        print(f"| {title}, {len(timings)} | {precision} | {microseconds:.1f} | {gain:.1f} | {share:.0%} |")


def main() -> None:
    """Time some candidates of each search, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--candidates", type=int, default=8, help="of each search, evenly spaced")
    parser.add_argument("--rows", type=int, default=32_768)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    print("| Search, candidates | Precision | µs a row | x the plain trainer | In products |")
    print("|---" * 5 + "|")
    all_timings = []
    for run in map(StoredSearch.read, find_runs(options.runs, "search")):
        data = TrainingData(run.store(), buildable_types({}))
        tried = list(dict.fromkeys(record.trial.candidate for record in searched_networks(run.records)))
        chosen = np.unique(np.linspace(0, len(tried) - 1, options.candidates).round().astype(int))
        timings = [time_candidate(data, tried[position], options) for position in chosen]
        print_rows(str(run.folder), timings)
        all_timings += timings
    print_rows("All", all_timings)


if __name__ == "__main__":
    main()
