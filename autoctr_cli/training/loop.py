"""The one training loop, and prediction over a split."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.data.encoder import Encoded
from autoctr_cli.data.store import Rows
from autoctr_cli.metrics import log_odds, logloss
from autoctr_cli.model.network import Network
from autoctr_cli.seeds import stream
from autoctr_cli.space.plan import Plan
from autoctr_cli.training.batches import batches_per_epoch, shuffled_batches
from autoctr_cli.training.hardware import Hardware
from autoctr_cli.training.optimisers import Adam, table_optimiser
from autoctr_cli.training.recipe import Recipe
from autoctr_cli.training.view import View

_PREDICT_ROWS = 2048
_WARM_UP = 0.15
_NAN_CHECK_STEPS = 200


class Diverged(Exception):
    """The loss is no longer a number."""


@dataclass(frozen=True)
class Data:
    train: Rows
    valid: Rows
    view: View
    table: Tensor | None = None  # pretrained embeddings to start from


@dataclass(frozen=True)
class Trained:
    network: Network  # with the weights that validated best
    valid_logits: np.ndarray
    rows_seen: int
    hurried: bool  # whether the time limit shortened the schedule


def train(
    plan: Plan, recipe: Recipe, data: Data, hardware: Hardware, seed: int, seconds: float = math.inf
) -> Trained:
    """Train a new network. If the recipe would outlast `seconds`, its schedule is squeezed into them."""
    started = time.monotonic()
    torch.manual_seed(seed)
    network = _new_network(plan, recipe, data).to(hardware.device)
    step = _Stepper(network, recipe, hardware)
    batches = shuffled_batches(
        data.train, data.view, recipe.batch_size, stream(seed, "batches"), hardware.device
    )
    per_epoch = batches_per_epoch(len(data.train), recipe.batch_size)
    steps = recipe.epochs * per_epoch
    interval = _validation_interval(recipe, data, per_epoch)
    best = _Best(network, data, hardware)
    rows_seen = 0
    for done, (dense, rows, labels) in enumerate(batches, 1):
        # The clock sets out late, so that a slow first step does not alter a run that has time enough.
        clock = 1.1 * (time.monotonic() - started) / max(seconds, 1e-9) - 0.1
        progress = max(done / steps, clock)
        loss = step(dense, rows, labels, _rate(recipe, min(progress, 1) - 0.5 / steps))
        rows_seen += len(labels)
        if done % _NAN_CHECK_STEPS == 0 and not loss.isfinite():
            raise Diverged(f"the training loss became {loss.item()} by step {done}")
        # At the high rates of a cycle's first half, a validation score says little.
        due = done % interval == 0 and (recipe.schedule == "constant" or progress >= 0.5)
        if due or progress >= 1:
            step.settle()
            improved = best.validate()
            if progress >= 1 or (recipe.schedule == "constant" and not improved):
                break
    return Trained(best.restore(), best.logits, rows_seen, hurried=progress >= 1 and done < steps)


def predict_rows(predict: Callable[[Encoded], np.ndarray], rows: Rows) -> np.ndarray:
    """Apply `predict` to a whole split, a piece at a time."""
    pieces = (np.arange(start, min(start + 65536, len(rows))) for start in range(0, len(rows), 65536))
    return np.concatenate([predict(rows.take(piece)) for piece in pieces])


@torch.no_grad()
def predict_logits(network: Network, view: View, hardware: Hardware, encoded: Encoded) -> np.ndarray:
    network.eval()
    dense, rows = view.tensors(encoded, hardware.device)
    with hardware.autocast():
        batches = zip(dense.split(_PREDICT_ROWS), rows.split(_PREDICT_ROWS), strict=True)
        return torch.cat([network(*batch) for batch in batches]).cpu().numpy()


def _new_network(plan: Plan, recipe: Recipe, data: Data) -> Network:
    network = Network(plan)
    if data.table is not None:
        network.table.copy_(data.table)
    if recipe.base_rate_head:
        with torch.no_grad():
            network.head.weight.mul_(0.1)
            network.head.bias.fill_(log_odds(float(data.train.labels.mean())))
    return network


def _rate(recipe: Recipe, progress: float) -> float:
    if recipe.schedule == "constant":
        return recipe.lr
    if progress < _WARM_UP:
        return recipe.lr * (0.04 + 0.96 * progress / _WARM_UP)
    return recipe.lr * (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


def _validation_interval(recipe: Recipe, data: Data, per_epoch: int) -> int:
    """Steps between validations: an epoch, or a part of a long one where that costs little."""
    if not recipe.validate_within_epochs:
        return per_epoch
    parts = min(len(data.train) // max(250_000, 2 * len(data.valid)), 8)
    return max(1, per_epoch // max(parts, 1))


class _Stepper:
    """One update of the blocks and the table."""

    def __init__(self, network: Network, recipe: Recipe, hardware: Hardware) -> None:
        self._network, self._hardware = network, hardware
        weights: list[Tensor] = [w for w in network.parameters() if w.requires_grad]
        self._optimisers = [
            Adam([w for w in weights if w.dim() > 1], recipe.weight_decay),
            Adam([w for w in weights if w.dim() <= 1]),
        ]
        lookups = recipe.batch_size * len(network.plan.features.field_sizes)
        self._table = table_optimiser(network.table, recipe.embedding_l2, lookups) if lookups else None

    def __call__(self, dense: Tensor, rows: Tensor, targets: Tensor, lr: float) -> Tensor:
        if not self._network.training:
            self._network.train()
        embeddings = (
            self._table.lookup(rows).requires_grad_() if self._table else dense.new_empty(len(rows), 0, 1)
        )
        with self._hardware.autocast():
            logits = self._network.from_embeddings(dense, embeddings)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets)
        loss.backward()
        for optimiser in self._optimisers:
            optimiser.step(lr)
        if self._table and embeddings.grad is not None:
            self._table.step(embeddings.grad, lr)
        return loss.detach()

    def settle(self) -> None:
        if self._table:
            self._table.settle()


class _Best:
    """The weights with the lowest validation logloss so far."""

    def __init__(self, network: Network, data: Data, hardware: Hardware) -> None:
        self._network, self._data, self._hardware = network, data, hardware
        self._loss = math.inf

    def validate(self) -> bool:
        """Score the network as it is now, and say whether it is the best."""
        valid, view = self._data.valid, self._data.view
        logits = predict_rows(lambda rows: predict_logits(self._network, view, self._hardware, rows), valid)
        if not np.isfinite(logits).all():
            raise Diverged("the network predicts NaN or infinity on validation rows")
        loss = logloss(valid.labels, logits)
        if loss >= self._loss:
            return False
        self._loss, self.logits = loss, logits
        self._weights = {name: tensor.clone() for name, tensor in self._network.state_dict().items()}
        return True

    def restore(self) -> Network:
        self._network.load_state_dict(self._weights)
        return self._network.eval()
