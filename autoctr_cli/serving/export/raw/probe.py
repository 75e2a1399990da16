"""Make up raw rows that reach the cases of a raw graph, and score them with the feature code and torch."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.data.schema.side_table import KEY_SEPARATOR, SideTable
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Respeller
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.serving.export.onnx_check import PROBE_ROWS, Probe, probing_numbers
from autoctr_cli.serving.export.raw.lookups import spellings
from autoctr_cli.serving.export.raw.reading import takes_text

_SAMPLE_SIZE = 200  # cells of each kind, so that all the kinds of a column fit into `PROBE_ROWS`
_COMMON_VALUES = 50  # of a vocabulary are also tried in other spellings
_DATE_COUNT = 20  # of the times have no time of day
_EXTRA_ITEMS = 2  # A list may be this much longer than its slots, so that some lists are cut.
_LARGEST_NUMBER = 1e30
_SAMPLED_SECONDS = (10**9, 18 * 10**8)  # Unix times from 2001 to 2027
_READABLE_SECONDS = (-2 * 10**9, 7 * 10**9)  # within the years that a raw graph reads


def raw_probe(model: Model) -> Probe:
    """Return `PROBE_ROWS` raw rows for a model without a memory, with `predict`'s probabilities."""
    encoder = model.encoder
    inputs = _raw_inputs(encoder)
    columns = {name: pa.array(values.tolist()) for name, values in inputs.items()}
    # The graph takes a duration as a bare number of seconds, which `predict` would refuse.
    in_seconds = inputs.keys() & encoder.numbers.keys()
    durations = tuple(name for name in encoder.dialect.durations if name not in in_seconds)
    dialect = replace(encoder.dialect, durations=durations)
    chunk = Respeller(encoder).respell(Chunk("The check", np.arange(PROBE_ROWS), columns, dialect), {})
    return Probe(inputs, model.probabilities(encoder.encode(encoder.joins.join(chunk)), Hardware()))


def _raw_inputs(encoder: Encoder) -> dict[str, np.ndarray]:
    """Return the cells of each input. For each side table, half of the rows get keys that it has."""
    rng = np.random.default_rng(0)
    inputs = {name: _input_cells(encoder, name, rng) for name in encoder.columns}
    for table in encoder.joins.tables:
        rows = rng.permutation(PROBE_ROWS)[: PROBE_ROWS // 2]
        linking = _linking_cells(encoder, table, len(rows), rng)
        for name in linking.keys() & inputs.keys():
            inputs[name][rows] = linking[name]
    return inputs


def _linking_cells(
    encoder: Encoder, table: SideTable, row_count: int, rng: np.random.Generator
) -> dict[str, list[str]]:
    """Return keys of a side table by column, with times within a second of a side row's start or end."""
    link = table.link
    changes = table.changes()
    chosen = rng.integers(len(changes.hashes), size=row_count)
    keys = table.keys.take(table.hashes.searchsorted(changes.hashes[chosen])).to_pylist()
    key_columns = zip(*(key.split(KEY_SEPARATOR) for key in keys), strict=True)
    linking = dict(zip(link.keys, map(list, key_columns), strict=True))
    for name in encoder.joins.time_keys:
        if name in linking:
            microseconds = np.array([int(key) if key.isdecimal() else 0 for key in linking[name]])
            linking[name] = _as_iso(encoder, name, microseconds // SECOND)
    if link.time:
        seconds = changes.moments[chosen] // SECOND + rng.integers(-1, 2, row_count)
        if link.calendar:
            linking[link.time] = _as_iso(encoder, link.time, seconds)
        else:
            linking[link.time] = list(map(str, seconds))
    return linking


def _as_iso(encoder: Encoder, name: str, seconds: np.ndarray) -> list[str]:
    """Write Unix times in ISO 8601, ending in Z unless the column refuses times in UTC."""
    zone = "" if times.Form.UTC in _refused_forms(encoder, name) else "Z"
    return [f"{moment}{zone}" for moment in seconds.clip(*_READABLE_SECONDS).astype("datetime64[s]")]


def _refused_forms(encoder: Encoder, name: str) -> set[times.Form]:
    """Return the forms of time that the column may not have, as the time of a join or as a key."""
    dialects = [encoder.dialect]
    for table in encoder.joins.tables:
        if name in table.link.keys:
            reading = table.link.readings[table.link.keys.index(name)]
            dialects.append(times.comparing(encoder.dialect, name, reading.time_form))
    return {form for dialect in dialects for form in times.refused_forms(dialect, name)}


def _input_cells(encoder: Encoder, name: str, rng: np.random.Generator) -> np.ndarray:
    """Return one input's cells: strings or float64 of the shape [ROWS], or [ROWS, width] for a vector."""
    numbers = [probing_numbers(column, rng) for column in encoder.numeric if column.name == name]
    if takes_text(encoder, name):
        texts = _texts(encoder, name, numbers, rng)
        return rng.permutation(np.resize(np.array(texts, object), PROBE_ROWS))
    if len(numbers) > 1:
        return np.array(numbers).T
    return numbers[0] if numbers else np.zeros(PROBE_ROWS)


def _texts(encoder: Encoder, name: str, numbers: list[np.ndarray], rng: np.random.Generator) -> list[str]:
    """Return the strings to try in an input. `numbers` are the values to try if it is also numeric."""
    if name in (*encoder.time_columns, *encoder.joins.time_keys):
        return _times(encoder, name, rng)
    fields = {field.reading.kind: field for field in encoder.categorical if field.name == name}
    if numbers:
        known = [text for field in fields.values() for text in _categories(field, rng) if text.isdecimal()]
        samples = [
            values[:_SAMPLE_SIZE].clip(-_LARGEST_NUMBER, _LARGEST_NUMBER).round(9) for values in numbers
        ]
        return [*(f"{number:.12g}" for sample in samples for number in sample), *known, "", "NaN"]
    for sequence in encoder.derived.sequences:
        if sequence.name == name:
            field = encoder.categorical[encoder.category(sequence.of) or 0]
            separator = encoder.dialect.list_separators.get(name, sequence.separator)
            return _lists(field, separator, sequence.slots, rng)
    if "list" in fields:
        field = fields["list"]
        return _lists(field, cells.list_separator(encoder.dialect, name), field.reading.slots, rng)
    return [text for field in fields.values() for text in _categories(field, rng)] or ["", "unseen"]


def _categories(field: Vocabulary, rng: np.random.Generator) -> list[str]:
    """Return common, rare, respelt, untidy, unseen and missing values of a field."""
    common = field.values[:_COMMON_VALUES].to_pylist()
    known = common + field.values.take(rng.permutation(len(field.values))[:_SAMPLE_SIZE]).to_pylist()
    untidy = [f"{text}.0" if text.isdecimal() else f" {text} " for text in common]
    return [*known, *known, *spellings(common), *untidy, "unseen value", "987654321"]


def _lists(field: Vocabulary, separator: str, slots: int, rng: np.random.Generator) -> list[str]:
    """Return lists of a field's values as text, from empty ones to ones that exceed the `slots`."""
    items = np.array([text for text in _categories(field, rng) if "[" not in text], object)
    lengths = rng.integers(slots + _EXTRA_ITEMS + 1, size=_SAMPLE_SIZE)
    return [separator.join(rng.choice(items, length)) for length in lengths]


def _times(encoder: Encoder, name: str, rng: np.random.Generator) -> list[str]:
    """Return missing times, and times in each form that both the column and a raw graph accept."""
    unix = rng.integers(*_SAMPLED_SECONDS, _SAMPLE_SIZE)
    if any(table.link.time == name and not table.link.calendar for table in encoder.joins.tables):
        return ["", *map(str, unix)]
    iso = list(map(str, unix.astype("datetime64[s]")))  # as 2024-03-31T14:05:59

    def ending_in(*ends: str) -> list[str]:
        return [text + end for text, end in zip(iso, rng.choice(ends, len(iso)), strict=True)]

    unzoned = [*ending_in("", ".25"), *(text[:16].replace("T", " ") for text in iso)]
    unix_milliseconds = unix * 1000 + 7
    by_form = {
        times.Form.DATE: [text[:10] for text in iso[:_DATE_COUNT]],
        times.Form.CLOCK: [text for text in unzoned if "00:00" not in text[11:16]],  # Midnight is a date.
        times.Form.UTC: [*ending_in("Z"), *map(str, [*unix, *unix_milliseconds])],
        times.Form.OFFSET: ending_in("+05:30", "-0800", ".5-03"),
    }
    refused = _refused_forms(encoder, name)
    return ["", "NA", *(text for form, texts in by_form.items() if form not in refused for text in texts)]
