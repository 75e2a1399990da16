"""Gather what `autoctr inspect` shows: what became of each column, and a config that states those roles."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import yaml

from autoctr_cli.config.dataset import ROLE_KEYS, DatasetSpec
from autoctr_cli.core.checked import plain
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.column_stats import ColumnStats
from autoctr_cli.data.schema.column_uses import SINGLE_COLUMN_KEYS, column_uses
from autoctr_cli.data.schema.roles import Notices, stated_outcomes
from autoctr_cli.data.schema.splits import SPLITS, Log
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.groups import matching_columns

# What the user is told that each kind of field is.
_ROLES = {
    "category": "categorical",
    "list": "multi-valued",
    "words": "text",
    "hour": "timestamp hour",
    "weekday": "weekday",
}
# The explicit config has these keys even at their defaults, since they are the ones that a user may edit.
_ALWAYS_WRITTEN = ("label", *ROLE_KEYS, "outcome_columns", "drop", "time", "split", "weight")


@dataclass(frozen=True)
class ColumnSummary:
    """One line of the table that `autoctr inspect` prints: a column's role, and what its cells are like.

    Example::

        ColumnSummary("site", "categorical", distinct=60, missing=0.02, examples=["s1", "s7"], note="")
    """

    name: str
    role: str  # all its roles, separated by commas, or "dropped"
    distinct: int | None  # the number of distinct values; None if there are too many, or it was not read
    missing: float | None  # the share of empty cells; None for a column that was not read
    examples: list[str]
    note: str  # such as why it was dropped, or which side table it comes from


@dataclass(frozen=True)
class RequestSummary:
    """How many requests a split has, and what they are like. A row without an id is a request of its own."""

    count: int
    median_size: int  # in rows, as the user's files have them
    largest_size: int
    clicked_share: float  # of the requests, in which the main label occurs at least once


def describe_requests(store: Store) -> dict[str, RequestSummary]:
    """Summarise the requests of each split by its name. The result is empty if the log has none."""
    summaries = {}
    for split in SPLITS:
        rows = store.rows(split)
        if rows.requests is None:
            return {}
        parts = rows.all_parts
        sizes = rows.requests.sizes if parts is None else rows.requests.sums(parts["first"])
        has_click = rows.requests.sums(rows.labels[:, 0] == 1) > 0
        median_size = int(np.quantile(sizes, 0.5, method="lower"))
        summaries[split] = RequestSummary(len(sizes), median_size, int(sizes.max()), float(has_click.mean()))
    return summaries


def role_name(field: Vocabulary) -> str:
    """Return what the user is told that a field is, such as `categorical` or `timestamp hour`."""
    return _ROLES[field.reading.kind]


def describe_columns(source: Log, store: Store) -> list[ColumnSummary]:
    """Summarise each column of the log that a store was encoded from, by reading `dataset.path` again."""
    names = source.names
    roles = _roles_by_column(source.spec, store.encoder, names)
    roles |= {name: ["outcome"] for name in stated_outcomes(source)}
    # A column that the config leaves out is not read, so that nothing in it can raise an error.
    stats = {name: ColumnStats() for name in names if name in roles or name in store.summary.notices.dropped}
    for chunk in source.joins.read(source.files["path"], source.dialect, stats):
        for name, counts in stats.items():
            column_roles = roles.get(name, ())
            counts.add(chunk, name, "numeric" in column_roles, "multi-valued" in column_roles)
    notes = _notes_by_column(source, store.summary.notices, names)
    useless_partitions = source.useless_partitions
    summaries = []
    for name in names:
        if name in stats:
            counts = stats[name]
            summary = ColumnSummary(
                name=name,
                role=", ".join(roles.get(name, ["dropped"])),
                distinct=counts.distinct,
                missing=counts.missing / counts.rows,
                examples=counts.examples,
                note=notes.get(name, ""),
            )
            summaries.append(summary)
        elif name not in useless_partitions:
            summaries.append(ColumnSummary(name, "dropped", None, None, [], "by the config"))
    return summaries


def _roles_by_column(spec: DatasetSpec, encoder: Encoder, names: list[str]) -> dict[str, list[str]]:
    """Return every use of each column that has any, under its spelling in the log's `names`."""
    uses = [(name, "label") for name in spec.label_names]
    uses += [(getattr(spec, key), key) for key in SINGLE_COLUMN_KEYS if getattr(spec, key)]
    uses += [(name, f"sequence of {item_column}") for name, item_column in spec.sequences.items()]
    uses += [
        (name, "numeric" if width == 1 else f"vector of {width}") for name, width in encoder.numbers.items()
    ]
    uses += [(field.name, role_name(field)) for field in encoder.categorical]
    roles: dict[str, list[str]] = {}
    for used, role in uses:
        for name in matching_columns([used], names):
            roles.setdefault(name, []).append(role)
    return roles


def _notes_by_column(source: Log, notices: Notices, names: list[str]) -> dict[str, str]:
    """Return a note for each column that was dropped, may leak the label, or comes from a side table."""
    notes = notices.dropped | dict.fromkeys(matching_columns(notices.suspects, names), "may leak the label")
    for table in source.joins.tables:
        for name in table.columns:
            notes[name] = "; ".join(filter(None, [f"from {table.link.name}", notes.get(name)]))
    return notes


def flawed_times(source: Log, encoder: Encoder) -> set[str]:
    """Return the inferred timestamp columns that have a cell which is not a time, in any split.

    Stating the role of such a column would turn that cell into an error.
    """
    inferred = [field.name for field in encoder.categorical if field.reading.lenient]
    flawed = set()
    for chunk in source.joins.read(source.paths, source.dialect, inferred):
        for name in inferred:
            seconds, _ = cells.by_value(chunk, name, times.seconds)
            if times.UNREADABLE in seconds:
                flawed.add(name)
    return flawed


def explicit_config(spec: DatasetSpec, store: Store, flawed: set[str], outcomes: Collection[str]) -> str:
    """Return the YAML of a `dataset` config that states the roles which the store's columns were given.

    Other keys are written only where they differ from the default. The timestamp columns in `flawed`, as
    `flawed_times` finds them, are left to inference. The suspects among `outcomes` become
    `outcome_columns`, and every other column that was left out is dropped.
    """
    encoder = store.encoder
    left_out = store.summary.notices.dropped
    used = set[str]().union(*column_uses(spec).values())  # a suspect may be the key of a side table
    new_outcomes = [name for name in left_out if name in outcomes and fold_name(name) not in used]
    explicit = replace(
        spec.with_absolute_paths(),
        numeric=tuple(encoder.numbers),
        categorical=tuple(field.name for field in encoder.categorical if field.reading.kind == "category"),
        multi_valued=tuple(field.name for field in encoder.categorical if field.reading.kind == "list"),
        text=tuple(encoder.texts),
        timestamps=tuple(name for name in encoder.timestamps if name not in flawed),
        outcome_columns=(*spec.outcome_columns, *new_outcomes),
        drop=(*spec.drop, *(name for name in left_out if name not in new_outcomes)),
        day_first=encoder.dialect.day_first,
        list_separators=encoder.dialect.list_separators,
    )
    defaults = plain(DatasetSpec())
    written = {
        key: value
        for key, value in plain(explicit).items()
        if key in _ALWAYS_WRITTEN or value != defaults[key]
    }
    return yaml.safe_dump(written, sort_keys=False, allow_unicode=True)
