"""Share a span of time among the baselines, as jobs for an executor."""

import functools
import math
import time
from collections.abc import Sequence

import numpy as np

from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.ensemble.calibration import calibrate
from autoctr_cli.evaluation.baselines import Baseline, Baselines, Scores
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job
from autoctr_cli.executors.workers import Workers
from autoctr_cli.members.fitting import Learner
from autoctr_cli.members.fitting.linear import fit_base_rate, fit_logistic
from autoctr_cli.members.fitting.network import fit_tuned_network
from autoctr_cli.members.fitting.trees import fit_trees
from autoctr_cli.members.trees import TreeMember
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.space.named import NAMED
from autoctr_cli.space.plan import Candidate
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.recipe_space import RecipeSpace

_WEIGHTS = {"lightgbm": 5.0, "logistic": 1.0}
_NETWORK_WEIGHT = 4.0


class BaselineSuite:
    """The named baselines and the base rate. `results` fills up as the jobs end."""

    def __init__(
        self, names: Sequence[str], data: TrainingData, recipes: RecipeSpace, workers: Workers, seed: int
    ) -> None:
        learners: dict[str, Learner] = {"lightgbm": fit_trees, "logistic": fit_logistic}
        first, self._needs = recipes.portfolio(data.train_rows)[0], dict[str, float]()
        for name in filter(NAMED.__contains__, names):
            learners[name] = functools.partial(fit_tuned_network, NAMED[name], recipes, workers.cost_model)
            self._needs[name] = 3 * workers.cost_model.seconds(data, Candidate(NAMED[name], first))
        if name := next((name for name in names if name not in (*learners, "base_rate")), ""):
            raise UserError(f"models: {name!r} is not a baseline. {suggest(name, {**learners, **NAMED})}")
        self._learners = {name: learners[name] for name in names if name in learners}
        self._fit = functools.partial(_fit, data, workers.hardware, seed)
        base_rate = self._fit(fit_base_rate, 0, math.inf)
        self.results = Baselines({"base_rate": base_rate}, dict.fromkeys(self._learners, "ran out of time"))

    def drop_costly(self, worker_seconds: float) -> None:
        """Leave out the networks that could not try a few recipes in their share: they would be straw men."""
        for name in sorted(self._needs, key=self._needs.__getitem__, reverse=True):
            if self._needs[name] > self._share(name) * worker_seconds:
                del self._learners[name]
                self.results.left_out[name] = "too costly for this budget"

    def jobs(self, worker_seconds: float, deadline: float) -> list[Job]:
        until, jobs = time.time() + deadline - time.monotonic(), []
        for name, learner in self._learners.items():
            task = functools.partial(self._fit, learner, self._share(name) * worker_seconds, until)
            jobs.append(Job.of("Training baselines", task, functools.partial(self._finish, name)))
        return jobs

    def _share(self, name: str) -> float:
        weights = {each: _WEIGHTS.get(each, _NETWORK_WEIGHT) for each in self._learners}
        return weights[name] / sum(weights.values())

    def _finish(self, name: str, result: Baseline | Failure) -> None:
        if isinstance(result, Failure):
            self.results.left_out[name] = f"failed: {result.reason}"
        else:
            self.results.trained[name] = result
            del self.results.left_out[name]


def _fit(
    data: TrainingData, hardware: Hardware, seed: int, learner: Learner, seconds: float, until: float
) -> Baseline:
    """Calibrate a baseline as a searched model is, and only then read the test rows.

    `until` is on the wall clock, which counts the worker's start-up too.
    """
    fitted = learner(data, hardware, seed, max(0.1, min(seconds, 0.9 * (until - time.time()))))
    valid, test = data.store.rows("valid"), data.store.rows("test")
    valid_logits = fitted.logits(valid, hardware)
    calibration = calibrate(valid.labels, valid_logits, valid.weights)
    test_logits = calibration.apply(fitted.predict(test, hardware)).astype(np.float32)
    metrics = valid.score(calibration.apply(valid_logits)), test.score(test_logits)
    macs = None if isinstance(fitted.member, TreeMember) else fitted.member.cost.macs
    return Baseline(Scores(*metrics, macs, fitted.note), test_logits)
