"""CatBoost's trees as a member. They serve as a baseline only, and cannot be exported."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import torch
from safetensors.numpy import load, save
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.cost import Cost
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.learners.base import Member, StoredMember
from autoctr_cli.learners.tree_columns import TreeColumns
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.view import FeatureView


class CatBoostMember(Member):
    """Boosted trees that make their own rates of the ids, and of their crosses."""

    def __init__(self, booster: catboost.CatBoost, encoder: Encoder) -> None:
        super().__init__()
        self.booster, self.cost, self.view = booster, Cost(), FeatureView(encoder, Recipe())
        self._columns = TreeColumns(self.view)

    def pool(
        self, encoded: Encoded, labels: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> catboost.Pool:
        ids, columns = self._columns.id_columns, pd.DataFrame(self._columns(encoded).numpy())
        return catboost.Pool(columns.astype(dict.fromkeys(ids, np.int32)), labels, ids, weight=weights)

    def forward(self, encoded: Encoded) -> Tensor:
        return torch.from_numpy(self.logits(encoded, Hardware()))

    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        logits = self.booster.predict(self.pool(encoded), "RawFormulaVal", thread_count=hardware.threads)
        return logits[:, None]

    def dump(self) -> StoredMember:
        with tempfile.TemporaryDirectory() as folder:
            self.booster.save_model(str(path := Path(folder) / "model"))
            return StoredMember("catboost", {}, save({"model": np.fromfile(path, np.uint8)}))

    @classmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> Member:
        return cls(catboost.CatBoost().load_model(blob=load(stored.weights)["model"].tobytes()), encoder)
