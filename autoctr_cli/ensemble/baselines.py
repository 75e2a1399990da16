"""Share a span of time among the baselines, as jobs for an executor. LightGBM goes first, and alone."""

import functools
import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import joblib
import numpy as np

from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.ensemble.calibration import lasting_calibration
from autoctr_cli.ensemble.library import MemberLibrary
from autoctr_cli.evaluation.baselines import Baseline, Baselines, Scores
from autoctr_cli.evaluation.drift import Drift, find_drift
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.workers import Workers
from autoctr_cli.members.base import LINEAR, TREES, Fitted
from autoctr_cli.members.fitting import Learner
from autoctr_cli.members.fitting.catboost import catboost_seconds, fit_catboost, has_catboost
from autoctr_cli.members.fitting.linear import fit_base_rate, fit_logistic
from autoctr_cli.members.fitting.network import fit_tuned_network
from autoctr_cli.members.fitting.trees import fit_trees
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.space.named import NAMED
from autoctr_cli.space.plan import Candidate
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.recipe_space import RecipeSpace

_WEIGHTS = {"lightgbm": 5.0, "catboost": 8.0, "logistic": 1.0}
_OF_KIND = {TREES: "lightgbm", LINEAR: "logistic"}
_ADOPTED_SHARE = 0.1  # of the budget, about, that a trial of a search gets
_NETWORK_WEIGHT = 4.0
_LIGHTGBM_SHARE = 0.4  # of the budget, at most; it takes only what it needs to stop early
_UNTIMED_SECONDS = 600.0
_GRACE_SECONDS = 30.0  # for scoring the held-out rows on a busy machine


@dataclass(frozen=True)
class _Predictions:
    """What a worker returns of a fitted baseline. The logits are calibrated."""

    valid: np.ndarray
    test: np.ndarray
    macs: int
    note: str
    seconds_needed: float | None


class BaselineSuite:
    """The named baselines and the base rate, for a command of so many `seconds`. `results` fills up."""

    def __init__(
        self,
        names: Sequence[str],
        data: TrainingData,
        recipes: RecipeSpace,
        workers: Workers,
        seed: int,
        seconds: float,
    ) -> None:
        learners: dict[str, Learner] = {"lightgbm": fit_trees, "catboost": fit_catboost}
        learners["logistic"] = fit_logistic
        first = recipes.portfolio(data.train_rows)[0]
        self._needs = {"catboost": catboost_seconds(data, workers.hardware)} if "catboost" in names else {}
        for name in filter(NAMED.__contains__, names):
            learners[name] = functools.partial(fit_tuned_network, NAMED[name], recipes, workers.cost_model)
            self._needs[name] = 3 * workers.cost_model.seconds(data, Candidate(NAMED[name], first))
        if name := next((name for name in names if name not in (*learners, "base_rate")), ""):
            raise UserError(f"models: {name!r} is not a baseline. {suggest(name, {**learners, **NAMED})}")
        if "catboost" in names and not has_catboost():
            raise UserError("models: catboost is not installed. Run: pip install 'autoctr[catboost]'")
        self._learners = {name: learners[name] for name in names if name in learners}
        self._data, self._workers, self._seconds = data, workers, seconds
        self._drift, self._awaited = find_drift(*data.splits()), dict[str, Learner]()
        self._fit = functools.partial(_fit, data, self._drift, workers.hardware, seed)
        self.results = Baselines({}, dict.fromkeys(self._learners, "ran out of time"))
        self._finish("base_rate", 1.0, self._fit(fit_base_rate, 0, math.inf))

    def run_lightgbm(self, tuning_share: float, timed: bool = True) -> None:
        """On the threads of all the workers. Further settings are tried within a share of the budget."""
        if not self._learners.pop("lightgbm", None):
            return
        share = max(_LIGHTGBM_SHARE, tuning_share)
        seconds = max(share * self._seconds, 0 if timed else _UNTIMED_SECONDS)
        learner = functools.partial(_on_all_threads, self._workers.count, tuning_share * self._seconds)
        task = functools.partial(self._fit, learner, seconds, math.inf)
        job = Job.of("Training LightGBM", task, functools.partial(self._finish, "lightgbm", share))
        deadline = time.monotonic() + 1.25 * seconds + _GRACE_SECONDS
        run_jobs(self._workers.executor, [job], lambda: deadline)

    def leave_to_search(self, kinds: Collection[str]) -> None:
        """A joint search trains these kinds of member, and the best of each is then adopted."""
        names = [name for kind, name in _OF_KIND.items() if kind in kinds and name in self._learners]
        self._awaited = {name: self._learners.pop(name) for name in names}

    def adopt(self, library: MemberLibrary, trials: Mapping[str, int]) -> None:
        """`trials` is how many there were of each kind. One that the library lacks is still to be trained."""
        data = library.validation.data
        for kind, name in _OF_KIND.items():
            if name in self._awaited and (ranked := library.ranked(kind)):
                entry, note = (
                    library.whole(ranked[0]),
                    f", the best of {trials[kind]} trials" * (trials[kind] > 1),
                )
                member = entry.stored.load(data.store.encoder, data.types)
                fitted = Fitted(member, entry.fitting.note + note, entry.fitting.seconds_needed)
                self._finish(name, _ADOPTED_SHARE, _predictions(fitted, data, self._drift, Hardware()))
                del self._awaited[name]
        self._learners |= self._awaited

    def run_rest(self, share: float) -> None:
        """Those that can do well in this share of the time."""
        deadline, workers = time.monotonic() + share * self._seconds, self._workers.executor.workers
        self.drop_costly(worker_seconds := 0.9 * workers * share * self._seconds)
        run_jobs(self._workers.executor, self.jobs(worker_seconds, deadline), lambda: deadline)
        self._learners, self._needs = {}, {}

    def drop_costly(self, worker_seconds: float) -> None:
        """Leave out those that could not finish, or try a few recipes: they would be straw men."""
        for name in sorted(self._needs, key=self._needs.__getitem__, reverse=True):
            if self._needs[name] > self.share(name) * worker_seconds:
                del self._learners[name]
                self.results.left_out[name] = "too costly for this budget"

    def jobs(self, worker_seconds: float, deadline: float) -> list[Job]:
        until, jobs = time.time() + deadline - time.monotonic(), []
        for name, learner in self._learners.items():
            seconds = max(self.share(name) * worker_seconds, 0.1)
            finish = functools.partial(self._finish, name, seconds / self._seconds)
            jobs.append(
                Job.of("Training baselines", functools.partial(self._fit, learner, seconds, until), finish)
            )
        return jobs

    def share(self, name: str) -> float:
        """Among those that are still to be trained."""
        weights = {each: _WEIGHTS.get(each, _NETWORK_WEIGHT) for each in self._learners}
        return weights.get(name, 0) / (sum(weights.values()) or 1)

    def _finish(self, name: str, budget_share: float, result: _Predictions | Failure) -> None:
        if isinstance(result, Failure):
            self.results.left_out[name] = f"failed: {result.reason}"
            return
        minutes = None
        if result.seconds_needed is not None:
            minutes = math.ceil(max(result.seconds_needed / budget_share, 1.5 * self._seconds) / 60)
        metrics = self._score("valid", result.valid), self._score("test", result.test)
        scores = Scores(*metrics, None if name == "catboost" else result.macs, result.note, minutes)
        self.results.trained[name] = Baseline(scores, result.test)
        self.results.left_out.pop(name, None)

    def _score(self, split: str, logits: np.ndarray) -> Metrics:
        """In the driver, which alone has the rows' users."""
        return self._data.store.rows(split).score(logits)


def default_baselines(names: Sequence[str]) -> tuple[str, ...]:
    """With CatBoost, where it is installed."""
    return (*names, *["catboost"] * (has_catboost() and "catboost" not in names))


def _on_all_threads(
    workers: int, tuning_seconds: float, data: TrainingData, hardware: Hardware, seed: int, seconds: float
) -> Fitted:
    threads = max(min(workers * hardware.threads, joblib.cpu_count()), hardware.threads)
    return fit_trees(data, replace(hardware, threads=threads), seed, seconds, tuning_seconds)


def _fit(
    data: TrainingData,
    drift: Drift | None,
    hardware: Hardware,
    seed: int,
    learner: Learner,
    seconds: float,
    until: float,
) -> _Predictions:
    """`until` is on the wall clock, which counts the worker's start-up too."""
    fitted = learner(data, hardware, seed, max(0.1, min(seconds, 0.9 * (until - time.time()))))
    return _predictions(fitted, data, drift, hardware)


def _predictions(fitted: Fitted, data: TrainingData, drift: Drift | None, hardware: Hardware) -> _Predictions:
    """Calibrate a baseline as a searched model is, and only then read the test rows."""
    valid = data.store.rows("valid")
    calibration = lasting_calibration(valid, logits := fitted.logits(valid, hardware), drift)
    both = (logits, fitted.predict(data.store.rows("test"), hardware))
    valid_logits, test_logits = (calibration.apply(each).astype(np.float32) for each in both)
    return _Predictions(
        valid_logits, test_logits, fitted.member.cost.macs, fitted.note, fitted.seconds_needed
    )
