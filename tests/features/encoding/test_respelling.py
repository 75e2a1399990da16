"""Which known value a new spelling is taken for."""

import numpy as np
import pyarrow as pa
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.fields import FieldType
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Respeller

CLOSE = [str(10**18 + n) for n in range(2)]


def respelt(known, new, kind="category"):
    vocabulary = Vocabulary("c", pa.array(known), np.full(len(known), 9), FieldType(kind))
    chunk = Chunk("new.csv", np.arange(len(new)), {"c": pa.array(new)}, DatasetSpec().dialect)
    chunk = Respeller(Encoder(DatasetSpec().dialect, DatasetSpec().labels, (), (vocabulary,))).respell(
        chunk, {}
    )
    return (cells.keys(chunk, "c") if kind == "category" else cells.items(chunk, "c")[0]).to_pylist()


@pytest.mark.parametrize(
    ("known", "new", "expected"),
    [
        (["tv", "Äpp"], ["TV", "äPP", "TV", "radio", ""], ["tv", "Äpp", "tv", "radio", ""]),
        (["tv", "Tv"], ["TV", "Tv", "tv"], ["TV", "Tv", "tv"]),
        (["7", "007", "000"], [7, 0, 8, None], ["7", "000", "8", ""]),
        (["001", "020", "300", "400", "500"], ["9", "20", "1000"], ["009", "020", "1000"]),
        (["0", "1"], [True, False], ["1", "0"]),
        (["Yes", "No"], ["true", "0", "2"], ["Yes", "No", "2"]),
        (["0", "1", "2"], ["true"], ["true"]),
        (["1.10", "2.5"], [1.1, 2.5], ["1.10", "2.5"]),
        (["1.10"], ["1.1"], ["1.1"]),
        (["7300010864197541858", "12"], ["7.30001E+18", "9.1E+18"], ["7300010864197541858", "9.1E+18"]),
        ([str(2**62), str(2**62 + 1024)], [2.0**62], [str(2**62)]),
        (["0", "5"], ["0E-9", "5.000000000"], ["0", "5"]),
    ],
)
def test_an_unseen_value_finds_the_one_that_it_came_from(known, new, expected):
    assert respelt(known, new) == expected


def test_so_do_the_items_of_a_list():
    assert respelt(["tv", "007"], ["TV|7", "", "x|tv"], "list") == ["tv", "007", "x", "tv"]


@pytest.mark.parametrize("new", [[1e18], ["1e+18"], ["1.00000E+18"]])
def test_an_id_that_may_be_either_of_two_is_refused(new):
    with pytest.raises(UserError, match=r"new\.csv, column 'c'.*lost digits"):
        respelt(CLOSE, new)
