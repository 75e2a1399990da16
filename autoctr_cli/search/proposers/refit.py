"""Propose a scored model's members again, on the training, validation and test rows together."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace

from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.learners.base import StoredMember
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.model.entries import TrainingReport
from autoctr_cli.model.model import Model
from autoctr_cli.model.student import TAUGHT_ROWS_PER_ROW, StudentLearner, Teacher
from autoctr_cli.model.updating.members import with_frozen_vocabulary
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.search.proposers.base import ListProposer, failed
from autoctr_cli.search.state import RunState
from autoctr_cli.search.training import learner_of, trial_of
from autoctr_cli.search.trial import Trial

log = logging.getLogger(__name__)


class Refit(ListProposer[RunState]):
    """Proposes each member with the epochs, the trees or the penalty that validation chose for it.

    A member that fails, or that would not end in time, stays as it was. So do the weights and calibration.

    Args:
        model: The model that has been scored.
        reports: How the training of each of its members went.
        train_rows: How many rows they were trained on.
        data: All the rows, as `store_of_all_rows` gives them.
        hardware: What to train on.
        teacher: What to learn from in place of the labels, if the model's one network is a student. Its
            recipe has too little regularisation for the labels themselves.

    Attributes:
        members: The members under the encoder of all the rows, each trained again or as it was.
        refitted_weight: The total weight of the members that have been trained again.
    """

    activity = "Training on all the rows"

    def __init__(
        self,
        model: Model,
        reports: Sequence[TrainingReport],
        train_rows: int,
        data: TrainingData,
        hardware: Hardware,
        teacher: Teacher | None = None,
    ) -> None:
        super().__init__()
        self.refitted_weight = 0.0
        self._model = model
        self._reports = reports
        self._train_rows = train_rows
        self._data = data
        self._hardware = hardware
        self._teacher = teacher
        self.members = [
            with_frozen_vocabulary(member, model.encoder, data.store.encoder) for member in model.members
        ]

    def trials(self, state: RunState) -> list[Trial]:
        trials = []
        for number, member in enumerate(self._model.members):
            trial = self._with_its_epochs(trial_of(member, "refit", is_settled=True), self._reports[number])
            trials.append(replace(trial, id=number, seed=derive_seed(state.seed, "refit", number)))
        return trials

    def should_start(self, trial: Trial, state: RunState) -> bool:
        growth = self._data.train_rows / self._train_rows
        return growth * self._reports[trial.id].own_seconds <= state.seconds_left

    def task(self, trial: Trial, state: RunState) -> Task:
        learner = StudentLearner(self._teacher, trial.candidate) if self._teacher else learner_of(trial)
        return functools.partial(_fit, learner, self._data, self._hardware, trial.seed, state.seconds_left)

    def receive(self, trial: Trial, result: StoredMember | Failure, state: RunState) -> Outcome:
        if isinstance(result, Failure):
            log.warning("A member could not be trained again, and stays as it is: %s", result.reason)
            return failed(result)
        self.members[trial.id] = result
        self.refitted_weight += self._model.weights[trial.id]
        return Outcome("ok")  # no rows are left to score it on

    def refitted_model(self) -> Model:
        """Return the model with its new members. A frozen memory now also holds the held-out rows."""
        grown = replace(self._model.encoder, categorical=self._data.store.encoder.categorical)
        model = self._model.with_members(grown, self.members)
        memory = self._model.memory
        model.memory = memory and replace(memory, training_only=None)
        return model

    def _with_its_epochs(self, trial: Trial, report: TrainingReport) -> Trial:
        """Fix the epochs of a network that stopped early, which it did one epoch after its best."""
        recipe = trial.recipe
        if learner_of(trial).adapts_to_time or recipe.schedule != "constant":
            return trial
        epoch_rows = self._train_rows * (TAUGHT_ROWS_PER_ROW if self._teacher else 1)
        epochs = round(report.outcome.rows_seen / epoch_rows)
        if epochs < recipe.epochs:
            epochs -= 1
        return replace(trial, recipe=replace(recipe, epochs=max(epochs, 1)))


def _fit(learner: Learner, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> StoredMember:
    return learner.fit(data, hardware, seed, seconds).member.dump()
