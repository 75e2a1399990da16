"""The one training loop, and prediction over a split."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.metrics import log_odds
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.features.encoder import Encoded
from autoctr_cli.data.store.arrays import Rows
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.network import Network
from autoctr_cli.model.view import FeatureView
from autoctr_cli.space.plan import Plan
from autoctr_cli.training.batches import batches_per_epoch, ordered_pieces, shuffled_batches
from autoctr_cli.training.state import Stepper

_CPU_PREDICT_ROWS, _GPU_PREDICT_ROWS = 1024, 8192
_WARM_UP = 0.15
_NAN_CHECK_STEPS = 200
_PART_ROWS = 250_000  # the fewest between two validations within an epoch


class Diverged(Exception):
    """The loss is no longer a number."""


@dataclass(frozen=True)
class Data:
    train: Rows
    valid: Rows
    view: FeatureView
    table: Tensor | None = None  # pretrained embeddings to start from


@dataclass(frozen=True)
class Trained:
    network: Network  # with the weights that validated best
    valid_logits: np.ndarray
    rows_seen: int
    shortened: bool  # whether the time limit shortened the schedule
    rungs: tuple[float, ...] = ()  # the validation logloss at each rung that it reached
    stopped: bool = False  # whether the last of them ended it


class Rung(NamedTuple):
    share: float  # of the recipe's usual epochs
    bar: float | None  # a higher validation logloss ends the training


def train(
    plan: Plan,
    recipe: Recipe,
    data: Data,
    hardware: Hardware,
    seed: int,
    seconds: float = math.inf,
    rungs: Sequence[Rung] = (),
) -> Trained:
    """Train a new network. If the recipe would outlast `seconds`, its schedule is squeezed into them."""
    started = time.monotonic()
    torch.manual_seed(seed)
    network = new_network(plan, recipe, data).to(hardware.device)
    step = Stepper(network, recipe, hardware)
    batches = shuffled_batches(
        data.train, data.view, recipe.batch_size, stream(seed, "batches"), hardware.device
    )
    per_epoch = batches_per_epoch(len(data.train), recipe.batch_size)
    steps = recipe.epochs * per_epoch
    interval = _validation_interval(recipe, data, per_epoch)
    best = _Best(network)
    rows_seen, reached, stopped = 0, list[float](), False
    marks = [max(1, round(rung.share * recipe.usual_epochs * per_epoch)) for rung in rungs]
    for done, (dense, rows, labels) in enumerate(batches, 1):
        # The clock sets out late, so that a slow first step does not alter a run that has time enough.
        clock = 1.1 * (time.monotonic() - started) / max(seconds, 1e-9) - 0.1
        progress = max(done / steps, clock)
        loss = step(dense, rows, labels, learning_rate(recipe, min(progress, 1) - 0.5 / steps))
        rows_seen += len(labels)
        if done % _NAN_CHECK_STEPS == 0 and not loss.isfinite():
            raise Diverged(f"the training loss became {loss.item()} by step {done}")
        # At the high rates of a cycle's first half, a validation score says little.
        due = done % interval == 0 and (recipe.schedule == "constant" or progress >= 0.5)
        if not (due or progress >= 1 or done in marks):
            continue
        step.flush()
        score, logits = validate(network, data, hardware)
        ended = progress >= 1 or (due and recipe.schedule == "constant" and score >= best.loss)
        if not ended and done in marks:
            bars = [rung.bar for rung, mark in zip(rungs, marks, strict=True) if mark == done]
            reached += [min(score, best.loss)] * len(bars)  # what it would deliver if it ended here
            stopped = any(bar is not None and reached[-1] > bar for bar in bars)
        if due or ended or stopped:
            best.offer(score, logits, last=ended or stopped)
        if ended or stopped:
            break
    shortened = progress >= 1 and done < steps
    return Trained(best.restore(), best.logits, rows_seen, shortened, tuple(reached), stopped)


def predict_rows(predict: Callable[[Encoded], np.ndarray], rows: Rows) -> np.ndarray:
    """Apply `predict` to a whole split, a piece at a time."""
    pieces = (np.arange(start, min(start + 65536, len(rows))) for start in range(0, len(rows), 65536))
    return np.concatenate([predict(rows.take(piece)) for piece in pieces])


def predict_logits(network: Network, view: FeatureView, hardware: Hardware, encoded: Encoded) -> np.ndarray:
    return _logits(network, hardware, *view.tensors(encoded, hardware.device))


@torch.no_grad()
def _logits(network: Network, hardware: Hardware, dense: Tensor, rows: Tensor) -> np.ndarray:
    network.eval()
    size = _CPU_PREDICT_ROWS if dense.is_cpu else _GPU_PREDICT_ROWS
    with hardware.autocast():
        batches = zip(dense.split(size), rows.split(size), strict=True)
        return torch.cat([network(*batch) for batch in batches]).cpu().numpy()


def validate(network: Network, data: Data, hardware: Hardware) -> tuple[float, np.ndarray]:
    pieces = ordered_pieces(data.valid, data.view, hardware.device)
    logits = np.concatenate([_logits(network, hardware, dense, rows) for dense, rows, _ in pieces])
    if not np.isfinite(logits).all():
        raise Diverged("the network predicts NaN or infinity on validation rows")
    return data.valid.logloss(logits), logits


def new_network(plan: Plan, recipe: Recipe, data: Data) -> Network:
    network = Network(plan)
    if data.table is not None:
        network.table.copy_(data.table)
    if recipe.base_rate_head:
        with torch.no_grad():
            network.head.weight.mul_(0.1)
            network.head.bias.fill_(log_odds(data.train.click_rate))
    return network


def learning_rate(recipe: Recipe, progress: float) -> float:
    if recipe.schedule == "constant":
        return recipe.lr
    if progress < _WARM_UP:
        return recipe.lr * (0.04 + 0.96 * progress / _WARM_UP)
    return recipe.lr * (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


def _validation_interval(recipe: Recipe, data: Data, per_epoch: int) -> int:
    """Steps between validations: an epoch, or a part of a long one where that costs little."""
    if not recipe.validate_within_epochs:
        return per_epoch
    parts = min(len(data.train) // max(_PART_ROWS, 2 * len(data.valid)), 8)
    return max(1, per_epoch // max(parts, 1))


class _Best:
    """The weights with the lowest validation logloss so far."""

    def __init__(self, network: Network) -> None:
        self._network, self.loss = network, math.inf
        self._weights: dict[str, Tensor] = {}

    def offer(self, loss: float, logits: np.ndarray, last: bool) -> None:
        """The network's weights need no copy if they are the `last`."""
        if loss >= self.loss:
            return
        self.loss, self.logits = loss, logits
        self._weights.clear()  # before the next copy is made, since a table can be large
        if not last:
            self._weights = {name: tensor.clone() for name, tensor in self._network.state_dict().items()}

    def restore(self) -> Network:
        if self._weights:
            self._network.load_state_dict(self._weights)
        return self._network.eval()
