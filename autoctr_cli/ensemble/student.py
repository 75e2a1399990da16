"""Distil an ensemble into one network."""

import functools
import time
from collections.abc import Sequence
from dataclasses import replace

from autoctr_cli.blocks.catalogue import TypeConfigs
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.seeds import stream
from autoctr_cli.ensemble.calibration import Calibration
from autoctr_cli.ensemble.model import Member, Model
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.distillation import teaching_rows
from autoctr_cli.training.loop import Trained, train

MAX_ROWS = 2_000_000  # the teaching rows are held in memory
COPIES = 2


def student_recipes(recipe: Recipe) -> list[Recipe]:
    """A teacher's soft labels regularise, so a student needs less of that than its design had."""
    return [
        replace(recipe, embedding_l2=recipe.embedding_l2 / 10, dropout=0.0),
        replace(recipe, embedding_l2=recipe.embedding_l2 / 50, dropout=0.0),
    ]


def train_student(
    bench: Workbench,
    teachers: Sequence[Member],
    block_types: TypeConfigs,
    calibration: Calibration,
    architecture: Architecture,
    recipe: Recipe,
    seed: int,
    seconds: float,
) -> Trained:
    deadline = time.monotonic() + seconds
    bench.hardware.activate()
    teacher = Model(bench.store.encoder, teachers, block_types, calibration)
    data = bench.data(recipe, architecture.drop)
    label = functools.partial(teacher.logits, hardware=bench.hardware)
    data = replace(data, train=teaching_rows(data.train, label, COPIES, stream(seed, "teaching rows")))
    return train(
        bench.plan(architecture, recipe), recipe, data, bench.hardware, seed, deadline - time.monotonic()
    )
