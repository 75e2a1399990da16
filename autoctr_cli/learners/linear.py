"""A linear model as a member."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor, nn

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.cost import Cost
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.learners.base import Member, StoredMember
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.network import dump_tensors
from autoctr_cli.nn.view import FeatureView

LINEAR_FEATURES = Recipe(bins=16)


class LinearMember(Member):
    """A weight for each id, for each bin of a number and for each number, and a bias, in that order."""

    def __init__(self, weights: Tensor, encoder: Encoder) -> None:
        super().__init__()
        self.view, self.weights = FeatureView(encoder, LINEAR_FEATURES), nn.Buffer(weights)
        features = self.view.features
        self.cost = Cost((features.own_lookups + features.dense) * bool(weights[:-1].any()), len(weights))

    def forward(self, encoded: Encoded) -> Tensor:
        batch = self.view.batch(encoded)
        features = self.view.features
        logits = self.weights[batch.ids[:, : features.own_lookups]].sum(1, keepdim=True) + self.weights[-1]
        if not features.dense:
            return logits
        return logits + (batch.numbers * self.weights[-1 - features.dense : -1]).sum(1, keepdim=True)

    def dump(self) -> StoredMember:
        return StoredMember("linear", {}, dump_tensors(self.state_dict()))

    @classmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> Member:
        return cls(safetensors.torch.load(stored.weights)["weights"], encoder)
