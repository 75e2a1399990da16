"""Adapt the `dataset` keys that a final fit inherits from an earlier run to a newer log.

This is for `autoctr final-fit run=DIR dataset.path=NEWER`, which trains the same model on other rows.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from autoctr_cli.config.dataset import ROLE_KEYS, DatasetSpec
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.encoder_storage import load_encoder
from autoctr_cli.model.model import is_model
from autoctr_cli.runs.directory import MODEL_COMMANDS, read_config
from autoctr_cli.store.groups import matching_columns

_LEFT_OUT_KEYS = ("drop", "outcome_columns")


def adapted_to_newer_log(spec: DatasetSpec, source: Path) -> DatasetSpec:
    """Return `spec`, adapted to its files with what the search or model in the folder `source` knows.

    A newer log may lack the columns that the run did not use, and these are then removed from the keys. If
    none of its dates shows whether the day or the month comes first, it gets the model's order. On the run's
    own log nothing changes, so that its cache is still found.
    """
    earlier_dataset = read_config(source, "search", *MODEL_COMMANDS).get("dataset") or {}
    encoder = load_encoder(source) if is_model(source) else None
    unused_columns = _unused_columns(earlier_dataset, encoder)
    day_first = encoder.dialect.day_first if encoder and spec.day_first is None else None
    if spec.generate or (not unused_columns and day_first is None):
        return spec

    files = dataset_files(spec)
    log, _ = Log(spec, files, Joins.of(spec, files)).with_all_columns()
    if encoder and day_first is not None and not _shows_day_order(log, encoder, spec.time):
        spec = replace(spec, day_first=day_first)
    absent_columns = set(map(fold_name, unused_columns)) - set(map(fold_name, log.names))
    return _without_columns(spec, absent_columns)


def _unused_columns(dataset: dict[str, Any], encoder: Encoder | None) -> set[str]:
    """Return the columns that a run's `dataset` group leaves out, or that its model does not use."""
    unused = {name for key in _LEFT_OUT_KEYS for name in dataset.get(key) or ()}
    if encoder:
        with_role = [name for key in ROLE_KEYS for name in dataset.get(key) or ()]
        unused |= {name for name in with_role if not matching_columns([name], encoder.joined_columns)}
    return unused


def _shows_day_order(log: Log, encoder: Encoder, time: str | None) -> bool:
    """Return whether the log has a date, such as 13/01/2024, that shows whether the day comes first."""
    date_columns = matching_columns(
        [*encoder.time_columns, *encoder.timestamps, *filter(None, [time])], log.names
    )
    return log.with_day_order(date_columns).spec.day_first is not None


def _without_columns(spec: DatasetSpec, folded_names: set[str]) -> DatasetSpec:
    """Return the spec without these columns in its lists of columns, `groups` and `list_separators`.

    The names are as `fold_name` gives them. A feature group that loses all its columns is removed too.
    """

    def remaining(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if fold_name(name) not in folded_names)

    groups = spec.groups
    if groups:
        groups = {group: remaining(names) for group, names in groups.items() if remaining(names)}
    separators = {name: spec.list_separators[name] for name in remaining(tuple(spec.list_separators))}
    list_keys = (*ROLE_KEYS, *_LEFT_OUT_KEYS)
    column_lists: dict[str, Any] = {key: remaining(getattr(spec, key)) for key in list_keys}
    return replace(spec, groups=groups, list_separators=separators, **column_lists)
