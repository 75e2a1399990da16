"""A model with added features goes through every command, and holds no feature that it does not read."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import yaml
from family_cases import all_cases
from family_cases.log import LAG, Log, as_dict
from family_cases.text_model import ENCODER

import autoctr_cli
from autoctr_cli import runtime
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.data.io.dicts import as_chunk
from autoctr_cli.features.base import dump_feature
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.model.model import Model
from autoctr_cli.model.student import StudentLearner, Teacher
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.search.finalists import Finalists
from autoctr_cli.search.widening import widened_store
from autoctr_cli.store.variants import Variants

BY_VECTORS = "likeness in vector to the items in viewed"
SMALL_NETWORK = [{"type": "mlp", "raw": ["dense", "sparse"], "inputs": [], "units": 8}]


class Delivery:
    """Fits one small network with some of the cases' features, after a search that has found them all."""

    def __init__(self, autoctr, keys, monkeypatch):
        self.autoctr = autoctr
        self.folder = autoctr.folder
        self.log = Log(requests=300, users=12, items=30)
        self.test_rows = self.log.rows[self.log.splits["test"]]
        spec = self.log.write(self.folder, f"{LAG}s")
        (self.folder / "log.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(plain(spec)))))
        ENCODER.write(self.folder / "tiny")
        self.keys = ["dataset=log.yaml", "cache=cache", "features.text_model=tiny", *keys]
        variants = Variants(spec, FeatureSettings(), self.folder / "cache")
        base = variants.open(None)
        self.widen = lambda features: widened_store(variants, base, features)
        cases = (case for case in all_cases() if case.family not in ("rates", "history"))
        self.features = {case.name: case.feature(variants.design_of(base), base.encoder) for case in cases}
        monkeypatch.setattr(Finalists, "widening", FeatureSet(added=tuple(self.features.values())))

    def fit(self, names, *keys):
        added = [dump_feature(self.features[name]) for name in names]
        architecture = {"blocks": SMALL_NETWORK, "features": {"added": added}}
        (self.folder / "network.json").write_text(json.dumps(architecture))
        self.autoctr("final-fit", "architecture=network.json", *self.keys, *keys, "out=model")
        return Model.load(self.folder / "model")

    def assert_scores_its_test_rows_as_the_fit_did(self):
        self.autoctr("evaluate", "model=model", "input=test.csv", "outcomes=clicks.csv", "out=evaluated")
        fitted, evaluated = (self._read(name) for name in ("model/metrics.json", "evaluated/metrics.json"))
        assert evaluated["logloss"] == pytest.approx(fitted["test"]["logloss"], abs=1e-5)

    def rows_after_the_log(self, *outcomes):
        shift = self.log.rows[-1].time - self.test_rows[0].time + 3 * LAG
        rows = [type(row)(**vars(row)) for row in self.test_rows]
        for row in rows:
            row.request = f"later {row.request}"
            row.time += shift
        return [as_dict(row, True, *outcomes) for row in rows]

    def _read(self, name):
        return json.loads((self.folder / name).read_text())


@pytest.fixture
def delivery(autoctr, single, monkeypatch):
    return Delivery(autoctr, single, monkeypatch)


@pytest.fixture
def without_a_memory_of_its_own(monkeypatch):
    """As if the rates had not helped, so that the memory has only what the search added."""
    monkeypatch.setattr("autoctr_cli.workflows.setup.choose_variant", lambda variants, _: variants.open(None))


@pytest.mark.filterwarnings("ignore:The model's memory", "ignore:rows")
def test_a_model_of_every_family_is_served_fed_and_updated(delivery, autoctr, tmp_path):
    _, *names = delivery.features
    model = delivery.fit(names, "features.memory=true")
    assert model.memory.design.added == tuple(delivery.features[name] for name in names)
    delivery.assert_scores_its_test_rows_as_the_fit_did()
    assert "a memory" in autoctr.refusal("export", "model=model", "format=onnx")
    assert "format=bundle" in autoctr.refusal("export", "model=model", "format=onnx-raw")

    autoctr("export", "model=model", "format=bundle", "out=export")
    bundle = runtime.load(tmp_path / "export/bundle")
    predictor = autoctr_cli.load(tmp_path / "model")
    asked = delivery.rows_after_the_log()
    before = predictor.predict(asked)
    assert bundle.predict(asked) == pytest.approx(before, abs=1e-5)
    # Only the features of a row's own cells read the sequence, so `observe` does without it.
    labelled = delivery.rows_after_the_log("click", "play_time")
    for scorer in (bundle, predictor):
        scorer.observe([{name: row[name] for name in row if name != "viewed"} for row in labelled])
    assert np.abs(predictor.predict(asked) - before).max() > 1e-4
    assert bundle.predict(asked) == pytest.approx(predictor.predict(asked), abs=1e-5)

    # An update learns a new item's side row, also for the sequences that list it.
    items = pd.read_csv(tmp_path / "items.csv")
    items.tail(1).assign(item="new").to_csv(tmp_path / "new-items.csv", index=False)
    pd.DataFrame(labelled).to_csv(tmp_path / "later.csv", index=False)
    joins = "dataset.joins=[{path:new-items.csv,key:item}]"
    autoctr("update", "model=model", "input=later.csv", joins, "train=false", "out=updated")
    updated = Model.load(tmp_path / "updated")
    listing = [asked[-1] | {"item": "i0", "viewed": item} for item in (items.item.iloc[-1], "new")]
    known, new = (_likeness(updated, row) for row in listing)
    assert new == pytest.approx(known)
    assert _likeness(model, listing[1]) != pytest.approx(_likeness(model, listing[0]))


def _likeness(model, row):
    chunk = as_chunk({name: [cell] for name, cell in row.items()}, 1, model.encoder.dialect)
    encoded, _ = model.encode(model.encoder.joins.join(chunk), warn=print)
    return encoded.dense[0, [group == BY_VECTORS for group in model.encoder.layout.number_groups]]


@pytest.mark.usefixtures("without_a_memory_of_its_own")
def test_a_model_whose_features_have_no_state_is_one_without_a_memory(delivery, autoctr, tmp_path):
    model = delivery.fit(["viewed tags"], "refit=true")
    assert model.memory is None
    assert model.encoder.derived.memory.added == (delivery.features["viewed tags"],)
    assert model.encoder.derived.memory.time is None
    assert not list((tmp_path / "model").glob("memory*"))
    refusal = " ".join(autoctr.refusal("export", "model=model", "format=onnx").split())
    assert all(words in refusal for words in ("likeness in tags", "format=bundle", "features.memory=false"))

    autoctr("export", "model=model", "format=bundle", "out=export")
    assert not list((tmp_path / "export/bundle").glob("*.safetensors"))
    bundle = runtime.load(tmp_path / "export/bundle")
    predictor = autoctr_cli.load(tmp_path / "model")
    old_rows = [as_dict(row, True) for row in delivery.log.rows[:200]]
    with warnings.catch_warnings(action="error"):
        assert bundle.predict(old_rows) == pytest.approx(predictor.predict(old_rows), abs=1e-5)
    assert bundle.staleness is None
    with pytest.warns(UserWarning, match="no memory"):
        bundle.observe(old_rows)

    pd.DataFrame(delivery.rows_after_the_log("click")).to_csv(tmp_path / "later.csv", index=False)
    autoctr("update", "model=model", "input=later.csv", "out=updated")
    assert autoctr_cli.load(tmp_path / "updated").predict(old_rows).shape == (200,)


@pytest.mark.usefixtures("without_a_memory_of_its_own")
def test_a_model_with_added_features_can_teach_a_student(delivery):
    model = delivery.fit(["viewed tags"])
    candidate = model.networks[0].candidate
    data = TrainingData(delivery.widen(candidate.architecture.features), model.types)
    teacher = Teacher([model.members[0].dump()], model.block_types, model.calibrations, [[1.0]])
    student = StudentLearner(teacher, candidate).fit(data, Hardware(), seed=0, seconds=600)
    assert np.isfinite(student.predict(data.store.rows("valid"), Hardware())).all()


@pytest.mark.usefixtures("without_a_memory_of_its_own")
def test_a_model_that_reads_no_added_feature_has_none(delivery):
    assert delivery.fit([]).encoder.derived.memory is None
