"""One update of a network's blocks and table. It never waits for the device."""

import torch
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.network import Network
from autoctr_cli.training.optimisers import Adam, table_optimiser


class Stepper:
    def __init__(self, network: Network, recipe: Recipe, hardware: Hardware) -> None:
        self._network, self._hardware = network, hardware
        weights: list[Tensor] = [w for w in network.parameters() if w.requires_grad]
        self._optimisers = [
            Adam([w for w in weights if w.dim() > 1], recipe.weight_decay),
            Adam([w for w in weights if w.dim() <= 1]),
        ]
        lookups = recipe.batch_size * network.plan.features.lookups
        self.table = table_optimiser(network.table, recipe.embedding_l2, lookups) if lookups else None

    def __call__(self, dense: Tensor, rows: Tensor, targets: Tensor, lr: float) -> Tensor:
        if not self._network.training:
            self._network.train()
        embeddings = (
            self.table.lookup(rows).requires_grad_() if self.table else dense.new_empty(len(rows), 0, 1)
        )
        with self._hardware.autocast():
            logits = self._network.from_embeddings(dense, rows, embeddings)
        targets, weights = targets.unbind(1) if targets.dim() > 1 else (targets, None)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, weights)
        loss.backward()
        for optimiser in self._optimisers:
            optimiser.step(lr)
        if self.table and embeddings.grad is not None:
            self.table.step(embeddings.grad, lr)
        return loss.detach()

    def flush(self) -> None:
        if self.table:
            self.table.flush()
