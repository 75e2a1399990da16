"""What the trainer's benchmarks share: Criteo-shaped data, random architectures, and timed training."""

import argparse
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from criteo_shaped import COUNTS, SIZES, write_log

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import paper_blocks
from autoctr_cli.core.seeds import stream
from autoctr_cli.executors.base import Executor, Failure, Task
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import TrainingSet
from autoctr_cli.store.cache import prepare

ONE_EPOCH = Recipe(epochs=1)  # of the paper's recipe
Timed = tuple[float, float]  # a validation logloss and its seconds


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/speed"), help="keeps the generated logs")
    return parser


def criteo_data(out: Path, rows: int) -> TrainingData:
    numeric = tuple(f"I{n}" for n in range(COUNTS))
    categorical = tuple(f"C{n}" for n in range(len(SIZES)))
    spec = DatasetSpec(
        path=str(write_log(out / f"{rows}.tsv", rows)),
        columns=("label", *numeric, *categorical),
        numeric=numeric,
        categorical=categorical,
        transform="log_square",
    )
    return TrainingData(prepare(spec, out / "cache", 2), block_types(paper_blocks()))


def random_architectures(data: TrainingData, count: int) -> list[Architecture]:
    space = SpaceSpec(data.types).space(data.features(ONE_EPOCH).columns)
    return [space.sample(stream(0, "speed", number)) for number in range(count)]


def sampled(data: TrainingData, recipe: Recipe, rows: int) -> TrainingSet:
    """`rows` training rows, and an eighth as many for validation."""
    (training, valid), rng = data.splits(), stream(0, "speed rows")
    return TrainingSet(training.sample(rows, rng), valid.sample(rows // 8, rng), data.view(recipe))


def run_all(executor: Executor, tasks: Sequence[Task]) -> tuple[list[Any], float]:
    """The results in the order of the tasks, and the seconds for all of them."""
    results: list[Any] = [None] * len(tasks)
    jobs = [Job.of("", task, partial(results.__setitem__, n)) for n, task in enumerate(tasks)]
    started = time.perf_counter()
    run_jobs(executor, jobs)
    if failure := next((result for result in results if isinstance(result, Failure)), None):
        raise SystemExit(failure.reason)
    return results, time.perf_counter() - started
