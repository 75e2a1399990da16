"""Share a span of time among the baselines, as jobs for an executor. LightGBM goes first, and alone."""

import functools
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import joblib
import numpy as np

from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.core.extras import missing_extra
from autoctr_cli.evaluation.baselines import Baseline, Baselines, Scores
from autoctr_cli.evaluation.drift import Drift, find_drifts
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.workers import Workers
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.learners.base import LINEAR, TREES, Fitted
from autoctr_cli.learners.fitting import Learner
from autoctr_cli.learners.fitting.catboost import catboost_seconds, fit_catboost, has_catboost
from autoctr_cli.learners.fitting.linear import fit_base_rate, fit_logistic
from autoctr_cli.learners.fitting.trees import fit_trees
from autoctr_cli.model.calibration import calibrated, lasting_calibrations
from autoctr_cli.model.library import MemberLibrary
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.named import NAMED, SHARING_BASELINES
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search.recipe_tuning import fit_tuned_network

_WEIGHTS = {"lightgbm": 5.0, "catboost": 8.0, "logistic": 1.0}
_OF_KIND = {TREES: "lightgbm", LINEAR: "logistic"}
_ADOPTED_SHARE = 0.1  # of the budget, about, that a trial of a search gets
_NETWORK_WEIGHT = 4.0
_LIGHTGBM_SHARE = 0.4  # of the budget, at most; it takes only what it needs to stop early
_UNTIMED_SECONDS = 600.0
_GRACE_SECONDS = 30.0  # for scoring the held-out rows on a busy machine


@dataclass(frozen=True)
class _Predictions:
    """What a worker returns of a fitted baseline. The logits are calibrated, and [rows, labels]."""

    valid: np.ndarray
    test: np.ndarray
    macs: int
    notes: list[str]  # for each label
    seconds_needed: list[float | None]  # likewise


# A network has all the labels. Any other kind is fitted once for each, and these are its members.
_Learner = Callable[[TrainingData, Hardware, int, float], list[Fitted]]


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
        kinds: dict[str, Learner] = {
            "lightgbm": fit_trees,
            "catboost": fit_catboost,
            "logistic": fit_logistic,
        }
        learners: dict[str, _Learner] = {name: functools.partial(_one_by_one, x) for name, x in kinds.items()}
        self._labels = len(data.store.encoder.chains)
        first = recipes.portfolio(data.train_rows)[0]
        self._needs = (
            {"catboost": self._labels * catboost_seconds(data, workers.hardware)}
            if "catboost" in names
            else {}
        )
        for name in filter(NAMED.__contains__, names):
            tuned = functools.partial(fit_tuned_network, NAMED[name], recipes, workers.cost_model)
            learners[name] = functools.partial(_all_at_once, tuned)
            self._needs[name] = 3 * workers.cost_model.seconds(data, Candidate(NAMED[name], first))
        if name := next((name for name in names if name not in (*learners, "base_rate")), ""):
            raise UserError(f"models: {name!r} is not a baseline. {suggest(name, {**learners, **NAMED})}")
        if "catboost" in names and not has_catboost():
            raise missing_extra("catboost", purpose="models: catboost", extra="catboost")
        self._learners = {name: learners[name] for name in names if name in learners}
        self._data, self._workers, self._seconds = data, workers, seconds
        self._drifts, self._awaited = find_drifts(*data.splits()), dict[str, _Learner]()
        self._fit = functools.partial(_fit, data, self._drifts, workers.hardware, seed)
        self.results = Baselines({}, dict.fromkeys(self._learners, "ran out of time"))
        self._finish("base_rate", 1.0, self._fit(functools.partial(_one_by_one, fit_base_rate), 0, math.inf))

    def run_lightgbm(self, tuning_share: float, timed: bool = True) -> None:
        """On the threads of all the workers. Further settings are tried within a share of the budget."""
        if not self._learners.pop("lightgbm", None):
            return
        share = max(_LIGHTGBM_SHARE, tuning_share)
        seconds = max(share * self._seconds, 0 if timed else _UNTIMED_SECONDS)
        tuning = tuning_share * self._seconds / self._labels
        learner = functools.partial(
            _one_by_one, functools.partial(_on_all_threads, self._workers.count, tuning)
        )
        task = functools.partial(self._fit, learner, seconds, math.inf)
        job = Job.of("Training LightGBM", task, functools.partial(self._finish, "lightgbm", share))
        deadline = time.monotonic() + 1.25 * seconds + _GRACE_SECONDS
        run_jobs(self._workers.executor, [job], lambda: deadline)

    def leave_to_search(self, kinds: Collection[str]) -> None:
        """A joint search trains these kinds of member, and the best of each is then adopted."""
        names = [name for kind, name in _OF_KIND.items() if kind in kinds and name in self._learners]
        self._awaited = {name: self._learners.pop(name) for name in names}

    def adopt(self, library: MemberLibrary, trials: Mapping[tuple[str, int | None], int]) -> None:
        """`trials` counts them by kind and label. A kind that the library lacks is still to be trained."""
        data = library.validation.data
        for kind, name in _OF_KIND.items():
            if name in self._awaited and len(leaders := library.leaders(kind)) == self._labels:
                members = []
                for entry in map(library.whole, leaders):
                    count, member = (
                        trials[kind, entry.stored.label],
                        entry.stored.load(data.store.encoder, data.types),
                    )
                    note = entry.fitting.note + f", the best of {count} trials" * (count > 1)
                    members.append(Fitted(member, note, entry.fitting.seconds_needed))
                self._finish(name, _ADOPTED_SHARE, _predictions(members, data, self._drifts, Hardware()))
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
        store, found = self._data.store, []  # the driver alone has the rows' users
        valid, test = store.rows("valid").by_label(result.valid), store.rows("test").by_label(result.test)
        for label, needed in enumerate(result.seconds_needed):
            minutes = (
                None if needed is None else math.ceil(max(needed / budget_share, 1.5 * self._seconds) / 60)
            )
            of_valid, of_test = (rows.score(logits) for rows, logits in (valid[label], test[label]))
            macs = None if name == "catboost" else result.macs
            cut_short = needed is not None
            found.append(Scores(of_valid, of_test, macs, result.notes[label], cut_short, minutes))
        labels = dict(zip(store.summary.labels, found, strict=False))
        self.results.trained[name] = Baseline(replace(found[0], labels=labels), result.test)
        self.results.left_out.pop(name, None)


def default_baselines(names: Sequence[str], data: TrainingData) -> tuple[str, ...]:
    """Return the `names`, plus the multi-task networks for multi-label data, and CatBoost if installed."""
    sharing = SHARING_BASELINES if data.store.encoder.is_multi_label else ()
    return tuple(dict.fromkeys([*names, *sharing, *["catboost"] * has_catboost()]))


def _all_at_once(
    learner: Learner, data: TrainingData, hardware: Hardware, seed: int, seconds: float
) -> list[Fitted]:
    return [learner(data, hardware, seed, seconds)]


def _one_by_one(
    learner: Learner, data: TrainingData, hardware: Hardware, seed: int, seconds: float
) -> list[Fitted]:
    """Each label gets an equal share of the time."""
    labels = data.store.encoder.member_labels
    found = [learner(data.of_label(label), hardware, seed, seconds / len(labels)) for label in labels]
    return [replace(x, seconds_needed=x.seconds_needed and len(labels) * x.seconds_needed) for x in found]


def _on_all_threads(
    workers: int, tuning_seconds: float, data: TrainingData, hardware: Hardware, seed: int, seconds: float
) -> Fitted:
    threads = max(min(workers * hardware.threads, joblib.cpu_count()), hardware.threads)
    return fit_trees(data, replace(hardware, threads=threads), seed, seconds, tuning_seconds)


def _fit(
    data: TrainingData,
    drifts: list[Drift | None],
    hardware: Hardware,
    seed: int,
    learner: _Learner,
    seconds: float,
    until: float,
) -> _Predictions:
    """`until` is on the wall clock, which counts the worker's start-up too."""
    members = learner(data, hardware, seed, max(0.1, min(seconds, 0.9 * (until - time.time()))))
    return _predictions(members, data, drifts, hardware)


def _predictions(
    members: list[Fitted], data: TrainingData, drifts: list[Drift | None], hardware: Hardware
) -> _Predictions:
    """Calibrate a baseline as a searched model is, and only then read the test rows."""

    def predict(rows: Rows) -> np.ndarray:
        return np.hstack([fitted.predict(rows, hardware) for fitted in members])

    valid, chains = data.store.rows("valid"), data.store.encoder.chains
    logits = predict(valid) if len(members) > 1 else members[0].logits(valid, hardware)
    scales, both = lasting_calibrations(valid, logits, drifts), (logits, predict(data.store.rows("test")))
    valid_logits, test_logits = (
        calibrated(scales, each, chains).astype(np.float32, order="C") for each in both
    )
    macs, by_label = sum(each.member.cost.macs for each in members), members * (len(chains) // len(members))
    notes, needs = [each.note for each in by_label], [each.seconds_needed for each in by_label]
    return _Predictions(valid_logits, test_logits, macs, notes, needs)
