"""Measure the trainer on one CPU thread beside the plain one, and print the figures of docs/benchmarks.md.

    python scripts/benchmark_trainer.py

Run it on an idle machine. Each trainer has a process of its own, and they take turns.
"""

import statistics
import time
import timeit
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from plain_trainer import train_plainly
from speed_setup import ONE_EPOCH, criteo_data, new_parser, random_architectures, run_all, sampled, train_ours

from autoctr_cli.executors.local import LocalExecutor
from autoctr_cli.model.batch import Batch
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.network import Network
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.named import product_network
from autoctr_cli.space.plan import make_plan
from autoctr_cli.training.batches import ordered_pieces
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.state import TrainingState

LOG_ROWS = 800_000  # gives a table of about 260,000 rows
TABLE_ROWS = (260_000, 6_000_000)
PARTS = ("rate", "fixed", "workers", "table")


def matrix_rate(hardware: Hardware) -> float:
    """MACs a second in a product of two 1024 x 1024 matrices."""
    hardware.activate()
    x = torch.randn(1024, 1024, dtype=torch.bfloat16 if hardware.bf16 else torch.float32)
    return 1024**3 / min(timeit.repeat(lambda: x @ x, number=1, repeat=20))


def report_rate(data: TrainingData, hardware: Hardware, architectures: list[Architecture], rows: int) -> None:
    precisions = {"fp32": Hardware()} | ({"bf16": Hardware(bf16=True)} if hardware.bf16 else {})
    trainers = {"plain": partial(train_plainly, data, hardware, seed=0)}
    trainers |= {name: partial(train_ours, data, each, seed=0) for name, each in precisions.items()}
    trainers["fp32, another seed"] = partial(trainers["fp32"], seed=1)
    found: dict[str, list[tuple[float, float]]] = {name: [] for name in trainers}
    with closing(LocalExecutor(1)) as plain, closing(LocalExecutor(1)) as ours:
        for number, architecture in enumerate([architectures[0], *architectures]):  # the first warms up
            for name, trainer in trainers.items():
                task = partial(trainer, architecture, rows if number else ONE_EPOCH.batch_size)
                found[name] += run_all(plain if name == "plain" else ours, [task])[0]
    losses, seconds = ({name: np.array(runs[1:])[:, i] for name, runs in found.items()} for i in (0, 1))
    # A training row takes each product three times, and a validation row once.
    macs = (3 + 1 / 8) * rows * sum(data.plan(each, ONE_EPOCH).cost.macs for each in architectures)
    for name in ("plain", *precisions):
        total, gaps = seconds[name].sum(), losses[name] - losses["plain"]
        speed, share = (
            rows * len(architectures) / total,
            macs / total / matrix_rate(precisions.get(name, Hardware())),
        )
        print(
            f"{name}: {speed:,.0f} rows/s, {seconds['plain'].sum() / total:.2f}x, "
            f"{share:.0%} of the matrix rate, median logloss {np.median(losses[name]):.4f}, "
            f"from the plain one's {np.median(gaps):+.4f} (in size {np.median(abs(gaps)):.4f})"
        )
    # Medians, since networks that square their inputs again and again have huge losses under any trainer.
    print(f"Between two seeds, in size: {np.median(abs(losses['fp32'] - losses['fp32, another seed'])):.4f}")


def report_fixed_cost(data: TrainingData, hardware: Hardware, architectures: list[Architecture]) -> None:
    """A whole trial of one step on 16 rows."""
    seconds = [train_ours(data, hardware, each, 16, 0)[1] for each in [architectures[0], *architectures]][1:]
    median, most = 1e3 * statistics.median(seconds), 1e3 * max(seconds)
    print(f"Fixed cost of a trial: median {median:.0f} ms, most {most:.0f} ms")


def report_workers(
    data: TrainingData, hardware: Hardware, architectures: list[Architecture], rows: int
) -> None:
    tasks, seconds = [partial(train_ours, data, hardware, each, rows, 0) for each in architectures], []
    for workers in (1, 2):
        with closing(LocalExecutor(workers)) as executor:
            run_all(executor, [partial(train_ours, data, hardware, architectures[0], 4096, 0)] * workers)
            seconds.append(run_all(executor, tasks)[1])
    print(f"Two workers: {seconds[0] / seconds[1]:.2f}x")


def report_table_size(data: TrainingData, hardware: Hardware) -> None:
    """The same batches, with their rows spread over ever larger tables."""
    hardware.activate()
    sample = sampled(data, 40 * ONE_EPOCH.batch_size)
    rows = Batch.join(list(ordered_pieces(sample.train, sample.view, hardware.device)))
    for name, recipe in (("sparse Adam", ONE_EPOCH), ("L2", replace(ONE_EPOCH, embedding_l2=0.001))):
        seconds = []
        for table in TABLE_ROWS:
            fields = len(sample.view.features.field_sizes)
            features = replace(sample.view.features, field_sizes=(table // fields,) * fields)
            network = Network(make_plan(product_network(128), data.types, features, recipe))
            spread = replace(rows, ids=(rows.ids.long() * 1_000_003 % len(network.table)).int())
            state, times = TrainingState(network, recipe, hardware, 0), []
            for batch in spread.split(recipe.batch_size):
                started = time.perf_counter()
                state.step(batch, recipe.lr)
                times.append(time.perf_counter() - started)
            seconds.append(statistics.median(times))
        print(f"A step under {name} with {TABLE_ROWS[1]:,} table rows: {seconds[1] / seconds[0]:.2f}x")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--architectures", type=int, default=20)
    parser.add_argument("--steps", type=int, default=20, help="of each training")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    data, hardware = criteo_data(options.out, LOG_ROWS), Hardware.choose("cpu", "auto", 1)
    architectures = random_architectures(data, options.architectures)
    rows = options.steps * ONE_EPOCH.batch_size
    print(f"Table rows: {data.features(ONE_EPOCH).table_shape[0]:,}; native bf16: {hardware.bf16}")
    if "rate" in options.parts:
        report_rate(data, hardware, architectures, rows)
    if "fixed" in options.parts:
        report_fixed_cost(data, hardware, architectures)
    if "workers" in options.parts:
        report_workers(data, hardware, architectures, rows // 2)
    if "table" in options.parts:
        report_table_size(data, hardware)


if __name__ == "__main__":
    main()
