"""The paper's Table 3: an architecture that was searched on one data set, trained on another."""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from autoctr_cli.config.commands import TransferSettings
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace, rescale_recipe
from autoctr_cli.search.adaptation import ArchitectureAdapter
from autoctr_cli.search.proposers.base import ListProposer, failed
from autoctr_cli.search.state import RunState
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.search.training import learner_of
from autoctr_cli.search.trial import Trial

log = logging.getLogger(__name__)


class Cell(NamedTuple):
    """A place in the table."""

    run: str  # the folder of a search
    searched_on: str  # the name of that search's data
    trained_on: str  # the name of the data on which its architecture is trained


@dataclass(frozen=True)
class TransferRow:
    """A line of transfer.csv."""

    run: str
    searched_on: str
    trained_on: str
    valid_logloss: float
    test_logloss: float
    test_auc: float
    macs: int
    params: int


@dataclass(frozen=True)
class Training:
    """The training that fills one cell."""

    cell: Cell
    candidate: Candidate
    data: TrainingData
    hardware: Hardware


class Transfers(ListProposer[RunState]):
    """Proposes the `trainings`, all with one seed, and passes each row of scores to `on_row`."""

    activity = "Training"

    def __init__(self, trainings: Sequence[Training], on_row: Callable[[Cell, TransferRow], None]) -> None:
        super().__init__()
        self._trainings = trainings
        self._on_row = on_row

    def trials(self, state: RunState) -> list[Trial]:
        seed = derive_seed(state.seed, "transfer")
        trials = (Trial.of_network("study", training.candidate) for training in self._trainings)
        return [replace(trial, id=number, seed=seed) for number, trial in enumerate(trials)]

    def task(self, trial: Trial, state: RunState) -> Task:
        return functools.partial(_train_and_score, trial, self._trainings[trial.id])

    def receive(self, trial: Trial, result: TransferRow | Failure, state: RunState) -> Outcome:
        cell = self._trainings[trial.id].cell
        if isinstance(result, Failure):
            log.warning("%s failed on %s: %s", cell.run, cell.trained_on, result.reason)
            return failed(result)
        self._on_row(cell, result)
        return Outcome("ok", result.valid_logloss, macs=result.macs, params=result.params)


def plan_trainings(
    runs: list[StoredSearch], names: dict[str, str], settings: TransferSettings, machine: Hardware
) -> Iterator[Training]:
    """Yield a training for each search on each data set, whose `names` are given by fingerprint.

    On one data set all architectures have the recipe of its own first search, so that only they differ.
    """
    types = buildable_types(
        {name: config for run in runs for name, config in run.settings.blocks.types.items()}
    )
    for fingerprint, name in names.items():
        host = next(run for run in runs if run.fingerprint == fingerprint)
        data = TrainingData(host.store(settings.cache), types)
        recipes = RecipeSpace.from_settings(
            host.settings.trainer, host.settings.dataset.rare_below, data.store.encoder, bool(data.turnovers)
        )
        recipe = recipes.enforce(rescale_recipe(host.best.first.recipe, host.train_rows, data.train_rows))
        hardware = machine.with_precision(
            host.settings.precision if settings.precision == "auto" else settings.precision
        )
        adapter = ArchitectureAdapter(host.settings.dataset, data.store)
        for run in runs:
            candidate = Candidate(adapter.adapt(run.best.first.architecture), recipe)
            yield Training(Cell(str(run.folder), names[run.fingerprint], name), candidate, data, hardware)


def _train_and_score(trial: Trial, training: Training) -> TransferRow:
    hardware = training.hardware
    fitted = learner_of(trial).fit(training.data, hardware, trial.seed, math.inf)
    _, valid = training.data.splits()
    test = training.data.store.rows("test")
    test_logits = fitted.predict(test, hardware)
    return TransferRow(
        *training.cell,
        valid_logloss=valid.logloss(fitted.validation_logits(valid, hardware)),
        test_logloss=test.logloss(test_logits),
        test_auc=test.auc(test_logits),
        macs=fitted.member.cost.macs,
        params=fitted.member.cost.params,
    )
