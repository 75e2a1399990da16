"""`export format=onnx-raw`: one file that is given raw cells says what `predict` says."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper

import autoctr_cli
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.onnx_sessions import open_session
from autoctr_cli.data.io.dicts import as_chunk
from autoctr_cli.data.schema import times
from autoctr_cli.serving.export.raw import moments
from autoctr_cli.serving.export.raw.nodes import Nodes, Value

pytestmark = pytest.mark.filterwarnings("ignore:The frame")


@pytest.fixture(scope="session")
def exported(shared, fit_market):
    model = fit_market("flat")
    shown = shared("export", f"model={model}", "format=onnx-raw", "output=raw.onnx").out
    assert "vector [rows, 2]" in shown
    assert not (shared.folder / "raw.encoder.json").exists()
    return autoctr_cli.load(model), (shared.folder / "raw.onnx").read_bytes()


@pytest.fixture(scope="module")
def run(exported):
    session = open_session(exported[1])

    def column(each, cells):
        if each.type == "tensor(string)":
            return np.array(cells, object)
        return np.array([json.loads(cell or "NaN") for cell in cells], float)

    return lambda rows: session.run(
        None, {x.name: column(x, [r[x.name] for r in rows]) for x in session.get_inputs()}
    )[0]


def test_it_is_a_valid_file_whose_inputs_are_the_logs_own_columns(exported):
    model, content = exported
    onnx.checker.check_model(content, full_check=True)
    inputs = {
        each.name: each.type.tensor_type.elem_type for each in onnx.load_from_string(content).graph.input
    }
    assert list(inputs) == model.columns
    assert {name for name, kind in inputs.items() if kind == TensorProto.DOUBLE} == {"price", "vector"}


def test_untidy_unseen_and_missing_cells_are_read_as_predict_reads_them(exported, run, market_rows):
    odd = {
        "at": ["", "2024-03-10 12:00:00", "2024-03-10T13:59:59.5+02:00", "1710000000123", "20240302"],
        "user": ["7.0", " 8 ", "59", "1000", "NULL", ""],
        "item": ["I3", "i1", "new", ""],
        "zip": ["501", "2134.0", "99999"],
        "mobile": ["1", "no", "TRUE", ""],
        "country": ["NA", "de", "N/A"],
        "slot": ["3.0", "n/a", "2.5", "-inf"],
        "tags": ["", "e| A|new|b|c", "||d", "null"],
        "seen": ["", "i1 i2  I3 i4 new", " i5"],
    }
    rows = market_rows + [market_rows[0] | {name: cell} for name, cells in odd.items() for cell in cells]
    expected = exported[0].predict(pd.DataFrame(rows))
    assert len(set(expected[len(market_rows) :])) > 25
    np.testing.assert_allclose(run(rows), expected, atol=1e-6)
    np.testing.assert_allclose([run([row])[0] for row in rows], expected, atol=1e-6)


def test_a_cell_that_it_cannot_read_gives_nan_for_its_row_alone(run, market_rows):
    cells = [
        ("at", "3 March 2024"),
        ("at", "2024-02-30"),
        ("slot", "five"),
        ("tags", '["a"]'),
        ("user", "7\n"),
    ]
    found = run([market_rows[0], *(market_rows[0] | {name: cell} for name, cell in cells)])
    assert np.isnan(found).tolist() == [False] + [True] * len(cells)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("short_years", [(), ("x",)])
def test_times_written_as_numbers_are_those_of_the_feature_code(plain, short_years):
    cells = ["14102100", "20240229", "20230229", "2024033114", "202403311405", "20240331140559", "45382.5"]
    cells += ["1711893900", "1999999999", "1711893900123", "1711893900123456", "1711893900123456789", "12"]
    graph, dialect = Nodes(), replace(Dialect("label"), short_years=short_years)
    found, _ = moments.seconds(Value(graph, "x"), "x", dialect, plain)
    ends = [
        [helper.make_tensor_value_info(*x, [None])]
        for x in [("x", TensorProto.STRING), (found.name, TensorProto.DOUBLE)]
    ]
    made = helper.make_graph(graph.nodes, "times", *ends, graph.constants)
    model = helper.make_model(made, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    (ours,) = open_session(model.SerializeToString()).run(None, {"x": np.array(cells, object)})
    theirs = [times.seconds(as_chunk({"x": [cell]}, 1, dialect), "x", plain)[0] for cell in cells]
    assert np.nan_to_num(ours, nan=times.UNREADABLE).tolist() == theirs


def test_a_memory_is_named_as_the_cause_with_the_cure(autoctr, tmp_path):
    model = Path(__file__).parents[3] / "stored/format-3/model"
    message = autoctr.refusal("export", f"model={model}", "format=onnx-raw", "output=m.onnx")
    assert all(words in message for words in ("memory", "format=bundle", "features.memory=false"))
    assert not list(tmp_path.iterdir())
