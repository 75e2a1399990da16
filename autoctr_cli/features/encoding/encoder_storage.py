"""Save an encoder into the folder of a cached data set, a model or a bundle, and load it again.

`encoder.json` holds the settings and the numeric columns, and `vocabulary.parquet` the values and counts of
one field after another, and then the words of each text. Each side table has a Parquet file of its own.
The files of a text model begin with `text-`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from autoctr_cli import formats
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Labels
from autoctr_cli.core.checked import Checked, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.event_table import open_side_table
from autoctr_cli.data.schema.fields import FieldType
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.link import Link
from autoctr_cli.features.encoding.columns import NumericColumn, Vocabulary
from autoctr_cli.features.encoding.derived import Derived
from autoctr_cli.features.encoding.encoder import Encoder, RequestColumn
from autoctr_cli.features.encoding.texts import WordWeights
from autoctr_cli.features.position import PositionEffect
from autoctr_cli.features.text_model.model import TextModel
from autoctr_cli.features.text_model.sentence_encoder import EncoderOptions
from autoctr_cli.features.text_model.texts import delivered_text_model
from autoctr_cli.formats.tables import SIDE_FILE, read_side_table, read_table, write_table


@dataclass(frozen=True)
class _Field(Checked):
    """A field as encoder.json lists it."""

    name: str
    values: int  # the number of its rows in vocabulary.parquet
    reading: FieldType = field(default_factory=FieldType)


@dataclass(frozen=True)
class _Text(Checked):
    """The `WordWeights` of a text column as encoder.json lists them."""

    words: _Field
    texts: int


@dataclass(frozen=True)
class _Header(Checked):
    """The content of encoder.json. `Encoder` explains the entries."""

    dialect: Dialect
    labels: Annotated[Labels, Field(min_length=1)]
    numeric: tuple[NumericColumn, ...]
    fields: tuple[_Field, ...]  # in the order of vocabulary.parquet
    weight: str | None = None
    joins: tuple[Link, ...] = ()
    derived: Derived = field(default_factory=Derived)
    impressions: str | None = None
    label_values: dict[str, tuple[str, ...]] = field(default_factory=dict)
    request: RequestColumn | None = None
    position: PositionEffect | None = None
    texts: tuple[_Text, ...] = ()  # in the order of vocabulary.parquet, after the fields
    text_model: EncoderOptions | None = None


def save_encoder(encoder: Encoder, folder: Path, is_cached: bool = False) -> None:
    """Write an encoder's files into an existing folder.

    A folder of the cache shares the whole text model with others. Any other gets a copy of what it needs.
    """
    text_model = encoder.text_model if is_cached else delivered_text_model(encoder)
    if text_model:
        text_model.save(folder)
    vocabularies = [*encoder.categorical, *(weights.words for weights in encoder.texts.values())]
    header = _Header(
        dialect=encoder.dialect,
        labels=encoder.labels,
        numeric=encoder.numeric,
        fields=tuple(map(_listed, encoder.categorical)),
        weight=encoder.weight,
        joins=tuple(table.link for table in encoder.joins.tables),
        derived=encoder.derived,
        impressions=encoder.impressions,
        label_values=encoder.label_values,
        request=encoder.request,
        position=encoder.position,
        texts=tuple(_Text(_listed(weights.words), weights.texts) for weights in encoder.texts.values()),
        text_model=text_model.options if text_model else None,
    )
    values = pa.chunked_array([vocabulary.values for vocabulary in vocabularies], pa.string())
    counts = pa.chunked_array([vocabulary.counts for vocabulary in vocabularies], pa.int64())
    write_table(folder / "vocabulary.parquet", pa.table({"value": values, "count": counts}))
    for number, side in enumerate(encoder.joins.tables):
        write_table(folder / SIDE_FILE.format(number), side.stored)
    formats.ENCODER.write(folder / "encoder.json", plain(header))


def load_encoder(folder: Path, is_cached: bool = False) -> Encoder:
    """Read the encoder that `save_encoder` wrote into a folder, and refuse one that is damaged.

    A text model is read at once, unless the folder is in the cache, where it stays at hand.
    """
    path = folder / "encoder.json"
    header = formats.ENCODER.load(_Header, path)
    unsound = [column.name for column in header.numeric if not column.is_sound]
    if unsound:
        raise UserError(f"{path} is damaged: the quantiles or the scale of {unsound[0]!r} cannot be right.")
    table = read_table(folder / "vocabulary.parquet")
    word_lists = tuple(text.words for text in header.texts)
    if len(table) != sum(listed.values for listed in (*header.fields, *word_lists)):
        raise UserError(f"{folder / 'vocabulary.parquet'} does not belong to {path}.")
    vocabularies = _split_into_vocabularies(table, (*header.fields, *word_lists))
    texts = zip(vocabularies[len(header.fields) :], header.texts, strict=True)
    sides = (
        open_side_table(link, read_side_table(folder, number)) for number, link in enumerate(header.joins)
    )
    text_model = TextModel.in_folder(header.text_model, folder) if header.text_model else None
    if text_model and not is_cached:
        text_model = text_model.loaded()
    return Encoder(
        dialect=header.dialect,
        labels=header.labels,
        numeric=header.numeric,
        categorical=vocabularies[: len(header.fields)],
        weight=header.weight,
        joins=Joins(tuple(sides)),
        derived=header.derived,
        impressions=header.impressions,
        label_values=header.label_values,
        request=header.request,
        position=header.position,
        texts={words.name: WordWeights(words, text.texts) for words, text in texts},
        text_model=text_model,
    )


def _listed(vocabulary: Vocabulary) -> _Field:
    return _Field(vocabulary.name, len(vocabulary.values), vocabulary.reading)


def _split_into_vocabularies(table: pa.Table, fields: tuple[_Field, ...]) -> tuple[Vocabulary, ...]:
    """Give each field its rows of vocabulary.parquet."""
    vocabularies = []
    start = 0
    for listed in fields:
        rows = table.slice(start, listed.values)
        start += listed.values
        values = rows["value"].combine_chunks()
        vocabularies.append(Vocabulary(listed.name, values, rows["count"].to_numpy(), listed.reading))
    return tuple(vocabularies)
