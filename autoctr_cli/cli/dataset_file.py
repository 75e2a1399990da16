"""`dataset=FILE.yaml`: a data set's keys in a plain YAML file, which Hydra never sees."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from autoctr_cli.core.errors import UserError

SUFFIXES = (".yaml", ".yml")


class _TextLoader(yaml.SafeLoader):
    """A loader that keeps scalars as text. YAML would read a column named `no` as false and `010` as 8."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in rules if tag.endswith(":null")]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read_dataset_file(path: Path) -> dict[str, Any]:
    """As overrides of `dataset=file`. The settings convert the values that are no names."""
    try:
        keys = yaml.load(path.read_bytes(), _TextLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(keys, dict):
        raise UserError(f"{path} holds no keys. `autoctr inspect` writes a file to start from.")
    if "defaults" in keys:
        cure = f"Put it in DIR/dataset, and use --config-dir DIR dataset={path.stem}."
        raise UserError(f"{path} is a Hydra config. {cure}")
    return {f"dataset.{key}": value for key, value in keys.items() if value is not None}
