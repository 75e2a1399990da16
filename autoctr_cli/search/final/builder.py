"""Train the finalists and the baselines side by side, and choose the model's members in time."""

import functools
import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoctr_cli.config.commands import FinalFitSettings
from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.workers import Workers
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.learners.fitting.network import fit_network
from autoctr_cli.learners.network import stored_candidate
from autoctr_cli.model.blend import Blend
from autoctr_cli.model.calibration import Calibration, calibrate
from autoctr_cli.model.library import MemberLibrary
from autoctr_cli.model.model import mixed
from autoctr_cli.model.student import MAX_TEACHING_ROWS, TEACHERS, Teacher, student_recipes
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search.final.baselines import BaselineSuite
from autoctr_cli.search.final.finalists import Finalists
from autoctr_cli.search.final.member_jobs import MemberJobs
from autoctr_cli.search.recipe_tuning import tune_recipe

log = logging.getLogger(__name__)

_BASELINE_SHARE = 0.25  # of all the workers' time, for those that follow LightGBM
_LIBRARY = 1.5  # networks trained for each place in the ensemble
_REPEAT_PENALTY = 2.5  # in ranks: a candidate's next seed comes before a candidate this much further down
_TUNING_SHARE = 0.45
_SLACK = 0.001  # of a multi-label logloss, which may go for fewer MACs unless the user bounds those
_TEACHING_SHARE, _OTHERS_SHARE = 0.6, 0.7
_GRACE_SECONDS = 30.0  # for the first network on a busy machine: a late model is better than none


@dataclass
class EnsembleBuilder:
    """Fills a library of members until `deadline`, and chooses an ensemble from it."""

    settings: FinalFitSettings
    finalists: Finalists
    recipes: RecipeSpace
    library: MemberLibrary
    workers: Workers
    deadline: float  # on time.monotonic()

    def build(self, baselines: BaselineSuite | None) -> Blend:
        """The model's members, each with its weight."""
        size, count, data = self.settings.ensemble, self.workers.executor.workers, self._data
        self._jobs = MemberJobs(self.library, self.workers.hardware, self.settings.seed)
        self._candidates = self._within_limits(self.finalists.candidates)
        # The chosen networks still have to score the held-out rows, in fp32, and be written.
        each = self._seconds(self._candidates[0], data.held_out_rows)
        self.deadline -= min(scoring_seconds(each, size), (self.deadline - time.monotonic()) / 3)
        if self.finalists.retune and self.recipes.free:
            jobs = [self._tuning()]
            if baselines and count > 1:  # tuning needs one worker only
                jobs += self._baselines(baselines, self._after(_TUNING_SHARE), count - 1)
                baselines = None
            self._run(jobs)
        distil = will_distil(size, self.recipes, data)
        end = self._after(_TEACHING_SHARE) if distil else self.deadline
        rivals = self._baselines(baselines, end, count) if baselines else []
        networks = list(self._networks(self._wanted(TEACHERS if distil else int(_LIBRARY * size)), end))
        first, rest = networks[:1], [*self._others(end if distil or size > 1 else 0.0), *networks[1:]]
        if count > 1 or not rivals:
            self._run([*first, *rivals, *rest])
        elif not self.settings.budget.minutes:
            self._run([*rivals, *first, *rest])
        else:  # the model comes first, but must leave the baselines their time
            self._run(
                [*self._networks(len(first), min(end, self._after(1 - _BASELINE_SHARE))), *rivals, *rest]
            )
        if distil and len(self.library.entries) > 1 and self._has_network():
            self._run(self._students())
        if not self._has_network():
            raise RunError(f"No network was trained: {self._jobs.cause}.")
        blend = self._chosen(size, self.settings.limits)
        thrifty = data.store.encoder.is_multi_label and not self.settings.limits.macs
        return self.library.cheapened(blend, size, self.settings.limits, _SLACK) if thrifty else blend

    @property
    def _data(self) -> TrainingData:
        return self.library.validation.data

    def _wanted(self, networks: int) -> int:
        """None, where a search has trained some on all the rows."""
        kept = self.finalists.kept
        return 0 if kept and any(map(kept.is_whole, self.library.ranked(NETWORK))) else networks

    def _has_network(self) -> bool:
        return bool(self.library.ranked(NETWORK))

    def _chosen(self, size: int, limits: Limits) -> Blend:
        if not (blend := self.library.blend(size, limits)):
            costs = [entry.fitting.cost for entry in self.library.entries.values()]
            raise UserError(f"No finalist meets the limits on the full data. {limits.cure(costs)}")
        return blend

    def _run(self, jobs: Iterable[Job]) -> None:
        grace = _GRACE_SECONDS if self.settings.budget.minutes else math.inf
        run_jobs(self.workers.executor, jobs, lambda: self.deadline + (0 if self._has_network() else grace))

    def _after(self, share: float) -> float:
        """The moment at which this share of the remaining time has gone."""
        return time.monotonic() + share * (self.deadline - time.monotonic())

    def _seconds(self, candidate: Candidate, rows: int | None = None) -> float:
        return self.workers.cost_model.seconds(self._data, candidate, rows)

    def _networks(self, count: int, deadline: float) -> Iterator[Job]:
        """The better candidates get more seeds. Where the user set no time, the first is trained in full."""
        seeds = itertools.product(enumerate(self._candidates), range(count))
        for *_, candidate in sorted((rank + _REPEAT_PENALTY * n, rank, c) for (rank, c), n in seeds)[:count]:
            learner, seconds = functools.partial(fit_network, candidate), self._seconds(candidate)
            untimed = not self.settings.budget.minutes
            yield self._jobs.job("Training the finalists", learner, seconds, deadline, may_overrun=untimed)

    def _others(self, deadline: float) -> Iterator[Job]:
        """Unless the search has left them."""
        for design in () if self.finalists.kept and self._has_network() else self.finalists.others:
            seconds = min(design.seconds(self._data), (deadline - time.monotonic()) / 3)
            if seconds > 0:
                end = min(deadline, self._after(_OTHERS_SHARE))
                yield self._jobs.job("Training the finalists", design.learner, seconds, end)

    def _baselines(self, baselines: BaselineSuite, deadline: float, workers: int) -> list[Job]:
        now = time.monotonic()
        share = _BASELINE_SHARE * self.workers.executor.workers * (self.deadline - now)
        baselines.drop_costly(worker_seconds := min(share, 0.9 * workers * (deadline - now)))
        return baselines.jobs(worker_seconds, deadline)

    def _tuning(self) -> Job:
        def finish(recipe: Recipe | Failure) -> None:
            if isinstance(recipe, Failure):
                log.warning("Tuning failed, so the recipe is the starting one: %s", recipe.reason)
            else:
                self._candidates = self._within_limits([c._replace(recipe=recipe) for c in self._candidates])

        what = self._candidates[0].architecture, self.recipes, self.settings.limits, self.workers.cost_model
        where = self._data, self.workers.hardware, self.settings.seed
        task = functools.partial(_best_recipe, *what, *where, self._after(_TUNING_SHARE) - time.monotonic())
        return Job.of("Tuning the recipe", task, finish)

    def _students(self) -> Iterator[Job]:
        library, blend = self.library, self._chosen(TEACHERS, Limits())
        validation, entries = library.validation, [library.entries[name] for name in blend.weights]
        logits = mixed([each.logits for each in entries], np.array(blend.label_weights))
        pairs = zip(validation.targets, validation.by_label(logits).values(), strict=True)
        scales = [
            Calibration(calibrate(target.labels, own, target.row_weights).scale) for target, own in pairs
        ]
        teachers = [library.whole(name).stored for name in blend.weights]
        teacher = Teacher(teachers, self.settings.blocks.types, scales, blend.label_weights)
        (best,) = self._chosen(1, self.settings.limits).weights
        architecture, recipe = stored_candidate(library.entries[best].stored)
        for each in dict.fromkeys(map(self.recipes.enforce, student_recipes(recipe))):
            learner = functools.partial(teacher.fit_student, student := Candidate(architecture, each))
            # A student that has to hurry still learns, so it is started on an optimistic estimate.
            seconds = 1.5 * self._seconds(student)
            yield self._jobs.job("Distilling the ensemble", learner, seconds, self.deadline)

    def _within_limits(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that meet the limits, with a lighter recipe if theirs is only a guess."""
        kept, costs, limits = [], [], self.settings.limits
        for architecture, recipe in candidates:
            for lighter in self.recipes.lighter(recipe) if self.finalists.retune else [recipe]:
                costs.append(self._data.final_cost(architecture, lighter))
                if limits.allow(costs[-1]):
                    kept.append(Candidate(architecture, lighter))
                    break
        if not kept:
            raise UserError(f"No finalist meets the limits on the full data. {limits.cure(costs)}")
        return list(dict.fromkeys(kept))


def scoring_seconds(one_pass: float, size: int) -> float:
    """To score the held-out rows and write the model, if training a network on them once takes `one_pass`."""
    return 3 + 0.6 * size * one_pass


def will_distil(size: int, recipes: RecipeSpace, data: TrainingData) -> bool:
    return size == 1 and bool(recipes.free) and data.train_rows <= MAX_TEACHING_ROWS


def _best_recipe(*arguments: Any) -> Recipe:
    return tune_recipe(*arguments).recipe
