"""Share a span of time among the baselines, as jobs for an executor."""

import functools
import time
from collections.abc import Callable, Sequence

from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.evaluation.baselines import Baseline, Baselines
from autoctr_cli.executors.base import Failure, Task
from autoctr_cli.executors.jobs import Job
from autoctr_cli.members.fitting.linear import base_rate, logistic_regression
from autoctr_cli.members.fitting.network import designed_network
from autoctr_cli.members.fitting.trees import boosted_trees
from autoctr_cli.space.named import NAMED, PAPER_BASELINES
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.recipe_space import RecipeSpace

Trainer = Callable[[Workbench, int, float], Baseline]

DEFAULT = ("lightgbm", "logistic", *PAPER_BASELINES)
_WEIGHTS = {"lightgbm": 5.0, "logistic": 1.0}
_NETWORK_WEIGHT = 4.0


class Lineup:
    """The base rate is always in it. `results` fills up as the jobs end."""

    def __init__(
        self, bench: Workbench, recipes: RecipeSpace, seed: int, names: Sequence[str] = DEFAULT
    ) -> None:
        self._bench, self._recipes, self._seed = bench, recipes, seed
        self._trainers: dict[str, Trainer] = {"lightgbm": boosted_trees, "logistic": logistic_regression}
        self._trainers |= {name: functools.partial(designed_network, a, recipes) for name, a in NAMED.items()}
        self._names = [name for name in dict.fromkeys(names) if name != "base_rate"]
        for name in self._names:
            if name not in self._trainers:
                raise UserError(f"models: {name!r} is not a baseline. {suggest(name, self._trainers)}")
        self.results = Baselines(
            {"base_rate": base_rate(bench)}, dict.fromkeys(self._names, "ran out of time")
        )

    def drop_costly(self, worker_seconds: float) -> None:
        """Leave out the networks that could not try a few recipes in their share: they would be straw men."""
        first = self._recipes.portfolio(self._bench.train_rows)[0]
        needs = {n: 3 * self._bench.nominal_seconds(NAMED[n], first) for n in self._names if n in NAMED}
        for name in sorted(needs, key=needs.__getitem__, reverse=True):
            if needs[name] > self._share(name) * worker_seconds:
                self._names.remove(name)
                self.results.left_out[name] = "too costly for this budget"

    def jobs(self, worker_seconds: float, deadline: float) -> list[Job]:
        return [
            Job(
                "Training baselines",
                functools.partial(self._start, name, self._share(name) * worker_seconds, deadline),
                functools.partial(self._finish, name),
            )
            for name in self._names
        ]

    def _share(self, name: str) -> float:
        return _WEIGHTS.get(name, _NETWORK_WEIGHT) / sum(
            _WEIGHTS.get(n, _NETWORK_WEIGHT) for n in self._names
        )

    def _start(self, name: str, seconds: float, deadline: float) -> Task:
        until = time.time() + deadline - time.monotonic()
        return functools.partial(_train, self._trainers[name], self._bench, self._seed, seconds, until)

    def _finish(self, name: str, result: Baseline | Failure) -> None:
        if isinstance(result, Failure):
            self.results.left_out[name] = f"failed: {result.reason}"
        else:
            self.results.trained[name] = result
            del self.results.left_out[name]


def _train(trainer: Trainer, bench: Workbench, seed: int, seconds: float, until: float) -> Baseline:
    """`until` is on the wall clock, which counts the worker's start-up too."""
    return trainer(bench, seed, max(0.1, min(seconds, 0.9 * (until - time.time()))))
