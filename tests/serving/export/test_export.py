"""`autoctr export`: the files, served by the example of docs/onnx.md, give what `autoctr predict` gives."""

import contextlib
import csv
import json
import os
import re
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from scipy.special import logit

from autoctr_cli.cli.config import compose_option
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.model.calibration import Calibration
from autoctr_cli.model.model import Model
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate, make_plan
from autoctr_cli.nn.view import FeatureView
from autoctr_cli.plugins import BlockType, Cost, Shape
from autoctr_cli.serving.export import onnx_file
from autoctr_cli.workflows import export

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).parents[3]
BOTH = ["dense", "sparse"]
STORED = ROOT / "tests/stored/release-0.1"
LINEAR = {"blocks": []}


@dataclass(frozen=True)
class Own(BlockType):
    flaw: str = ""

    def plan(self, inputs, options, style):
        return Shape(inputs.flat, 0, inputs.width), Cost()

    def build(self, inputs, options, style):
        return OwnLayer(self.flaw)


class OwnLayer(torch.nn.Module):
    def __init__(self, flaw):
        super().__init__()
        self.flaw = flaw

    def forward(self, inputs):
        x = inputs.flat()
        if self.flaw == "branch" and x.sum() > 0:
            return x
        return x.reshape(len(x), -1) if self.flaw == "len" else x.tanh()


def block(kind, raw=(), inputs=(), **more):
    return {"type": kind, "raw": list(raw), "inputs": list(inputs), **more}


EVERY_TYPE = {
    "groups": {"who": ["user", "price"], "what": ["tags", "at"]},
    "blocks": [
        block("mlp", BOTH, units=8, layers=2, dropout=0.4, output="embedding"),
        block("fm", ["who"], [0]),
        block("dp", BOTH),
        block("cross", ["who"], raw_b=["what"], units=8, output="embedding"),
        block("cat", ["dense"], [1], output="embedding"),
        block("outer", [], [2], inputs_b=[3], units=4),
        block("attention", BOTH, [4], heads=2, layers=2, units=4, output="embedding"),
        block("gate", [], [5, 6], raw_b=["who"], units=4, output="dense"),
        block("own", ["what"]),
    ],
}
DENSE_FORMS = {
    "drop": ["user", "count"],
    "blocks": [block("dp", ["dense"]), block("fm", ["dense"]), block("gate", [], [0], units=4)],
}


def save_model(folder, encoder, networks, flaw=""):
    """Random weights, so large that every one of them matters."""
    torch.manual_seed(0)
    configs, members = {"own": {"kind": f"{__name__}:Own", "flaw": flaw}}, []
    for content, recipe in networks:
        architecture = Architecture.from_json(content)
        features = FeatureView(encoder, recipe, drop=architecture.drop).features
        network = Network(make_plan(architecture, buildable_types(configs), features, recipe))
        network.table.normal_(std=0.4)
        for name, buffer in network.named_buffers():
            if "running" in name:
                buffer.uniform_(0.5, 1.5)
        members.append(NetworkMember(Candidate(architecture, recipe), network, encoder).dump())
    Model(encoder, members, configs, [Calibration(0.8, 0.3)], negative_rate=0.25).save(folder)


def write_log(path, rows, seed):
    rng = np.random.default_rng(seed)
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(30 * 86400, size=rows), "s")
    table = {
        "clicked": rng.integers(2, size=rows),
        "user": [rng.choice([f"{n}", f" {n}.0", f"ü{n}", "NA", "", "TRUE"]) for n in rng.zipf(1.3, rows)],
        "tags": ["|".join(rng.choice([*"abcdef", " g", "", "null"], n)) for n in rng.integers(5, size=rows)],
        "at": [rng.choice([f"{time}", f"{time}+05:30", ""], p=[0.7, 0.25, 0.05]) for time in times],
        "price": np.where(rng.random(rows) < 0.1, "n/a", rng.lognormal(size=rows).round(2).astype(str)),
        "count": rng.poisson(1, rows),
    }
    pd.DataFrame(table).to_csv(path, index=False)


@pytest.fixture(scope="session")
def encoder(shared, quick, tmp_path_factory):
    autoctr = type(shared)(tmp_path_factory.mktemp("export"))
    write_log(autoctr.folder / "log.csv", 600, 0)
    (autoctr.folder / "linear.json").write_text(json.dumps(LINEAR))
    data = ["dataset=file", "dataset.path=log.csv", "dataset.label=clicked", "dataset.numeric=[price,count]"]
    roles = ["dataset.categorical=[user]", "dataset.multi_valued=[tags]", "dataset.timestamps=[at]"]
    roles.append("dataset.split=random")
    once = ["architecture=linear.json", "ensemble=1", "baselines=none", "trainer.rare_below=2"]
    autoctr("final-fit", *data, *roles, *quick, *once, "out=trained")
    return Model.load(autoctr.folder / "trained").encoder


@pytest.fixture
def serve(autoctr, tmp_path):
    """Exports `model`, compares the page's example with `predict` on a file, and returns its names."""

    def run(log):
        result = autoctr("export", "model=model", "output=model.onnx", "out=run")
        assert "largest difference" in result.out
        assert len(result.err.splitlines()) == 1
        example = {}
        with contextlib.chdir(tmp_path):
            exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/onnx.md").read_text(), re.S)[1], example)
        autoctr("predict", "model=model", f"input={log}", "output=scores.csv")
        expected = logit(pd.read_csv(tmp_path / "scores.csv")["probability"].to_numpy())
        rows = list(csv.DictReader((tmp_path / log).read_text().splitlines()))
        assert expected.std() > 1e-3
        np.testing.assert_allclose(logit(example["predict"](rows)), expected, atol=2e-5, rtol=1e-5)
        np.testing.assert_allclose(logit(example["predict"](rows[:1])), expected[:1], atol=2e-5)
        return example

    return run


def test_an_ensemble_of_every_block_type_is_served_from_raw_rows(serve, encoder, tmp_path):
    types = compose_option("blocks", "extended")["types"]
    assert set(types) <= {each["type"] for each in EVERY_TYPE["blocks"]}
    first = Recipe(width=4, bins=7, linear=0.5, batch_norm=True, rare_below=5)
    save_model(tmp_path / "model", encoder, [(EVERY_TYPE, first), (DENSE_FORMS, Recipe(width=3))])
    write_log(tmp_path / "new.csv", 300, 1)
    with (tmp_path / "new.csv").open("a") as file:
        file.write("0,new,z|a|b|c|d|e|f,NULL,-inf,1e300\n")
    example = serve("new.csv")
    assert {field["kind"] for field in example["encoder"]["fields"]} == {
        "category",
        "list",
        "hour",
        "weekday",
    }

    content, session = (tmp_path / "model.onnx").read_bytes(), example["session"]
    onnx.checker.check_model(content, full_check=True)
    assert not re.search(rb"\.py\b|site-packages|" + re.escape(bytes(ROOT)), content)
    assert [(each.name, each.type, each.shape) for each in session.get_inputs() + session.get_outputs()] == [
        ("numbers", "tensor(double)", ["rows", 2]),
        ("ids", "tensor(int64)", ["rows", encoder.slots]),
        ("probability", "tensor(double)", ["rows"]),
    ]
    ids = np.repeat([[0], [-3], [10**12]], encoder.slots, 1)
    (found,) = session.run(None, {"numbers": np.ones((3, 2)), "ids": ids})
    assert found == pytest.approx(found[0])
    assert json.loads((tmp_path / "run/manifest.json").read_text())["largest_difference"] < 1e-5


def test_a_model_of_numbers_alone_takes_no_ids(serve, encoder, tmp_path):
    numeric = tuple(replace(column, transform="log_square") for column in encoder.numeric)
    save_model(tmp_path / "model", replace(encoder, numeric=numeric, categorical=()), [(LINEAR, Recipe())])
    write_log(tmp_path / "new.csv", 200, 1)
    assert [each.name for each in serve("new.csv")["session"].get_inputs()] == ["numbers"]


def test_a_model_of_categories_alone_takes_no_numbers(serve, encoder, tmp_path):
    write_log(tmp_path / "new.csv", 50, 1)
    save_model(tmp_path / "model", encoder.only(["user"]), [(LINEAR, Recipe())])
    assert [graph_input.name for graph_input in serve("new.csv")["session"].get_inputs()] == ["ids"]


def test_the_oldest_stored_model_exports(serve, tmp_path):
    shutil.copytree(STORED / "fit", tmp_path / "model")
    assert serve(STORED / "log.csv")["encoder"]["format"] == 2


@pytest.mark.parametrize("flaw", ["branch", "len"])
def test_an_own_block_that_cannot_be_exported_is_named(autoctr, encoder, tmp_path, flaw):
    save_model(
        tmp_path / "model", encoder.only(["user"]), [({"blocks": [block("own", BOTH)]}, Recipe())], flaw
    )
    message = autoctr.refusal("export", "model=model", "output=model.onnx")
    assert "blocks.types.own cannot be exported" in message
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_failed_check_replaces_nothing(autoctr, encoder, tmp_path, monkeypatch):
    """At so low a rate, the wrong graph's probabilities are all within 0.001 of the right ones."""

    def load(folder, real=Model.load):
        model = real(folder)
        model.negative_rate = 1e-4
        return model

    def wrong(model, inputs):
        model.calibrations = [replace(model.calibrations[0], shift=0.31)]
        return onnx_file.as_onnx(model, inputs)

    save_model(tmp_path / "model", encoder.only(["user"]), [(LINEAR, Recipe())])
    (tmp_path / "model.onnx").write_text("in use")
    monkeypatch.setattr(Model, "load", load)
    monkeypatch.setattr(export, "as_onnx", wrong)
    result = autoctr.attempt("export", "model=model", "output=model.onnx")
    assert (result.status, result.out) == (1, "")
    assert "1.0e-02 in log-odds" in result.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model.onnx"]
    assert (tmp_path / "model.onnx").read_text() == "in use"


def test_mistakes_are_refused_with_their_cure(autoctr, tmp_path, monkeypatch):
    shutil.copytree(STORED / "fit", tmp_path / "model")
    (tmp_path / "taken.encoder.json").mkdir()
    assert "model=DIR" in autoctr.refusal("export")
    assert "has no model.json" in autoctr.refusal("export", "model=elsewhere")
    assert "must end in .onnx" in autoctr.refusal("export", "model=model", "output=model/model.json")
    for output in ("model", ".", "taken.onnx"):
        assert "is a folder" in autoctr.refusal("export", "model=model", f"output={output}")
    monkeypatch.setattr(onnx_file, "_MAX_BYTES", 100)
    assert "ensemble=1" in autoctr.refusal("export", "model=model")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert 'pip install "onnxscript>=' in autoctr.refusal("export", "model=model")
    assert not (tmp_path / "runs").exists()
