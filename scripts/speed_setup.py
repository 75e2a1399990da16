"""What the trainer's benchmarks share: Criteo-shaped data, random architectures, and timed training."""

import argparse
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from criteo_shaped import COUNTS, SIZES, write_log

from autoctr_cli.blocks.catalogue import block_types
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.metrics import logloss
from autoctr_cli.core.progress import unwatched
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.store.cache import prepare
from autoctr_cli.executors.base import Executor, Failure, Task
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.spec import SpaceSpec
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.loop import Data, train

ONE_EPOCH = Recipe(epochs=1)  # of the paper's recipe


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/speed"), help="keeps the generated logs")
    return parser


def criteo_bench(out: Path, rows: int, hardware: Hardware) -> Workbench:
    numeric = tuple(f"I{n}" for n in range(COUNTS))
    categorical = tuple(f"C{n}" for n in range(len(SIZES)))
    spec = DatasetSpec(
        path=str(write_log(out / f"{rows}.tsv", rows)),
        columns=("label", *numeric, *categorical),
        numeric=numeric,
        categorical=categorical,
        transform="log_square",
    )
    return Workbench(prepare(spec, out / "cache", 2), block_types({"mlp": {}, "fm": {}, "dp": {}}), hardware)


def random_architectures(bench: Workbench, count: int) -> list[Architecture]:
    space = SpaceSpec(bench.types).space(bench.features(ONE_EPOCH).columns)
    return [space.sample(stream(0, "speed", number)) for number in range(count)]


def sampled(bench: Workbench, rows: int) -> Data:
    """`rows` training rows, and an eighth as many for validation."""
    data, rng = bench.data(ONE_EPOCH), stream(0, "speed rows")
    return replace(data, train=data.train.sample(rows, rng), valid=data.valid.sample(rows // 8, rng))


def train_ours(bench: Workbench, architecture: Architecture, rows: int, seed: int) -> tuple[float, float]:
    """As `train_plainly`, but the seconds also cover reading the batches from the memory map."""
    bench.hardware.activate()
    data, started = sampled(bench, rows), time.perf_counter()
    trained = train(bench.plan(architecture, ONE_EPOCH), ONE_EPOCH, data, bench.hardware, seed)
    return logloss(data.valid.labels, trained.valid_logits), time.perf_counter() - started


def run_all(executor: Executor, tasks: Sequence[Task]) -> tuple[list[Any], float]:
    """The results in the order of the tasks, and the seconds for all of them."""
    results: list[Any] = [None] * len(tasks)
    jobs = [Job.of("", task, partial(results.__setitem__, n)) for n, task in enumerate(tasks)]
    started = time.perf_counter()
    run_jobs(executor, jobs, lambda: math.inf, unwatched)
    if failure := next((result for result in results if isinstance(result, Failure)), None):
        raise SystemExit(failure.reason)
    return results, time.perf_counter() - started
