"""The migrations of settings: a run's `config.yaml`, a `dataset.yaml`, and keys that users still type.

These carry no version number. Each migration recognises old settings by their keys and leaves current ones
as they are, so it does not matter which release last wrote a run's config.
"""

import copy
import functools
from pathlib import Path
from typing import Any

from autoctr_cli.core.errors import UserError
from autoctr_cli.formats.format import Content

CONFIG_FILE = "config.yaml"
RULES = "rules"  # the key of `dataset` that chose among three generations of role inference
_LAST_RULES = "3"


def read_run_config(folder: Path) -> Content:
    """Return a run's config as the current version has it."""
    return upgrade_config(read_config_as_written(folder))


def read_config_as_written(folder: Path) -> Content:
    """Read `config.yaml` as plain YAML, so that `${...}` in a path or a column name stays text."""
    import yaml  # the runtime reads no config, and is installed without PyYAML

    path = folder / CONFIG_FILE
    try:
        config = copy.deepcopy(_parse_yaml(path.read_bytes()))
    except (FileNotFoundError, RecursionError, yaml.YAMLError) as error:
        raise UserError(f"{path} is missing or damaged: {error}") from None
    if not isinstance(config, dict):
        raise UserError(f"{path} is damaged: it holds no keys.")
    return config


def upgrade_config(config: Content) -> Content:
    """Remove `dataset.rules`, and keep the split and the features as they were.

    Version 0.1 never inferred `dataset.time`, and showed every training row a fresh memory. No version
    before 0.4 recognised requests.
    """
    config = _without_idle_tuning_share(config)
    dataset = config.get("dataset")
    # Commands that score rows have a `dataset` group too, which holds only a few keys on reading.
    if not isinstance(dataset, dict) or "infer_roles" not in dataset:
        return config
    dataset = upgrade_dataset_file(dataset)
    dataset.setdefault("split", "time" if dataset.get("time") else "random")
    dataset.setdefault("infer_requests", False)
    if isinstance(config.get("features"), dict):
        config = config | {"features": {"stale_share": 0.0} | config["features"]}
    return config | {"dataset": dataset}


def upgrade_dataset_file(dataset: Content) -> Content:
    """Remove `rules` from a `dataset.yaml`. The file that `inspect` wrote states every role anyway."""
    return {key: value for key, value in dataset.items() if key != RULES}


def upgrade_given_dataset(dataset: Content, continues_run: bool) -> Content:
    """Remove `rules` from the keys of a command line or a call to `fit`.

    The last rules asked for the best inference, which is now the only one. The earlier rules are refused,
    unless the command continues a run, whose manifest has the roles that they gave.
    """
    rules = str(dataset.get(RULES, _LAST_RULES))
    if rules != _LAST_RULES and not continues_run:
        raise UserError(
            f"dataset.rules={rules} is gone: roles are now always inferred in the same way. Remove the key. "
            "To choose a column's role, name it in dataset.numeric, dataset.categorical or dataset.drop."
        )
    return upgrade_dataset_file(dataset)


def _without_idle_tuning_share(config: Content) -> Content:
    """The default search ignored `budget.tune` until it had `searcher.searchers`, so such a run has none."""
    searcher = config.get("searcher")
    budget = config.get("budget")
    if not (isinstance(searcher, dict) and isinstance(budget, dict)):
        return config
    if searcher.get("kind") != "joint" or "searchers" in searcher:
        return config
    return config | {"budget": budget | {"tune": None}}


@functools.lru_cache(maxsize=16)
def _parse_yaml(content: bytes) -> Any:
    """PyYAML is slow, and a command and its page read one config several times."""
    import yaml

    return yaml.safe_load(content)
