"""`autoctr inspect`: show what becomes of each column, and write that down as a config to edit."""

from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli import formats
from autoctr_cli.config.commands import PreprocessSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import plain
from autoctr_cli.core.files import write_file
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.executors.workers import Workers
from autoctr_cli.runs.directory import choose_folder, new_run
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.inspection import ColumnSummary, describe_columns, explicit_config, flawed_times
from autoctr_cli.store.keys import encoded_log
from autoctr_cli.workflows.setup import open_variants, record_run, with_split

_HEADING = """\
# Edit this file, and use it as: autoctr fit dataset=THIS_FILE
# A column may be both numeric and categorical. One that no list names gets an inferred role.
"""
_OF_SUSPECTS = """\
# Suspected leaks are under `drop`, and columns.json names them and says why.
# If one is known before the click, move it from `drop` to the list of its role.
"""


@dataclass(frozen=True)
class InspectResult:
    """Each column's role, and the config that says so."""

    folder: Path
    config: Path
    dataset: DatasetSpec  # with its split decided
    store: Store
    columns: list[ColumnSummary]
    warnings: list[str]


def inspect(settings: PreprocessSettings) -> InspectResult:
    folder = choose_folder(settings.out, "inspect")
    asked_split = settings.dataset.split
    settings = with_split(settings)
    spec = settings.dataset
    variants = open_variants(settings)
    store = variants.open(variants.asked)
    source = encoded_log(spec, {} if spec.generate else dataset_files(spec), variants.flat)
    columns = describe_columns(source, store)
    flawed = flawed_times(source, store.encoder)
    notices = store.summary.notices
    warnings = list(notices.warnings)
    heading = _HEADING + (_OF_SUSPECTS if notices.suspects_left_out else "")
    # Where no time was found, the file keeps `auto`, so that a time which the user adds to it splits the log.
    written = spec if spec.time else replace(spec, split=asked_split)
    with new_run(folder):
        record_run(folder, "inspect", settings, variants, store, Workers(settings))
        content: dict[str, object] = {"columns": list(map(plain, columns)), "warnings": warnings}
        content |= {"matched": store.summary.matched} if spec.side_tables else {}
        formats.COLUMNS.write(folder / "columns.json", content)
        write_file(folder / "dataset.yaml", heading + explicit_config(written, store, flawed))
    return InspectResult(folder, folder / "dataset.yaml", spec, store, columns, warnings)
