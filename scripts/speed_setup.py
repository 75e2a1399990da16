"""What the trainer's benchmarks share: Criteo-shaped data, random architectures, and timed training."""

import argparse
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from criteo_shaped import NUMERIC_COLUMNS, VOCABULARY_SIZES, write_log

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
Timed = tuple[float, float]  # a validation logloss, and the seconds that it took to reach
TRAINING_ROWS_PER_VALID_ROW = 8


def new_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser that has the option `--out`, the folder of the generated logs."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/speed"), help="keeps the generated logs")
    return parser


def criteo_data(out: Path, rows: int) -> TrainingData:
    """Return a Criteo-shaped log of this many rows, which is generated and encoded in `out` if need be."""
    numeric = tuple(f"I{number}" for number in range(NUMERIC_COLUMNS))
    categorical = tuple(f"C{number}" for number in range(len(VOCABULARY_SIZES)))
    spec = DatasetSpec(
        path=str(write_log(out / f"{rows}.tsv", rows)),
        columns=("label", *numeric, *categorical),
        numeric=numeric,
        categorical=categorical,
        transform="log_square",
    )
    return TrainingData(prepare(spec, out / "cache", 2), block_types(paper_blocks()))


def random_architectures(data: TrainingData, count: int) -> list[Architecture]:
    """Return `count` random architectures of the paper's space, which are the same in every call."""
    space = SpaceSpec(data.types).space(data.features(ONE_EPOCH).columns)
    return [space.sample(stream(0, "speed", number)) for number in range(count)]


def sampled(data: TrainingData, recipe: Recipe, rows: int) -> TrainingSet:
    """Return a sample of `rows` training rows and an eighth as many validation rows, always the same."""
    training, valid = data.splits()
    rng = stream(0, "speed rows")
    valid_rows = rows // TRAINING_ROWS_PER_VALID_ROW
    return TrainingSet(training.sample(rows, rng), valid.sample(valid_rows, rng), data.view(recipe))


def run_all(executor: Executor, tasks: Sequence[Task]) -> tuple[list[Any], float]:
    """Run the tasks, and return their results in order and the seconds of them all. Exit if one fails."""
    results: list[Any] = [None] * len(tasks)
    jobs = [Job.of("", task, partial(results.__setitem__, number)) for number, task in enumerate(tasks)]
    started = time.perf_counter()
    run_jobs(executor, jobs)
    for result in results:
        if isinstance(result, Failure):
            raise SystemExit(result.reason)
    return results, time.perf_counter() - started
