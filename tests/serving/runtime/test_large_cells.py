"""What a request costs grows with its size, and not with the square of it."""

import json

import pyarrow as pa
import pytest
from fixtures.servers import BUNDLE

from autoctr_cli import UserError, runtime
from autoctr_cli.data.io import objects, values
from autoctr_cli.data.io.dicts import as_chunk

pytestmark = pytest.mark.filterwarnings("ignore:The model's memory")


@pytest.fixture(scope="module")
def bundle():
    return runtime.load(BUNDLE)


def test_records_in_a_list_do_not_get_each_others_keys():
    cell = [{str(number): 1} for number in range(300)]
    [text] = values.as_text(objects.as_array([cell])).to_pylist()
    assert json.loads(text) == cell


@pytest.mark.parametrize("cell", [[{"id": "é", "price": 1.5}], [[1, 2], [], None]], ids=str)
def test_a_nested_list_reads_as_it_does_from_arrow_whatever_stands_beside_it(cell):
    expected = values.as_text(pa.array([cell]))[0]
    assert values.as_text(objects.as_array([cell]))[0] == expected
    assert values.as_text(objects.as_array([cell, "text"]))[0] == expected


@pytest.mark.parametrize("history", [["i1"] * 2000, "i1 " * 2000], ids=["list", "text"])
def test_a_bad_candidate_is_named_without_a_copy_of_the_context_for_each(bundle, history, monkeypatch):
    context = dict.fromkeys(bundle.columns) | {"seen": history}
    candidates = [{"item": "i1"}] * 1999 + [{"item": "i1", "at": "soon"}]
    chunk_bytes = []

    def measured_chunk(*arguments):
        chunk = as_chunk(*arguments)
        chunk_bytes.append(sum(cells.nbytes for cells in chunk.columns.values()))
        return chunk

    monkeypatch.setattr("autoctr_cli.serving.runtime.bundle.as_chunk", measured_chunk)
    with pytest.raises(UserError, match="row 1999, column 'at'"):
        bundle.rank(context, candidates)
    assert max(chunk_bytes) < 1e6  # With a copy for each, it would be over 12 MB.


def test_a_list_that_most_candidates_share_is_read_once_and_scores_as_its_copies_do(bundle):
    class History(list):
        readings = 0

        def __iter__(self):
            History.readings += 1
            return super().__iter__()

    context = dict.fromkeys(bundle.columns) | {"seen": History(["i1", "i2"])}
    candidates = [{"item": "i1", "seen": ["i3"]}, *({"item": f"i{number % 5}"} for number in range(500))]
    shared = bundle.predict_labels(candidates, context)[bundle.labels[0]]
    assert History.readings < 20
    copies = [context | {"seen": ["i1", "i2"]} | candidate for candidate in candidates]
    assert shared.tolist() == bundle.predict(copies).tolist()
