"""The nodes that read strings give what the feature code gives, in any locale."""

import locale
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from onnx import TensorProto, helper

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.onnx_sessions import open_session
from autoctr_cli.data.io import cells
from autoctr_cli.serving.export.raw import moments, text
from autoctr_cli.serving.export.raw.nodes import Nodes, Value

DIALECT = Dialect("label", literal=("old",))
NUMBERS = ["9.99", "-0.05", ".5", "5.", "+1.25E2", "1.5e-7", "12", "1e3", "-inf", "0." + "9" * 40, "0.000123"]


def run(read, strings, output=TensorProto.DOUBLE):
    graph = Nodes()
    result = read(Value(graph, "x"))
    inputs = [helper.make_tensor_value_info("x", TensorProto.STRING, None)]
    outputs = [helper.make_tensor_value_info(result.name, output, None)]
    made = helper.make_graph(graph.nodes, "text", inputs, outputs, graph.constants)
    model = helper.make_model(made, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    return open_session(model.SerializeToString()).run(None, {"x": np.array(strings, object)})[0].tolist()


@pytest.fixture(params=["decimal point", "decimal comma"])
def any_locale(request, tmp_path, monkeypatch):
    """Build a locale with a decimal comma, since few machines have one installed."""
    before = locale.setlocale(locale.LC_NUMERIC)
    if request.param == "decimal comma":
        if not shutil.which("localedef"):
            pytest.skip("localedef is not installed")
        source = tmp_path / "source"
        source.write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n')
        subprocess.run(
            ["localedef", "-c", "-i", source, tmp_path / "comma"], capture_output=True, check=False
        )
        if not (tmp_path / "comma/LC_NUMERIC").exists():
            pytest.skip("localedef lacks its character maps")
        monkeypatch.setenv("LOCPATH", str(tmp_path))
        locale.setlocale(locale.LC_NUMERIC, "comma")
        assert locale.localeconv()["decimal_point"] == ","
    yield
    monkeypatch.undo()
    locale.setlocale(locale.LC_NUMERIC, before)


def test_numbers_and_fractions_of_seconds_are_exact(any_locale):
    assert run(text.numbers, NUMBERS) == list(map(float, NUMBERS))
    assert run(text.numbers, ["TRUE", "false"]) == [1, 0]
    times = ["2024-03-31T14:05:00.25Z", "1711893900.25", "45382.5"]
    seconds = run(lambda x: moments.seconds(x, "at", DIALECT, False)[0], times)
    assert seconds == [1711893900.25, 1711893900.25, 1711886400]


def test_keys_are_tidied_as_by_the_feature_code(any_locale):
    written = ["2.0000012E7", "3.0E7", "-2.5e1", "2.0000012e+07", "1.23457E+11", "1.25E1", "9.1E18", "12e003"]
    written += ["u1\0\0", "\0\0", " 7.0 ", "plain"]
    columns = ["new", "old"]
    rows = [[cell, cell] for cell in written]
    keys = run(lambda x: text.tidied(x, DIALECT, columns), rows, TensorProto.STRING)
    for column, ours in zip(columns, zip(*keys, strict=True), strict=True):
        assert list(ours) == cells.tidied(pa.array(written), DIALECT, column).to_pylist()
