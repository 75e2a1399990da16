"""Read `dataset=FILE.yaml`: a data set's keys in a plain YAML file, which Hydra never sees."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from autoctr_cli.config.dataset import PATH_KEYS, TABLE_KEYS
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.paths import matching_files
from autoctr_cli.formats.settings import upgrade_dataset_file

SUFFIXES = (".yaml", ".yml")


class _TextLoader(yaml.SafeLoader):
    """A loader that keeps scalars as text. YAML would read a column named `no` as false and `010` as 8."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in rules if tag.endswith(":null")]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read_dataset_file(path: Path) -> dict[str, Any]:
    """Return the file's settings as overrides of `dataset=file`, such as {"dataset.label": "clicked"}.

    Every scalar stays text. Numbers and booleans are converted later, when the settings are parsed.
    """
    try:
        keys = yaml.load(path.read_bytes(), _TextLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(keys, dict):
        raise UserError(f"{path} holds no keys. `autoctr inspect` writes a file to start from.")
    if "defaults" in keys:
        cure = f"Put it in DIR/dataset, and use --config-dir DIR dataset={path.stem}."
        raise UserError(f"{path} is a Hydra config. {cure}")
    tables = [table for key in TABLE_KEYS if isinstance(keys.get(key), list) for table in keys[key]]
    for entry in (keys, *(table for table in tables if isinstance(table, dict))):
        for key in PATH_KEYS:
            if isinstance(entry.get(key), str):
                entry[key] = _resolved_path(entry[key], path.parent)
    return {f"dataset.{key}": value for key, value in upgrade_dataset_file(keys).items() if value is not None}


def _resolved_path(pattern: str, folder: Path) -> str:
    """Resolve a path or glob from the working directory, or from `folder` if it only matches there."""
    beside_file = str(folder / pattern)
    return beside_file if not matching_files(pattern) and matching_files(beside_file) else pattern
