"""The baselines of one command: how each is fitted and scored, which are still to come, and their results."""

import math
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.core.extras import missing_extra
from autoctr_cli.evaluation.baselines import Baseline, Baselines, Scores
from autoctr_cli.evaluation.drift import Drift, find_drifts
from autoctr_cli.executors.workers import Workers
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.learners.base import LINEAR, TREES, FittedMember
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.fitting.catboost import CatBoostLearner, has_catboost
from autoctr_cli.learners.fitting.linear import BaseRateLearner, LinearLearner
from autoctr_cli.learners.fitting.trees import TunedTreeLearner
from autoctr_cli.model.calibration import calibrated_predictions, lasting_calibrations
from autoctr_cli.model.library import MemberLibrary
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.named import NAMED, SHARING_BASELINES
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search import schedule
from autoctr_cli.search.recipe_tuning import TunedNetworkLearner
from autoctr_cli.search.trial import Record

LIGHTGBM = "lightgbm"
_LOGISTIC = "logistic"
_CATBOOST = "catboost"
_BASE_RATE = "base_rate"
_STANDS_IN_FOR = {TREES: LIGHTGBM, LINEAR: _LOGISTIC}  # a search's best member of a kind, for a baseline
_LEAST_RAISE = 1.5  # a baseline that was cut short asks for at least so many times the budget


@dataclass(frozen=True)
class Predictions:
    """What a worker returns of a fitted baseline."""

    valid: np.ndarray  # calibrated logits, float32 [rows, labels]
    test: np.ndarray  # the same for the test rows
    macs: int
    notes: list[str]  # for each label
    seconds_needed: list[float | None]  # for each label, if lack of time cut it short


@dataclass(frozen=True)
class BaselineFitter:
    """Fits a baseline and predicts the held-out rows with it. It can be sent to a worker."""

    data: TrainingData
    drifts: list[Drift | None]  # of each label's click rate, which calibration allows for
    hardware: Hardware

    def fit(self, learner: Learner, seed: int, seconds: float, until: float) -> Predictions:
        """Fit within `seconds`, and by `until` on `time.time()`, which counts the worker's start-up too.

        A learner of one label is fitted for each label in turn, with an equal share of the time.
        """
        seconds = min(seconds, schedule.BEFORE_DEADLINE * (until - time.time()))
        seconds = max(seconds, schedule.MIN_BASELINE_SECONDS)
        labels = self.data.store.encoder.member_labels if learner.learns_one_label else [None]
        members = []
        for label in labels:
            fitted = learner.fit(self.data.of_label(label), self.hardware, seed, seconds / len(labels))
            needed = fitted.seconds_needed
            members.append(replace(fitted, seconds_needed=needed and len(labels) * needed))
        return self.predict(members)

    def predict(self, members: list[FittedMember]) -> Predictions:
        """Calibrate a baseline as a searched model is, and only then read the test rows.

        `members` has either one member for all the labels, or one for each.
        """
        store = self.data.store
        chains = store.encoder.chains

        def logits_of(rows: Rows) -> np.ndarray:
            return np.hstack([fitted.predict(rows, self.hardware) for fitted in members])

        valid = store.rows("valid")
        if len(members) > 1:
            valid_logits = logits_of(valid)
        else:
            valid_logits = members[0].validation_logits(valid, self.hardware)
        calibrations = lasting_calibrations(valid, valid.relevance(valid_logits), self.drifts)
        test = store.rows("test")
        by_label = members if len(members) == len(chains) else members * len(chains)
        return Predictions(
            valid=calibrated_predictions(calibrations, valid, valid_logits),
            test=calibrated_predictions(calibrations, test, logits_of(test)),
            macs=sum(fitted.member.cost.macs for fitted in members),
            notes=[fitted.note for fitted in by_label],
            seconds_needed=[fitted.seconds_needed for fitted in by_label],
        )


class BaselineSuite:
    """The named baselines of a command. The base rate is scored at once, and proposers train the others.

    Attributes:
        names: The names of the baselines to train.
        workers: What they run on.
        seconds: The time of the whole command, by which one that is cut short says what it would need.
        labels: The number of labels.
        fitter: Fits them.
        pending: The learners of those that have not been started, by name.
        results: The scores so far, and why each of the others has none.

    Example::

        suite = BaselineSuite(["logistic"], data, recipes, workers, seconds=60)
        state = RunState(early_baselines_schedule(60), seed=0)
        run_list(workers.executor, state, OtherBaselines(suite, "baselines"))
        scores = suite.results.trained["logistic"].scores
    """

    def __init__(
        self, names: Sequence[str], data: TrainingData, recipes: RecipeSpace, workers: Workers, seconds: float
    ) -> None:
        self.names = [name for name in dict.fromkeys(names) if name != _BASE_RATE]
        self.workers = workers
        self.seconds = seconds
        self.labels = len(data.store.encoder.chains)
        self.pending = {name: _learner(name, recipes, workers) for name in self.names}
        self.fitter = BaselineFitter(data, find_drifts(*data.splits()), workers.hardware)
        self.results = Baselines({}, dict.fromkeys(self.names, "ran out of time"))
        self._left_to_search: dict[str, Learner] = {}
        self.record(_BASE_RATE, self.fitter.fit(BaseRateLearner(), 0, 0.0, math.inf), 1.0)

    def weight(self, name: str) -> float:
        """Return a baseline's share of the time that all the pending ones have."""
        weights = {
            other: schedule.BASELINE_WEIGHTS.get(other, schedule.NETWORK_BASELINE_WEIGHT)
            for other in self.pending
        }
        return weights[name] / sum(weights.values()) if name in weights else 0.0

    def leave_out_costly(self, worker_seconds: float) -> None:
        """Leave out those that could not finish in their share of the time, as they would be straw men.

        The costliest goes first, and the others share its time. LightGBM and logistic regression always stay.
        """
        needs = {
            name: self._seconds_needed(learner)
            for name, learner in self.pending.items()
            if name not in _STANDS_IN_FOR.values()
        }
        for name in sorted(needs, key=needs.__getitem__, reverse=True):
            if needs[name] > self.weight(name) * worker_seconds:
                del self.pending[name]
                self.results.left_out[name] = "too costly for this budget"

    def leave_to_search(self, kinds: Collection[str]) -> None:
        """Set aside the baselines for which a search trains members of these kinds, until `adopt`."""
        for kind, name in _STANDS_IN_FOR.items():
            if kind in kinds and name in self.pending:
                self._left_to_search[name] = self.pending.pop(name)

    def adopt(self, library: MemberLibrary, records: Iterable[Record]) -> None:
        """Score a search's best trees and linear model as the baselines that were left to it.

        A baseline for which the library lacks a member is pending again.
        """
        data = library.validation.data
        trials = Counter((record.trial.kind, record.trial.label) for record in records)
        for kind, name in _STANDS_IN_FOR.items():
            leaders = library.leaders(kind)
            if name not in self._left_to_search or len(leaders) < self.labels:
                continue
            members = []
            for entry in map(library.load, leaders):
                count = trials[kind, entry.stored.label]
                note = f"{entry.report.note}, the best of {count} trials" if count > 1 else entry.report.note
                member = entry.stored.load(data.store.encoder, data.types)
                members.append(FittedMember(member, note, entry.report.seconds_needed))
            predictions = replace(self.fitter, data=data, hardware=Hardware()).predict(members)
            self.record(name, predictions, schedule.ADOPTED_SHARE)
            del self._left_to_search[name]
        self.pending |= self._left_to_search

    def record(self, name: str, predictions: Predictions, budget_share: float) -> Scores:
        """Score a baseline that had `budget_share` of the command's time, and add it to the results.

        The driver does this, because only it has the users that the GAUC needs.
        """
        store = self.fitter.data.store
        valid = store.rows("valid").by_label(predictions.valid)
        test = store.rows("test").by_label(predictions.test)
        macs = None if name == _CATBOOST else predictions.macs
        by_label = []
        for label, needed in enumerate(predictions.seconds_needed):
            valid_scores, test_scores = (rows.score(logits) for rows, logits in (valid[label], test[label]))
            minutes = None
            if needed is not None:
                minutes = math.ceil(max(needed / budget_share, _LEAST_RAISE * self.seconds) / 60)
            by_label.append(
                Scores(valid_scores, test_scores, macs, predictions.notes[label], needed is not None, minutes)
            )
        scores = replace(by_label[0], labels=dict(zip(store.summary.labels, by_label, strict=False)))
        self.results.trained[name] = Baseline(scores, predictions.test)
        self.results.left_out.pop(name, None)
        return scores

    def _seconds_needed(self, learner: Learner) -> float:
        fits = self.labels if learner.learns_one_label else 1
        return fits * learner.seconds(self.fitter.data, self.workers.cost_model)


def default_baselines(names: Sequence[str], data: TrainingData) -> tuple[str, ...]:
    """Return the `names`, plus the multi-task networks for multi-label data, and CatBoost if installed."""
    names = list(names)
    if data.store.encoder.is_multi_label:
        names += SHARING_BASELINES
    if has_catboost():
        names.append(_CATBOOST)
    return tuple(dict.fromkeys(names))


def _learner(name: str, recipes: RecipeSpace, workers: Workers) -> Learner:
    """Return the learner of the baseline with this name, or raise a `UserError`."""
    if name in NAMED:
        return TunedNetworkLearner(NAMED[name], recipes, workers.cost_model)
    learners = {
        LIGHTGBM: TunedTreeLearner(),
        _CATBOOST: CatBoostLearner(workers.hardware.threads),
        _LOGISTIC: LinearLearner(),
    }
    if name not in learners:
        raise UserError(f"models: {name!r} is not a baseline. {suggest(name, [*learners, *NAMED])}")
    if name == _CATBOOST and not has_catboost():
        raise missing_extra("catboost", purpose="models: catboost", extra="catboost")
    return learners[name]
