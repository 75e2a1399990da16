"""An encoder's files, in a cache, a model or a bundle."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from autoctr_cli import formats
from autoctr_cli.config.dataset import Dialect
from autoctr_cli.config.labels import Labels
from autoctr_cli.core.checked import Checked, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.fields import FieldType
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.side_table import Link, SideTable
from autoctr_cli.features.encoding.columns import NumericColumn, Vocabulary
from autoctr_cli.features.encoding.derived import Derived
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.formats.tables import SIDE_FILE, read_side_table, read_table, write_table


@dataclass(frozen=True)
class _Field(Checked):
    """A vocabulary as encoder.json lists it."""

    name: str
    values: int  # the length of its vocabulary
    reading: FieldType = field(default_factory=FieldType)


@dataclass(frozen=True)
class _Header(Checked):
    """The content of encoder.json."""

    dialect: Dialect
    labels: Annotated[Labels, Field(min_length=1)]
    numeric: tuple[NumericColumn, ...]
    fields: tuple[_Field, ...]  # in the order of the values file
    weight: str | None = None
    joins: tuple[Link, ...] = ()
    derived: Derived = field(default_factory=Derived)
    impressions: str | None = None
    label_values: dict[str, tuple[str, ...]] = field(default_factory=dict)


def save_encoder(encoder: Encoder, folder: Path) -> None:
    fields = tuple(_Field(v.name, len(v.values), v.reading) for v in encoder.categorical)
    header = _Header(
        dialect=encoder.dialect,
        labels=encoder.labels,
        numeric=encoder.numeric,
        fields=fields,
        weight=encoder.weight,
        joins=tuple(table.link for table in encoder.joins.tables),
        derived=encoder.derived,
        impressions=encoder.impressions,
        label_values=encoder.label_values,
    )
    values = pa.chunked_array([v.values for v in encoder.categorical], pa.string())
    counts = pa.chunked_array([v.counts for v in encoder.categorical], pa.int64())
    write_table(folder / "vocabulary.parquet", pa.table({"value": values, "count": counts}))
    for number, side in enumerate(encoder.joins.tables):
        write_table(folder / SIDE_FILE.format(number), side.table)
    formats.ENCODER.write(folder / "encoder.json", plain(header))


def load_encoder(folder: Path) -> Encoder:
    path = folder / "encoder.json"
    header = formats.ENCODER.load(_Header, path)
    if unsound := [column.name for column in header.numeric if not column.is_sound]:
        raise UserError(f"{path} is damaged: the quantiles or the scale of {unsound[0]!r} cannot be right.")
    table, start, vocabularies = read_table(folder / "vocabulary.parquet"), 0, []
    if len(table) != sum(each.values for each in header.fields):
        raise UserError(f"{folder / 'vocabulary.parquet'} does not belong to {path}.")
    for each in header.fields:
        part, start = table.slice(start, each.values), start + each.values
        values, counts = part["value"].combine_chunks(), part["count"].to_numpy()
        vocabularies.append(Vocabulary(each.name, values, counts, each.reading))
    sides = (SideTable(link, read_side_table(folder, number)) for number, link in enumerate(header.joins))
    return Encoder(
        dialect=header.dialect,
        labels=header.labels,
        numeric=header.numeric,
        categorical=tuple(vocabularies),
        weight=header.weight,
        joins=Joins(tuple(sides)),
        derived=header.derived,
        impressions=header.impressions,
        label_values=header.label_values,
    )
