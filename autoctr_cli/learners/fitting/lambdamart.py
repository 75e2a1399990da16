"""The learner of LambdaMART (Burges, 2010): boosted trees that are trained on the order within requests."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autoctr_cli.core.seeds import stream
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.recency import is_split_by_time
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
from autoctr_cli.learners.fitting.linear import BaseRateLearner
from autoctr_cli.learners.fitting.tree_inputs import TreeInputs, lightgbm_parameters, tree_data
from autoctr_cli.learners.fitting.trees import TreeLearner, growing_deadline, size_note, starting_options
from autoctr_cli.learners.trees import TreeMember
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

# On real logs, fewer bins save a third of the set-up, and unnormalised gradients rank as well or better.
_RANKING_PARAMETERS = {"objective": "lambdarank", "metric": "None", "max_bin": 63, "lambdarank_norm": False}
_MAX_GROUP_ROWS = 10_000  # LightGBM refuses a larger group
_MIN_ROWS = 20_000  # that are used however short the time is
_SAMPLE_FROM = 1.5  # times the rows that the time is expected to cover; with fewer, all the rows may yet fit
_MIN_STOPPING_ROWS = 30_000  # of the validation rows, on which it stops early; more training rows get more
_TRAIN_ROWS_PER_STOPPING_ROW = 4
_CELLS_PER_SECOND = 1_900_000  # that one thread takes through a usual fit
_CELLS_FOR_PAIRS = 25  # the gradients of a row's pairs cost about as much as so many more columns
_LEAST_ORDERED_SHARE = 0.25  # a row that is not trained on still costs about this share of one that is
_TREES_PER_CHECK = 5  # NDCG takes about as long to compute as a tree to grow
_MIN_PATIENCE = 30  # trees; NDCG is noisier than the logloss
_NOTABLE_GAIN = 0.001  # in NDCG; a noisy score keeps setting smaller records long after it has levelled off
_MAX_TREES = 1000


@dataclass(frozen=True)
class LambdaMartLearner(Learner):
    """LightGBM's `lambdarank`, which grows trees until the validation requests' NDCG@10 stops rising.

    It is only ever a baseline. Its scores order the rows of a request, and are no logits until they have been
    calibrated. The positions' terms are added to them while it learns, and are left out when it ranks.

    Attributes:
        features: The derived features that the trees read.
        options: As for `TreeLearner`. By default, those of the usual small trees.

    Example::

        fitted = LambdaMartLearner(FeatureSet(relative=16)).fit(data, hardware, seed=0, seconds=10)
    """

    features: FeatureSet = field(default_factory=FeatureSet)
    options: Mapping[str, Any] | None = None

    adapts_to_time = True
    learns_one_label = True

    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        hardware.activate()
        started = time.monotonic()
        stored_train, stored_valid = data.splits()
        ordered_share = max(len(_ordered_rows(stored_train)[0]) / len(stored_train), _LEAST_ORDERED_SHARE)
        data = tree_data(data, self.features)
        cells_per_second = _CELLS_PER_SECOND * hardware.threads
        rows_per_second = cells_per_second / (cells_per_row(data) + _CELLS_FOR_PAIRS) / ordered_share
        max_rows = max(rows_per_second * seconds, _MIN_ROWS / ordered_share)
        used = data
        if _SAMPLE_FROM * max_rows < data.train_rows:
            used = data.subsample(int(max_rows), seed, is_split_by_time(stored_train, stored_valid))

        train, valid = used.splits()
        stopping_rows = max(len(train) // _TRAIN_ROWS_PER_STOPPING_ROW, _MIN_STOPPING_ROWS)
        valid = valid.sample(stopping_rows, stream(seed, "stopping rows"))
        order, group_sizes = _ordered_rows(train)
        if not (len(order) and len(valid.ranking(np.zeros(len(valid))).requests)):
            constant = BaseRateLearner().fit(data.with_features(FeatureSet()), hardware, seed, seconds)
            return FittedMember(constant.member, "no trees, for lack of requests that have both classes")

        options = self.options or starting_options(data)[1]
        parameters = lightgbm_parameters(options, seed, hardware.threads) | _RANKING_PARAMETERS
        inputs = TreeInputs(used, options, parameters)
        offsets = None if train.offsets is None else train.offsets[order, 0]
        train_set = inputs.training_set(train, order, group=group_sizes, init_score=offsets)
        booster = lightgbm.Booster(parameters | inputs.constraints(train_set), train_set)
        booster.add_valid(inputs.validation_set(valid, train_set), "valid")
        kept, has_converged = _boost(booster, valid, growing_deadline(used, started, seconds))

        member = TreeMember(lightgbm.Booster(model_str=booster.model_to_string(kept)), inputs.columns)
        note = size_note(member, options) + ("" if has_converged else STILL_IMPROVING)
        note += rows_note(used.train_rows, data, used.takes_latest)
        is_complete = has_converged and used is data
        seconds_needed = None if is_complete else max(data.train_rows / rows_per_second, 2 * seconds)
        return FittedMember(
            with_features(member, used), note, seconds_needed, still_improving=not has_converged
        )

    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        """Return a rough estimate, which is that of pointwise trees."""
        return TreeLearner(features=self.features).seconds(data, cost_model, rows_seen)


def _ordered_rows(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the requests that have both classes, as their positions and LightGBM's group sizes.

    Other requests have no order to learn. The positions come request by request, and a request that is too
    large for one group is cut into several.
    """
    requests = rows.requests
    assert requests is not None
    has_weight = rows.given_weights > 0
    clicks = requests.sums(has_weight & (rows.clicks == 1))
    has_order = (clicks > 0) & (clicks < requests.sums(has_weight))
    order = requests.order[(has_weight & has_order[requests.numbers])[requests.order]]
    numbers = requests.numbers[order]
    places = np.arange(len(order)) - numbers.searchsorted(numbers)
    return order, np.diff(np.flatnonzero(places % _MAX_GROUP_ROWS == 0), append=len(order))


def _boost(booster: lightgbm.Booster, valid: Rows, deadline: float) -> tuple[int, bool]:
    """Add trees until they stop early, or until the deadline. Return how many to keep, and which it was."""

    # LightGBM's own NDCG breaks ties by the order of the rows, which rewards a log that lists clicks first.
    def ndcg(scores: np.ndarray, _: lightgbm.Dataset) -> tuple[str, float, bool]:
        return "ndcg", float(valid.ranking(scores).ndcg.mean()), True

    best_ndcg = -math.inf
    kept = 0
    notable_ndcg = -math.inf
    last_notable = 0  # the number of trees at the latest gain that was more than noise
    for grown in range(_TREES_PER_CHECK, _MAX_TREES + 1, _TREES_PER_CHECK):
        for _ in range(_TREES_PER_CHECK):
            booster.update()
        latest_ndcg = booster.eval_valid(ndcg)[0][2]
        if latest_ndcg > best_ndcg:
            best_ndcg = latest_ndcg
            kept = grown
        if latest_ndcg > notable_ndcg + _NOTABLE_GAIN:
            notable_ndcg = latest_ndcg
            last_notable = grown
        if grown - last_notable >= max(_MIN_PATIENCE, last_notable // 4):
            break
        if time.monotonic() > deadline:
            return kept, False
    return kept, True
