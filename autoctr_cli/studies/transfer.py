"""The paper's Table 3: an architecture that was searched on one data set, trained on another."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from autoctr_cli.config.commands import TransferSettings
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.executors.base import Task
from autoctr_cli.learners.fitting.network import fit_network
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace, carry_over
from autoctr_cli.search.adaptation import ArchitectureAdapter
from autoctr_cli.search.stored import StoredSearch

Cell = tuple[str, str, str]  # a search's folder, the name of its data, and that of the data to train on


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


def transfer_tasks(
    runs: list[StoredSearch], names: dict[str, str], settings: TransferSettings, machine: Hardware
) -> Iterator[tuple[Cell, Task]]:
    """On one data set all architectures share a recipe and a seed, so that only they differ."""
    types = buildable_types({k: v for run in runs for k, v in run.settings.blocks.types.items()})
    for fingerprint, name in names.items():
        owner = next(run for run in runs if run.fingerprint == fingerprint)
        data, own = TrainingData(owner.store(settings.cache), types), owner.settings
        recipes = RecipeSpace.of(own.trainer, own.dataset.rare_below, data.store.encoder)
        recipe = recipes.enforce(carry_over(owner.best.first.recipe, owner.train_rows, data.train_rows))
        hardware = machine.at(own.precision if settings.precision == "auto" else settings.precision)
        adapter = ArchitectureAdapter(own.dataset, data.store)
        for run in runs:
            cell = str(run.folder), names[run.fingerprint], name
            candidate = Candidate(adapter.adapt(run.best.first.architecture), recipe)
            yield cell, functools.partial(_row, cell, candidate, data, hardware, settings.seed)


def _row(cell: Cell, candidate: Candidate, data: TrainingData, hardware: Hardware, seed: int) -> TransferRow:
    fitted = fit_network(candidate, data, hardware, derive_seed(seed, "transfer"), math.inf)
    member, rows, (_, valid) = fitted.member, data.store.rows("test"), data.splits()
    test = rows.predict(lambda encoded: member.logits(encoded, hardware))
    scores = valid.logloss(fitted.logits(valid, hardware)), rows.logloss(test), rows.auc(test)
    return TransferRow(*cell, *scores, member.cost.macs, member.cost.params)
