"""LightGBM's trees as a member."""

import functools
from collections.abc import Mapping

import numpy as np
import torch
from safetensors.numpy import load, save
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.cost import Cost
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.learners.base import Member, StoredMember
from autoctr_cli.learners.boosting import lightgbm
from autoctr_cli.learners.tree_arrays import read_trees
from autoctr_cli.learners.tree_columns import TreeColumns
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.view import FeatureView


class TreeMember(Member):
    """Boosted trees over `TreeColumns`."""

    def __init__(self, booster: lightgbm.Booster, columns: TreeColumns) -> None:
        super().__init__()
        self.booster, self.columns, self.view = booster, columns, columns.view

    @functools.cached_property
    def cost(self) -> Cost:  # type: ignore[override]
        """A comparison on a row's longest way counts as a MAC, and a set is one comparison."""
        cost = Cost(params=sum(table.numel() for table in self.columns.rates.values()))
        for tree in read_trees(self.booster):
            cost += Cost(tree.depth, len(tree.left) + len(tree.values) + len(tree.categories))
        return cost

    def forward(self, encoded: Encoded) -> Tensor:
        if not torch.compiler.is_exporting():
            return torch.from_numpy(self.logits(encoded, Hardware()))
        from autoctr_cli.learners.tree_onnx import traced_logits  # which needs the extra `onnx`

        return traced_logits(self.booster, self.columns(encoded))

    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        columns = self.columns(encoded).numpy()
        logits = self.booster.predict(columns, raw_score=True, num_threads=hardware.threads)
        return np.asarray(logits)[:, None]

    def dump(self) -> StoredMember:
        arrays = {str(slot): table.numpy() for slot, table in self.columns.rates.items()}
        arrays["text"] = np.frombuffer(self.booster.model_to_string().encode(), np.uint8)
        slots = {"rated": list(self.columns.rates), "hidden": list(self.columns.hidden)}
        return StoredMember("trees", {"rare_below": self.view.rare_below} | slots, save(arrays))

    @classmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> Member:
        arrays, settings = load(stored.weights), stored.settings
        view = FeatureView(encoder, Recipe(rare_below=settings["rare_below"]))
        rates = {slot: torch.tensor(arrays[str(slot)]) for slot in settings["rated"]}
        booster = lightgbm.Booster(model_str=arrays["text"].tobytes().decode())
        return cls(booster, TreeColumns(view, rates, settings["hidden"]))
