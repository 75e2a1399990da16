"""The learners of LightGBM's boosted trees, on native categoricals and on the click rates of ids."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import joblib
import numpy as np

from autoctr_cli.core.metrics import intercept_shift
from autoctr_cli.core.requests import ALONE
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import FittedMember
from autoctr_cli.learners.boosting import lightgbm
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.fitting.base import (
    STILL_IMPROVING,
    Learner,
    cells_per_row,
    rows_note,
    with_features,
)
from autoctr_cli.learners.fitting.linear import base_logit
from autoctr_cli.learners.fitting.tree_inputs import (
    FOLLOWS_TIME,
    TREE_COUNT,
    TreeInputs,
    lightgbm_parameters,
    should_follow_time,
    tree_data,
)
from autoctr_cli.learners.trees import TreeMember
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

Options = dict[str, Any]  # a value for each name in `GRID`

# The values that tuning may give each option. All but the last three are LightGBM's own parameters.
GRID: dict[str, tuple[Any, ...]] = {
    "num_leaves": (3, 7, 15, 31, 63, 127, 255, 511),
    "learning_rate": (0.02, 0.05, 0.1, 0.2),
    "min_data_in_leaf": (2, 5, 20, 50, 200),
    "feature_fraction": (0.2, 0.35, 0.5, 0.8, 1.0),
    "lambda_l2": (0, 1, 10, 100),
    "cat_smooth": (1, 3, 10, 30, 100),
    "cat_l2": (1, 10, 100),
    "min_data_per_group": (5, 20, 100),
    "max_cat_threshold": (4, 16, 32, 128),
    "rare_below": (2, 10, 50, 200),  # values that were seen less often share one id
    "many_valued": ("rates", "both", "ids"),  # what the trees get of a field that has many values
    "time_ordered": (False, True),  # whether rates follow the time, if there is one, or are out-of-fold
}
_STARTING_VALUES = (  # in the order of `GRID`
    (255, 0.1, 5, 0.8, 1, 1, 1, 5, 32, 2, "ids", False),  # large trees, for strong interactions between ids
    (31, 0.1, 50, 0.5, 10, 30, 10, 100, 32, 2, "rates", True),
    (31, 0.1, 50, 0.35, 10, 30, 10, 100, 32, 10, "both", False),
    (7, 0.05, 50, 0.35, 10, 30, 10, 100, 16, 2, "rates", False),  # small trees, for weak signal
)
STARTS = tuple(dict(zip(GRID, values, strict=True)) for values in _STARTING_VALUES)
# For items that turn over fast: LightGBM's own defaults. Larger trees fit the validation period better, but
# do not last beyond it.
_DEFAULT_VALUES = (31, 0.1, 20, 1.0, 0, 10, 10, 100, 32, 2, "ids", False)
TURNOVER_START = dict(zip(GRID, _DEFAULT_VALUES, strict=True)) | {FOLLOWS_TIME: True}

_REQUIRED_FITS = 2  # the baseline counts as cut short unless both the ids and their rates have had a fit
_MAX_FITS = 30
_MAX_TREES = 3000
_CHANGED_OPTIONS = 3  # between a set of options and its neighbour
_LONE_SHARE = 0.25  # of the training requests, whose rows the trees see without their relative features
# Trees have levelled off if their latest quarter gained at most this share of all. Three more such gains
# would still be within the tenth that a verdict allows any baseline which was cut short.
_LEVELLED_OFF_SHARE = 0.03
_FEWEST_TO_EXTRAPOLATE = 20  # trees
_HOPE = 15  # a fit is given up if it would still trail the best after so many times its latest gain

_CELLS_PER_SECOND = 300_000  # that one thread takes through the required fits
_SAMPLE_FROM = 5  # times the rows that the time is expected to cover; with fewer, all the rows may yet fit
_MIN_ROWS = 50_000  # that are used however short the time is
_GROWING_SHARE = 0.95  # of the time; the rest is for building the member
_SCORING_COST = 0.3  # of walking the trees for a held-out row, against growing them on a training row

# The time of one fit on a reference core.
_SET_UP_SECONDS_PER_CELL = 1.5e-7
_TREE_SECONDS_PER_ROW = 8e-8
_TREE_SECONDS_PER_CELL = 2.5e-9
_USUAL_TREES = 150


@dataclass(frozen=True)
class TreeLearner(Learner):
    """Boosted trees under one set of options, which grow until the validation logloss stops falling.

    Attributes:
        options: A value for each name in `GRID`, and optionally for `TREE_COUNT` and `FOLLOWS_TIME`.
        features: The derived features that the trees read.
        label: The position of their label in multi-label data, or None if the data has one label.

    Example::

        fitted = TreeLearner(STARTS[0]).fit(data, hardware, seed=0, seconds=30)
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    features: FeatureSet = field(default_factory=FeatureSet)
    label: int | None = None

    adapts_to_time = True
    learns_one_label = True

    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        hardware.activate()
        data = tree_data(data.of_label(self.label), self.features)
        plan = _plan_time(data, hardware, seed, seconds)
        trees = _grow(plan.data, self.options, seed, hardware.threads, math.inf, plan.deadline)
        note = size_note(trees.member, self.options)
        if trees.is_still_improving:
            note += STILL_IMPROVING
        has_all_rows = plan.data is data
        return FittedMember(
            with_features(trees.member, trees.data, self.options),
            note + rows_note(plan.data.train_rows, data, trees.data.takes_latest),
            seconds_needed=None if trees.has_converged and has_all_rows else plan.seconds_needed,
            valid_logits=trees.logits if has_all_rows else None,
            rows_seen=trees.grown * plan.data.train_rows,
            still_improving=trees.is_still_improving,
        )

    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        """Return a rough estimate, which is the same on every machine."""
        data = data.of_label(self.label).with_features(self.features)
        cells = cells_per_row(data)
        rows_seen = rows_seen or _USUAL_TREES * data.train_rows
        set_up = data.train_rows * cells * _SET_UP_SECONDS_PER_CELL
        return set_up + rows_seen * (_TREE_SECONDS_PER_ROW + cells * _TREE_SECONDS_PER_CELL)


@dataclass(frozen=True)
class TunedTreeLearner(Learner):
    """The LightGBM baseline: the best of the `starting_options` and of a local search around them.

    Attributes:
        tuning_seconds: The time within which further fits may start. The first two may take all the time.
        workers: The number of workers whose threads it may use, because it runs alone.
        features: The derived features that the trees read.
    """

    tuning_seconds: float = math.inf
    workers: int = 1
    features: FeatureSet = field(default_factory=FeatureSet)

    adapts_to_time = True
    learns_one_label = True

    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        threads = max(min(self.workers * hardware.threads, joblib.cpu_count()), hardware.threads)
        hardware = replace(hardware, threads=threads)
        hardware.activate()
        tuning_deadline = time.monotonic() + self.tuning_seconds
        data = tree_data(data, self.features)
        plan = _plan_time(data, hardware, seed, seconds)
        best: _Trees | None = None
        best_options: Options = {}
        converged_fits = 0
        candidates = _local_search(starting_options(data), best_options, stream(seed, "lightgbm"))
        for fits, options in enumerate(candidates, 1):
            to_beat = best.loss if best else math.inf
            trees = _grow(
                plan.data, options, derive_seed(seed, "lightgbm", fits), threads, to_beat, plan.deadline
            )
            if best is None or trees.centred_loss < best.centred_loss:
                best = trees
                best_options.update(options)
            converged_fits += trees.has_converged
            deadline = plan.deadline if fits < _REQUIRED_FITS else min(tuning_deadline, plan.deadline)
            if fits == _MAX_FITS or time.monotonic() > deadline:
                break
        assert best is not None
        is_cut_short = not best.has_converged or converged_fits < _REQUIRED_FITS
        note = f"{size_note(best.member, best_options)}, the best of {fits} {'fit' if fits == 1 else 'fits'}"
        if is_cut_short:
            note += STILL_IMPROVING
        note += rows_note(plan.data.train_rows, data, best.data.takes_latest)
        seconds_needed = plan.seconds_needed if is_cut_short or plan.data is not data else None
        member = with_features(best.member, best.data)
        return FittedMember(member, note, seconds_needed, still_improving=is_cut_short)

    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        """Return a rough estimate for the fits that it cannot do without."""
        return (
            _REQUIRED_FITS
            * TreeLearner(features=self.features).seconds(data, cost_model, rows_seen)
            / self.workers
        )


def starting_options(data: TrainingData) -> list[Options]:
    """Return the `STARTS`, led by trees that follow the time where those are called for."""
    if not should_follow_time(data):
        return list(STARTS)
    return [TURNOVER_START, *STARTS[1:], STARTS[0]]


def growing_deadline(data: TrainingData, started: float, seconds: float) -> float:
    """Return when to stop growing trees on `data`, so that the held-out rows are scored within `seconds`."""
    scoring = _SCORING_COST * data.held_out_rows / data.train_rows
    return started + _GROWING_SHARE * seconds / (1 + scoring)


def size_note(member: TreeMember, options: Mapping[str, Any]) -> str:
    """Return the words that say how many trees a member has, and how large they may be."""
    count = member.booster.num_trees()
    return f"{count} {'tree' if count == 1 else 'trees'} of {options['num_leaves']} leaves"


def neighbour(options: Mapping[str, Any], rng: np.random.Generator) -> Options:
    """Return the options with three of them moved by one step along their `GRID`."""
    moved = dict(options)
    for name in rng.choice(list(GRID), _CHANGED_OPTIONS, replace=False).tolist():
        values = GRID[name]
        position = values.index(options[name])
        steps = [step for step in (position - 1, position + 1) if 0 <= step < len(values)]
        moved[name] = values[rng.choice(steps)]
    return moved


class _TimePlan(NamedTuple):
    """How a fit makes do with its seconds."""

    data: TrainingData  # all of it, or the subsample that the time allows
    deadline: float  # on `time.monotonic()`, at which to stop growing trees
    seconds_needed: float  # to ask for, if the fit turns out to be cut short


class _Trees(NamedTuple):
    """The trees that one set of options gave."""

    member: TreeMember
    data: TrainingData  # that it was fitted on
    logits: np.ndarray  # [validation rows, 1]
    loss: float  # on the validation rows
    centred_loss: float  # with the best intercept, so that no fit wins by matching a transient drift
    has_converged: bool  # whether it ended by itself, and not by the clock
    is_still_improving: bool  # whether the clock stopped it while it had much left to gain
    grown: int  # the number of trees, including those after the best


def _plan_time(data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> _TimePlan:
    rows_per_second = _CELLS_PER_SECOND * hardware.threads / cells_per_row(data)
    used = data
    if data.train_rows > max(_MIN_ROWS, _SAMPLE_FROM * rows_per_second * seconds):
        used = data.subsample(max(_MIN_ROWS, int(rows_per_second * seconds)), seed)
    deadline = growing_deadline(used, time.monotonic(), seconds)
    return _TimePlan(used, deadline, max(data.train_rows / rows_per_second, 2 * seconds))


def _local_search(starts: Sequence[Options], best: Options, rng: np.random.Generator) -> Iterator[Options]:
    """Yield the starting points, and then neighbours of `best`, which the caller keeps up to date."""
    yield from starts
    while True:
        yield neighbour(best, rng)


def _grow(
    data: TrainingData, options: Mapping[str, Any], seed: int, threads: int, to_beat: float, deadline: float
) -> _Trees:
    """Fit trees under `options`. They are given up once they have no hope of a logloss below `to_beat`."""
    if options.get(FOLLOWS_TIME) and data.fidelity.rows:
        data = data.subsample(data.fidelity.rows, data.fidelity.seed, latest=True)
    train, valid = data.splits()
    parameters = lightgbm_parameters(options, seed, threads) | {"objective": "binary"}
    inputs = TreeInputs(data, options, parameters)
    # Given the positions' terms to start from, LightGBM fits no intercept of its own.
    intercept = base_logit(train)
    train_set = inputs.training_set(_partly_alone(train, seed), init_score=_first_logits(train, intercept))
    booster = lightgbm.Booster(parameters | inputs.constraints(train_set), train_set)
    valid_set = inputs.validation_set(valid, train_set, init_score=_first_logits(valid, intercept))
    booster.add_valid(valid_set, "valid")
    best_losses, kept, has_converged = _boost(booster, options, to_beat, deadline)
    booster = lightgbm.Booster(model_str=booster.model_to_string(kept))
    if train.offsets is not None:
        booster = _with_intercept(booster, intercept)
    member = TreeMember(booster, inputs.columns)
    logits = FittedMember(member).predict(valid, Hardware(threads=threads))
    centred_loss = valid.logloss(logits + intercept_shift(valid.clicks, logits[:, 0], valid.weights))
    is_still_improving = not has_converged and _has_much_to_gain(best_losses)
    grown = len(best_losses) - 1
    return _Trees(
        member, data, logits, best_losses[-1], centred_loss, has_converged, is_still_improving, grown
    )


def _has_much_to_gain(best_losses: Sequence[float]) -> bool:
    """Tell from the result of `_boost` whether the latest quarter of the trees gained a notable share."""
    grown = len(best_losses) - 1
    if grown < _FEWEST_TO_EXTRAPOLATE:
        return True
    latest_gain = best_losses[grown - grown // 4] - best_losses[-1]
    return latest_gain > _LEVELLED_OFF_SHARE * (best_losses[1] - best_losses[-1])


def _first_logits(rows: Rows, intercept: float) -> np.ndarray | None:
    """Return the logits [rows] that boosting starts from, or None in a log without positions."""
    return None if rows.position_table is None else rows.as_shown(np.full((len(rows), 1), intercept))[:, 0]


def _with_intercept(booster: lightgbm.Booster, intercept: float) -> lightgbm.Booster:
    """Add the intercept to each leaf of the first tree, which is where LightGBM keeps its own."""
    for leaf in range(booster.dump_model(num_iteration=1)["tree_info"][0]["num_leaves"]):
        booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + intercept)
    return booster


def _partly_alone(train: Rows, seed: int) -> Rows:
    """Return the rows with some requests broken up, from which trees learn to score a row by itself."""
    if train.requests is None:
        return train
    is_broken_up = stream(seed, "lone rows").random(len(train.requests)) < _LONE_SHARE
    requests = np.array(train.features.requests)
    requests[train.in_split(np.flatnonzero(is_broken_up[train.requests.numbers]))] = ALONE
    return replace(train, features=train.features._replace(requests=requests))


def _boost(
    booster: lightgbm.Booster, options: Mapping[str, Any], to_beat: float, deadline: float
) -> tuple[list[float], int, bool]:
    """Add trees until they stop early, or until the deadline. There is always at least one.

    Returns:
        The lowest validation logloss up to each number of trees from zero on, how many trees to keep, and
        whether they ended by themselves.
    """
    fixed_count = options.get(TREE_COUNT)
    best_losses = [math.inf]
    kept = 0
    has_converged = False
    while not has_converged and (not kept or time.monotonic() < deadline):
        booster.update()
        grown = len(best_losses)
        loss = float(booster.eval_valid()[0][2])
        if fixed_count or loss < best_losses[-1]:
            kept = grown
        best_losses.append(min(loss, best_losses[-1]))
        if fixed_count:
            has_converged = grown >= fixed_count
            continue
        patience = max(round(1 / options["learning_rate"]), kept // 4)
        gain = best_losses[max(grown - patience, 0)] - best_losses[-1]
        has_converged = not gain or best_losses[-1] - _HOPE * gain > to_beat or grown >= _MAX_TREES
    return best_losses, kept, has_converged
