"""A feature that one member computes for itself, so that it is part of the member's exported graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.features.base import BaseFeature
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows


class GraphState(nn.Module, ABC):
    """What a `GraphFeature` has learnt from the training rows. Its buffers are stored with the member."""

    @abstractmethod
    def forward(self, encoded: Encoded) -> Tensor:
        """Return the feature's columns as float32 [rows, columns], by operators that ONNX has."""

    def observe(self, rows: Rows, amounts: np.ndarray) -> None:
        """Take in the new rows of an update.

        `amounts` is [rows, 2 * labels]: for each label, the weight of the impression and that of the click
        that each row adds to what has been counted. By default a state stays as it was fitted.
        """

    @property
    def cost(self) -> Cost:
        """What the state adds to its member's cost."""
        return Cost()


class GraphFeature(BaseFeature):
    """Numbers that are computed from encoded rows and from a frozen `GraphState`.

    Example::

        feature = KeyCounts(keys=(("user", "item"),))
        state, training_values = feature.fit(encoder, store.rows("train"))
        validation_values = state(store.rows("valid").take())
    """

    @abstractmethod
    def restore(self, encoder: Encoder, tensors: Mapping[str, Tensor]) -> GraphState:
        """Return the state that has these stored buffers, for rows of this encoder."""

    def fit(self, encoder: Encoder, train: Rows) -> tuple[GraphState, np.ndarray | None]:
        """Return the state for these training rows, and the columns [rows, columns] to train on.

        A state that holds labels must not be asked about its own rows, so its family gives each of them what
        its `Visibility` allows. Any other family gives None, and the state is then asked.
        """
        return self.restore(encoder, {}), None

    def greatest_cost(self, encoder: Encoder, train_rows: int) -> Cost:
        """Return a bound on its state's cost, for checking limits before anything is fitted."""
        return Cost()
