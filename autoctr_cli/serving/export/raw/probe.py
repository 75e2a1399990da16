"""Raw rows that reach every case of a raw graph, with what `predict` gives for them."""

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
from autoctr_cli.serving.export.onnx_check import ROWS, Probe, probing_numbers
from autoctr_cli.serving.export.raw.lookups import spellings
from autoctr_cli.serving.export.raw.reading import takes_text

_VALUES = 200
_READABLE_SECONDS = (-2 * 10**9, 7 * 10**9)  # within the years that a raw graph reads


def raw_probe(model: Model) -> Probe:
    encoder = model.encoder
    rng = np.random.default_rng(0)
    inputs = {name: _column(encoder, name, rng) for name in encoder.columns}
    for table in encoder.joins.tables:
        rows = rng.permutation(ROWS)[: ROWS // 2]
        linking = _linking_cells(encoder, table, len(rows), rng)
        for name in linking.keys() & inputs.keys():
            inputs[name][rows] = linking[name]
    columns = {name: pa.array(each.tolist()) for name, each in inputs.items()}
    # The graph takes a duration as a bare number of seconds, which `predict` would refuse.
    in_seconds = inputs.keys() & encoder.numbers.keys()
    durations = tuple(name for name in encoder.dialect.durations if name not in in_seconds)
    dialect = replace(encoder.dialect, durations=durations)
    chunk = Respeller(encoder).respell(Chunk("The check", np.arange(ROWS), columns, dialect), {})
    return Probe(inputs, model.probabilities(encoder.encode(encoder.joins.join(chunk)), Hardware()))


def _linking_cells(
    encoder: Encoder, table: SideTable, rows: int, rng: np.random.Generator
) -> dict[str, list[str]]:
    """Return the keys and times of rows that come within a second of a side row's start or end."""
    link = table.link
    changes = table.changes()
    chosen = rng.integers(len(changes.hashes), size=rows)
    keys = table.keys.take(table.hashes.searchsorted(changes.hashes[chosen])).to_pylist()
    parts = zip(*(key.split(KEY_SEPARATOR) for key in keys), strict=True)
    linking = dict(zip(link.keys, map(list, parts), strict=True))
    for name in encoder.joins.time_keys:
        if name in linking:
            moments = np.array([int(key) if key.isdecimal() else 0 for key in linking[name]])
            linking[name] = _as_iso(encoder, name, moments // SECOND)
    if link.time:
        seconds = changes.moments[chosen] // SECOND + rng.integers(-1, 2, rows)
        linking[link.time] = (
            _as_iso(encoder, link.time, seconds) if link.calendar else list(map(str, seconds))
        )
    return linking


def _as_iso(encoder: Encoder, name: str, seconds: np.ndarray) -> list[str]:
    zone = "" if times.Form.UTC in _refused_forms(encoder, name) else "Z"
    return [f"{moment}{zone}" for moment in seconds.clip(*_READABLE_SECONDS).astype("datetime64[s]")]


def _refused_forms(encoder: Encoder, name: str) -> set[times.Form]:
    """Return the forms of time that the column may not have, as the time of a join or as a key."""
    dialects = [encoder.dialect]
    for link in (table.link for table in encoder.joins.tables if name in table.link.keys):
        dialects.append(
            times.comparing(encoder.dialect, name, link.readings[link.keys.index(name)].time_form)
        )
    return {form for dialect in dialects for form in times.refused_forms(dialect, name)}


def _column(encoder: Encoder, name: str, rng: np.random.Generator) -> np.ndarray:
    numbers = [probing_numbers(column, rng) for column in encoder.numeric if column.name == name]
    if not takes_text(encoder, name):
        return np.array(numbers).T if len(numbers) > 1 else numbers[0] if numbers else np.zeros(ROWS)
    fields = {v.reading.kind: v for v in encoder.categorical if v.name == name}
    sequence = next((each for each in encoder.derived.sequences if each.name == name), None)
    if name in (*encoder.dated, *encoder.joins.time_keys):
        pool = _times(encoder, name, rng)
    elif numbers:
        known = [text for field in fields.values() for text in _values(field, rng) if text.isdecimal()]
        pool = [
            *(f"{x:.12g}" for each in numbers for x in each[:_VALUES].clip(-1e30, 1e30).round(9)),
            *known,
            "",
            "NaN",
        ]
    elif sequence:
        field = encoder.categorical[encoder.category(sequence.of) or 0]
        pool = _lists(
            field, encoder.dialect.list_separators.get(name, sequence.separator), sequence.slots, rng
        )
    elif field := fields.get("list"):  # type: ignore[assignment]
        pool = _lists(field, cells.list_separator(encoder.dialect, name), field.reading.slots, rng)
    else:
        pool = [text for field in fields.values() for text in _values(field, rng)] or ["", "unseen"]
    return rng.permutation(np.resize(np.array(pool, object), ROWS))


def _values(field: Vocabulary, rng: np.random.Generator) -> list[str]:
    """Common, rare, respelt, untidy, unseen and missing ones."""
    common = field.values[: _VALUES // 4].to_pylist()
    known = common + field.values.take(rng.permutation(len(field.values))[:_VALUES]).to_pylist()
    untidy = [f"{text}.0" if text.isdecimal() else f" {text} " for text in common]
    return [*known, *known, *spellings(common), *untidy, "unseen value", "987654321"]


def _lists(field: Vocabulary, separator: str, slots: int, rng: np.random.Generator) -> list[str]:
    items = np.array([text for text in _values(field, rng) if "[" not in text], object)
    return [separator.join(rng.choice(items, length)) for length in rng.integers(slots + 3, size=_VALUES)]


def _times(encoder: Encoder, name: str, rng: np.random.Generator) -> list[str]:
    unix = rng.integers(10**9, 18 * 10**8, _VALUES)
    if any(table.link.time == name and not table.link.calendar for table in encoder.joins.tables):
        return ["", *map(str, unix)]
    iso = list(map(str, unix.astype("datetime64[s]")))

    def ending_in(*ends: str) -> list[str]:
        return [text + end for text, end in zip(iso, rng.choice(ends, len(iso)), strict=True)]

    unzoned = [*ending_in("", ".25"), *(text[:16].replace("T", " ") for text in iso)]
    by_form = {
        times.Form.DATE: [text[:10] for text in iso[:20]],
        times.Form.CLOCK: [text for text in unzoned if "00:00" not in text[11:16]],
        times.Form.UTC: [*ending_in("Z"), *map(str, [*unix, *unix * 1000 + 7])],
        times.Form.OFFSET: ending_in("+05:30", "-0800", ".5-03"),
    }
    refused = _refused_forms(encoder, name)
    return ["", "NA", *(text for form, texts in by_form.items() if form not in refused for text in texts)]
