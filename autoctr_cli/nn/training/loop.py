"""The training loop: its learning-rate schedule, validation, early stopping and time limit."""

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
from autoctr_cli.features.turnover import Turnover
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import Plan
from autoctr_cli.nn.training.batches import batches_per_epoch, ordered_pieces, shuffled_batches
from autoctr_cli.nn.training.id_dropout import IdDropout
from autoctr_cli.nn.training.loss import Loss
from autoctr_cli.nn.training.state import Checkpoint, TrainingState
from autoctr_cli.nn.view import FeatureView

_WARM_UP_SHARE = 0.15  # of a one-cycle schedule, in which the rate rises to its peak
_INITIAL_RATE_SHARE = 0.04  # of that peak
_FIRST_VALIDATED_PROGRESS = 0.5  # at the high rates of a cycle's first half, a validation score says little
_CLOCK_DELAY = 0.1  # of the schedule, so that a slow first step does not alter a run that has time enough
_NAN_CHECK_STEPS = 200  # reading the loss makes the host wait for a GPU, so it is seldom done

# A long epoch is validated in parts, as far as that costs little.
_PART_ROWS = 250_000  # the fewest training rows in a part
_PART_ROWS_PER_VALID_ROW = 2  # and the fewest for each validation row
_MAX_PARTS = 8

_BASE_RATE_WEIGHT_SCALE = 0.1  # of a head's initial weights, so that its bias decides the first predictions
_MAX_CONDITIONAL_RATE = 0.99  # keeps the bias finite if a label nearly always follows another


class Diverged(Exception):
    """The training loss or a prediction has become NaN or infinite."""


@dataclass(frozen=True)
class TrainingSet:
    """The data of one network's training.

    Attributes:
        train: The rows to train on.
        valid: The rows that decide when to stop, and which weights to keep.
        view: The view that turns both into the network's batches.
        table: A pretrained embedding table to start from, in the shape of the network's.
        turnovers: The columns whose ids the recipe's `id_dropout` hides.

    Example::

        rows = TrainingSet(*data.splits(), data.view(recipe))
        trained = train(new_state(data.plan(architecture, recipe), recipe, rows, hardware, seed=0), rows)
    """

    train: Rows
    valid: Rows
    view: FeatureView
    table: Tensor | None = None
    turnovers: tuple[Turnover, ...] = ()


@dataclass(frozen=True)
class TrainingResult:
    """The result of `train`.

    Attributes:
        network: The network with its last weights, from which the training state can continue.
        best: The checkpoint that has the lowest validation logloss.
        rows_seen: The training rows of all steps so far, counting a row once for each epoch.
        seconds_needed: An estimate of the seconds that the recipe would take in full, if the time limit
            shortened its schedule. Otherwise it is None.
        rung_losses: The lowest validation logloss so far, at each rung that the training reached.
        pruned: Whether the last of those rungs pruned the training.

    Example::

        trained = train(state, rows)
        print(trained.best.loss)
        logits = trained.best_network().predict(batch, hardware)
    """

    network: Network
    best: Checkpoint
    rows_seen: int
    seconds_needed: float | None
    rung_losses: tuple[float, ...]
    pruned: bool

    def best_network(self) -> Network:
        """Load the best weights into the network, and return it. Its training cannot continue after that."""
        if self.best.weights:
            self.network.load_state_dict(self.best.weights)
        return self.network.eval()


class Rung(NamedTuple):
    """A point at which successive halving may prune a training.

    Attributes:
        share: How far into the training the point lies, as a share of the recipe's usual epochs.
        threshold: A validation logloss above this prunes the training. None prunes nothing.

    Example::

        train(state, rows, rungs=[Rung(share=0.25, threshold=0.47), Rung(share=0.5, threshold=0.45)])
    """

    share: float
    threshold: float | None


def new_state(
    plan: Plan, recipe: Recipe, data: TrainingSet, hardware: Hardware, seed: int, loss: Loss | None = None
) -> TrainingState:
    """Build and initialise the network of a plan, and return its state before the first step.

    This activates the hardware and seeds torch's global generator. `loss` defaults to the recipe's.
    """
    hardware.activate()
    torch.manual_seed(seed)
    network = Network(plan)
    if data.table is not None:
        network.table.copy_(data.table)
    if recipe.base_rate_head:
        with torch.no_grad():
            for head, rate in zip(network.heads, _base_rates(data.train), strict=True):
                head.weight.mul_(_BASE_RATE_WEIGHT_SCALE)
                head.bias.fill_(log_odds(rate))
    return TrainingState(network.to(hardware.device), recipe, hardware, seed, loss)


def train(
    state: TrainingState, data: TrainingSet, seconds: float = math.inf, rungs: Sequence[Rung] = ()
) -> TrainingResult:
    """Train from `state` until the recipe's epochs are over, or until the training stops early.

    Under a constant learning rate, it stops at the first validation that is no better than the best.

    Args:
        state: The state to advance in place. If a rung pruned it, it can be passed again, and then ends as if
            it had never been stopped.
        data: The rows to train and validate on.
        seconds: The time limit. If the recipe would outlast it, the whole schedule is compressed into it.
        rungs: The points at which the training may be pruned.

    Raises:
        Diverged: If the loss or a prediction becomes NaN or infinite.
    """
    recipe = state.recipe
    schedule = _Schedule(recipe, data, seconds, rungs)
    torch.set_rng_state(state.rng)
    batch_rng = stream(state.seed, "batches")
    batches = shuffled_batches(data.train, data.view, recipe.batch_size, batch_rng, state.hardware.device)
    hide_ids = IdDropout(data.turnovers, recipe.id_dropout, data.view)
    rung_losses: list[float] = []
    pruned = False
    # A state that continues skips the batches that it has already seen.
    for step, batch in itertools.islice(enumerate(batches, 1), state.steps, None):
        progress = schedule.progress(step)
        loss = state.step(hide_ids(batch), schedule.rate(progress))
        if step % _NAN_CHECK_STEPS == 0 and not math.isfinite(loss):
            raise Diverged(f"the training loss became {float(loss)} by step {step}")

        is_checkpoint = schedule.is_checkpoint(step, progress)
        thresholds = schedule.pruning_thresholds(step)
        if not (is_checkpoint or thresholds or progress >= 1):
            continue
        latest = validate(state, data)
        improved = latest.loss < state.best.loss
        stops_early = is_checkpoint and recipe.schedule == "constant" and not improved
        if progress >= 1 or stops_early:
            break
        best_loss = min(latest.loss, state.best.loss)  # what the training would deliver if it ended here
        rung_losses += [best_loss] * len(thresholds)
        pruned = any(threshold is not None and best_loss > threshold for threshold in thresholds)
        if is_checkpoint and improved:
            _keep_as_best(state, latest)
        if pruned:
            break

    state.rng = torch.get_rng_state()
    best = latest if improved else state.best
    seconds_needed = schedule.seconds_needed(step, progress)
    return TrainingResult(state.network, best, state.rows_seen, seconds_needed, tuple(rung_losses), pruned)


def validate(state: TrainingState, data: TrainingSet) -> Checkpoint:
    """Score the current weights on the validation rows. The checkpoint holds no copy of the weights."""
    logits = state.predict(ordered_pieces(data.valid, data.view, state.hardware.device))
    logits = data.valid.as_shown(data.valid.in_order(logits))
    if not np.isfinite(logits).all():
        raise Diverged("the network predicts NaN or infinity on validation rows")
    return Checkpoint(data.valid.logloss(logits), logits)


def learning_rate(recipe: Recipe, progress: float) -> float:
    """Return the learning rate at a `progress` from 0 to 1 through the recipe's schedule.

    A one-cycle schedule rises linearly to `recipe.lr`, and then falls to 0 along half a cosine.
    """
    if recipe.schedule == "constant":
        return recipe.lr
    if progress < _WARM_UP_SHARE:
        return recipe.lr * (_INITIAL_RATE_SHARE + (1 - _INITIAL_RATE_SHARE) * progress / _WARM_UP_SHARE)
    return recipe.lr * (1 + math.cos(math.pi * (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2


class _Schedule:
    """The timetable of one call of `train`, whose clock starts when it is made. Steps count from 1."""

    def __init__(self, recipe: Recipe, data: TrainingSet, seconds: float, rungs: Sequence[Rung]) -> None:
        self._started = time.monotonic()
        self._recipe = recipe
        self._seconds = max(seconds, 1e-9)  # a limit that has already passed still allows one step
        epoch_steps = batches_per_epoch(data.train, recipe.batch_size)
        self._total_steps = recipe.epochs * epoch_steps
        self._usual_steps = recipe.usual_epochs * epoch_steps
        self._checkpoint_steps = max(1, epoch_steps // _validations_per_epoch(recipe, data))
        self._thresholds: dict[int, list[float | None]] = {}
        for rung in rungs:
            step = max(1, round(rung.share * recipe.usual_epochs * epoch_steps))
            self._thresholds.setdefault(step, []).append(rung.threshold)

    def progress(self, step: int) -> float:
        """Return the share of the training that this step completes, by steps or by time if that is more."""
        elapsed = time.monotonic() - self._started
        by_time = (1 + _CLOCK_DELAY) * elapsed / self._seconds - _CLOCK_DELAY
        return max(step / self._total_steps, by_time)

    def rate(self, progress: float) -> float:
        """Return the learning rate at the middle of the step that ends at `progress`, which is never 0."""
        return learning_rate(self._recipe, min(progress, 1) - 0.5 / self._total_steps)

    def is_checkpoint(self, step: int, progress: float) -> bool:
        """Tell whether a regular validation follows this step, which may keep the weights as the best."""
        is_telling = self._recipe.schedule == "constant" or progress >= _FIRST_VALIDATED_PROGRESS
        return step % self._checkpoint_steps == 0 and is_telling

    def pruning_thresholds(self, step: int) -> list[float | None]:
        """Return the threshold of each rung that lies at this step."""
        return self._thresholds.get(step, [])

    def seconds_needed(self, last_step: int, progress: float) -> float | None:
        """Return the seconds that the usual epochs would take, or None unless time ended the training."""
        if progress < 1 or last_step >= self._total_steps:
            return None
        return (time.monotonic() - self._started) * max(self._usual_steps / last_step, 1)


def _validations_per_epoch(recipe: Recipe, data: TrainingSet) -> int:
    if not recipe.validate_within_epochs:
        return 1
    part_rows = max(_PART_ROWS, _PART_ROWS_PER_VALID_ROW * len(data.valid))
    return max(1, min(len(data.train) // part_rows, _MAX_PARTS))


def _keep_as_best(state: TrainingState, checkpoint: Checkpoint) -> None:
    """Make a checkpoint of the current weights the state's best, with a copy of those weights."""
    state.best = checkpoint  # frees the earlier copy before the next is made, since a table can be large
    weights = {name: tensor.clone() for name, tensor in state.network.state_dict().items()}
    state.best = replace(checkpoint, weights=weights)


def _base_rates(rows: Rows) -> list[float]:
    """Return the rate that each label's head should predict at first.

    The head of a label that follows another predicts a conditional rate. That is taken as the ratio of the
    two overall rates, since a teacher's soft labels do not say in which rows the earlier label is positive.
    """
    rates = [label_rows.click_rate for label_rows in rows.each_label()]
    return [
        min(rate / rates[chain[1]], _MAX_CONDITIONAL_RATE) if len(chain) > 1 else rate
        for rate, chain in zip(rates, chains(rows.label_specs), strict=True)
    ]
