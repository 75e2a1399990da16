"""`autoctr inspect`: show what becomes of each column, and write that down as a config to edit."""

from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli import formats
from autoctr_cli.config.commands import PreprocessSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import plain
from autoctr_cli.core.files import write_file
from autoctr_cli.data.schema.event_aggregates import with_stated_windows
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.executors.workers import Workers
from autoctr_cli.runs.directory import choose_folder, new_run
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.inspection import ColumnSummary, describe_columns, explicit_config, flawed_times
from autoctr_cli.workflows.setup import open_variants, record_run, with_split

_HEADING = """\
# Edit this file, and use it as: autoctr fit dataset=THIS_FILE
# A column may be both numeric and categorical. A column that is in no list gets an inferred role.
"""
_NOTE_ON_LEAKS = """\
# Suspected leaks are under `outcome_columns`, or if they come from a side table, under `drop`.
# columns.json names them and says why. An outcome column is read only of earlier rows.
# If one is known before the click, move it to the list of its role.
# If it is known only much later than the click, like a refund, move it to `drop`.
"""


@dataclass(frozen=True)
class InspectResult:
    """What `inspect` learnt about a data set, and where it wrote that down."""

    folder: Path
    config: Path  # the dataset YAML, which states each column's role
    dataset: DatasetSpec  # the user's keys, with the split and the inferred columns decided
    store: Store  # the encoded data
    columns: list[ColumnSummary]
    warnings: list[str]


def inspect(settings: PreprocessSettings) -> InspectResult:
    """Encode the data set, and write a summary of its columns and a dataset YAML that states their roles."""
    folder = choose_folder(settings.out, "inspect")
    asked = settings.dataset
    settings = with_split(settings)
    spec = settings.dataset
    variants = open_variants(settings)
    store = variants.open(variants.requested_refresh)

    source = variants.log
    columns = describe_columns(source, store)
    warnings = list(store.summary.notices.warnings)
    # Where no time was found, the file keeps `auto`, so that a time which the user adds to it splits the log.
    written_spec = spec if spec.time else replace(spec, split=asked.split)
    written_spec = replace(written_spec, infer_requests=asked.infer_requests)
    written_spec = with_stated_windows(written_spec, source.joins.event_tables)
    config_text = _dataset_yaml(written_spec, source, store, variants.outcome_columns)

    config = folder / "dataset.yaml"
    with new_run(folder):
        record_run(folder, "inspect", settings, variants, store, Workers(settings))
        summary: dict[str, object] = {"columns": list(map(plain, columns)), "warnings": warnings}
        if spec.joined_tables:
            summary["matched"] = store.summary.matched
        formats.COLUMNS.write(folder / "columns.json", summary)
        write_file(config, config_text)
    return InspectResult(folder, config, spec, store, columns, warnings)


def _dataset_yaml(spec: DatasetSpec, source: Log, store: Store, outcomes: tuple[str, ...]) -> str:
    """Return the text of a dataset YAML that states the inferred roles, under comments on how to edit it."""
    heading = _HEADING
    if store.summary.notices.suspects_left_out:
        heading += _NOTE_ON_LEAKS
    return heading + explicit_config(spec, store, flawed_times(source, store.encoder), outcomes)
