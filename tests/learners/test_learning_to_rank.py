"""Learners on logs of requests and with positions, and trees on a log whose items turn over."""

from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.fitting import lambdamart
from autoctr_cli.learners.fitting.catboost import CatBoostLearner
from autoctr_cli.learners.fitting.lambdamart import LambdaMartLearner
from autoctr_cli.learners.fitting.linear import BaseRateLearner, LinearLearner
from autoctr_cli.learners.fitting.trees import STARTS, TURNOVER_START, TreeLearner, starting_options
from autoctr_cli.learners.linear import LINEAR_FEATURES
from autoctr_cli.model.calibration import Calibration
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.serving.export.onnx_check import largest_difference, make_probe
from autoctr_cli.serving.export.onnx_file import as_onnx
from autoctr_cli.store.cache import prepare

CPU = Hardware()
AMPLE = 1e6
SLOTS = 4


def encoded(frame, folder, **keys):
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "log.csv", index=False)
    spec = DatasetSpec(path=str(folder / "log.csv"), label="click", **keys)
    return TrainingData(prepare(spec, folder / "cache"), {})


def biased_log(requests=2500):
    """The old ranker put `promoted` rows first, but only `quality` and the slot draw clicks."""
    rng = np.random.default_rng(0)
    rows = requests * SLOTS
    slot = np.tile(np.arange(SLOTS), requests)
    quality = rng.normal(size=rows).round(1)
    return pd.DataFrame(
        {
            "request": np.arange(requests).repeat(SLOTS),
            "time": np.arange(requests).repeat(SLOTS) + 1_700_000_000,
            "slot": slot,
            "promoted": (rng.normal(size=rows) - slot).round(1),
            "quality": quality,
            "click": (rng.random(rows) < expit(quality - slot)).astype(int),
        }
    )


@pytest.fixture(scope="module")
def biased(tmp_path_factory):
    return encoded(biased_log(), tmp_path_factory.mktemp("biased"), request="request", position="slot")


@pytest.mark.parametrize(
    "learner",
    [LinearLearner(), TreeLearner(STARTS[3]), LambdaMartLearner(), CatBoostLearner()],
    ids=["linear", "trees", "ranker", "catboost"],
)
def test_a_learner_leaves_the_effect_of_the_slot_to_its_term(biased, learner):
    features = biased.store.rows("test").take()
    relevance = learner.fit(biased, CPU, 0, AMPLE).member.logits(features, CPU)[:, 0]
    names = [column.name for column in biased.encoder.numeric]
    assert abs(np.corrcoef(features.dense[:, names.index("promoted")], relevance)[0, 1]) < 0.25
    assert np.corrcoef(features.dense[:, names.index("quality")], relevance)[0, 1] > 0.85


@pytest.mark.parametrize("learner", [BaseRateLearner(), LinearLearner(), TreeLearner(STARTS[3])])
def test_logits_as_shown_predict_the_training_clicks(biased, learner):
    train = biased.store.rows("train")
    fitted = learner.fit(biased, CPU, 0, AMPLE)
    stored = replace(fitted, member=fitted.member.dump().load(biased.store.encoder, {}))
    assert expit(stored.predict(train, CPU)).mean() == pytest.approx(train.click_rate, abs=0.01)


def test_logistic_regression_agrees_with_scikit_learn(tmp_path):
    frame = biased_log(500).drop(columns=["request", "time"]).assign(weight=lambda rows: 1 + rows.slot)
    data = encoded(frame, tmp_path, weight="weight")
    train, _ = data.splits()
    view = data.view(LINEAR_FEATURES)
    one_hot = np.eye(view.features.table_shape[0])[view.batch(train.take()).ids.numpy()].sum(1)
    table = np.hstack([one_hot, train.take().dense])
    expected = LogisticRegression(C=0.1).fit(table, train.clicks, train.weights).decision_function(table)
    fitted = LinearLearner(strength=0.1).fit(data, CPU, 0, AMPLE)
    assert fitted.predict(train, CPU)[:, 0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("gain", "is_cut_short"), [(0.01, True), (0.0001, False)])
def test_a_path_of_penalties_is_cut_short_only_while_it_gains(biased, monkeypatch, gain, is_cut_short):
    losses = iter((1 - gain) ** np.arange(2))
    clock = iter([0, 0, np.inf])
    monkeypatch.setattr("autoctr_cli.learners.fitting.linear.logloss", lambda *_: next(losses))
    monkeypatch.setattr(
        "autoctr_cli.learners.fitting.linear.time", type("Clock", (), {"monotonic": clock.__next__})
    )
    fitted = LinearLearner().fit(biased, CPU, 0, AMPLE)
    assert fitted.shortened == fitted.still_improving == is_cut_short


def test_lambdamart_ranks_requests_that_are_scattered_and_too_large_for_one_group(tmp_path):
    frame = biased_log(4000).drop(columns=["slot", "promoted"])
    frame.loc[:10_499, ["request", "time"]] = frame.loc[0, ["request", "time"]].to_numpy()
    data = encoded(frame.sample(frac=1, random_state=0), tmp_path, request="request", time="time")
    test = data.store.rows("test")
    scores = LambdaMartLearner(FeatureSet(relative=2)).fit(data, CPU, 0, AMPLE).predict(test, CPU)[:, 0]
    assert test.ranking(scores).auc.mean() > test.ranking(test.take().dense[:, 0]).auc.mean() - 0.04


def test_lambdamart_says_that_it_took_the_latest_requests(tmp_path, monkeypatch):
    monkeypatch.setattr(lambdamart, "_MIN_ROWS", 1000)
    data = encoded(biased_log(1000), tmp_path, request="request", time="time")
    fitted = LambdaMartLearner().fit(data, CPU, 0, 0.0)
    assert fitted.shortened
    assert "on the latest " in fitted.note
    latest, _ = data.subsample(1001, 0, latest=True).splits()
    assert latest.subset.tolist() == list(range(data.train_rows - 1004, data.train_rows))


def test_lambdamart_without_an_order_to_learn_is_constant(tmp_path):
    frame = biased_log(200).assign(click=lambda rows: rows.request % 2)
    data = encoded(frame, tmp_path, request="request")
    fitted = LambdaMartLearner().fit(data, CPU, 0, AMPLE)
    assert np.ptp(fitted.predict(data.store.rows("test"), CPU)) == 0
    assert "both classes" in fitted.note


def test_trees_learn_which_items_are_still_fresh(tmp_path):
    rng = np.random.default_rng(0)
    rows = 20_000
    moment = np.sort(rng.random(rows))
    item = rng.integers(40, size=rows)
    is_fresh = moment < np.where(item % 4 == 0, 2, 0.45 + item / 200)
    frame = pd.DataFrame({"time": (3000 * moment).astype(int), "item": np.char.add("i", item.astype(str))})
    frame["click"] = (rng.random(rows) < np.where(is_fresh, 0.5, 0.1)).astype(int)
    frame["time"] += 1_700_002_800
    data = encoded(frame, tmp_path, time="time")
    test = data.store.rows("test")
    table = frame[["time", "item"]].astype({"item": "category"})
    train_set = lightgbm.Dataset(table[: data.train_rows], frame.click[: data.train_rows])
    plain = lightgbm.train({"objective": "binary", "verbosity": -1, "num_threads": 1}, train_set, 40)
    plain_loss = log_loss(test.clicks, plain.predict(table[-len(test) :], num_threads=1))

    member = TreeLearner(TURNOVER_START).fit(data, CPU, 0, AMPLE).member
    model = Model(data.store.encoder, [member.dump()], {}, [Calibration()])
    assert log_loss(test.clicks, expit(model.members[0].logits(test.take(), CPU))) < 1.02 * plain_loss
    assert test.logloss(TreeLearner(STARTS[0]).fit(data, CPU, 0, AMPLE).predict(test, CPU)) > 1.1 * plain_loss
    probe = make_probe(model)
    assert largest_difference(as_onnx(model, probe.inputs), probe) < 1e-5


@pytest.mark.parametrize(
    ("items", "split", "follows"),
    [("passing", "time", True), ("passing", "random", False), ("many", "time", False)],
)
def test_trees_follow_the_time_only_where_later_rows_have_other_items(tmp_path, items, split, follows):
    frame = biased_log(500)
    numbers = (
        frame.request // 20
        if items == "passing"
        else np.random.default_rng(0).integers(1500, size=len(frame))
    )
    frame = frame.assign(item=[f"i{number}" for number in numbers]).drop(columns="request")
    data = encoded(frame, tmp_path, time="time", split=split, categorical=("item",))
    assert (TURNOVER_START in starting_options(data)) == follows
