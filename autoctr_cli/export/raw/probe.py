"""Raw rows that reach every case of a raw graph, with what `predict` gives for them."""

import numpy as np
import pyarrow as pa

from autoctr_cli.data.features.columns import Vocabulary
from autoctr_cli.data.features.encoder import Encoder
from autoctr_cli.data.features.profile import KEY
from autoctr_cli.data.features.respelling import Respeller
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.data.schema.side_table import KEY_SEPARATOR
from autoctr_cli.ensemble.model import Model
from autoctr_cli.export.onnx_check import ROWS, Probe, probing_numbers
from autoctr_cli.export.raw.lookups import spellings
from autoctr_cli.export.raw.reading import takes_text
from autoctr_cli.model.hardware import Hardware

_VALUES = 200


def raw_probe(model: Model, encoder: Encoder) -> Probe:
    rng = np.random.default_rng(0)
    inputs = {name: _column(encoder, name, rng) for name in encoder.columns}
    for table in encoder.joins.tables:  # half of the rows find a side row, or would a second later
        rows, chosen = rng.permutation(ROWS)[: ROWS // 2], rng.integers(len(table.table), size=ROWS // 2)
        keys = [key.split(KEY_SEPARATOR) for key in table.keys.take(chosen).to_pylist()]  # type: ignore[union-attr]
        found = dict(zip(table.link.keys, zip(*keys, strict=True), strict=True))
        if time := table.link.time:
            moments = table.moments[chosen] // SECOND + rng.integers(-1, 2, len(chosen))
            found[time] = tuple(map(str, moments.astype("datetime64[s]") if table.link.calendar else moments))
        for name in found.keys() & inputs.keys():
            inputs[name][rows] = found[name]
    if encoder.profiles:
        users = encoder.profiles.table[KEY].drop_null().to_numpy().astype(np.int64)
        inputs[KEY][::2] = rng.choice(users, ROWS // 2).astype(str if takes_text(encoder, KEY) else float)
    columns = {name: pa.array(each.tolist()) for name, each in inputs.items()}
    chunk = Respeller(encoder).respell(Chunk("The check", np.arange(ROWS), columns, encoder.dialect), {})
    return Probe(inputs, model.probabilities(encoder.encode(encoder.joins.join(chunk)), Hardware()))


def _column(encoder: Encoder, name: str, rng: np.random.Generator) -> np.ndarray:
    numbers = [probing_numbers(column, rng) for column in encoder.numeric if column.name == name]
    if not takes_text(encoder, name):
        return np.array(numbers).T if len(numbers) > 1 else numbers[0] if numbers else np.zeros(ROWS)
    fields = {v.reading.kind: v for v in encoder.categorical if v.name == name}
    sequence = next((each for each in encoder.derived.sequences if each.name == name), None)
    if name in encoder.dated:
        pool = _times(encoder, name, rng)
    elif numbers or (encoder.profiles and name == KEY):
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
    ends = rng.choice(["", "Z", ".25", "+05:30", "-0800", ".5-03"], _VALUES)
    spelt = [*(x + end for x, end in zip(iso, ends, strict=True)), *(x[:16].replace("T", " ") for x in iso)]
    return ["", "NA", *spelt, *(x[:10] for x in iso[:20]), *map(str, [*unix, *unix * 1000 + 7])]
