"""A network in training, with all that it takes to go on later or in another process."""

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
from autoctr_cli.nn.training.steps import AutogradSteps


@dataclass(frozen=True)
class Checkpoint:
    """Weights and how they validated."""

    loss: float = math.inf
    valid_logits: np.ndarray = field(default_factory=lambda: np.empty((0, 1), np.float32))  # [rows, labels]
    weights: dict[str, Tensor] = field(default_factory=dict)  # empty if they are the network's own


class TrainingState:
    """A network, its optimisers' moments, its steps and its random stream, and its best weights so far."""

    def __init__(self, network: Network, recipe: Recipe, hardware: Hardware, seed: int) -> None:
        self.network, self.recipe, self.hardware, self.seed = network, recipe, hardware, seed
        self.steps, self.rows_seen, self.best, self.rng = 0, 0, Checkpoint(), torch.get_rng_state()
        if network.table.is_cpu:
            from autoctr_cli.nn.fused.step import cpu_steps  # which brings in numba

            self.trainer = cpu_steps(network, recipe, hardware)
        else:
            self.trainer = AutogradSteps(network, recipe, hardware)
        self._optimisers = [each for each in (*self.trainer.optimisers, self.trainer.table) if each]

    def step(self, batch: Batch, lr: float) -> Tensor | float:
        """Update the blocks and the table, and return the loss. It never waits for the device."""
        self.steps, self.rows_seen = self.steps + 1, self.rows_seen + len(batch)
        return self.trainer.step(batch, lr)

    def predict(self, pieces: Iterable[Batch]) -> np.ndarray:
        """Logits under the weights as they are, in the precision of training."""
        if self.trainer.table:
            self.trainer.table.flush()
        return np.concatenate([self.trainer.predict(piece) for piece in pieces])

    def dump(self) -> bytes:
        """As safetensors. This is no stored format yet: only the same release can `restore` it."""
        counts = torch.tensor([self.seed, self.steps, self.rows_seen])
        best = {f"best.{name}": tensor for name, tensor in self.best.weights.items()}
        best["loss"] = torch.tensor(self.best.loss, dtype=torch.float64)
        best["logits"] = torch.tensor(self.best.valid_logits)
        return dump_tensors(self._tensors() | best | {"counts": counts})

    def restore(self, content: bytes) -> None:
        """Become the state that was dumped, which had the same plan and recipe."""
        stored = safetensors.torch.load(content)
        for name, tensor in self._tensors().items():
            tensor.copy_(stored[name])
        self.seed, self.steps, self.rows_seen = stored["counts"].tolist()
        weights = {name.removeprefix("best."): stored[name] for name in stored if name.startswith("best.")}
        self.best = Checkpoint(stored["loss"].item(), stored["logits"].numpy(), weights)
        for optimiser in self._optimisers:
            optimiser.steps = self.steps

    def _tensors(self) -> dict[str, Tensor]:
        moments = (tensor for each in self._optimisers for tensor in each.state)
        numbered = {f"moment.{number}": tensor for number, tensor in enumerate(moments)}
        return self.network.state_dict() | numbered | {"rng": self.rng}
