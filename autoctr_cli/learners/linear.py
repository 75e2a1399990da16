"""Score and store a linear model as a member: logistic regression, or the base rate."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor, nn

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.cost import Cost
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.learners.base import LINEAR, Member, StoredMember
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.network import dump_tensors
from autoctr_cli.nn.view import FeatureView

# A linear model also reads each numeric column as 16 quantile bins, so that its effect can be non-linear.
LINEAR_FEATURES = Recipe(bins=16)


class LinearMember(Member):
    """A linear model of one label: logit = the weights of the row's ids + weights . numbers + bias.

    The vector `weights` holds, in this order, a weight for each row that an embedding table would have (each
    categorical value, bin of a number and bucket of a cross), a weight for each number, and the bias. The
    base rate is the case in which all but the bias are 0. Sequences are not read.

    Example::

        weights = torch.from_numpy(np.append(regression.coef_, regression.intercept_))
        logits = LinearMember(weights, store.encoder).logits(valid.take(), Hardware())
    """

    def __init__(self, weights: Tensor, encoder: Encoder) -> None:
        super().__init__()
        self.view = FeatureView(encoder, LINEAR_FEATURES)
        self.weights = nn.Buffer(weights)
        features = self.view.features
        is_constant = not weights[:-1].any()
        macs = 0 if is_constant else features.table_field_lookups + features.dense
        self.cost = Cost(macs, params=len(weights))

    def forward(self, encoded: Encoded) -> Tensor:
        batch = self.view.batch(encoded)
        features = self.view.features
        id_weights = self.weights[batch.ids[:, : features.table_field_lookups]]
        logits = id_weights.sum(1, keepdim=True) + self.weights[-1]
        if not features.dense:
            return logits
        number_weights = self.weights[-1 - features.dense : -1]
        return logits + (batch.numbers * number_weights).sum(1, keepdim=True)

    def dump(self) -> StoredMember:
        return StoredMember(LINEAR, {}, dump_tensors(self.state_dict()))

    @classmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> Member:
        return cls(safetensors.torch.load(stored.weights)["weights"], encoder)
