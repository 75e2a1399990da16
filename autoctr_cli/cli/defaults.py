"""Hand the defaults of `config` to Hydra, so that no YAML file repeats one."""

import functools
from collections.abc import Mapping
from dataclasses import fields

from hydra.core.config_store import ConfigStore

from autoctr_cli.cli.commands import Command
from autoctr_cli.config.commands import ScoringSettings
from autoctr_cli.config.dataset import DEMO, DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.config.recipe import AUTO_TRAINER, PAPER_TRAINER
from autoctr_cli.config.run import ExecutorSettings, RunSettings
from autoctr_cli.config.search import FIDELITIES, STUDY_BLOCKS, BlocksSettings
from autoctr_cli.config.searchers import OPTIONS, with_defaults
from autoctr_cli.core.checked import plain

# What `configs/` includes as `/_defaults/GROUP/NAME`. A group's first option is the settings' default.
_INCLUDED: dict[str, Mapping[str, object]] = {
    "dataset": {"demo": DEMO, "file": DatasetSpec()},
    "features": {"auto": FeatureSettings()},
    "trainer": {"auto": AUTO_TRAINER, "paper": PAPER_TRAINER},
    "executor": {"local": ExecutorSettings()},
    "searcher": {kind: with_defaults({"kind": kind}) for kind in OPTIONS},
    "blocks": {"paper": BlocksSettings()},
    "fidelity": FIDELITIES,
}


def groups_of(command: Command) -> dict[str, str | None]:
    """Return the command's config groups, each with its default option. `experiment` has none.

    A command that scores new rows has a few `dataset` keys that say how to read them, but no such group.
    """
    keys = {field.name for field in fields(command.settings)}
    if issubclass(command.settings, ScoringSettings):
        keys.remove("dataset")
    groups = {group: next(iter(options)) for group, options in _INCLUDED.items()} | {"experiment": None}
    return {group: option for group, option in groups.items() if group in keys}


@functools.cache
def register(command: Command) -> None:
    """Put the command's default config in Hydra's store, with every config that it may include."""
    store = ConfigStore.instance()
    groups = groups_of(command)
    # Hydra copies the whole store for each composition, and then again each config that it takes from it.
    # Nothing changes the store meanwhile, so the first copy only costs time.
    vars(store)["__deepcopy__"] = lambda _: store
    store.store("run", plain(RunSettings()), "common", package="_global_")
    store.store("dataset", plain(DatasetSpec()), "common")  # users' own data sets include this one
    for group, options in _INCLUDED.items():
        for name, value in options.items():
            store.store(name, plain(value), f"_defaults/{group}")
    ungrouped = {key: value for key, value in plain(command.settings()).items() if key not in groups}
    if "study" in ungrouped:  # a study narrows whichever space it is given, and fills all its slots
        mlp = STUDY_BLOCKS.types["mlp"]
        ungrouped["blocks"] = {"slots": STUDY_BLOCKS.slots, "min_blocks": "${.slots}", "types": {"mlp": mlp}}
    chosen = [{group: option} for group, option in groups.items()]
    store.store(command.function, {"defaults": ["common/run", *chosen, "_self_"], **ungrouped})
