"""The training and validation rows at one fidelity, and the networks that can be planned on them."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from autoctr_cli.blocks.base import BlockType
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import FidelitySettings
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.model.view import FeatureView
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.plan import Features, Plan, make_plan

_MIN_VALID_ROWS = 200_000


@dataclass(frozen=True)
class Fidelity:
    """The `fidelity` group as a run resolved it, which its manifest keeps."""

    rows: int | None = None  # training rows; None takes them all
    hash_size: int | None = None
    seed: int = 0  # picks the subsample, which all trials of a run share
    warm: Recipe | None = None  # pretrains the embeddings that trials start from
    rungs: tuple[float, ...] = ()
    keep: float = FidelitySettings.keep
    stretch: float = FidelitySettings.stretch


@dataclass(frozen=True)
class TrainingData:
    """A data set as trials see it. It travels to a worker as the folder of its store."""

    store: Store
    types: Mapping[str, BlockType]
    fidelity: Fidelity = Fidelity()

    @property
    def train_rows(self) -> int:
        rows = self.store.summary.splits["train"].rows
        return min(rows, self.fidelity.rows or rows)

    @property
    def valid_rows(self) -> int:
        rows = self.store.summary.splits["valid"].rows
        return min(rows, max((self.fidelity.rows or 8 * rows) // 8, _MIN_VALID_ROWS))

    @property
    def held_out_rows(self) -> int:
        """How many rows a finished model has to score."""
        return sum(self.store.summary.splits[split].rows for split in ("valid", "test"))

    def splits(self) -> tuple[Rows, Rows]:
        """The training rows and the validation rows."""
        return _subsample(self.store, self.fidelity.rows, self.valid_rows, self.fidelity.seed)

    def subsample(self, rows: int, seed: int) -> "TrainingData":
        return replace(self, fidelity=Fidelity(rows, seed=seed))

    def view(self, recipe: Recipe, drop: Collection[str] = ()) -> FeatureView:
        return FeatureView(self.store.encoder, recipe, self.fidelity.hash_size, drop)

    def features(self, recipe: Recipe) -> Features:
        return _features(self.store, recipe, self.fidelity.hash_size)

    def plan(self, architecture: Architecture, recipe: Recipe) -> Plan:
        return make_plan(architecture, self.types, self.features(recipe), recipe)

    def final_cost(self, architecture: Architecture, recipe: Recipe) -> Cost:
        """The cost without hashing, which is the one that limits apply to."""
        return make_plan(architecture, self.types, _features(self.store, recipe, None), recipe).cost


@functools.lru_cache(maxsize=256)
def _features(store: Store, recipe: Recipe, hash_size: int | None) -> Features:
    return FeatureView(store.encoder, recipe, hash_size).features


@functools.lru_cache(maxsize=2)
def _subsample(store: Store, train_rows: int | None, valid_rows: int, seed: int) -> tuple[Rows, Rows]:
    return (
        store.rows("train").sample(train_rows, stream(seed, "training subsample")),
        store.rows("valid").sample(valid_rows, stream(seed, "validation subsample")),
    )
