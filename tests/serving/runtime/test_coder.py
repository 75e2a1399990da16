"""The fast path gives the encoder's own arrays for encoders that the shared bundle does not cover."""

import struct
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Label
from autoctr_cli.data.io.dicts import DictReader, as_chunk
from autoctr_cli.data.schema.join_keys import KeyReading
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.keys import combine_hashes, key_hash
from autoctr_cli.data.schema.link import Link
from autoctr_cli.data.schema.side_table import SideTable
from autoctr_cli.features.encoding.columns import NumericColumn, Vocabulary
from autoctr_cli.features.encoding.derived import Derived
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Respeller
from autoctr_cli.features.families.rates import KeyRates
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.formats.tables import HASH, KEY, MOMENT
from autoctr_cli.serving.runtime.coder import Coder

DIALECT = Dialect("label")


def field(name, *values):
    return Vocabulary(name, pa.array(values), np.full(len(values), 9))


def assert_as_the_encoder(encoder, name, cells):
    respeller = Respeller(encoder)
    coder = Coder(encoder, respeller)
    for cell in cells:
        expected = encoder.encode(respeller.respell(as_chunk({name: [cell]}, 1, DIALECT), {}))
        assert coder.encode({name: [cell]}, 1, {})[0].ids.tolist() == expected.ids.tolist(), cell


def test_a_row_has_the_ten_words_of_the_example_in_the_docstring():
    price, age = (
        NumericColumn(name, "quantile", tuple(np.arange(63.0)), -2.0, 70.0) for name in ("price", "age")
    )
    user_hash = key_hash("u7")
    users = pa.table({HASH: combine_hashes(1, [user_hash]), MOMENT: [0], KEY: ["u7"], "age": ["31"]})
    encoder = Encoder(
        DIALECT,
        (Label(DIALECT.label),),
        (price, age),
        (field("user", "u6", "u7"),),
        joins=Joins((SideTable(Link("users", ("user",), (KeyReading(),)), users),)),
        derived=Derived(memory=MemoryDesign((KeyRates(("user",), 0.1),), (0.1,), max_values=10)),
    )
    coder = Coder(encoder, Respeller(encoder))
    columns = {"price": [9.5], "user": ["u7"]}
    dense, bins, ids = encoder.encode(encoder.joins.join(as_chunk(columns, 1, DIALECT))).cells

    row = b"".join(cache.records(columns[cache.column.name], {})[0] for cache in coder._input_caches)
    price_parts = dense[0, 0], bins[0, 0]
    user_parts = ids[0, 0], user_hash[0], 0
    age_parts = dense[0, 1], bins[0, 1], 1
    assert row == struct.pack("=fi iQq fii", *price_parts, *user_parts, *age_parts)
    encoded, hashes, _ = coder.encode(columns, 1, {})
    assert [part.tolist() for part in encoded.cells] == [dense.tolist(), bins.tolist(), ids.tolist()]
    assert hashes.tolist() == [user_hash.tolist()]


@pytest.mark.parametrize(
    "known",
    [("tv", "Radio", "x-1", "7"), ("00501", "02134", "10001", "20002", "30003"), ("yes", "no"), ("0", "-3")],
)
def test_a_cell_is_taken_for_its_own_key_only_if_it_is(known):
    cells = ["tv", "TV", "radio", "X-1", "007", "+7", 7, 501, "2134", "77", "T", "1", 0, "00", "-3", "0E-8"]
    assert_as_the_encoder(
        Encoder(DIALECT, (Label(DIALECT.label),), (), (field("x", *known),)),
        "x",
        [*cells, "NULL", "True", ""],
    )


@pytest.mark.parametrize(
    "cell", ["7", "-0", "007", "1.250", "-3.000000001", "1e1", " 4", "2,5", "", "9" * 20]
)
def test_a_number_as_text_is_read_as_by_the_encoder(cell):
    column = NumericColumn("x", "quantile", tuple(np.arange(63.0) // 3 * 3), -2.0, 70.0, 0.3, 1.7)
    encoder = Encoder(DIALECT, (Label(DIALECT.label),), (column,), ())
    expected = encoder.encode(as_chunk({"x": [cell]}, 1, DIALECT))
    found = Coder(encoder, Respeller(encoder)).encode({"x": [cell]}, 1, {})[0]
    assert found.dense == pytest.approx(expected.dense, abs=1e-6)
    assert found.bins.tolist() == expected.bins.tolist()


def test_nested_keys_and_columns_that_some_training_files_lacked_are_read_as_in_json_lines():
    reader = DictReader(replace(DIALECT, optional=("Extra",)), ["user.age", "extra"], ["side"])
    assert reader.columns([{"user": {"age": 3}}, {}], {}) == {"user.age": [3, None], "extra": [None]}
