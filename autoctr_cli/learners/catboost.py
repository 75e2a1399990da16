"""Score and store CatBoost's trees as a member. They serve only as a baseline, and cannot be exported."""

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
    """CatBoost's boosted trees, which compute their own target statistics of the ids and of their crosses.

    Example::

        member = CatBoostMember(catboost.CatBoostClassifier(), store.encoder)
        member.booster.fit(member.pool(train.take(), train.clicks))
        logits = member.logits(valid.take(), Hardware())
    """

    def __init__(self, booster: catboost.CatBoost, encoder: Encoder) -> None:
        super().__init__()
        self.booster = booster
        self.cost = Cost()  # it is never served, so its cost is not counted
        self.view = FeatureView(encoder, Recipe())
        self._columns = TreeColumns(self.view)

    def pool(
        self, encoded: Encoded, labels: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> catboost.Pool:
        """Return rows in CatBoost's own format. Training also needs their `labels` [rows]."""
        id_columns = self._columns.id_columns
        frame = pd.DataFrame(self._columns(encoded).numpy())
        frame = frame.astype(dict.fromkeys(id_columns, np.int32))  # CatBoost refuses floats as categories
        return catboost.Pool(frame, labels, id_columns, weight=weights)

    def forward(self, encoded: Encoded) -> Tensor:
        return torch.from_numpy(self.logits(encoded, Hardware()))

    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        logits = self.booster.predict(self.pool(encoded), "RawFormulaVal", thread_count=hardware.threads)
        return logits[:, None]

    def dump(self) -> StoredMember:
        with tempfile.TemporaryDirectory() as folder:  # `save_model` writes only to a file
            path = Path(folder) / "model"
            self.booster.save_model(str(path))
            return StoredMember("catboost", {}, save({"model": np.fromfile(path, np.uint8)}))

    @classmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> Member:
        content = load(stored.weights)["model"].tobytes()
        return cls(catboost.CatBoost().load_model(blob=content), encoder)
