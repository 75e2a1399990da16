"""Fits of a log of requests."""

import json

import numpy as np
import pytest
from fixtures.requests import request_log

import autoctr_cli
from autoctr_cli.learners.trees import TreeMember
from autoctr_cli.model.model import Model
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS


def test_the_members_look_across_the_request_and_no_row_needs_its_id(request_model):
    model = Model.load(request_model)
    assert all(network.looks_across for network in model.networks)
    assert all(member.looks_across for member in model.members if isinstance(member.core, TreeMember))
    assert model.calibrations[0].alone
    assert not {"request_id", "position"} & set(model.encoder.columns)


def keys_of(frame, folder):
    """Save a log, and return its overrides. They name its request and its position if it has them."""
    frame.to_csv(folder / "log.csv", index=False)
    roles = {"label": "click", "time": "time", "request": "request_id", "position": "position"}
    keys = [f"dataset.{role}={column}" for role, column in roles.items() if column in frame]
    return ["dataset=file", "dataset.path=log.csv", *keys]


@pytest.fixture
def with_context(tmp_path, quick):
    """The arguments of a final fit of one network, which has a block across the request."""
    blocks = (Block("mlp", KINDS, (), (("units", 32),)), Block("context", (), (0,), (("units", 32),)))
    Architecture(blocks).save(tmp_path / "context.json")
    keys = ["trainer=paper", "trainer.batch_size=64", "ensemble=1", "baselines=none", "out=model"]
    return ["final-fit", "architecture=context.json", *quick, *keys]


@pytest.mark.parametrize("rows", ["whole requests", "no requests", "downsampled", "aggregated"])
def test_a_given_architecture_looks_across_only_whole_requests(autoctr, with_context, tmp_path, rows):
    frame = request_log(200)
    keys = []
    if rows == "no requests":
        frame = frame.drop(columns=["request_id", "time"])
    elif rows == "downsampled":
        keys = ["dataset.negative_rate=0.5"]
    elif rows == "aggregated":
        frame = frame.assign(shown=3).drop(columns="position")
        keys = ["dataset.impressions=shown"]
    summary = autoctr(*with_context, *keys_of(frame, tmp_path), *keys).out
    drawing = autoctr("draw", "run=model").out
    looks_across = Model.load(tmp_path / "model").looks_across
    assert looks_across == (rows == "whole requests")
    assert ("context" in summary, "request head" in drawing) == (looks_across, looks_across)


def test_evaluate_repeats_the_test_scores_of_a_funnel_with_positions(autoctr, with_context, tmp_path):
    frame = request_log(300, position_bias=1.0)
    frame["buy"] = frame.click * (frame.price < 0)
    frame.loc[frame.index % 40 == 0, "request_id"] = ""  # such a row is scored by itself
    keys = [key for key in keys_of(frame, tmp_path) if key != "dataset.label=click"]
    autoctr(*with_context, *keys, "dataset.label=[click,buy]", "dataset.follows.buy=click")
    splits = json.loads((tmp_path / "model/manifest.json").read_text())["data"]["splits"]
    frame[-splits["test"]["rows"] :].to_csv(tmp_path / "test.csv", index=False)
    autoctr("evaluate", "model=model", "input=test.csv", "out=scores")

    fitted = json.loads((tmp_path / "model/metrics.json").read_text())["labels"]
    evaluated = json.loads((tmp_path / "scores/metrics.json").read_text())["labels"]
    for label in ("click", "buy"):
        for metric in ("logloss", "calibration", "auc", "request_auc", "ndcg"):
            assert evaluated[label][metric] == pytest.approx(fitted[label]["test"][metric], abs=1e-5)


def test_a_late_click_reaches_a_key_that_joined_the_memory_during_the_fit(autoctr, tmp_path, single):
    log = request_log(200).assign(shelf=lambda rows: rows.item.str[-1] + rows.user.str[-1] + "s")
    log.to_csv(tmp_path / "log.csv", index=False)
    keys = [["user"], ["item"], ["shelf"]]
    architecture = {"blocks": [{"type": "mlp", "raw": ["dense"], "units": 8}], "features": {"keys": keys}}
    (tmp_path / "network.json").write_text(json.dumps({"format": 5, **architecture}))
    settings = {"path": "log.csv", "label": "click", "user": "user", "item": "item", "refresh": "1s"}
    settings |= {"request": "request_id", "keys": "[user,item]", "drop": "[position]"}
    dataset = ["dataset=file", *(f"dataset.{key}={value}" for key, value in settings.items())]
    autoctr("final-fit", "architecture=network.json", *dataset, "features.memory=true", *single, "out=model")
    assert "shelf" in Model.load(tmp_path / "model").memory.design.inputs.columns

    shown = log.tail(3).assign(request_id="later", time="2024-03-01 04:00:00", item=["i1", "i2", "i3"])
    shown = shown.assign(click=[1, 0, 0])
    asked = shown.assign(time="2024-03-01 04:01:00")
    at_once = autoctr_cli.load(tmp_path / "model")
    at_once.observe(shown)
    in_two_streams = autoctr_cli.load(tmp_path / "model")
    in_two_streams.observe(shown.drop(columns="click"))
    in_two_streams.observe(shown.head(1)[["request_id", "item", "click"]])
    np.testing.assert_allclose(in_two_streams.predict(asked), at_once.predict(asked), atol=1e-6)
