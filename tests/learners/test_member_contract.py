"""What every kind of member does, whichever learner fitted it."""

import json
import os
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from made_up_machine import MADE_UP_MACHINE
from scipy.special import expit
from sklearn.metrics import log_loss

import autoctr_cli
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.learners.base import _KINDS
from autoctr_cli.learners.fitting.catboost import CatBoostLearner
from autoctr_cli.learners.fitting.linear import BaseRateLearner, LinearLearner
from autoctr_cli.learners.fitting.network import NetworkLearner
from autoctr_cli.learners.fitting.trees import TunedTreeLearner
from autoctr_cli.model.calibration import Calibration
from autoctr_cli.model.model import Model
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.named import deepfm
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.serving.export.onnx_check import largest_difference, make_probe
from autoctr_cli.serving.export.onnx_file import as_onnx
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.cache import prepare

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

CPU, AMPLE = Hardware(), 1e6
RECIPE = Recipe(lr=0.02, batch_size=64, epochs=3, width=4, bins=8, rare_below=3, batch_norm=True)
LEARNERS = {
    "network": NetworkLearner(Candidate(deepfm(1, 16), RECIPE)),
    "trees": TunedTreeLearner(),
    "linear": LinearLearner(),
    "catboost": CatBoostLearner(),
}


def write_log(path, rows, seed):
    """Ids, rare ids, a list, a number with gaps and one without, all of which matter."""
    rng = np.random.default_rng(seed)
    user, price, age = rng.zipf(1.5, rows) % 60, rng.normal(size=rows), rng.normal(size=rows)
    tags, gaps = [rng.choice(6, rng.integers(1, 4), False) for _ in range(rows)], rng.random(rows) < 0.15
    logits = user % 3 - 1 + np.where(gaps, 2, price) + age + [1.5 * (0 in each) - 1 for each in tags]
    table = {
        "label": (rng.random(rows) < expit(logits)).astype(int),
        "user": np.char.add("u", user.astype(str)),
        "tags": ["|".join(map(str, each)) for each in tags],
        "price": np.where(gaps, np.nan, price),
        "age": age,
    }
    pd.DataFrame(table).to_csv(path, index=False)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    write_log(folder / "log.csv", 2500, 0)
    spec = DatasetSpec(path=str(folder / "log.csv"), multi_valued=("tags",), numeric=("price", "age"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("autoctr_cli.learners.fitting.trees._MAX_FITS", 3)
        yield TrainingData(prepare(spec, folder / "cache"), buildable_types({}))
    torch.set_flush_denormal(False)


@pytest.fixture(scope="module", params=LEARNERS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def fitted(kind, data):
    return LEARNERS[kind].fit(data, CPU, 0, AMPLE)


@pytest.fixture(scope="module")
def rows(data):
    return data.store.rows("test").take()


def test_every_kind_is_tested():
    assert set(LEARNERS) == set(_KINDS)


def test_its_learner_predicts_more_seconds_for_more_rows(kind, data):
    learner = LEARNERS[kind]
    fewer_rows = data.subsample(500, seed=0)
    assert 0 < learner.seconds(fewer_rows, MADE_UP_MACHINE) < learner.seconds(data, MADE_UP_MACHINE)


def test_it_learns(fitted, data):
    test = data.store.rows("test")
    constant = log_loss(test.clicks, np.full(len(test), test.click_rate))
    assert log_loss(test.clicks, expit(fitted.predict(test, CPU))) < constant - 0.1
    assert not fitted.shortened


def test_its_logits_have_a_label_axis(fitted, rows):
    assert fitted.member.logits(rows, CPU).shape == (len(rows.ids), 1)


def test_its_validation_logits_are_its_own(fitted, data):
    valid = data.store.rows("valid")
    assert fitted.validation_logits(valid, CPU) == pytest.approx(
        fitted.member.logits(valid.take(), CPU), abs=1e-5
    )


def test_a_row_scores_alone_as_it_does_among_others(fitted, data, rows):
    alone = fitted.member.logits(data.store.rows("test").take(np.array([7])), CPU)
    assert alone == pytest.approx(fitted.member.logits(rows, CPU)[7:8], abs=1e-5)


def test_its_fast_path_agrees_with_its_definition(fitted, rows):
    with torch.no_grad():
        assert fitted.member(rows).numpy() == pytest.approx(fitted.member.logits(rows, CPU), abs=1e-5)


def test_a_seed_fits_it_again_without_the_test_rows(kind, fitted, data, rows, tmp_path):
    folder = shutil.copytree(data.store.folder, tmp_path / "cache", ignore=shutil.ignore_patterns("test.*"))
    again = LEARNERS[kind].fit(TrainingData(Store(folder), data.types), CPU, 0, AMPLE)
    assert np.array_equal(again.member.logits(rows, CPU), fitted.member.logits(rows, CPU))


def test_without_time_it_gives_finite_logits_and_says_so(kind, data, rows):
    hurried = LEARNERS[kind].fit(data, CPU, 0, 0.0)
    assert np.isfinite(hurried.member.logits(rows, CPU)).all()
    assert hurried.shortened


def test_it_travels_as_json_and_safetensors(kind, fitted, data, rows):
    stored = pickle.loads(pickle.dumps(fitted.member.dump()))
    assert (stored.kind, json.loads(json.dumps(stored.settings))) == (kind, stored.settings)
    assert safetensors.numpy.load(stored.weights)
    loaded = stored.load(data.store.encoder, data.types)
    assert np.array_equal(loaded.logits(rows, CPU), fitted.member.logits(rows, CPU))
    assert loaded.cost == fitted.member.cost


def test_a_saved_model_of_it_predicts_from_raw_rows(fitted, data, tmp_path):
    Model(data.store.encoder, [fitted.member.dump()], {}, [Calibration()]).save(tmp_path)
    # pandas 2 would misread a last digit, which moves a value on a bin's edge into the next bin.
    frame = pd.read_csv(data.store.folder.parents[1] / "log.csv", engine="pyarrow")
    found = autoctr_cli.load(tmp_path).predict(frame)
    expected = np.concatenate([fitted.predict(data.store.rows(s), CPU) for s in ("train", "valid", "test")])[
        :, 0
    ]
    assert np.sort(found) == pytest.approx(np.sort(expit(expected)), abs=1e-5)


def test_it_exports_to_onnx(kind, fitted, data):
    if kind == "catboost":
        pytest.skip("CatBoost is a baseline only")
    model = Model(data.store.encoder, [fitted.member.dump()], {}, [Calibration()])
    probe = make_probe(model)
    assert largest_difference(as_onnx(model, probe.inputs), probe) < 1e-5


def test_the_base_rate_is_a_linear_member_without_work(data, rows):
    member = BaseRateLearner().fit(data, CPU, 0, AMPLE).member
    assert expit(member.logits(rows, CPU)) == pytest.approx(data.store.rows("train").labels.mean())
    assert member.cost.macs == 0
