"""A multi-valued column is the mean of its items' embeddings."""

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.data.io.reader import read_chunks
from autoctr_cli.data.schema.fields import MISSING, RESERVED, UNKNOWN
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import make_plan
from autoctr_cli.nn.view import FeatureView

CELLS = ["a|b|c", "a", "", "b|a", "a|d"] * 60


@pytest.fixture
def tagged(table, save):
    def write(cells=CELLS, separator=","):
        return save([[*r, c] for r, c in zip(table, ["tags", *cells], strict=True)], separator=separator)

    return write


@pytest.fixture
def encode(tagged, load):
    encoder = load(tagged()).encoder

    def encode(*cells):
        (chunk,) = read_chunks(tagged([*cells, *CELLS[len(cells) :]]), encoder.dialect, encoder.columns)
        return encoder, encoder.encode(chunk.part(0, len(cells)))

    return encode


def test_items_are_numbered_one_by_one_and_padded(encode):
    encoder, encoded = encode("b|a", " a || b |", "new|a", "", "b|b|a|a")
    a, b = RESERVED, RESERVED + 1
    assert encoder.categorical[-1].values[:2].to_pylist() == ["a", "b"]
    expected = [[a, b, MISSING], [a, b, MISSING], [UNKNOWN, a, MISSING], [MISSING] * 3, [a, b, b]]
    assert encoded.ids[:, encoder.spans[-1]].tolist() == expected


def test_a_comma_between_items_is_no_decimal_comma(tagged, load, arrays):
    cells = ["3|0", "1", "2|3|0"] * 100
    piped = load(tagged(cells), multi_valued=("tags",))
    path = tagged([cell.replace("|", ",") for cell in cells], ";")
    np.testing.assert_equal(arrays(load(path, multi_valued=("tags",), list_separator=",")), arrays(piped))


@pytest.mark.parametrize("drop", [(), ("user_id",)])
def test_a_list_scores_as_the_mean_of_its_items(encode, drop):
    """A network without blocks is linear in the embeddings."""
    encoder, encoded = encode("a|b|c", "a", "b", "c", "")
    for array in encoded.cells:
        array[:, : array.shape[1] - 3 * (array is encoded.ids)] = 1
    recipe = Recipe(bins=8, linear=1.0)
    view = FeatureView(encoder, recipe, drop=drop)
    network = Network(make_plan(Architecture(()), {}, view.features, recipe))
    network.table.normal_()
    whole, *items, empty = network(view.batch(encoded))[:, 0].tolist()
    assert whole == pytest.approx(np.mean(items), abs=1e-5)
    assert len({*items, empty}) == 4


def test_another_separator_and_parquet_lists_give_the_same_arrays(tagged, load, arrays, tmp_path):
    clean = arrays(load(tagged()))
    commas = tagged([cell.replace("|", ", ") for cell in CELLS], ";")
    np.testing.assert_equal(arrays(load(commas, list_separator=",")), clean)
    frame = pd.read_csv(tagged(), dtype=str).assign(tags=[c.split("|") if c else None for c in CELLS])
    frame.to_parquet(tmp_path / "log.parquet")
    np.testing.assert_equal(arrays(load(tmp_path / "log.parquet")), clean)


def test_max_items_cuts_a_list(tagged, load):
    field = load(tagged(), multi_valued=("tags",), max_items=2).encoder.categorical[-1]
    assert (field.reading.slots, set(field.values.to_pylist())) == (2, {"a", "b", "d"})
