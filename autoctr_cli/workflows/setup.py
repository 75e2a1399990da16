"""What the commands that read a data set begin with, and what their manifests say of it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib

from autoctr_cli.blocks.catalogue import TypeConfigs, buildable_types
from autoctr_cli.config.commands import PreprocessSettings, TrainingSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.data.store.cache import prepare
from autoctr_cli.executors.workers import Workers
from autoctr_cli.model.hardware import usable_cores
from autoctr_cli.runs.directory import describe
from autoctr_cli.studies.held_out import outcome_digest
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.recipe_space import RecipeSpace


@dataclass(frozen=True)
class Setup:
    """All the training rows, the recipes that may be tried on them, and the workers that will."""

    data: TrainingData
    recipes: RecipeSpace
    workers: Workers
    started: float  # on time.monotonic(); waiting for a cluster's first worker is no part of a budget


@contextlib.contextmanager
def training_setup(settings: TrainingSettings, block_types: TypeConfigs) -> Iterator[Setup]:
    """With every built-in block type beside the given ones. No worker outlives it."""
    types, workers = buildable_types(block_types), Workers(settings)
    with contextlib.closing(workers.executor):
        started, data = time.monotonic(), TrainingData(open_store(settings), types)
        recipes = RecipeSpace.of(settings.trainer, settings.dataset.rare_below, data.store.encoder)
        yield Setup(data, recipes, workers, started)


def open_store(settings: PreprocessSettings) -> Store:
    return prepare(settings.dataset, Path(settings.cache), usable_cores(settings))


def stored_config(settings: PreprocessSettings) -> dict[str, Any]:
    """With absolute paths, so that the run can be used from any folder."""
    cache = str(Path(settings.cache).expanduser().absolute())
    return plain(replace(settings, cache=cache, dataset=settings.dataset.anchored()))


def record_run(
    folder: Path, command: str, settings: PreprocessSettings, store: Store, workers: Workers, **facts: Any
) -> None:
    """Write the config and the manifest, which also keeps the dataclasses in `facts`."""
    hardware = plain(workers.hardware) | {"cores": joblib.cpu_count(), "workers": workers.count}
    names = {role: [c.name for c in getattr(store.encoder, role)] for role in ("numeric", "categorical")}
    data = {key: value for key, value in plain(store.summary).items() if key in ("fingerprint", "splits")}
    data |= {"columns": store.encoder.columns, "features": names} | {role: len(names[role]) for role in names}
    data["digests"] = {split: outcome_digest(store.rows(split)) for split in ("valid", "test")}
    kept = {"data": data, "hardware": hardware} | {key: plain(value) for key, value in facts.items()}
    describe(folder, command, stored_config(settings), kept)
