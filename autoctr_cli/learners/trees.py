"""Score and store LightGBM's boosted trees as a member."""

import functools
from collections.abc import Mapping

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.cost import Cost
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.learners.base import TREES, Member, StoredMember
from autoctr_cli.learners.boosting import lightgbm
from autoctr_cli.learners.tree_arrays import read_trees
from autoctr_cli.learners.tree_columns import TreeColumns
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.view import FeatureView


class TreeMember(Member):
    """LightGBM's boosted trees for one label, with the `TreeColumns` that make their input.

    Example::

        columns = TreeColumns(FeatureView(store.encoder, Recipe()))
        table = columns(train.take()).numpy()
        dataset = lightgbm.Dataset(table, train.clicks, categorical_feature=columns.id_columns)
        member = TreeMember(lightgbm.train({"objective": "binary"}, dataset), columns)
        logits = member.logits(valid.take(), Hardware())
    """

    def __init__(self, booster: lightgbm.Booster, columns: TreeColumns) -> None:
        super().__init__()
        self.booster = booster
        self.columns = columns
        self.view = columns.view

    @functools.cached_property
    def cost(self) -> Cost:  # type: ignore[override]
        """The trees' cost, in the units that networks are measured in.

        Each split on a tree's longest path counts as one multiply-add, also if it tests a set of categories.
        The parameters are the splits, the leaves, the categories in the sets and the target-encoding tables.
        """
        cost = Cost(params=sum(table.numel() for table in self.columns.rates.values()))
        for tree in read_trees(self.booster):
            cost += Cost(macs=tree.depth, params=len(tree.left) + len(tree.values) + len(tree.categories))
        return cost

    @property
    def looks_across(self) -> bool:
        return self.view.features.relative > 0

    def forward(self, encoded: Encoded) -> Tensor:
        """Return the logits [rows, 1]. Under an export, the trees become one node of the graph."""
        if not torch.compiler.is_exporting():
            return torch.from_numpy(self.logits(encoded, Hardware()))
        from autoctr_cli.learners.tree_onnx import traced_logits  # it needs the optional `onnx` extra

        return traced_logits(self.booster, self.columns(encoded))

    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        columns = self.columns(encoded).numpy()
        logits = self.booster.predict(columns, raw_score=True, num_threads=hardware.threads)
        return np.asarray(logits)[:, None]

    def dump(self) -> StoredMember:
        """Store each target-encoding table under its slot's number, and LightGBM's text under "text"."""
        arrays = {str(slot): table.numpy() for slot, table in self.columns.rates.items()}
        arrays["text"] = np.frombuffer(self.booster.model_to_string().encode(), np.uint8)
        settings = {
            "rare_below": self.view.rare_below,
            "rated": list(self.columns.rates),
            "hidden": list(self.columns.hidden),
        }
        if self.columns.has_age:
            settings["has_age"] = True
        return StoredMember(TREES, settings, save(arrays))

    @classmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> Member:
        arrays = load(stored.weights)
        settings = stored.settings
        view = FeatureView(encoder, Recipe(rare_below=settings["rare_below"]))
        rates = {slot: torch.tensor(arrays[str(slot)]) for slot in settings["rated"]}
        booster = lightgbm.Booster(model_str=arrays["text"].tobytes().decode())
        return cls(booster, TreeColumns(view, rates, settings["hidden"], settings.get("has_age", False)))
