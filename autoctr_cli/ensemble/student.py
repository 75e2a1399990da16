"""Distil an ensemble into one network."""

import functools
import time
from collections.abc import Sequence
from dataclasses import replace

from autoctr_cli.blocks.catalogue import TypeConfigs
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.seeds import stream
from autoctr_cli.ensemble.calibration import Calibration
from autoctr_cli.ensemble.model import Model
from autoctr_cli.members.base import Fitted, StoredMember
from autoctr_cli.members.fitting.network import as_fitted
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.space.plan import Candidate
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.distillation import teaching_rows
from autoctr_cli.training.loop import TrainingSet, new_state, train

MAX_ROWS = 2_000_000  # the teaching rows are held in memory
COPIES = 2


def student_recipes(recipe: Recipe) -> list[Recipe]:
    """A teacher's soft labels regularise, so a student needs less of that than its candidate had."""
    return [
        replace(recipe, embedding_l2=recipe.embedding_l2 / 10, dropout=0.0),
        replace(recipe, embedding_l2=recipe.embedding_l2 / 50, dropout=0.0),
    ]


def fit_student(
    candidate: Candidate,
    teachers: Sequence[StoredMember],
    block_types: TypeConfigs,
    calibration: Calibration,
    data: TrainingData,
    hardware: Hardware,
    seed: int,
    seconds: float,
) -> Fitted:
    deadline, (real, valid) = time.monotonic() + seconds, data.splits()
    hardware.activate()
    teacher = functools.partial(
        Model(data.store.encoder, teachers, block_types, calibration).logits, hardware=hardware
    )
    taught = teaching_rows(real, teacher, COPIES, stream(seed, "teaching rows"))
    rows = TrainingSet(taught, valid, data.view(candidate.recipe, candidate.architecture.drop))
    state = new_state(data.plan(*candidate), candidate.recipe, rows, hardware, seed)
    return as_fitted(candidate, train(state, rows, deadline - time.monotonic()), data)
