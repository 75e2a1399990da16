"""Distil an ensemble into one network."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.seeds import stream
from autoctr_cli.features.derived_rows import derived_rows
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.learners.base import Fitted, StoredMember
from autoctr_cli.learners.fitting.network import as_fitted
from autoctr_cli.model.calibration import Calibration
from autoctr_cli.model.model import Model
from autoctr_cli.nn.blocks.catalogue import TypeConfigs
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import TrainingSet, new_state, train

MAX_TEACHING_ROWS = 2_000_000  # they are held in memory
TEACHERS = 5  # networks
_COPIES, _SWAP_SHARE = 2, 0.15


def student_recipes(recipe: Recipe) -> list[Recipe]:
    """A teacher's soft labels regularise, so a student needs less of that than its candidate had."""
    return [replace(recipe, embedding_l2=recipe.embedding_l2 / less, dropout=0.0) for less in (10, 50)]


@dataclass(frozen=True)
class Teacher:
    """The ensemble whose predictions a student learns."""

    members: Sequence[StoredMember]
    block_types: TypeConfigs
    calibrations: Sequence[Calibration]
    weights: Sequence[Sequence[float]]

    def fit_student(
        self, student: Candidate, data: TrainingData, hardware: Hardware, seed: int, seconds: float
    ) -> Fitted:
        deadline, (real, _), own = (
            time.monotonic() + seconds,
            data.splits(),
            data.under(student.architecture.features),
        )
        hardware.activate()
        model = Model(
            data.store.encoder, self.members, self.block_types, self.calibrations, weights=self.weights
        )
        taught = _taught(real, lambda rows: model.logits(rows, hardware), stream(seed, "teaching rows"))
        taught = derived_rows(taught, own.derivation) if own.is_derived else taught
        rows = TrainingSet(taught, own.splits()[1], own.view(student.recipe, student.architecture.drop))
        state = new_state(data.plan(*student), student.recipe, rows, hardware, seed)
        return as_fitted(student, train(state, rows, deadline - time.monotonic()), data)


def _taught(rows: Rows, teacher: Callable[[Encoded], np.ndarray], rng: np.random.Generator) -> Rows:
    """The training rows, and copies of them in which some cells come from other rows.

    On its own training rows a teacher repeats the labels. What it knows beyond them shows on the
    altered rows.
    """
    real = rows.take()
    parts = [real, *(_altered(real, rng) for _ in range(_COPIES))]
    features = Encoded(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
    unlabelled = Rows(features, np.empty((len(features.ids), 1), np.uint8))
    weights = None if rows.weights is None else np.tile(rows.weights, len(parts))
    labels = expit(unlabelled.predict(teacher)).astype(np.float32)
    return Rows(features, labels, None, weights, label_specs=rows.label_specs)


def _altered(rows: Encoded, rng: np.random.Generator) -> Encoded:
    count = len(rows.ids)
    donors = rng.permutation(count)
    numeric, categorical = (
        rng.random(array.shape, np.float32) < _SWAP_SHARE for array in (rows.dense, rows.ids)
    )
    swaps = (numeric, numeric[:, : rows.bins.shape[1]], categorical)
    return Encoded(*(np.where(swap, array[donors], array) for swap, array in zip(swaps, rows, strict=True)))
