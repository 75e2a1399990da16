"""Hand the defaults of `config` to Hydra, so that no YAML file repeats one."""

import functools
from dataclasses import fields
from typing import Any

from hydra.core.config_store import ConfigStore

from autoctr_cli.cli.commands import Command
from autoctr_cli.config.dataset import DEMO, FILE, DatasetSpec
from autoctr_cli.config.recipe import AUTO_TRAINER, PAPER_TRAINER
from autoctr_cli.config.run import ExecutorSettings
from autoctr_cli.config.search import HALVING, STUDY_BLOCKS, BlocksSettings, FidelitySettings
from autoctr_cli.config.searchers import OPTIONS, with_defaults
from autoctr_cli.core.checked import plain

# Each group's first option, which holds what the settings have by default.
_GROUPS = {
    "dataset": "demo",
    "trainer": "auto",
    "executor": "local",
    "searcher": "evo",
    "blocks": "paper",
    "fidelity": "halving",
    "experiment": None,
}


def groups_of(command: Command) -> dict[str, str | None]:
    """A command that is given a model has a few `dataset` keys, but no such group."""
    keys = {each.name for each in fields(command.settings)}
    return {group: option for group, option in _GROUPS.items() if group in keys and "model" not in keys}


@functools.cache
def register(command: Command) -> list[str]:
    """Store the command's config, and what `configs/` includes as `/common/NAME`. Returns their names."""
    keys, store = plain(command.settings()), ConfigStore.instance()
    groups = groups_of(command)
    own = {
        key: value
        for key, value in keys.items()
        if key not in groups and (key, command.name) != ("resume", "fit")
    }
    if "study" in keys:  # a study narrows whichever space it is given, and fills all its slots
        own["blocks"] = {
            "slots": STUDY_BLOCKS.slots,
            "min_blocks": "${.slots}",
            "types": {"mlp": STUDY_BLOCKS.types["mlp"]},
        }
    store.store(
        command.function, {"defaults": [*({g: option} for g, option in groups.items()), "_self_"], **own}
    )
    for name, node in _common().items():
        store.store(name, node, "common")
    return [command.function, *(f"common/{name}" for name in _common())]


@functools.cache
def _common() -> dict[str, Any]:
    groups = {
        "dataset": DatasetSpec(),
        "executor": ExecutorSettings(),
        "blocks": BlocksSettings(),
        "fidelity": FidelitySettings(),
    }
    values = groups | {
        "file": FILE,
        "demo": DEMO,
        "halving": HALVING,
        "auto_trainer": AUTO_TRAINER,
        "paper_trainer": PAPER_TRAINER,
    }
    return {name: plain(value) for name, value in values.items()} | {
        kind: with_defaults({"kind": kind}) for kind in OPTIONS
    }
