"""The baselines of one command: which are still to come, and the scores of those that are done."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.core.extras import missing_extra
from autoctr_cli.evaluation.baselines import Baseline, Baselines, Scores
from autoctr_cli.evaluation.drift import find_drifts
from autoctr_cli.executors.workers import Workers
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import LINEAR, TREES, FittedMember
from autoctr_cli.learners.derived import OPTIONS, stored_features
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.fitting.catboost import CatBoostLearner, has_catboost
from autoctr_cli.learners.fitting.lambdamart import LambdaMartLearner
from autoctr_cli.learners.fitting.linear import BaseRateLearner, LinearLearner
from autoctr_cli.learners.fitting.trees import TunedTreeLearner
from autoctr_cli.model.library import MemberLibrary
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.named import NAMED, SHARING_BASELINES
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search import schedule
from autoctr_cli.search.baseline_fitter import BaselineFitter, Predictions
from autoctr_cli.search.recipe_tuning import TunedNetworkLearner
from autoctr_cli.search.simple_rankers import live_rate, logged_order
from autoctr_cli.search.trial import Record
from autoctr_cli.store.variants import Variants

LIGHTGBM = "lightgbm"
_LOGISTIC = "logistic"
_CATBOOST = "catboost"
_BASE_RATE = "base_rate"
_LIVE_RATE = "live_rate"
_LOGGED_ORDER = "logged_order"
_LAMBDAMART = "lambdamart"
_RANKERS = (_LIVE_RATE, _LOGGED_ORDER, _LAMBDAMART)  # which only order the rows of a request
_UNTRAINED = (_BASE_RATE, _LIVE_RATE, _LOGGED_ORDER)  # which the driver scores at once
_STANDS_IN_FOR = {TREES: LIGHTGBM, LINEAR: _LOGISTIC}  # a search's best member of a kind, for a baseline
_LEAST_RAISE = 1.5  # a baseline that was cut short asks for at least so many times the budget


class BaselineSuite:
    """The named baselines of a command. Proposers train them, but for those that need no training.

    Attributes:
        names: The names of the baselines to train.
        workers: What they run on.
        seconds: The time of the whole command, by which one that is cut short says what it would need.
        labels: The number of labels.
        tree_features: The features of the trees that do not come from a search.
        fitter: Fits them.
        pending: The learners of those that have not been started, by name.
        results: The scores so far, and why each of the others has none.

    Example::

        suite = BaselineSuite(["logistic"], data, recipes, workers, 60, FeatureSet())
        state = RunState(early_baselines_schedule(60), seed=0)
        run_list(workers.executor, state, OtherBaselines(suite, "baselines"))
        scores = suite.results.trained["logistic"].scores
    """

    def __init__(
        self,
        names: Sequence[str],
        data: TrainingData,
        recipes: RecipeSpace,
        workers: Workers,
        seconds: float,
        tree_features: FeatureSet,
    ) -> None:
        self.names = [name for name in dict.fromkeys(names) if name != _BASE_RATE]
        self.workers = workers
        self.seconds = seconds
        self.labels = len(data.store.encoder.chains)
        self.tree_features = tree_features
        _check_rankers(self.names, data)
        self.pending = {
            name: _learner(name, recipes, workers, tree_features)
            for name in self.names
            if name not in _UNTRAINED
        }
        self.fitter = BaselineFitter(data, find_drifts(*data.splits()), workers.hardware)
        self.results = Baselines({}, dict.fromkeys(self.names, "ran out of time"))
        self._left_to_search: dict[str, Learner] = {}
        self._lambdamart_fitter = replace(self.fitter, ranks_only=True)
        self.record(_BASE_RATE, self.fitter.fit(BaseRateLearner(), 0, 0.0, math.inf), 1.0)

    @property
    def seconds_after_search(self) -> float:
        """The time to keep back for LambdaMART, if that waits for the columns of a search's best trees."""
        learner = self._left_to_search.get(_LAMBDAMART)
        return min(self.required_seconds(_LAMBDAMART), self._seconds_needed(learner)) if learner else 0.0

    def required_seconds(self, name: str) -> float:
        """Return the time that a baseline gets however late it is, or 0 if it may be left out."""
        return schedule.required_baseline_seconds(name, self.seconds)

    def fitter_of(self, name: str) -> BaselineFitter:
        """Return what fits the pending baseline with this name."""
        return self._lambdamart_fitter if name == _LAMBDAMART else self.fitter

    def score_simple_rankers(self, variants: Variants) -> None:
        """Score the logged order and the live click rate, if they are among the names."""
        store = self.fitter.data.store
        if _LOGGED_ORDER in self.names:
            self.record(_LOGGED_ORDER, logged_order(store), 1.0)
        if _LIVE_RATE not in self.names:
            return
        if not variants.spec.item:
            self.results.left_out[_LIVE_RATE] = "it needs dataset.item"
            return
        try:
            self.record(_LIVE_RATE, live_rate(variants, store), 1.0)
        except UserError as error:  # a memory needs every row's time, which a model without one does not
            self.results.left_out[_LIVE_RATE] = f"failed: {error}"

    def weight(self, name: str) -> float:
        """Return a baseline's share of the time that all the pending ones have."""
        weights = {
            other: schedule.BASELINE_WEIGHTS.get(other, schedule.NETWORK_BASELINE_WEIGHT)
            for other in self.pending
        }
        return weights[name] / sum(weights.values()) if name in weights else 0.0

    def leave_out_costly(self, worker_seconds: float) -> None:
        """Leave out those that could not finish in their share of the time, as they would be straw men.

        The costliest goes first, and the others share its time. LightGBM, LambdaMART and logistic regression
        always stay.
        """
        needs = {
            name: self._seconds_needed(learner)
            for name, learner in self.pending.items()
            if name not in (LIGHTGBM, _LAMBDAMART, _LOGISTIC)
        }
        for name in sorted(needs, key=needs.__getitem__, reverse=True):
            if needs[name] > self.weight(name) * worker_seconds:
                del self.pending[name]
                self.results.left_out[name] = "too costly for this budget"

    def leave_to_search(self, kinds: Collection[str]) -> None:
        """Set aside the baselines for which a search trains members of these kinds, until `adopt`."""
        for kind, name in [*_STANDS_IN_FOR.items(), (TREES, _LAMBDAMART)]:
            if kind in kinds and name in self.pending:
                self._left_to_search[name] = self.pending.pop(name)

    def adopt(self, library: MemberLibrary, records: Iterable[Record]) -> None:
        """Score a search's best trees and linear model as the baselines that were left to it.

        A baseline for which the library lacks a member is pending again. So is LambdaMART, which takes the
        features and the options of the main label's best trees.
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
                report = entry.report
                note = f"{report.note}, the best of {count} trials" if count > 1 else report.note
                member = entry.stored.load(data.store.encoder, data.types)
                members.append(
                    FittedMember(member, note, report.seconds_needed, still_improving=report.still_improving)
                )
            predictions = replace(self.fitter, data=data, hardware=Hardware()).predict(members)
            self.record(name, predictions, schedule.ADOPTED_SHARE)
            del self._left_to_search[name]
        if _LAMBDAMART in self._left_to_search and (leaders := library.leaders(TREES)):
            trees = library.entries[leaders[0]].stored
            self._left_to_search[_LAMBDAMART] = LambdaMartLearner(
                stored_features(trees), trees.settings[OPTIONS]
            )
            self._lambdamart_fitter = replace(self._lambdamart_fitter, data=data)
        self.pending |= self._left_to_search

    def record(self, name: str, predictions: Predictions, budget_share: float) -> Scores:
        """Score a baseline that had `budget_share` of the command's time, and add it to the results.

        The driver does this, because only it has the users that the GAUC needs.
        """
        store = self.fitter.data.store
        valid = store.rows("valid").scores(predictions.logits["valid"], predictions.relevance["valid"])
        test = store.rows("test").scores(predictions.logits["test"], predictions.relevance["test"])
        macs = None if name == _CATBOOST else predictions.macs
        by_label = []
        for label, account in enumerate(predictions.accounts):
            needed = account.seconds_needed
            minutes = None
            if needed is not None:
                minutes = math.ceil(max(needed / budget_share, _LEAST_RAISE * self.seconds) / 60)
            by_label.append(
                Scores(
                    valid[label],
                    test[label],
                    macs,
                    account.note,
                    cut_short=needed is not None,
                    minutes_needed=minutes,
                    still_improving=account.still_improving,
                    ranks_only=name in _RANKERS,
                    is_reference=name == _LOGGED_ORDER,
                )
            )
        scores = replace(by_label[0], labels=dict(zip(store.summary.labels, by_label, strict=False)))
        relevance = predictions.relevance["test"] if store.encoder.position else None
        self.results.trained[name] = Baseline(scores, predictions.logits["test"], relevance)
        self.results.left_out.pop(name, None)
        return scores

    def _seconds_needed(self, learner: Learner) -> float:
        fits = self.labels if learner.learns_one_label else 1
        return fits * learner.seconds(self.fitter.data, self.workers.cost_model)


def default_baselines(names: Sequence[str], data: TrainingData) -> tuple[str, ...]:
    """Return the `names`, plus those that suit a log of requests or several labels, and CatBoost."""
    names = list(names)
    if data.store.encoder.request:
        names = [*_RANKERS, *names]
    if data.store.encoder.is_multi_label:
        names += SHARING_BASELINES
    if has_catboost():
        names.append(_CATBOOST)
    return tuple(dict.fromkeys(names))


def _check_rankers(names: Sequence[str], data: TrainingData) -> None:
    for name in names:
        if name in _RANKERS and not data.store.encoder.request:
            raise UserError(
                f"models: {name} orders the rows of a request. Name that column in dataset.request."
            )


def _learner(name: str, recipes: RecipeSpace, workers: Workers, tree_features: FeatureSet) -> Learner:
    """Return the learner of the baseline with this name, or raise a `UserError`."""
    if name in NAMED:
        return TunedNetworkLearner(NAMED[name], recipes, workers.cost_model)
    learners = {
        LIGHTGBM: TunedTreeLearner(features=tree_features),
        _LAMBDAMART: LambdaMartLearner(tree_features),
        _CATBOOST: CatBoostLearner(workers.hardware.threads),
        _LOGISTIC: LinearLearner(),
    }
    if name not in learners:
        known = [*learners, _LIVE_RATE, _LOGGED_ORDER, *NAMED]
        raise UserError(f"models: {name!r} is not a baseline. {suggest(name, known)}")
    if name == _CATBOOST and not has_catboost():
        raise missing_extra("catboost", purpose="models: catboost", extra="catboost")
    return learners[name]
