"""Train the finalists and the baselines side by side, and choose the model's members in time."""

import functools
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoctr_cli.config.commands import FinalFitSettings
from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.ensemble import student
from autoctr_cli.ensemble.baselines import BaselineSuite
from autoctr_cli.ensemble.calibration import calibrate
from autoctr_cli.ensemble.finalists import Finalists
from autoctr_cli.ensemble.library import LibraryEntry, MemberLibrary
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.workers import Workers
from autoctr_cli.members.fitting.network import fit_network
from autoctr_cli.members.network import stored_candidate
from autoctr_cli.search.recipe_tuning import tune_recipe
from autoctr_cli.space.plan import Candidate
from autoctr_cli.training.recipe_space import RecipeSpace

log = logging.getLogger(__name__)

_BASELINE_SHARE = 0.35  # of all the workers' time
_LIBRARY = 1.5  # networks trained for each place in the ensemble
_REPEAT_PENALTY = 2.5  # in ranks: a candidate's next seed comes before a candidate this much further down
_TUNING_SHARE = 0.45
_TEACHERS, _TEACHING_SHARE = 5, 0.6
_GRACE_SECONDS = 30.0  # for the first network on a busy machine: a late model is better than none


@dataclass
class EnsembleBuilder:
    """Fills a library of members until `deadline`, and chooses an ensemble from it."""

    settings: FinalFitSettings
    recipes: RecipeSpace
    library: MemberLibrary
    workers: Workers
    deadline: float  # on time.monotonic()

    def build(self, finalists: Finalists, baselines: BaselineSuite | None) -> list[LibraryEntry]:
        data, size, count, tunes = (
            self.library.data,
            self.settings.ensemble,
            self.workers.executor.workers,
            bool(self.recipes.free),
        )
        self._retune, splits = finalists.retune, data.store.summary.splits
        self._candidates = self._within_limits(finalists.candidates)
        # The chosen networks still have to score the held-out rows, in fp32, and be written.
        each = self.workers.cost_model.seconds(
            data, self._candidates[0], splits["valid"].rows + splits["test"].rows
        )
        self.deadline -= min(3 + 0.6 * size * each, (self.deadline - time.monotonic()) / 3)
        if finalists.retune and tunes:
            jobs = [self._tuning()]
            if baselines and count > 1:  # tuning needs one worker only
                jobs, baselines = (
                    jobs + self._baselines(baselines, self._after(_TUNING_SHARE), count - 1),
                    None,
                )
            self._run(jobs)
        distil = size == 1 and tunes and data.train_rows <= student.MAX_ROWS
        end = self._after(_TEACHING_SHARE) if distil else self.deadline
        rivals = self._baselines(baselines, end, count) if baselines else []
        first, *rest = self._networks(_TEACHERS if distil else int(_LIBRARY * size), end)
        if count > 1 or not rivals:
            self._run([first, *rivals, *rest])
        elif self._may_overrun:
            self._run([*rivals, first, *rest])
        else:  # the model comes first, but must leave the baselines their time
            self._run([*self._networks(1, min(end, self._after(1 - _BASELINE_SHARE))), *rivals, *rest])
        if distil and len(self.library.entries) > 1:
            self._run(self._students())
        return self.library.choose(size, self.settings.limits)

    @property
    def _may_overrun(self) -> bool:
        """Where the user set no time, the first network is trained in full."""
        return self.settings.budget.minutes is None

    def _run(self, jobs: list[Job]) -> None:
        grace = math.inf if self._may_overrun else _GRACE_SECONDS
        run_jobs(self.workers.executor, jobs, lambda: self.deadline + (0 if self.library.entries else grace))

    def _after(self, share: float) -> float:
        """The moment at which this share of the remaining time has gone."""
        return time.monotonic() + share * (self.deadline - time.monotonic())

    def _networks(self, count: int, deadline: float) -> list[Job]:
        """The better candidates get more seeds."""
        library, ranks, jobs = self.library, range(len(self._candidates)), []
        for _, rank in sorted((rank + _REPEAT_PENALTY * n, rank) for rank in ranks for n in range(count))[
            :count
        ]:
            learner = functools.partial(fit_network, self._candidates[rank])
            seconds = self.workers.cost_model.seconds(library.data, self._candidates[rank])
            jobs.append(library.job("Training the finalists", learner, seconds, deadline, self._may_overrun))
        return jobs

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
        where = self.library.data, self.library.hardware, self.library.seed
        task = functools.partial(_best_recipe, *what, *where, self._after(_TUNING_SHARE) - time.monotonic())
        return Job.of("Tuning the recipe", task, finish)

    def _students(self) -> list[Job]:
        library, jobs = self.library, []
        chosen, (_, valid) = library.choose(_TEACHERS, Limits()), library.data.splits()
        calibration = calibrate(
            valid.labels, np.mean([each.valid_logits for each in chosen], 0), valid.weights
        )
        teaching = [each.stored for each in chosen], self.settings.blocks.types, calibration
        best = stored_candidate(chosen[0].stored)
        for recipe in dict.fromkeys(map(self.recipes.enforce, student.student_recipes(best.recipe))):
            learner = functools.partial(
                student.fit_student, candidate := best._replace(recipe=recipe), *teaching
            )
            # A student that has to hurry still learns, so it is started on an optimistic estimate.
            seconds = 1.5 * self.workers.cost_model.seconds(library.data, candidate)
            jobs.append(library.job("Distilling the ensemble", learner, seconds, self.deadline))
        return jobs

    def _within_limits(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that meet the limits, with a lighter recipe if theirs is only a guess."""
        kept, costs, limits = [], [], self.settings.limits
        for architecture, recipe in candidates:
            for lighter in self.recipes.lighter(recipe) if self._retune else [recipe]:
                costs.append(self.library.data.plan(architecture, lighter).cost)
                if limits.allow(costs[-1]):
                    kept.append(Candidate(architecture, lighter))
                    break
        if not kept:
            raise UserError(f"No finalist meets the limits on the full data. {limits.cure(costs)}")
        return list(dict.fromkeys(kept))


def _best_recipe(*arguments: Any) -> Recipe:
    return tune_recipe(*arguments).recipe
