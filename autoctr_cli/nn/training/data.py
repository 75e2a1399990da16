"""The training and validation rows at one fidelity, and the networks that can be planned on them."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import FidelitySettings
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.mapped import cache_of_rows
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.labels import combinations
from autoctr_cli.features.derivation import Derivation, member_encoder, needs_derivation
from autoctr_cli.features.derived_rows import DerivedRows, derived_rows, fit_derivation
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Features, Plan, make_plan
from autoctr_cli.nn.view import FeatureView
from autoctr_cli.store.arrays import LabelStore, Store

_MIN_VALID_ROWS = 200_000
FOLDS = 4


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
    feature_set: FeatureSet = field(default_factory=FeatureSet)
    fold: int | None = None  # of the training rows, which is then held out

    @property
    def encoder(self) -> Encoder:
        """That of the rows that `splits` gives."""
        return _encoder(self.store, self.feature_set)

    @property
    def is_derived(self) -> bool:
        """Whether `splits` passes the store's rows through a derivation."""
        return needs_derivation(self.store.encoder, self.feature_set)

    @property
    def derivation(self) -> Derivation:
        """With its counts of the training rows."""
        return _derived(self._raw_splits(), self.store, self.feature_set)[0].derivation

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
        raw = self._raw_splits()
        return _derived(raw, self.store, self.feature_set) if self.is_derived else raw

    def folds(self) -> tuple[tuple[Rows, Rows], ...]:
        """For each fold, the rows to train on and those to predict, as the store has them."""
        if isinstance(store := self.store, LabelStore):
            return _parts_of(store, replace(self, store=store.whole).folds())
        return _folds(replace(self, fold=None)._raw_splits()[0])

    def of_label(self, label: int | None) -> "TrainingData":
        """Return the data of a member that learns only the label at this position, or with None all.

        Each of its folds is a part of the same fold of the whole data.
        """
        return replace(self, store=self.store.of_label(label))

    def subsample(self, rows: int, seed: int) -> "TrainingData":
        return self if self.fold is not None else replace(self, fidelity=Fidelity(rows, seed=seed))

    def under(self, features: FeatureSet) -> "TrainingData":
        return replace(self, feature_set=features)

    def view(self, recipe: Recipe, drop: Collection[str] = ()) -> FeatureView:
        return FeatureView(self.encoder, recipe, self.fidelity.hash_size, drop)

    def features(self, recipe: Recipe) -> Features:
        return _features(self.store, self.feature_set, recipe, self.fidelity.hash_size)

    def plan(self, architecture: Architecture, recipe: Recipe) -> Plan:
        return make_plan(architecture, self.types, self.under(architecture.features).features(recipe), recipe)

    def final_cost(self, architecture: Architecture, recipe: Recipe) -> Cost:
        """The cost without hashing, which is the one that limits apply to. Counts are taken at their most."""
        whole = replace(self, fidelity=Fidelity())
        encoder = self.store.encoder
        features = architecture.features.graph_features(encoder)
        states = (feature.greatest_cost(encoder, whole.train_rows) for feature in features)
        return sum(states, whole.plan(architecture, recipe).cost)

    def _raw_splits(self) -> tuple[Rows, Rows]:
        train, valid = _subsample(self.store, self.fidelity.rows, self.valid_rows, self.fidelity.seed)
        return train if self.fold is None else self.folds()[self.fold][0], valid


@functools.lru_cache(maxsize=64)
def _encoder(store: Store, features: FeatureSet) -> Encoder:
    return (
        member_encoder(store.encoder, features)
        if needs_derivation(store.encoder, features)
        else store.encoder
    )


@functools.lru_cache(maxsize=256)
def _features(store: Store, features: FeatureSet, recipe: Recipe, hash_size: int | None) -> Features:
    return FeatureView(_encoder(store, features), recipe, hash_size).features


@cache_of_rows(maxsize=6)
def _subsample(store: Store, train_rows: int | None, valid_rows: int, seed: int) -> tuple[Rows, Rows]:
    return (
        store.rows("train").sample(train_rows, stream(seed, "training subsample")),
        store.rows("valid").sample(valid_rows, stream(seed, "validation subsample")),
    )


@cache_of_rows(maxsize=1)
def _derived(splits: tuple[Rows, Rows], store: Store, features: FeatureSet) -> tuple[DerivedRows, Rows]:
    train = fit_derivation(store.encoder, features, splits[0])
    return train, derived_rows(splits[1], train.derivation)


@cache_of_rows(maxsize=4)
def _parts_of(store: LabelStore, folds: tuple[tuple[Rows, Rows], ...]) -> tuple[tuple[Rows, Rows], ...]:
    return tuple((store.part_of(train), store.part_of(held)) for train, held in folds)


@cache_of_rows(maxsize=2)
def _folds(train: Rows) -> tuple[tuple[Rows, Rows], ...]:
    """With a time, each fold is a part of the later half, and is predicted from the rows before it."""
    positions = np.arange(len(train)) if train.subset is None else train.subset
    if (times := train.times) is None:
        folds = np.empty(len(train), int)
        folds[np.lexsort((stream(0, "held out").random(len(train)), combinations(train.labels)))] = (
            np.arange(len(train)) % FOLDS
        )
    else:
        folds = np.argsort(np.argsort(times, kind="stable")) * 2 * FOLDS // len(train) - FOLDS
    folds = train.same_within_row(folds)
    masks = ((folds != fold if times is None else folds < fold, folds == fold) for fold in range(FOLDS))
    return tuple(tuple(replace(train, subset=positions[mask]) for mask in pair) for pair in masks)  # type: ignore[misc]
