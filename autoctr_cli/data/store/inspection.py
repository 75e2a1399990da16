"""What became of each column of a data set, and a config that says so."""

from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import plain
from autoctr_cli.data.features.encoder import Encoder, Vocabulary
from autoctr_cli.data.features.profile import JOINED
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import column_names, read_chunks
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.column_stats import column_stats
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.data.store.groups import among

_ROLES = {"category": "categorical", "list": "multi-valued", "hour": "timestamp hour", "weekday": "weekday"}
_ALWAYS_WRITTEN = ("label", "numeric", "categorical", "multi_valued", "timestamps", "drop", "time", "weight")


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    role: str
    distinct: int | None  # None where there are too many to count
    missing: float | None  # None for a column that was not read
    examples: list[str]
    note: str


def role_name(field: Vocabulary) -> str:
    return _ROLES[field.reading.kind]


def describe_columns(
    spec: DatasetSpec, store: Store, paths: list[Path], leaks: dict[str, str]
) -> list[ColumnSummary]:
    encoder, dropped = store.encoder, store.summary.notices.dropped
    names = column_names(paths[0], encoder.dialect, [spec.label, *encoder.columns])
    uses = [
        *((name, key) for key in ("label", "time", "weight") if (name := getattr(spec, key))),
        *((column.name, "numeric") for column in encoder.numeric),
        *((field.name, role_name(field)) for field in encoder.categorical),
    ]
    roles: dict[str, list[str]] = {}
    for used, role in uses:
        for name in among([used], names):
            roles.setdefault(name, []).append(role)
    # Whatever is wrong with a column that the user leaves out, it is not read.
    read = [name for name in names if name in roles or name in dropped]
    numeric, lists = ([n for n in roles if role in roles[n]] for role in ("numeric", "multi-valued"))
    stats = column_stats(paths, encoder.dialect, read, numeric, lists)
    notes = dropped | dict.fromkeys(among(leaks, names), "may leak the label")
    return [
        ColumnSummary(
            name,
            ", ".join(roles.get(name, ["dropped"])),
            c.distinct,
            c.missing / c.rows,
            c.examples,
            notes.get(name, ""),
        )
        if (c := stats.get(name))
        else ColumnSummary(name, "dropped", None, None, [], "by the config")
        for name in names
    ]


def flawed_times(encoder: Encoder, paths: list[Path]) -> set[str]:
    """The inferred timestamps with a cell that is no time, which would be refused if the role were stated."""
    inferred = list(dict.fromkeys(v.name for v in encoder.categorical if v.reading.lenient))
    return {
        name
        for path in (paths if inferred else ())
        for chunk in read_chunks(path, encoder.dialect, inferred)
        for name in inferred
        if times.UNREADABLE in cells.by_value(chunk, name, times.seconds)[0]
    }


def explicit_config(spec: DatasetSpec, store: Store, flawed: set[str]) -> str:
    """The data set with its roles spelt out, and otherwise only what differs from `dataset=file`."""
    encoder = store.encoder
    explicit = replace(
        spec.anchored(),
        numeric=tuple(column.name for column in encoder.numeric),
        categorical=_of_kind(encoder, "category"),
        multi_valued=_of_kind(encoder, "list"),
        timestamps=tuple(name for name in encoder.timestamps if name not in flawed),
        drop=(*spec.drop, *store.summary.notices.dropped),
        day_first=encoder.dialect.day_first,
    )
    defaults = plain(DatasetSpec())
    keys = {k: v for k, v in plain(explicit).items() if k in (*_ALWAYS_WRITTEN, "rules") or v != defaults[k]}
    return yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)


def _of_kind(encoder: Encoder, kind: str) -> tuple[str, ...]:
    joined = JOINED if encoder.profiles else ()
    return tuple(v.name for v in encoder.categorical if v.reading.kind == kind and v.name not in joined)
