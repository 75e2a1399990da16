"""Read which data a stored run trained on, from its manifest and its config."""

from pathlib import Path

from autoctr_cli.core.checked import parse
from autoctr_cli.formats.settings import read_run_config
from autoctr_cli.runs.directory import read_manifest
from autoctr_cli.runs.manifest import REQUIRED_ENTRIES
from autoctr_cli.store.identity import RunData


def read_run_data(folder: Path) -> RunData:
    """Return what the run in `folder` recorded of its data, which is enough to encode those data again.

    A `UserError` is raised unless it is the run of a command that trains on one data set.
    """
    data = read_manifest(folder, *REQUIRED_ENTRIES)["data"]
    config = read_run_config(folder)
    settings = {"dataset": config.get("dataset"), "features": config.get("features", {})}
    return parse(RunData, data | settings, str(folder))
