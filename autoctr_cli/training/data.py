"""Plan, price and train networks on one data set at one fidelity."""

import functools
import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from autoctr_cli.blocks.base import BlockType, Cost
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.metrics import auc
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.store.arrays import Rows, Store
from autoctr_cli.evaluation.trial import Outcome, Trial
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.view import FeatureView
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.plan import Features, Plan, make_plan
from autoctr_cli.training.loop import Data, Rung, Trained, train
from autoctr_cli.training.warm import warm_table

_MIN_VALID_ROWS = 200_000


@dataclass(frozen=True)
class Fidelity:
    rows: int | None = None  # training rows; None takes them all
    hash_size: int | None = None
    seed: int = 0  # picks the subsample, which all trials of a run share
    warm: Recipe | None = None  # pretrains the embeddings that trials start from
    rungs: tuple[float, ...] = ()  # the shares of its training at which halving may stop a trial
    keep: float = 0.5  # the share of trials that pass a rung
    stretch: float = 1.0  # how many times longer than without halving a trial may be


@dataclass(frozen=True)
class Workbench:
    store: Store
    types: Mapping[str, BlockType]
    hardware: Hardware
    fidelity: Fidelity = Fidelity()
    _features: dict[Recipe, Features] = field(default_factory=dict, init=False, compare=False)

    @property
    def train_rows(self) -> int:
        rows = self.store.summary.splits["train"].rows
        return min(rows, self.fidelity.rows or rows)

    def features(self, recipe: Recipe) -> Features:
        if recipe not in self._features:
            self._features[recipe] = self._view(recipe).features
        return self._features[recipe]

    def plan(self, architecture: Architecture, recipe: Recipe) -> Plan:
        return make_plan(architecture, self.types, self.features(recipe), recipe.style)

    def final_cost(self, architecture: Architecture, recipe: Recipe) -> Cost:
        """The cost without hashing, which is the one that limits apply to."""
        features = (
            FeatureView(self.store.encoder, recipe).features
            if self.fidelity.hash_size
            else self.features(recipe)
        )
        return make_plan(architecture, self.types, features, recipe.style).cost

    def nominal_seconds(
        self, architecture: Architecture, recipe: Recipe, rows_seen: int | None = None
    ) -> float:
        """How long training takes on a reference core.

        Budgets are planned with this and not with the clock, so that a seed repeats its trials.
        """
        if rows_seen is None:
            rows_seen = recipe.usual_epochs * self.train_rows
        plan = self.plan(architecture, recipe)
        lookups = plan.features.lookups * plan.features.table_shape[1]
        per_row = 2e-6 + 1.2e-8 * lookups + (5e-11 if self.hardware.bf16 else 1e-10) * plan.cost.macs
        per_row += sum(step.type.overhead(step.inputs, step.options) for step in plan.steps)
        speed_up = 100 if self.hardware.kind == "cuda" else self.hardware.threads**0.7
        per_step = 2.5e-3 + 3e-9 * plan.cost.macs / speed_up  # Adam visits about one weight per MAC
        return 0.05 + rows_seen * (per_row / speed_up + per_step / recipe.batch_size)

    def data(self, recipe: Recipe, drop: Collection[str] = ()) -> Data:
        return Data(*_subsample(self.store, self.fidelity), self._view(recipe, drop))

    def sample(self, rows: int, seed: int) -> tuple[Rows, Rows]:
        """At most about `rows` training rows, and validation rows to go with them."""
        return _subsample(self.store, Fidelity(rows, seed=seed))

    def train(
        self,
        architecture: Architecture,
        recipe: Recipe,
        seed: int,
        seconds: float = math.inf,
        rungs: Sequence[Rung] = (),
    ) -> Trained:
        self.hardware.activate()
        data, table = self.data(recipe, architecture.drop), self.warm_table(recipe)
        if table is not None:
            data = replace(data, table=data.view.table(table))
        return train(self.plan(architecture, recipe), recipe, data, self.hardware, seed, seconds, rungs)

    def warm_table(self, recipe: Recipe) -> Tensor | None:
        """Pretrained embeddings in the shape and row numbering of `recipe`, if this fidelity has them."""
        if not self.fidelity.warm or not self.features(recipe).field_sizes:
            return None
        self.hardware.activate()
        layout = {name: getattr(recipe, name) for name in ("width", "rare_below", "bins", "linear")}
        pretraining, fidelity = replace(self.fidelity.warm, **layout), self.fidelity
        return warm_table(self.store, pretraining, fidelity.hash_size, fidelity.seed, self.hardware)

    def evaluate(self, trial: Trial) -> Outcome:
        self.warm_table(trial.recipe)  # pretraining is no part of a trial's seconds
        started = time.monotonic()
        rungs = list(map(Rung, self.fidelity.rungs, trial.bars))
        trained = self.train(trial.architecture, trial.recipe, trial.seed, rungs=rungs)
        valid, cost = self.data(trial.recipe).valid, trained.network.plan.cost
        scores = valid.logloss(trained.valid_logits), auc(valid.labels, trained.valid_logits, valid.weights)
        outcome = Outcome(
            "ok", *scores, cost.macs, cost.params, trained.rows_seen, time.monotonic() - started
        )
        return replace(outcome, rungs=trained.rungs, stopped=trained.stopped)

    def _view(self, recipe: Recipe, drop: Collection[str] = ()) -> FeatureView:
        return FeatureView(self.store.encoder, recipe, self.fidelity.hash_size, drop)


@functools.lru_cache(maxsize=2)
def _subsample(store: Store, fidelity: Fidelity) -> tuple[Rows, Rows]:
    valid_rows = fidelity.rows and max(fidelity.rows // 8, _MIN_VALID_ROWS)
    return (
        store.rows("train").sample(fidelity.rows, stream(fidelity.seed, "training subsample")),
        store.rows("valid").sample(valid_rows, stream(fidelity.seed, "validation subsample")),
    )
