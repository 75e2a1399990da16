"""A network in training, with all that it takes to continue later or in another process."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network, dump_tensors
from autoctr_cli.nn.training.choose_step import choose_step
from autoctr_cli.nn.training.loss import Loss, loss_of
from autoctr_cli.nn.training.step import TrainStep

_BEST_PREFIX = "best."  # of the best weights' names in a dump


@dataclass(frozen=True)
class Checkpoint:
    """A network's weights at one validation, and how they scored.

    Attributes:
        loss: The validation logloss, which is infinite before the first validation.
        valid_logits: The logits of the validation rows, [rows, labels].
        weights: A copy of the network's `state_dict`. It is empty if the network still has those weights.
    """

    loss: float = math.inf
    valid_logits: np.ndarray = field(default_factory=lambda: np.empty((0, 1), np.float32))
    weights: dict[str, Tensor] = field(default_factory=dict)


class TrainingState:
    """A network and everything else that its training changes. `loop.train` advances it.

    Args:
        network: The network to train, which must already be on the hardware's device.
        recipe: The settings of the training.
        hardware: The device and the precision of the training.
        seed: The seed of the order of the batches.
        loss: The loss to minimise. It defaults to the recipe's.

    Attributes:
        train_step: The step that updates the network, and that holds its optimisers.
        steps: The number of steps taken so far.
        rows_seen: The number of rows in those steps, counting a row once for each epoch.
        best: The best checkpoint that has been kept so far.
        rng: The state of torch's CPU random generator, from which dropout draws.

    Example::

        state = TrainingState(network.to(hardware.device), recipe, hardware, seed=0)
        network = train(state, TrainingSet(train_rows, valid_rows, view)).best_network()
    """

    def __init__(
        self, network: Network, recipe: Recipe, hardware: Hardware, seed: int, loss: Loss | None = None
    ) -> None:
        self.network = network
        self.recipe = recipe
        self.hardware = hardware
        self.seed = seed
        self.steps = 0
        self.rows_seen = 0
        self.best = Checkpoint()
        self.rng = torch.get_rng_state()
        if loss is None:
            loss = loss_of(recipe, network.plan.features.chains)
        self.train_step: TrainStep = choose_step(network, loss, recipe, hardware)

    def step(self, batch: Batch, lr: float) -> Tensor | float:
        """Take and count one training step, and return its loss. This never waits for the device."""
        self.steps += 1
        self.rows_seen += len(batch)
        return self.train_step(batch, lr)

    def predict(self, pieces: Iterable[Batch]) -> np.ndarray:
        """Return the logits [rows, labels] of these batches under the current weights."""
        return self.train_step.predict(pieces)

    def dump(self) -> bytes:
        """Return the state as safetensors. This is no stored format: only the same release can restore it."""
        tensors = self._live_tensors()
        tensors |= {_BEST_PREFIX + name: tensor for name, tensor in self.best.weights.items()}
        tensors["loss"] = torch.tensor(self.best.loss, dtype=torch.float64)
        tensors["logits"] = torch.tensor(self.best.valid_logits)
        tensors["counts"] = torch.tensor([self.seed, self.steps, self.rows_seen])
        return dump_tensors(tensors)

    def restore(self, content: bytes) -> None:
        """Take on the state that `dump` returned. That state must have had the same plan, recipe and loss."""
        stored = safetensors.torch.load(content)
        for name, tensor in self._live_tensors().items():
            tensor.copy_(stored[name])
        self.seed, self.steps, self.rows_seen = stored["counts"].tolist()
        best_weights = {
            name.removeprefix(_BEST_PREFIX): tensor
            for name, tensor in stored.items()
            if name.startswith(_BEST_PREFIX)
        }
        self.best = Checkpoint(stored["loss"].item(), stored["logits"].numpy(), best_weights)
        for optimiser in self.train_step.optimisers:
            optimiser.steps = self.steps

    def _live_tensors(self) -> dict[str, Tensor]:
        """Return the weights, the optimisers' moments and the random state by name, without copying them."""
        moments = (tensor for optimiser in self.train_step.optimisers for tensor in optimiser.state)
        named_moments = {f"moment.{number}": tensor for number, tensor in enumerate(moments)}
        return self.network.state_dict() | named_moments | {"rng": self.rng}
