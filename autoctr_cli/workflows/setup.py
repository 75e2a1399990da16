"""What the commands that read a data set begin with, and what their manifests say of it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import joblib

from autoctr_cli.config.commands import PreprocessSettings, TrainingSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.event_time import with_split_decided
from autoctr_cli.data.schema.resolved import ResolvedRoles
from autoctr_cli.executors.workers import Workers
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.nn.blocks.catalogue import TypeConfigs, buildable_types
from autoctr_cli.nn.hardware import usable_cores
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.nn.view import column_roles
from autoctr_cli.runs.directory import describe
from autoctr_cli.runs.run_data import read_run_data
from autoctr_cli.search.final.memory_value import choose_variant
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.identity import RunData
from autoctr_cli.store.variants import Variants
from autoctr_cli.studies.held_out import outcome_digest

Settings = TypeVar("Settings", bound=PreprocessSettings)
_OF_SUMMARY = ("fingerprint", "splits", "labels")


@dataclass(frozen=True)
class Setup:
    """All the training rows, the recipes that may be tried on them, and the workers that will."""

    data: TrainingData
    recipes: RecipeSpace
    workers: Workers
    variants: Variants  # of which `data` has one
    started: float  # on time.monotonic(); waiting for a cluster's first worker is no part of a budget

    def widened(self, features: FeatureSet) -> Store:
        """Return the data with a memory that has all that `features` names, as far as the data allows."""
        store = self.data.store
        if features.is_in(store.encoder.derived.memory):
            return store
        design = features.widened(self.variants.design_of(store), store.encoder.features)
        return self.variants.with_memory(store, design)


def with_split(settings: Settings) -> Settings:
    """Decide the split and the event time. A command does so first, so that its run records them."""
    return replace(settings, dataset=with_split_decided(settings.dataset))


@contextlib.contextmanager
def training_setup(settings: TrainingSettings, block_types: TypeConfigs) -> Iterator[Setup]:
    """With every built-in block type beside the given ones. No worker outlives it."""
    types, workers = buildable_types(block_types), Workers(settings)
    with contextlib.closing(workers.executor):
        started, variants = time.monotonic(), open_variants(settings, _earlier_run(settings))
        store = variants.chosen_by_run() or choose_variant(variants, workers)
        data = TrainingData(store, types)
        recipes = RecipeSpace.of(settings.trainer, settings.dataset.rare_below, data.store.encoder)
        yield Setup(data, recipes, workers, variants, started)


def open_variants(settings: PreprocessSettings, earlier: RunData | None = None) -> Variants:
    return Variants(
        settings.dataset, settings.features, Path(settings.cache), usable_cores(settings), earlier
    )


def _earlier_run(settings: TrainingSettings) -> RunData | None:
    """Return the data of the run that the command resumes or makes a model of."""
    folder = getattr(settings, "resume", None) or getattr(settings, "run", None)
    if not folder:
        return None
    with contextlib.suppress(UserError):  # the command will say what is wrong with the folder
        return read_run_data(Path(folder).expanduser())
    return None


def stored_config(settings: PreprocessSettings) -> dict[str, Any]:
    """With absolute paths, so that the run can be used from any folder."""
    cache = str(Path(settings.cache).expanduser().absolute())
    return plain(replace(settings, cache=cache, dataset=settings.dataset.anchored()))


def record_run(
    folder: Path,
    command: str,
    settings: PreprocessSettings,
    variants: Variants,
    store: Store,
    workers: Workers,
    **facts: Any,
) -> None:
    """Write the config and the manifest, which also keeps the dataclasses in `facts`."""
    hardware = plain(workers.hardware) | {"cores": joblib.cpu_count(), "workers": workers.count}
    kept = {"data": data_facts(variants, store), "hardware": hardware}
    kept |= {key: plain(value) for key, value in facts.items()}
    describe(folder, command, stored_config(settings), kept)


def data_facts(variants: Variants, store: Store) -> dict[str, Any]:
    """Return the manifest's `data` for a run on `store`, which is one of the `variants`."""
    encoder = store.encoder
    names = column_roles(encoder)
    roles = ResolvedRoles(
        numeric=tuple(column.name for column in encoder.numeric),
        fields=tuple((field.name, field.reading) for field in encoder.categorical),
        notices=variants.flat.summary.notices,
    )
    return {
        **{key: value for key, value in plain(store.summary).items() if key in _OF_SUMMARY},
        "columns": encoder.columns,
        "features": names,
        **{role: len(columns) for role, columns in names.items()},
        "digests": {split: outcome_digest(store.rows(split)) for split in ("valid", "test")},
        "source": plain(variants.source),
        "roles": plain(roles),
        "memory": encoder.derived.memory is not None,
    }
