"""Train the finalists and the baselines side by side, and assemble the model in time."""

import functools
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoctr_cli.blocks.catalogue import TypeConfigs
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.progress import Watcher
from autoctr_cli.ensemble import student
from autoctr_cli.ensemble.baselines import Lineup
from autoctr_cli.ensemble.calibration import calibrate
from autoctr_cli.ensemble.library import Design, Pool
from autoctr_cli.ensemble.model import Member
from autoctr_cli.executors.base import Executor, Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.search.recipe_tuning import tune_recipe
from autoctr_cli.space.limits import Limits
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.recipe_space import RecipeSpace

log = logging.getLogger(__name__)

_BASELINE_SHARE = 0.35  # of all the workers' time
_POOL = 1.5  # networks trained for each place in the ensemble
_TUNING_SHARE = 0.45
_TEACHERS, _TEACHING_SHARE = 5, 0.6
_GRACE_SECONDS = 30.0  # for the first network on a busy machine: a late model is better than none


@dataclass(frozen=True)
class Order:
    """What a final fit is asked to deliver."""

    designs: Sequence[Design]  # the best first
    retune: bool  # whether the recipes are only a guess for this data
    recipes: RecipeSpace
    block_types: TypeConfigs
    ensemble: int
    limits: Limits
    seed: int
    deadline: float  # on time.monotonic()
    patient: bool  # whether the first network may outlast the deadline


class Finale:
    def __init__(
        self, order: Order, bench: Workbench, executor: Executor, pool: Pool, watch: Watcher
    ) -> None:
        self._order, self._bench, self._executor, self._pool, self._watch = (
            order,
            bench,
            executor,
            pool,
            watch,
        )
        self._designs = admissible(order.designs, bench, order)
        splits = bench.store.summary.splits
        # The chosen networks still have to score the held-out rows, in fp32, and be written.
        each = bench.nominal_seconds(*self._designs[0], splits["valid"].rows + splits["test"].rows)
        left = order.deadline - time.monotonic()
        self._end = order.deadline - min(3 + 0.6 * order.ensemble * each, left / 3)

    def run(self, lineup: Lineup | None) -> tuple[list[Member], bool]:
        """The model's networks, and whether the time shortened the training of any."""
        order, pool, workers = self._order, self._pool, self._executor.workers
        tunes = bool(order.recipes.free)
        distil = order.ensemble == 1 and tunes and self._bench.train_rows <= student.MAX_ROWS
        if order.retune and tunes:
            jobs, end = [self._tuning()], self._after(_TUNING_SHARE)
            if lineup and workers > 1:  # tuning needs one worker only
                jobs, lineup = jobs + self._baselines(lineup, end, workers - 1), None
            self._run(jobs)
        count = _TEACHERS if distil else int(_POOL * order.ensemble)
        end = self._after(_TEACHING_SHARE) if distil else self._end
        baselines = self._baselines(lineup, end, workers) if lineup else []
        first, *rest = pool.jobs(self._designs, count, end, order.patient)
        if workers > 1 or not baselines:
            self._run([first, *baselines, *rest])
        elif order.patient:
            self._run([*baselines, first, *rest])
        else:  # the model comes first, but must leave the baselines their time
            (first,) = pool.jobs(self._designs, 1, min(end, self._after(1 - _BASELINE_SHARE)), patient=False)
            self._run([first, *baselines, *rest])
        if distil and len(pool.candidates) > 1:
            self._run(self._students())
        chosen = pool.choose(order.ensemble, order.limits)
        return [pool.member(number) for number in chosen], pool.shortened(chosen)

    def _run(self, jobs: list[Job]) -> None:
        def deadline() -> float:
            if self._pool.candidates:
                return self._end
            return math.inf if self._order.patient else self._end + _GRACE_SECONDS

        run_jobs(self._executor, jobs, deadline, self._watch)

    def _after(self, share: float) -> float:
        """The moment at which this share of the remaining time has gone."""
        return time.monotonic() + share * (self._end - time.monotonic())

    def _baselines(self, lineup: Lineup, deadline: float, workers: int) -> list[Job]:
        now = time.monotonic()
        share = _BASELINE_SHARE * self._executor.workers * (self._end - now)
        worker_seconds = min(share, 0.9 * workers * (deadline - now))
        lineup.drop_costly(worker_seconds)
        return lineup.jobs(worker_seconds, deadline)

    def _tuning(self) -> Job:
        order, architecture = self._order, self._designs[0][0]
        seconds = self._after(_TUNING_SHARE) - time.monotonic()

        def finish(recipe: Recipe | Failure) -> None:
            if isinstance(recipe, Failure):
                log.warning("Tuning failed, so the recipe is the starting one: %s", recipe.reason)
            else:
                designs = dict.fromkeys((design[0], recipe) for design in self._designs)
                self._designs = admissible(list(designs), self._bench, order)

        task = functools.partial(
            _best_recipe, self._bench, architecture, order.recipes, order.limits, order.seed, seconds
        )
        return Job.of("Tuning the recipe", task, finish)

    def _students(self) -> list[Job]:
        pool, bench = self._pool, self._bench
        chosen = pool.choose(_TEACHERS, Limits())
        mean = np.mean([pool.candidates[number].valid_logits for number in chosen], axis=0)
        valid = bench.store.rows("valid")
        calibration = calibrate(valid.labels, mean, valid.weights)
        teachers = [pool.member(number) for number in chosen]
        trainer = functools.partial(
            student.train_student, bench, teachers, self._order.block_types, calibration
        )
        architecture, recipe = teachers[0].architecture, teachers[0].recipe
        recipes = dict.fromkeys(map(self._order.recipes.enforce, student.student_recipes(recipe)))
        # A student that has to hurry still learns, so it is started on an optimistic estimate.
        jobs = (pool.job((architecture, recipe), trainer, 1.5, self._end) for recipe in recipes)
        return [replace(job, activity="Distilling the ensemble") for job in jobs]


def admissible(designs: Sequence[Design], bench: Workbench, order: Order) -> list[Design]:
    """The designs that meet the limits, with a lighter recipe if need be."""
    kept, costs = [], []
    for architecture, recipe in designs:
        for lighter in order.recipes.lighter(recipe) if order.retune else [recipe]:
            costs.append(bench.plan(architecture, lighter).cost)
            if order.limits.allow(costs[-1]):
                kept.append((architecture, lighter))
                break
    if not kept:
        raise UserError(f"No finalist meets the limits on the full data. {order.limits.cure(costs)}")
    return list(dict.fromkeys(kept))


def _best_recipe(*arguments: Any) -> Recipe:
    return tune_recipe(*arguments).recipe
