"""What the commands that read a data set begin with, and what their manifests say of it."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import joblib

from autoctr_cli.config.commands import PreprocessSettings, TrainingSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.event_time import with_split_decided
from autoctr_cli.data.schema.request_columns import with_requests_decided
from autoctr_cli.data.schema.resolved import ResolvedRoles
from autoctr_cli.executors.workers import Workers
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.nn.blocks.catalogue import TypeConfigs, buildable_types
from autoctr_cli.nn.hardware import usable_cores
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.nn.view import column_roles
from autoctr_cli.runs.directory import add_to_manifest, write_manifest_and_config
from autoctr_cli.runs.run_data import read_run_data
from autoctr_cli.search.memory_value import choose_variant
from autoctr_cli.search.schedule import Schedule
from autoctr_cli.search.widening import widened_store
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.identity import RunData
from autoctr_cli.store.variants import Variants
from autoctr_cli.studies.held_out import outcome_digest

Settings = TypeVar("Settings", bound=PreprocessSettings)
_SUMMARY_KEYS = ("fingerprint", "splits", "labels")  # of a store's summary, which a manifest repeats


@dataclass(frozen=True)
class Setup:
    """What a command that trains has at its start.

    Attributes:
        data: All the training rows.
        recipes: The recipes that may be tried on them.
        workers: What trials run on.
        variants: The encodings of the data set, of which `data` has one.
        started: When the budget began, on `time.monotonic()`. Waiting for a cluster is no part of it, and
            nor are fetching a text model and embedding the texts.
    """

    data: TrainingData
    recipes: RecipeSpace
    workers: Workers
    variants: Variants
    started: float

    @property
    def widen(self) -> Callable[[FeatureSet], Store]:
        """A picklable function that returns the data with a memory that has all that a feature set names."""
        return functools.partial(widened_store, self.variants, self.data.store)


def with_split(settings: Settings) -> Settings:
    """Decide the split, the event time, the request and the position.

    A command does so first, so that its run records them.
    """
    spec = with_split_decided(settings.dataset)
    earlier = _earlier_run(settings)
    if earlier and not earlier.dataset.request:  # its trials were scored on splits that ignore requests
        spec = replace(spec, infer_requests=False)
    return replace(settings, dataset=with_requests_decided(spec))


@contextlib.contextmanager
def training_setup(settings: TrainingSettings, block_types: TypeConfigs) -> Iterator[Setup]:
    """Encode the data and decide on its memory. No worker outlives the block.

    Networks can be built of every built-in block type, and of the given `block_types`.
    """
    types = buildable_types(block_types)
    workers = Workers(settings)
    with contextlib.closing(workers.executor):
        started = time.monotonic()
        variants = open_variants(settings, _earlier_run(settings))
        started += variants.text_model_seconds
        store = variants.chosen_by_run() or choose_variant(variants, workers)
        data = TrainingData(store, types)
        recipes = RecipeSpace.from_settings(
            settings.trainer, settings.dataset.rare_below, store.encoder, bool(data.turnovers)
        )
        yield Setup(data, recipes, workers, variants, started)


def open_variants(settings: PreprocessSettings, earlier: RunData | None = None) -> Variants:
    """Find the data set in the cache or encode it, with the rows and roles of an `earlier` run on it."""
    return Variants(
        settings.dataset, settings.features, Path(settings.cache), usable_cores(settings), earlier
    )


def _earlier_run(settings: PreprocessSettings) -> RunData | None:
    """Return the data of the run that the command resumes or makes a model of."""
    folder = getattr(settings, "resume", None) or getattr(settings, "run", None)
    if not folder:
        return None
    with contextlib.suppress(UserError):  # the command will say what is wrong with the folder
        return read_run_data(Path(folder).expanduser())
    return None


def stored_config(settings: PreprocessSettings) -> dict[str, Any]:
    """Return the settings as `config.yaml` keeps them. Paths are absolute, so any folder can use the run."""
    cache = str(Path(settings.cache).expanduser().absolute())
    dataset = settings.dataset.with_absolute_paths()
    return plain(
        replace(settings, cache=cache, dataset=dataset, features=settings.features.with_absolute_paths())
    )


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
    entries = {"data": data_facts(variants, store), "hardware": hardware}
    entries |= {key: plain(value) for key, value in facts.items()}
    write_manifest_and_config(folder, command, stored_config(settings), entries)


def record_schedule(folder: Path, schedule: Schedule) -> None:
    """Add a schedule that the run is about to follow to its manifest."""
    add_to_manifest(folder, "schedules", {schedule.name: schedule.to_json()})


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
        **{key: value for key, value in plain(store.summary).items() if key in _SUMMARY_KEYS},
        "columns": encoder.columns,
        "features": names,
        **{role: len(columns) for role, columns in names.items()},
        "digests": {split: outcome_digest(store.rows(split)) for split in ("valid", "test")},
        "source": plain(variants.source),
        "roles": plain(roles),
        "memory": encoder.derived.memory is not None,
        "follows_pace": variants.follows_pace,
    }
