"""A training step by autograd, which works on any device and with any block."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.training.optimisers import Adam, TableOptimiser, table_optimiser_type


class AutogradSteps:
    """A network with its optimisers. A step never waits for the device."""

    def __init__(self, network: Network, recipe: Recipe, hardware: Hardware) -> None:
        self.network, self.recipe, self.hardware = network, recipe, hardware
        weights: list[Tensor] = [w for w in network.parameters() if w.requires_grad]
        self.optimisers = [
            self._adam([w for w in weights if w.dim() > 1], recipe.weight_decay),
            self._adam([w for w in weights if w.dim() <= 1], 0.0),
        ]
        lookups = recipe.batch_size * network.plan.features.lookups
        kind = table_optimiser_type(len(network.table), recipe.embedding_l2, lookups)
        self.table = self._table(kind, lookups) if lookups else None

    def step(self, batch: Batch, lr: float) -> Tensor | float:
        """Update the blocks and the table, and return the loss."""
        if not self.network.training:
            self.network.train()
        embeddings = self.table.lookup(batch.ids).requires_grad_() if self.table else None
        with self.hardware.autocast():
            logits = self.network(batch, embeddings)
        loss = self.network.loss(logits, batch)
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.step(lr)
        if self.table and embeddings is not None and embeddings.grad is not None:
            self.table.step(embeddings.grad, lr)
        return loss.detach()

    def predict(self, batch: Batch) -> np.ndarray:
        return self.network.predict(batch, self.hardware)

    def _adam(self, weights: list[Tensor], decay: float) -> Any:
        return Adam(weights, decay)

    def _table(self, kind: Callable[[Tensor, float], TableOptimiser], lookups: int) -> Any:
        return kind(self.network.table, self.recipe.embedding_l2)
