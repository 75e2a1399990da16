"""What became of each column of a data set, and a config that says so."""

from dataclasses import dataclass, replace

import yaml

from autoctr_cli.config.dataset import ROLE_KEYS, DatasetSpec
from autoctr_cli.core.checked import plain
from autoctr_cli.data.io import cells
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.column_stats import ColumnStats
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.groups import among

_ROLES = {"category": "categorical", "list": "multi-valued", "hour": "timestamp hour", "weekday": "weekday"}
_ALWAYS_WRITTEN = ("label", *ROLE_KEYS, "drop", "time", "split", "weight")


@dataclass(frozen=True)
class ColumnSummary:
    """A column's role, and what its cells are like."""

    name: str
    role: str
    distinct: int | None  # None where there are too many to count
    missing: float | None  # None for a column that was not read
    examples: list[str]
    note: str


def role_name(field: Vocabulary) -> str:
    return _ROLES[field.reading.kind]


def describe_columns(source: Log, store: Store) -> list[ColumnSummary]:
    spec, names, encoder, dropped = source.spec, source.names, store.encoder, store.summary.notices.dropped
    uses = [
        *((name, "label") for name in spec.label_names),
        *(
            (name, key)
            for key in ("time", "user", "item", "weight", "impressions")
            if (name := getattr(spec, key))
        ),
        *((name, f"sequence of {of}") for name, of in spec.sequences.items()),
        *((name, "numeric" if n == 1 else f"vector of {n}") for name, n in encoder.numbers.items()),
        *((field.name, role_name(field)) for field in encoder.categorical),
    ]
    roles: dict[str, list[str]] = {}
    for used, role in uses:
        for name in among([used], names):
            roles.setdefault(name, []).append(role)
    # Whatever is wrong with a column that the user leaves out, it is not read.
    stats = {name: ColumnStats() for name in names if name in roles or name in dropped}
    for chunk in source.joins.read(source.files["path"], encoder.dialect, stats):
        for name, counts in stats.items():
            counts.add(chunk, name, "numeric" in roles.get(name, ()), "multi-valued" in roles.get(name, ()))
    notes = dropped | dict.fromkeys(among(store.summary.notices.suspects, names), "may leak the label")
    idle = source.idle
    for table in source.joins.tables:
        notes |= {
            n: "; ".join(filter(None, [f"from {table.link.name}", notes.get(n)])) for n in table.columns
        }

    def summary(name: str) -> ColumnSummary:
        if not (counts := stats.get(name)):
            return ColumnSummary(name, "dropped", None, None, [], "by the config")
        role, missing = ", ".join(roles.get(name, ["dropped"])), counts.missing / counts.rows
        return ColumnSummary(name, role, counts.distinct, missing, counts.examples, notes.get(name, ""))

    return [summary(name) for name in names if name in stats or name not in idle]


def flawed_times(source: Log, encoder: Encoder) -> set[str]:
    """The inferred timestamps with a cell that is no time, which would be refused if the role were stated."""
    inferred = [v.name for v in encoder.categorical if v.reading.lenient]
    paths = source.paths
    columns = ((c, name) for c in source.joins.read(paths, encoder.dialect, inferred) for name in inferred)
    return {name for c, name in columns if times.UNREADABLE in cells.by_value(c, name, times.seconds)[0]}


def explicit_config(spec: DatasetSpec, store: Store, flawed: set[str]) -> str:
    """The data set with its roles stated, and otherwise only what differs from `dataset=file`."""
    encoder = store.encoder
    fields = [(v.name, v.reading.kind) for v in encoder.categorical]
    explicit = replace(
        spec.anchored(),
        numeric=tuple(encoder.numbers),
        categorical=tuple(name for name, kind in fields if kind == "category"),
        multi_valued=tuple(name for name, kind in fields if kind == "list"),
        timestamps=tuple(name for name in encoder.timestamps if name not in flawed),
        drop=(*spec.drop, *store.summary.notices.dropped),
        day_first=encoder.dialect.day_first,
        list_separators=encoder.dialect.list_separators,
    )
    defaults = plain(DatasetSpec())
    keys = {k: v for k, v in plain(explicit).items() if k in _ALWAYS_WRITTEN or v != defaults[k]}
    return yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)
