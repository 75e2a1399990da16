"""Build the runtime from autoctr's code, which is above this file in a checkout and beside it in an sdist."""

import re
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


def _source_root(project: str) -> Path:
    is_sdist = Path(project, "PKG-INFO").is_file()
    return Path(project) if is_sdist else Path(project).parent


class VersionHook(MetadataHookInterface):
    """Give the runtime the version of autoctr."""

    def update(self, metadata: dict[str, Any]) -> None:
        source = (_source_root(self.root) / "autoctr_cli/__init__.py").read_text("utf-8")
        (metadata["version"],) = re.findall(r'^__version__ = "(.+)"$', source, re.MULTILINE)


class SourceHook(BuildHookInterface):
    """Put the code and the configs into the sdist and the wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = _source_root(self.root)
        configs = "configs" if self.target_name == "sdist" else "autoctr_cli/configs"
        build_data["force_include"][str(root / "autoctr_cli")] = "autoctr_cli"
        build_data["force_include"][str(root / "configs")] = configs
