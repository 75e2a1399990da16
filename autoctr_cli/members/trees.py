"""LightGBM's trees as a member."""

import functools
from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import load, save
from torch import Tensor

from autoctr_cli.blocks.base import BlockType
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.cost import Cost
from autoctr_cli.data.features.encoder import Encoded, Encoder
from autoctr_cli.members.base import Member, StoredMember
from autoctr_cli.members.tree_columns import TreeColumns
from autoctr_cli.model.boosting import lightgbm
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.view import FeatureView


class TreeMember(Member):
    """Boosted trees over `TreeColumns`."""

    def __init__(self, booster: lightgbm.Booster, columns: TreeColumns) -> None:
        super().__init__()
        self.booster, self.columns, self.view, self.cost = booster, columns, columns.view, Cost()

    def forward(self, encoded: Encoded) -> Tensor:
        """All trees descend a level at a time. A leaf is its own child."""
        columns, nodes = self.columns(encoded).double(), self._nodes
        at = nodes["roots"].expand(columns.shape[0], -1)
        for _ in range(len(nodes["levels"])):
            x = columns.gather(1, nodes["column"][at])
            among = (nodes["categories"][at] == x.unsqueeze(2)).any(2)
            left = among | (x <= nodes["threshold"][at]) | (x.isnan() & nodes["missing_left"][at])
            at = torch.where(left, nodes["left"][at], nodes["right"][at])
        return nodes["value"][at].sum(1)

    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        columns = self.columns(encoded).numpy()
        return np.asarray(self.booster.predict(columns, raw_score=True, num_threads=hardware.threads))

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

    @functools.cached_property
    def _nodes(self) -> dict[str, Tensor]:
        table = self.booster.trees_to_dataframe()
        place, listed = pd.Index(table.node_index).get_indexer, table.decision_type == "=="
        categories = table.threshold.where(listed, "nan").astype(str).str.split(r"\|\|", expand=True)
        threshold = table.threshold.mask(listed).astype(float)
        arrays = {
            "roots": np.flatnonzero(table.node_depth == 1),
            "levels": np.arange(table.node_depth.max()),
            "column": pd.Index(self.booster.feature_name()).get_indexer(table.split_feature).clip(0),
            "threshold": threshold,
            "categories": categories.astype(float),
            # Where training met no missing value, LightGBM takes one for 0.
            "missing_left": (table.missing_direction == "left").where(
                table.missing_type == "NaN", threshold >= 0
            ),
            "left": place(table.left_child.fillna(table.node_index)),
            "right": place(table.right_child.fillna(table.node_index)),
            "value": table.value.astype(float),
        }
        return {name: torch.from_numpy(np.array(array)) for name, array in arrays.items()}
