"""A booster as one operator of torch, which is exported as ONNX's `TreeEnsemble`.

`torch.onnx.ops.symbolic` cannot do this: it has no tensor attributes, and traces a list number by number.
"""

import weakref
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from onnxscript import ir
from onnxscript.function_libs.torch_lib.registration import torch_op
from onnxscript.onnx_opset import opset_ai_onnx_ml5
from torch import Tensor

from autoctr_cli.learners.boosting import lightgbm
from autoctr_cli.learners.tree_arrays import Tree, read_trees

_NAME = "autoctr::trees"
_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6
# A traced operator takes no objects, so it names its booster by a key.
_BOOSTERS: weakref.WeakValueDictionary[int, lightgbm.Booster] = weakref.WeakValueDictionary()

torch.library.define(_NAME, "(Tensor columns, int key) -> Tensor")
torch.library.register_fake(_NAME, lambda columns, key: columns.new_empty(columns.shape[0], 1))


def traced_logits(booster: lightgbm.Booster, columns: Tensor) -> Tensor:
    """Return the booster's logits [rows, 1] in float64, like LightGBM's own thresholds and sums."""
    _BOOSTERS[id(booster)] = booster
    return torch.ops.autoctr.trees(columns.double(), id(booster))


@torch_op(_NAME, trace_only=True)
def _tree_ensemble(columns: Any, key: int) -> Any:
    trees = [tree if len(tree.left) else _with_a_split(tree) for tree in read_trees(_BOOSTERS[key])]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    splits = [len(tree.left) for tree in trees]
    roots = np.cumsum([0, *splits[:-1]])
    first_leaves = np.cumsum([0, *(len(tree.values) for tree in trees[:-1])])
    values, categorical, links = joined("values"), joined("categorical"), {}
    for branch, children in (("true", joined("left")), ("false", joined("right"))):
        places = np.where(
            children < 0, first_leaves.repeat(splits) + ~children, roots.repeat(splits) + children
        )
        links[f"nodes_{branch}nodeids"] = places.tolist()
        links[f"nodes_{branch}leafs"] = (children < 0).astype(int).tolist()
    sets = np.insert(joined("categories").astype(float), joined("set_sizes").cumsum(), np.nan)
    return opset_ai_onnx_ml5.TreeEnsemble(
        columns,
        n_targets=1,
        tree_roots=roots.tolist(),
        nodes_featureids=joined("columns").tolist(),
        nodes_modes=ir.tensor(np.where(categorical, _BRANCH_MEMBER, _BRANCH_LEQ).astype(np.uint8)),
        nodes_splits=ir.tensor(joined("thresholds")),
        nodes_missing_value_tracks_true=joined("missing_left").astype(int).tolist(),
        membership_values=ir.tensor(sets) if len(sets) else None,
        leaf_targetids=[0] * len(values),
        leaf_weights=ir.tensor(values),
        **links,
    )


def _with_a_split(tree: Tree) -> Tree:
    """ONNX spells a tree of one leaf as a split with that leaf on both sides."""
    no, leaf = np.array([False]), np.array([~0])
    split = {"columns": np.array([0]), "thresholds": np.zeros(1), "missing_left": no, "categorical": no}
    return replace(tree, left=leaf, right=leaf, **split)
