"""The one training loop."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.config.labels import chains
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.metrics import log_odds
from autoctr_cli.core.seeds import stream
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import Plan
from autoctr_cli.nn.training.batches import batches_per_epoch, ordered_pieces, shuffled_batches
from autoctr_cli.nn.training.state import Checkpoint, TrainingState
from autoctr_cli.nn.view import FeatureView

_WARM_UP, _SUREST = 0.15, 0.99
_NAN_CHECK_STEPS = 200
_PART_ROWS = 250_000  # the fewest between two validations within an epoch


class Diverged(Exception):
    """The loss is no longer a number."""


@dataclass(frozen=True)
class TrainingSet:
    """The rows that one network trains and validates on, and how it sees them."""

    train: Rows
    valid: Rows
    view: FeatureView
    table: Tensor | None = None  # pretrained embeddings to start from


@dataclass(frozen=True)
class Trained:
    """How a training ended."""

    network: Network  # with its last weights, from which the state can go on
    best: Checkpoint
    rows_seen: int
    seconds_needed: float | None  # for its whole schedule, if the time limit squeezed that
    rungs: tuple[float, ...]  # the validation logloss at each rung that it reached
    stopped: bool  # whether the last of them ended it

    def best_network(self) -> Network:
        """The network with the weights that validated best. Its state cannot go on after that."""
        if self.best.weights:
            self.network.load_state_dict(self.best.weights)
        return self.network.eval()


class Rung(NamedTuple):
    """A point at which halving may stop a training."""

    share: float  # of the recipe's usual epochs
    bar: float | None  # a higher validation logloss ends the training


def train(
    state: TrainingState, data: TrainingSet, seconds: float = math.inf, rungs: Sequence[Rung] = ()
) -> Trained:
    """Go on from `state`. If the recipe would outlast `seconds`, its schedule is squeezed into them.

    A state that a rung stopped can be passed again, and then ends as if it had never been stopped.
    """
    started, recipe, network = time.monotonic(), state.recipe, state.network
    torch.set_rng_state(state.rng)
    rng, device = stream(state.seed, "batches"), state.hardware.device
    batches = shuffled_batches(data.train, data.view, recipe.batch_size, rng, device)
    per_epoch = batches_per_epoch(len(data.train), recipe.batch_size)
    steps, interval = recipe.epochs * per_epoch, _validation_interval(recipe, data, per_epoch)
    marks = [max(1, round(rung.share * recipe.usual_epochs * per_epoch)) for rung in rungs]
    reached, stopped = list[float](), False
    for done, batch in itertools.islice(enumerate(batches, 1), state.steps, None):
        # The clock sets out late, so that a slow first step does not alter a run that has time enough.
        clock = 1.1 * (time.monotonic() - started) / max(seconds, 1e-9) - 0.1
        progress = max(done / steps, clock)
        loss = state.step(batch, learning_rate(recipe, min(progress, 1) - 0.5 / steps))
        if done % _NAN_CHECK_STEPS == 0 and not math.isfinite(loss):
            raise Diverged(f"the training loss became {float(loss)} by step {done}")
        # At the high rates of a cycle's first half, a validation score says little.
        due = done % interval == 0 and (recipe.schedule == "constant" or progress >= 0.5)
        if not (due or progress >= 1 or done in marks):
            continue
        now = validate(state, data)
        better = now.loss < state.best.loss
        ended = progress >= 1 or (due and recipe.schedule == "constant" and not better)
        if not ended and done in marks:
            bars = [rung.bar for rung, mark in zip(rungs, marks, strict=True) if mark == done]
            reached += [min(now.loss, state.best.loss)] * len(bars)  # what it would deliver if it ended here
            stopped = any(bar is not None and reached[-1] > bar for bar in bars)
        if due and better and not ended:
            state.best = now  # frees the earlier copy before the next is made, since a table can be large
            state.best = replace(now, weights={name: t.clone() for name, t in network.state_dict().items()})
        if ended or stopped:
            break
    state.rng, squeezed = torch.get_rng_state(), progress >= 1 and done < steps
    needed = (
        (time.monotonic() - started) * max(recipe.usual_epochs * per_epoch / done, 1) if squeezed else None
    )
    best = now if better else state.best
    return Trained(network, best, state.rows_seen, needed, tuple(reached), stopped)


def validate(state: TrainingState, data: TrainingSet) -> Checkpoint:
    logits = state.predict(ordered_pieces(data.valid, data.view, state.hardware.device))
    if not np.isfinite(logits).all():
        raise Diverged("the network predicts NaN or infinity on validation rows")
    return Checkpoint(data.valid.logloss(logits), logits)


def new_state(plan: Plan, recipe: Recipe, data: TrainingSet, hardware: Hardware, seed: int) -> TrainingState:
    hardware.activate()
    torch.manual_seed(seed)
    network = Network(plan)
    if data.table is not None:
        network.table.copy_(data.table)
    if recipe.base_rate_head:
        with torch.no_grad():
            for head, rate in zip(network.heads, _head_rates(data.train), strict=True):
                head.weight.mul_(0.1)
                head.bias.fill_(log_odds(rate))
    return TrainingState(network.to(hardware.device), recipe, hardware, seed)


def _head_rates(rows: Rows) -> list[float]:
    """As ratios, since a teacher's labels do not say which rows a label could follow."""
    rates = [own.click_rate for own in rows.each_label()]
    pairs = zip(rates, chains(rows.label_specs), strict=True)
    return [min(rate / rates[chain[1]], _SUREST) if chain[1:] else rate for rate, chain in pairs]


def learning_rate(recipe: Recipe, progress: float) -> float:
    if recipe.schedule == "constant":
        return recipe.lr
    if progress < _WARM_UP:
        return recipe.lr * (0.04 + 0.96 * progress / _WARM_UP)
    return recipe.lr * (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


def _validation_interval(recipe: Recipe, data: TrainingSet, per_epoch: int) -> int:
    """Steps between validations: an epoch, or a part of a long one where that costs little."""
    if not recipe.validate_within_epochs:
        return per_epoch
    parts = min(len(data.train) // max(_PART_ROWS, 2 * len(data.valid)), 8)
    return max(1, per_epoch // max(parts, 1))
