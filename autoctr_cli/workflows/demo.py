"""`autoctr demo`: write a synthetic log with its side tables and its config."""

from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import DemoSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.runs.directory import choose_folder, describe, new_run
from autoctr_cli.store.demo_log import CONFIG, write_demo_log


@dataclass(frozen=True)
class DemoResult:
    """The config of the files that were written."""

    config: Path


def demo(settings: DemoSettings) -> DemoResult:
    with new_run(folder := choose_folder(settings.out, "demo")):
        write_demo_log(folder, settings.rows, settings.seed)
        describe(folder, "demo", plain(settings), {})
    return DemoResult(folder / CONFIG)
