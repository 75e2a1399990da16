"""Describe the data that a trial trains on: which rows of a store, with which features."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import FidelitySettings
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.mapped import clearable_cache
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.labels import label_codes
from autoctr_cli.features.derivation import Derivation, member_encoder, needs_derivation
from autoctr_cli.features.derived_rows import DerivedRows, derived_rows, fit_derivation
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.recency import latest_rows
from autoctr_cli.features.turnover import Turnover, find_turnovers
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import InputSizes, Plan, make_plan
from autoctr_cli.nn.view import FeatureView
from autoctr_cli.store.arrays import LabelStore, Store

FOLDS = 4  # the number of folds in which the training rows can be cross-validated

# A training subsample is validated on an eighth as many rows, as in a split of 80% to 10%.
_TRAIN_ROWS_PER_VALID_ROW = 8
_MIN_VALID_ROWS = 200_000  # but on no fewer than this if there are so many, or noise would rank the trials

_Fold = tuple[Rows, Rows]  # the rows to train on, and the held-out rows to predict


@dataclass(frozen=True)
class Fidelity:
    """How a run makes its trials cheaper than a full training. The default is a full training.

    This is the `fidelity` config group with `auto` resolved, as the run's manifest stores it.

    >>> Fidelity(rows=100_000, hash_size=10_000).rungs  # a subsample and hashed ids, without halving
    ()
    """

    rows: int | None = None  # the size of the training subsample; None takes all the rows
    hash_size: int | None = None  # the most embedding rows of a field; further ids are hashed into them
    seed: int = 0  # picks the subsample, which all the trials of a run share
    warm: Recipe | None = None  # if set, trials start from embeddings that were pretrained with this recipe
    rungs: tuple[float, ...] = ()  # the shares of its training at which successive halving may stop a trial
    keep: float = FidelitySettings.keep  # the share of the trials at a rung that go on
    stretch: float = FidelitySettings.stretch  # how many times longer halving makes a trial that goes on


@dataclass(frozen=True)
class TrainingData:
    """A data set as one trial sees it: a store, at some fidelity, under one set of features.

    It holds no rows itself. They are sampled and derived when first asked for, and memoised in the process.
    So it is cheap to copy with changes, and cheap to send to a worker, which gets only the store's folder.

    Example::

        data = TrainingData(store, buildable_types({})).with_features(FeatureSet(ramps=16))
        train, valid = data.subsample(100_000, seed=0).splits()
        plan = data.plan(architecture, recipe)
    """

    store: Store
    types: Mapping[str, BlockType]  # the types of block that an architecture may use, by name
    fidelity: Fidelity = Fidelity()
    feature_set: FeatureSet = field(default_factory=FeatureSet)
    fold: int | None = None  # if set, only the rows that this one of the `folds` trains on are trained on
    takes_latest: bool = False  # whether a subsample has the latest training rows, and not random ones
    given_turnovers: tuple[Turnover, ...] | None = None  # for a store without later rows to measure them on

    @property
    def encoder(self) -> Encoder:
        """The encoder that describes the rows of `splits`, with the columns of the `feature_set`."""
        return _encoder(self.store, self.feature_set)

    @property
    def is_derived(self) -> bool:
        """Whether `splits` passes the store's rows through a `Derivation`, which picks and adds columns."""
        return needs_derivation(self.store.encoder, self.feature_set)

    @property
    def derivation(self) -> Derivation:
        """The derivation of the `feature_set`, fitted on the training rows of `splits`."""
        train, _ = _derived_splits(self.stored_splits(), self.store, self.feature_set)
        return train.derivation

    @property
    def train_rows(self) -> int:
        """The number of training rows at this fidelity, before any fold is held out."""
        rows = self.store.summary.splits["train"].rows
        return min(rows, self.fidelity.rows or rows)

    @property
    def valid_rows(self) -> int:
        """The number of validation rows at this fidelity."""
        rows = self.store.summary.splits["valid"].rows
        if not self.fidelity.rows:
            return rows
        return min(rows, max(self.fidelity.rows // _TRAIN_ROWS_PER_VALID_ROW, _MIN_VALID_ROWS))

    @property
    def held_out_rows(self) -> int:
        """The number of all the validation and test rows, which a finished model has to score."""
        return sum(self.store.summary.splits[split].rows for split in ("valid", "test"))

    @property
    def turnovers(self) -> tuple[Turnover, ...]:
        """The columns whose values turn over. They are those of the whole store, whatever the fidelity."""
        return _turnovers(self.store) if self.given_turnovers is None else self.given_turnovers

    def splits(self) -> tuple[Rows, Rows]:
        """Return the training rows and the validation rows, at this fidelity and with these features."""
        stored = self.stored_splits()
        return _derived_splits(stored, self.store, self.feature_set) if self.is_derived else stored

    def stored_splits(self) -> tuple[Rows, Rows]:
        """Return the rows of `splits` with the store's features, before any derivation."""
        train, valid = _subsample(
            self.store, self.fidelity.rows, self.valid_rows, self.fidelity.seed, self.takes_latest
        )
        if self.fold is not None:
            train, _ = self.folds()[self.fold]
        return train, valid

    def folds(self) -> tuple[_Fold, ...]:
        """Cut the training rows into FOLDS folds, and return each one's rows to train on and to predict.

        The rows have the store's features, and not those of the `feature_set`.
        """
        store = self.store
        if isinstance(store, LabelStore):
            return _folds_of_label(store, replace(self, store=store.whole).folds())
        train, _ = replace(self, fold=None).stored_splits()
        return _folds(train)

    def of_label(self, label: int | None) -> "TrainingData":
        """Return the data of a member that learns only the label at this position. None keeps them all.

        Each of its folds is a part of the same fold of the whole data.
        """
        return replace(self, store=self.store.of_label(label))

    def subsample(self, rows: int, seed: int, latest: bool = False) -> "TrainingData":
        """Return the data with a plain subsample of about `rows` training rows as its only fidelity.

        They are random rows, or the `latest` ones if those have both classes. The data of a fold is returned
        unchanged, since other rows would make other folds.
        """
        if self.fold is not None:
            return self
        if latest:
            train = latest_rows(self.store.rows("train"), rows)
            latest = all(narrowed.has_both_classes for narrowed in train.each_label(conditional=True))
        return replace(self, fidelity=Fidelity(rows, seed=seed), takes_latest=latest)

    def with_features(self, features: FeatureSet) -> "TrainingData":
        """Return the same rows with another set of features."""
        return replace(self, feature_set=features)

    def view(self, recipe: Recipe, drop: Collection[str] = ()) -> FeatureView:
        """Return the view through which a model of this recipe reads the rows, without the columns `drop`."""
        return FeatureView(self.encoder, recipe, self.fidelity.hash_size, drop)

    def features(self, recipe: Recipe) -> InputSizes:
        """Return the sizes of the inputs that a network of this recipe gets, as `make_plan` needs them."""
        return _features(self.store, self.feature_set, recipe, self.fidelity.hash_size)

    def plan(self, architecture: Architecture, recipe: Recipe) -> Plan:
        """Work out the shapes and the cost of a network. The architecture's own feature set is used."""
        return make_plan(
            architecture, self.types, self.with_features(architecture.features).features(recipe), recipe
        )

    def final_cost(self, architecture: Architecture, recipe: Recipe) -> Cost:
        """Return the serving cost of the network at full fidelity, which is what the `limits` apply to.

        The tables of its count features are not fitted yet, so they are taken at their greatest size.
        """
        whole = replace(self, fidelity=Fidelity())
        encoder = self.store.encoder
        features = architecture.features.graph_features(encoder)
        feature_costs = (feature.greatest_cost(encoder, whole.train_rows) for feature in features)
        return sum(feature_costs, whole.plan(architecture, recipe).cost)


# The functions below are memoised, so that the trials of one process share their results. A `Store` and a
# `Rows` are compared by identity, so a cached result is also what lets the next function's cache find it.


@functools.lru_cache(maxsize=64)
def _encoder(store: Store, features: FeatureSet) -> Encoder:
    if needs_derivation(store.encoder, features):
        return member_encoder(store.encoder, features)
    return store.encoder


@functools.lru_cache(maxsize=256)
def _features(store: Store, features: FeatureSet, recipe: Recipe, hash_size: int | None) -> InputSizes:
    return FeatureView(_encoder(store, features), recipe, hash_size).features


@functools.lru_cache(maxsize=8)
def _turnovers(store: Store) -> tuple[Turnover, ...]:
    return find_turnovers(store.encoder, store.rows("train"), store.rows("valid"))


@clearable_cache(maxsize=6)
def _subsample(
    store: Store, train_rows: int | None, valid_rows: int, seed: int, takes_latest: bool
) -> tuple[Rows, Rows]:
    train = store.rows("train")
    if takes_latest and train_rows:
        train = latest_rows(train, train_rows)
    else:
        train = train.sample(train_rows, stream(seed, "training subsample"))
    return train, store.rows("valid").sample(valid_rows, stream(seed, "validation subsample"))


@clearable_cache(maxsize=1)
def _derived_splits(
    splits: tuple[Rows, Rows], store: Store, features: FeatureSet
) -> tuple[DerivedRows, Rows]:
    """Fit the features on the training rows of `splits`, and return both splits with those features."""
    train, valid = splits
    derived_train = fit_derivation(store.encoder, features, train)
    return derived_train, derived_rows(valid, derived_train.derivation)


@clearable_cache(maxsize=4)
def _folds_of_label(store: LabelStore, folds: tuple[_Fold, ...]) -> tuple[_Fold, ...]:
    """Narrow the folds of multi-label data to the rows of one label's store."""
    return tuple((store.part_of(train), store.part_of(held_out)) for train, held_out in folds)


@clearable_cache(maxsize=2)
def _folds(train: Rows) -> tuple[_Fold, ...]:
    """Return each fold's rows to train on and to predict.

    Without times, this is stratified cross-validation. With times, the folds are successive periods of the
    later half of the rows, and each is predicted from all the rows before it.
    """
    times = train.times
    fold_of_row = _random_folds(train) if times is None else _folds_in_time(times)
    fold_of_row = train.same_within_unit(fold_of_row)
    folds = []
    for fold in range(FOLDS):
        is_trained_on = fold_of_row != fold if times is None else fold_of_row < fold
        trained_on = train.select(is_trained_on)
        held_out = train.select(fold_of_row == fold)
        folds.append((trained_on, held_out))
    return tuple(folds)


def _random_folds(train: Rows) -> np.ndarray:
    """Return each row's fold [rows]. The rows of each label combination are shuffled and dealt in turn."""
    shuffling = stream(0, "held out").random(len(train))
    by_labels = np.lexsort((shuffling, label_codes(train.labels)))
    folds = np.empty(len(train), int)
    folds[by_labels] = np.arange(len(train)) % FOLDS
    return folds


def _folds_in_time(times: np.ndarray) -> np.ndarray:
    """Return each row's fold [rows]. The earlier half gets negative numbers, and so is never held out."""
    ranks = np.argsort(np.argsort(times, kind="stable"))
    return ranks * 2 * FOLDS // len(times) - FOLDS
