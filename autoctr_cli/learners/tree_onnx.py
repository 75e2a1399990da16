"""Export a LightGBM booster, by way of a custom torch operator that becomes ONNX's `TreeEnsemble`.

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

_OPERATOR = "autoctr::trees"
# The modes of a `TreeEnsemble` node.
_BRANCH_LEQ = 0  # it tests `value <= threshold`
_BRANCH_MEMBER = 6  # it tests `value in set`
# A traced operator takes no Python objects, so it names its booster by a key in this dict.
_BOOSTERS: weakref.WeakValueDictionary[int, lightgbm.Booster] = weakref.WeakValueDictionary()

# The operator is only ever traced, so it needs the shape of its result and no implementation.
torch.library.define(_OPERATOR, "(Tensor columns, int key) -> Tensor")
torch.library.register_fake(_OPERATOR, lambda columns, key: columns.new_empty(columns.shape[0], 1))


def traced_logits(booster: lightgbm.Booster, columns: Tensor) -> Tensor:
    """Add a booster to the graph that is being exported, and return its logits [rows, 1] of `columns`.

    It works in float64, like LightGBM's own thresholds and sums. It cannot be called outside an export.
    """
    _BOOSTERS[id(booster)] = booster
    return torch.ops.autoctr.trees(columns.double(), id(booster))


@torch_op(_OPERATOR, trace_only=True)
def _tree_ensemble(columns: Any, key: int) -> Any:
    """Translate the operator into one `TreeEnsemble` node, which lists the splits and leaves of all trees."""
    trees = [tree if len(tree.left) else _with_a_split(tree) for tree in read_trees(_BOOSTERS[key])]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    # Each tree numbers its own splits and leaves from 0, whereas ONNX numbers them across all the trees.
    split_counts = [len(tree.left) for tree in trees]
    roots = np.cumsum([0, *split_counts[:-1]])
    first_leaves = np.cumsum([0, *(len(tree.values) for tree in trees[:-1])])
    links = {}
    for branch, children in (("true", joined("left")), ("false", joined("right"))):
        is_leaf = children < 0
        as_leaves = first_leaves.repeat(split_counts) + ~children
        as_splits = roots.repeat(split_counts) + children
        links[f"nodes_{branch}nodeids"] = np.where(is_leaf, as_leaves, as_splits).tolist()
        links[f"nodes_{branch}leafs"] = is_leaf.astype(int).tolist()

    leaf_values = joined("values")
    modes = np.where(joined("categorical"), _BRANCH_MEMBER, _BRANCH_LEQ).astype(np.uint8)
    # ONNX takes all the sets of categories as one list, in which NaN ends each set.
    sets = np.insert(joined("categories").astype(float), joined("set_sizes").cumsum(), np.nan)
    return opset_ai_onnx_ml5.TreeEnsemble(
        columns,
        n_targets=1,
        tree_roots=roots.tolist(),
        nodes_featureids=joined("columns").tolist(),
        nodes_modes=ir.tensor(modes),
        nodes_splits=ir.tensor(joined("thresholds")),
        nodes_missing_value_tracks_true=joined("missing_left").astype(int).tolist(),
        membership_values=ir.tensor(sets) if len(sets) else None,
        leaf_targetids=[0] * len(leaf_values),
        leaf_weights=ir.tensor(leaf_values),
        **links,
    )


def _with_a_split(tree: Tree) -> Tree:
    """Give a tree that is a single leaf a split with that leaf on both sides, as ONNX requires."""
    only_leaf = np.array([~0])
    return replace(
        tree,
        columns=np.array([0]),
        thresholds=np.zeros(1),
        missing_left=np.array([False]),
        categorical=np.array([False]),
        left=only_leaf,
        right=only_leaf,
    )
