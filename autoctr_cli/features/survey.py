"""Survey a sample's columns, to tell the feature families what they can propose."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.date_survey import dates_with_an_age, has_minutes
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.texts import SHORT_TEXT_WORDS
from autoctr_cli.features.memory.design import kernels
from autoctr_cli.features.number_survey import summarise_numbers, summarise_outcomes
from autoctr_cli.features.pace import Pace
from autoctr_cli.features.readings.content import MAX_DIMENSIONS, MAX_TERMS, Content
from autoctr_cli.features.schema import Schema
from autoctr_cli.features.text_model.projection import COMPONENTS

if TYPE_CHECKING:
    from autoctr_cli.features.sample import Sample

_COMPARED_ROWS = 100_000  # on which `Schema.describes` is worked out
_MAX_COMPARED_COLUMNS = 24  # among which it is worked out for every pair
_MANY_VALUED_COLUMNS = 4  # which are ranked first, since ids often say little until they are paired
_EXCEPTIONS = 0.01  # the share of the rows that may break a dependency between two columns


def survey(sample: "Sample") -> Schema:
    """Return the schema of a sample's rows."""
    encoder = sample.encoder
    design = sample.design
    strength = {name: abs(sample.association(rates)) for name, rates in sample.column_rates.items()}
    # A user or an item that is dropped as a column is not encoded, so no feature of it can be tested.
    user = design.user if design and design.user in sample.fields else None
    item = design.item if design and design.item in sample.fields else None
    first = [name for name in (user, item) if name] + list(strength)[:_MANY_VALUED_COLUMNS]
    ranking = tuple(dict.fromkeys([*first, *sorted(strength, key=lambda name: -strength[name])]))
    kinds = {(field.name, field.reading.kind) for field in encoder.categorical}
    side_tables = _side_tables(encoder)
    numbers = tuple(name for name in ranking if encoder.numbers.get(name) == 1)
    owners = [name for name in (user, item) if name]
    return Schema(
        categories=tuple(name for name in ranking if (name, "category") in kinds),
        lists=tuple(name for name in ranking if (name, "list") in kinds),
        texts=tuple(name for name in ranking if name in encoder.texts),
        numbers=numbers,
        user=user,
        item=item,
        time=design.time if design else None,
        lag=design.lag / SECOND if design and design.lag else None,
        span=design.span / SECOND if design else 0.0,
        click_rate=sample.click_rate,
        ranking=ranking,
        dependencies=_dependencies(sample, ranking, user, item) | frozenset(side_tables),
        has_requests=encoder.request is not None,
        contents=tuple(_contents(encoder, ranking)),
        sequences=encoder.derived.sequences,
        side_tables=side_tables,
        outcomes=tuple(summarise_outcomes(sample, ranking, owners)),
        varying_numbers=tuple(summarise_numbers(sample, numbers, owners)),
        pace=design.pace if design and design.pace else Pace(),
        has_minutes=has_minutes(sample),
        dates=tuple(dates_with_an_age(sample)),
    )


def _side_tables(encoder: Encoder) -> dict[tuple[str, str], str]:
    """Return `Schema.side_tables`."""
    tables = [table for table in encoder.joins.tables if len(table.linked_by) == 1]
    return {(name, table.linked_by[0]): table.link.name for table in tables for name in table.columns}


def _contents(encoder: Encoder, ranking: Sequence[str]) -> Iterator[Content]:
    """Yield the columns by which two rows can be compared: the vectors, and then the ranked fields."""
    for name, width in encoder.numbers.items():
        if 1 < width <= MAX_DIMENSIONS:
            yield Content(name, "vector", width)
    ranked_fields = [field for field in encoder.categorical if field.name in ranking]
    for field in sorted(ranked_fields, key=lambda field: ranking.index(field.name)):
        if field.reading.kind == "words":
            if encoder.text_model:
                yield Content(field.name, "embedding", COMPONENTS)
            is_short = encoder.texts[field.name].is_short
            yield Content(field.name, "words", SHORT_TEXT_WORDS if is_short else MAX_TERMS)
        elif field.reading.kind == "category" and field.name not in encoder.texts:
            yield Content(field.name)
        elif field.reading.kind == "list":
            yield Content(field.name, "list", min(field.reading.slots, MAX_TERMS))


def _dependencies(
    sample: "Sample", ranking: Sequence[str], user: str | None, item: str | None
) -> frozenset[tuple[str, str]]:
    """Return the pairs in which the rows show that the first column describes the second."""
    names = [name for name in ranking if name in sample.fields]
    codes = {name: kernels().distinct(sample.codes[0][name][-_COMPARED_ROWS:])[1] for name in names}
    owners = [name for name in (user, item) if name in codes]
    pairs = {(name, owner) for name in names for owner in owners if _describes(codes[name], codes[owner])}
    # A user's many attributes would otherwise take all the places.
    compared = [name for name in names if (name, user) not in pairs or name == user]
    compared = compared[:_MAX_COMPARED_COLUMNS]
    pairs |= {(a, b) for a in compared for b in compared if _describes(codes[a], codes[b])}
    return frozenset((column, other) for column, other in pairs if column != other)


def _describes(codes: np.ndarray, other: np.ndarray) -> bool:
    """Tell whether each value of `other` nearly always comes with one value of `codes`."""
    is_known = other != np.bincount(other).argmax()  # the commonest may stand for all the rare values
    if other.max() < 2:
        is_known[:] = True
    last = np.zeros(other.max() + 1, codes.dtype)
    last[other] = codes
    return bool(np.mean((last[other] != codes) & is_known) < _EXCEPTIONS)
