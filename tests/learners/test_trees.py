"""Boosted trees in ONNX and their cost, against LightGBM's own predictions and description."""

import os
from dataclasses import astuple

import numpy as np
import onnx
import pytest
import torch

from autoctr_cli.learners.boosting import lightgbm
from autoctr_cli.learners.trees import TreeMember

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

TINY = np.float32(1e-35)  # where LightGBM parts 0 from other numbers


class Columns(torch.nn.Identity):
    view, rates = None, {0: torch.zeros(300, 2)}


class Together(torch.nn.ModuleList):
    def forward(self, rows):
        return torch.stack([member(rows) for member in self])


def nodes_of(node, depth=0):
    yield node, depth
    for side in ("left_child", "right_child") if "threshold" in node else ():
        yield from nodes_of(node[side], depth + 1)


def described(member):
    return [list(nodes_of(tree["tree_structure"])) for tree in member.booster.dump_model()["tree_info"]]


@pytest.fixture(scope="module")
def rows():
    """An id of many values and one of few, a number with gaps, one without, and one that is often 0."""
    rng = np.random.default_rng(0)
    rows = np.c_[
        rng.integers((300, 5), size=(3000, 2)), rng.normal(size=(3000, 2)), rng.integers(-1, 2, 3000)
    ]
    rows[rng.random(3000) < 0.2, 2] = np.nan
    return rows.astype(np.float32)


@pytest.fixture(scope="module")
def members(rows):
    """With sets, without any, and of one leaf."""
    signal = np.sin(rows[:, :2]).sum(1) + np.nan_to_num(rows[:, 2], nan=1) + rows[:, 3] + (rows[:, 4] == 0)
    labels = signal > np.random.default_rng(0).logistic(size=len(rows))

    def fit(ids, least):
        params = {"objective": "binary", "verbosity": -1, "num_threads": 1, "feature_pre_filter": False}
        params |= {"min_data_in_leaf": least, "min_data_per_group": 5, "cat_smooth": 1}
        data = lightgbm.Dataset(rows, labels, categorical_feature=ids)
        return TreeMember(lightgbm.train(params, data, 20), Columns())

    found = [fit([0, 1], 5), fit([], 5), fit([], len(rows))]
    assert [len(tree) for tree in described(found[-1])] == [1]
    return found


def test_each_booster_is_one_node_that_agrees_with_lightgbm_on_every_edge(members, rows):
    import onnxruntime

    cells = [(0, n) for n in (*range(302), 10**6)] + [(1, n) for n in (5, 31, 32, 33, 64, 65)]
    edges = [(column, value) for column in (2, 3, 4) for value in (np.nan, 0, TINY, -TINY, 1e30, -1e30)]
    for node, _ in (each for member in members for tree in described(member) for each in tree):
        if node.get("decision_type") == "<=" and node["split_feature"] > 1:
            edges.append((node["split_feature"], min(node["threshold"], 1e30)))
    for column, edge in edges:
        cells += [
            (column, each) for each in np.nextafter(np.float32(edge), np.float32([-np.inf, edge, np.inf]))
        ]
    probes = rows[np.arange(8 * len(cells)) % len(rows)]
    for row, (column, value) in zip(probes, cells * 8, strict=True):
        row[column] = value

    shapes = [{0: torch.export.Dim("rows")}]
    traced = torch.export.export(
        Together(members), (torch.tensor(rows),), dynamic_shapes=shapes, strict=False
    )
    model = torch.onnx.export(traced, opset_version=18, verbose=False).model_proto
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node if node.domain] == ["TreeEnsemble"] * 3
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for batch in (probes, probes[:1]):
        expected = [member.booster.predict(batch, raw_score=True, num_threads=1) for member in members]
        np.testing.assert_allclose(session.run(None, {"rows": batch})[0][..., 0], expected, atol=1e-9, rtol=0)


def test_the_cost_is_the_trees_depths_and_all_that_they_hold(members):
    for member in members:
        trees = described(member)
        sets = [node["threshold"] for tree in trees for node, _ in tree if node.get("decision_type") == "=="]
        held = sum(map(len, trees)) + sum(len(each.split("||")) for each in sets) + 600
        assert astuple(member.cost) == (sum(max(depth for _, depth in tree) for tree in trees), held, 0)
