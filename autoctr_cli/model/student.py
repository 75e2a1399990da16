"""The learner that distils an ensemble into one network."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.seeds import stream
from autoctr_cli.features.derived_rows import derived_rows
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.learners.base import FittedMember, StoredMember
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.fitting.network import as_fitted
from autoctr_cli.model.calibration import Calibration
from autoctr_cli.model.model import Model
from autoctr_cli.nn.blocks.catalogue import TypeConfigs
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import TrainingSet, new_state, train

MAX_TEACHING_ROWS = 2_000_000  # they and their copies are held in memory
TEACHERS = 5  # the most networks in the ensemble that teaches
_COPIES = 2  # altered copies of each training row
TAUGHT_ROWS_PER_ROW = 1 + _COPIES  # that a student sees in an epoch, for each training row
_SWAP_SHARE = 0.15  # of the cells of a copy, which come from another row
_L2_REDUCTIONS = (10, 50)  # one student for each
# A student sees three times the rows. It is priced at half of that, since one that has to hurry still learns.
_RELATIVE_SECONDS = 1.5


def student_recipes(recipe: Recipe) -> list[Recipe]:
    """Return variants of a recipe with less regularisation, which a teacher's soft labels make up for."""
    return [replace(recipe, embedding_l2=recipe.embedding_l2 / less, dropout=0.0) for less in _L2_REDUCTIONS]


@dataclass(frozen=True)
class Teacher:
    """The ensemble whose predictions a student learns, in a form that can be sent to a worker."""

    members: Sequence[StoredMember]
    block_types: TypeConfigs
    calibrations: Sequence[Calibration]  # one for each label
    weights: Sequence[Sequence[float]]  # [members, labels]

    def as_model(self, encoder: Encoder) -> Model:
        """Return the ensemble as a model that scores the rows of this encoder."""
        return Model(encoder, self.members, self.block_types, self.calibrations, weights=self.weights)


@dataclass(frozen=True)
class StudentLearner(Learner):
    """A network that trains on a teacher's probabilities in place of the labels, and validates as usual.

    Example::

        fitted = StudentLearner(teacher, Candidate(architecture, recipe)).fit(data, hardware, 0, 60)
    """

    teacher: Teacher
    student: Candidate

    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        deadline = time.monotonic() + seconds
        hardware.activate()
        architecture, recipe = self.student
        model = self.teacher.as_model(data.store.encoder)
        real, _ = data.stored_splits()  # each of the teacher's members picks its own columns
        taught = _taught(real, lambda rows: model.logits(rows, hardware), stream(seed, "teaching rows"))
        student_data = data.with_features(architecture.features)
        if student_data.is_derived:
            taught = derived_rows(taught, student_data.derivation)
        view = student_data.view(recipe, architecture.drop)
        rows = TrainingSet(taught, student_data.splits()[1], view, turnovers=data.turnovers)
        state = new_state(data.plan(architecture, recipe), recipe, rows, hardware, seed)
        return as_fitted(self.student, train(state, rows, deadline - time.monotonic()), data)

    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        seconds = cost_model.seconds(data, self.student, rows_seen)
        return _RELATIVE_SECONDS * seconds if rows_seen is None else seconds


def _taught(rows: Rows, teacher: Callable[[Encoded], np.ndarray], rng: np.random.Generator) -> Rows:
    """Return the training rows and altered copies of them, with the `teacher`'s probabilities as labels.

    On its own training rows a teacher repeats the labels. What it knows beyond them shows on the copies.
    """
    real = rows.take()
    parts = [real, *(_altered(real, rng) for _ in range(_COPIES))]
    # The student learns relevance, so no row has a position. A copy's requests are apart from the real ones.
    features = Encoded.join(Encoded(*part.cells) for part in parts)
    if rows.requests is not None:
        numbers = [rows.requests.numbers + 1 + copy * len(rows.requests) for copy in range(len(parts))]
        features = features._replace(requests=np.concatenate(numbers).astype(np.uint64))
    unlabelled = Rows(features, np.empty((len(features.ids), 1), np.uint8))
    weights = None if rows.weights is None else np.tile(rows.weights, len(parts))
    labels = expit(unlabelled.predict(teacher)).astype(np.float32)
    return Rows(features, labels, None, weights, label_specs=rows.label_specs)


def _altered(rows: Encoded, rng: np.random.Generator) -> Encoded:
    """Return a copy in which some cells of each row come from one other row. A number keeps its bin."""
    donors = rng.permutation(len(rows.ids))
    swaps_number = rng.random(rows.dense.shape, np.float32) < _SWAP_SHARE
    swaps_id = rng.random(rows.ids.shape, np.float32) < _SWAP_SHARE
    swaps = (swaps_number, swaps_number[:, : rows.bins.shape[1]], swaps_id)
    arrays = zip(swaps, rows.cells, strict=True)
    return Encoded(*(np.where(swap, array[donors], array) for swap, array in arrays))
