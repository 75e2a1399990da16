"""The contract of a training step, and the step that gets its gradients from autograd."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.training.loss import Loss
from autoctr_cli.nn.training.optimisers import Optimiser, Optimisers

# A network that looks across the request learns both its logits. This is the share of the row-wise loss.
_ROW_WISE_SHARE = 0.25


def loss_terms(outputs: int, batch: Batch) -> list[tuple[float, Batch]]:
    """Return for each result of `Network.all_logits` its weight in the loss, and the batch that judges it.

    Row-wise logits are judged as lone rows. A term that compared them within the request would ask them for
    what they cannot know, and so spoil their calibration.
    """
    if outputs == 1:
        return [(1.0, batch)]
    return [(_ROW_WISE_SHARE, replace(batch, requests=None)), (1 - _ROW_WISE_SHARE, batch)]


class TrainStep(ABC):
    """One update of a network's weights from one batch. This is all that the training loop knows of it.

    Implementations differ in speed, and in their results only by rounding. `choose_step` picks one.

    Attributes:
        network: The network whose weights the step changes in place.
        loss: The loss that it minimises.
        hardware: The device and the precision in which it runs.
        weight_optimisers: The optimisers of all weights outside the embedding table.
        table_optimiser: The optimiser of the embedding table, or None if the network looks nothing up.

    Example::

        step = choose_step(network, BinaryCrossEntropy(network.plan.features.chains), recipe, hardware)
        for batch in batches:
            step(batch, recipe.lr)
        logits = step.predict(validation_batches)
    """

    def __init__(self, network: Network, loss: Loss, optimisers: Optimisers, hardware: Hardware) -> None:
        self.network = network
        self.loss = loss
        self.hardware = hardware
        self.weight_optimisers = optimisers.weights
        self.table_optimiser = optimisers.table

    @abstractmethod
    def __call__(self, batch: Batch, rate: float) -> Tensor | float:
        """Update the weights at this learning rate, and return the batch's loss before the update.

        The loss may be a scalar tensor on the device, because reading it would make the host wait for a GPU.
        """

    def predict(self, batches: Iterable[Batch]) -> np.ndarray:
        """Return the batches' logits [rows, labels] in evaluation mode, in the precision of training.

        This first applies any updates of the table that its optimiser has put off, so that afterwards the
        network's weights are complete and may be saved.
        """
        if self.table_optimiser:
            self.table_optimiser.flush()
        return np.concatenate([self._predict_batch(batch) for batch in batches])

    @property
    def optimisers(self) -> list[Optimiser]:
        """All the step's optimisers. Their states and the network's weights are all that it remembers."""
        if self.table_optimiser:
            return [*self.weight_optimisers, self.table_optimiser]
        return list(self.weight_optimisers)

    @abstractmethod
    def _predict_batch(self, batch: Batch) -> np.ndarray:
        """Return the logits [rows, labels] of a batch of any size, in evaluation mode."""


class AutogradStep(TrainStep):
    """The step that runs the network's torch modules. It works with any block, optimiser and device."""

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        if not self.network.training:
            self.network.train()
        # The looked-up rows are a leaf of the graph, so no gradient of the size of the table is ever made.
        embeddings = self.table_optimiser.lookup(batch.ids).requires_grad_() if self.table_optimiser else None
        with self.hardware.autocast():
            outputs = self.network.all_logits(batch, embeddings)
        if batch.offsets is not None:
            outputs = [logits + batch.offsets for logits in outputs]
        terms = zip(outputs, loss_terms(len(outputs), batch), strict=True)
        loss = torch.stack([share * self.loss(logits, judged) for logits, (share, judged) in terms]).sum()
        loss.backward()
        for optimiser in self.weight_optimisers:
            optimiser.step(rate)
        if self.table_optimiser and embeddings is not None and embeddings.grad is not None:
            self.table_optimiser.step(embeddings.grad, rate)
        return loss.detach()

    def _predict_batch(self, batch: Batch) -> np.ndarray:
        return self.network.predict(batch, self.hardware)
