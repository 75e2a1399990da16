"""What a model knew of its log, for reading a newer one."""

from dataclasses import replace
from pathlib import Path

from autoctr_cli.config.dataset import ROLE_KEYS, DatasetSpec
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.features.encoding.encoder_storage import load_encoder
from autoctr_cli.model.model import is_model
from autoctr_cli.runs.directory import MODELS, read_config
from autoctr_cli.store.groups import among


def as_refit(spec: DatasetSpec, source: Path) -> DatasetSpec:
    """The newer log need not have the columns that the run left out, nor a date that shows the day's place.

    On the run's own log nothing changes, so that its cache is found.
    """
    earlier = read_config(source, "search", *MODELS).get("dataset") or {}
    encoder = load_encoder(source) if is_model(source) else None
    unused = set(earlier.get("drop") or ())
    if encoder:
        unused |= {n for key in ROLE_KEYS for n in earlier.get(key) or () if not among([n], encoder.read)}
    order = encoder.dialect.day_first if encoder and spec.day_first is None else None
    if spec.generate or not (unused or order is not None):
        return spec
    files = dataset_files(spec)
    log = Log(spec, files, Joins.of(spec, files)).with_all_columns()[0]
    if encoder and order is not None:
        dated = among([*encoder.dated, *encoder.timestamps, *filter(None, [spec.time])], log.names)
        if log.with_day_order(dated).spec.day_first is None:
            spec = replace(spec, day_first=order)
    return _without(spec, set(map(fold, unused)) - set(map(fold, log.names)))


def _without(spec: DatasetSpec, gone: set[str]) -> DatasetSpec:
    def kept(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if fold(name) not in gone)

    return replace(
        spec,
        groups=spec.groups and {group: kept(names) for group, names in spec.groups.items() if kept(names)},
        list_separators={name: spec.list_separators[name] for name in kept(tuple(spec.list_separators))},
        **{key: kept(getattr(spec, key)) for key in (*ROLE_KEYS, "drop")},  # type: ignore[arg-type]
    )
