"""`autoctr demo`: write a synthetic log with its side tables and its config."""

from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import DemoSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.runs.directory import choose_folder, new_run, write_manifest_and_config
from autoctr_cli.store.demo_log import CONFIG, write_demo_log


@dataclass(frozen=True)
class DemoResult:
    """What `demo` wrote."""

    config: Path  # the YAML file that describes the log, for use as `dataset=FILE.yaml`


def demo(settings: DemoSettings) -> DemoResult:
    """Write a synthetic log, its side tables and its dataset YAML into a new run directory."""
    folder = choose_folder(settings.out, "demo")
    with new_run(folder):
        write_demo_log(folder, settings.rows, settings.seed)
        write_manifest_and_config(folder, "demo", plain(settings), facts={})
    return DemoResult(folder / CONFIG)
