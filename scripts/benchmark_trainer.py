"""Time the trainer on the candidates that searches really trained, and print the table of docs/benchmarks.md.

    git worktree add ../released 84c08f9
    python scripts/benchmark_trainer.py RUN [RUN ...] --released ../released

Each RUN is a search of `blocks=paper`, or a folder that holds some. Run it on one idle core. A timing covers
building the network, some steps and a validation. The trainers take turns, and the best round counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from plain_trainer import train_plainly
from speed_setup import sampled

from autoctr_cli.blocks.catalogue import buildable_types
from autoctr_cli.blocks.product_kernel import multiplying
from autoctr_cli.core.checked import plain
from autoctr_cli.model.batch import Batch
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.network import Network
from autoctr_cli.runs.directory import find_runs
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.space.plan import Candidate, Plan
from autoctr_cli.training.batches import ordered_pieces
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.loop import TrainingSet, new_state, train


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


def released(process: "subprocess.Popen[str]", job: dict[str, object]) -> float:
    assert process.stdin
    assert process.stdout
    print(json.dumps(job), file=process.stdin, flush=True)
    return float(process.stdout.readline())


def write_job(folder: Path, plan: Plan, candidate: Candidate, rows: TrainingSet) -> dict[str, object]:
    arrays, f = dict[str, Any](), plan.features
    for split in ("train", "valid"):
        batch = Batch.join(list(ordered_pieces(getattr(rows, split), rows.view, torch.device("cpu"))))
        arrays |= {f"{split}_{part}": getattr(batch, part).numpy() for part in ("numbers", "ids", "labels")}
    np.savez(folder / "rows.npz", **arrays)
    candidate.architecture.save(folder / "architecture.json")
    paths = {"rows": str(folder / "rows.npz"), "architecture": str(folder / "architecture.json")}
    return paths | {
        "recipe": plain(candidate.recipe),
        "features": [f.dense, f.field_sizes, f.width, f.linear, f.lists],
    }


def time_candidate(
    data: TrainingData, candidate: Candidate, process: "subprocess.Popen[str]", options: argparse.Namespace
) -> dict[str, float]:
    """Microseconds for a training row, by trainer."""
    recipe = replace(candidate.recipe, epochs=1)
    candidate, steps = (
        candidate._replace(recipe=recipe),
        min(options.rows, data.train_rows) // recipe.batch_size,
    )
    plan, rows = data.plan(*candidate), sampled(data, recipe, count := steps * recipe.batch_size)
    with tempfile.TemporaryDirectory() as folder:
        job, timers = write_job(Path(folder), plan, candidate, rows), dict[str, Callable[[], float]]()
        for name in ("fp32", "bf16")[: 1 + Hardware.choose("cpu", "auto", 1).bf16]:
            timers[f"ours {name}"] = partial(ours, plan, candidate, rows, Hardware(bf16=name == "bf16"))
            timers[f"released {name}"] = partial(released, process, job | {"bf16": name == "bf16"})
            timers[f"products {name}"] = partial(products, plan, recipe.batch_size, steps, name == "bf16")
        rounds = [{name: timer() for name, timer in timers.items()} for _ in range(options.rounds)]
    found = {name: 1e6 * min(each[name] for each in rounds) / count for name in timers}
    return found | {
        "plain": 1e6 * train_plainly(data, Hardware(), candidate, count // 4, 0)[1] / (count // 4)
    }


def table_rows(title: str, times: list[dict[str, float]]) -> None:
    for name in (name for name in ("bf16", "fp32") if f"ours {name}" in times[0]):
        gains, plainly = (
            [t[other] / t[f"ours {name}"] for t in times] for other in (f"released {name}", "plain")
        )
        share = statistics.mean(t[f"products {name}"] / t[f"ours {name}"] for t in times)
        speed = statistics.geometric_mean(t[f"ours {name}"] for t in times)
        against = f"{statistics.geometric_mean(gains):.2f} ({min(gains):.2f} to {max(gains):.2f})"
        rest = f"{statistics.geometric_mean(plainly):.1f} | {share:.0%}"
        print(f"| {title}, {len(times)} | {name} | {speed:.1f} | {against} | {rest} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--released", type=Path, required=True, help="a checkout of release 0.1")
    parser.add_argument("--candidates", type=int, default=8, help="of each search, evenly spaced")
    parser.add_argument("--rows", type=int, default=32_768)
    parser.add_argument("--rounds", type=int, default=2)
    options, everything = parser.parse_args(), []
    command = [sys.executable, str(Path(__file__).with_name("released_trainer.py"))]
    env = os.environ | {"PYTHONPATH": str(options.released.absolute())}
    print("| Search, candidates | Precision | µs a row | x release 0.1 | x the plain trainer | In products |")
    print("|---" * 6 + "|")
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, text=True
    ) as process:
        for run in map(StoredSearch.read, find_runs(options.runs, "search")):
            data = TrainingData(run.store(), buildable_types({}))
            tried = list(dict.fromkeys(record.trial.candidate for record in run.records))
            chosen = np.unique(np.linspace(0, len(tried) - 1, options.candidates).round().astype(int))
            table_rows(
                str(run.folder), times := [time_candidate(data, tried[n], process, options) for n in chosen]
            )
            everything += times
    table_rows("All", everything)


if __name__ == "__main__":
    main()
