"""Propose students that learn from the blend of a final fit's members, for a model of one network."""

from dataclasses import replace

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.network import stored_candidate
from autoctr_cli.model.blend import Blend
from autoctr_cli.model.calibration import Calibration, calibrate
from autoctr_cli.model.library import MemberLibrary
from autoctr_cli.model.model import weighted_mean_logits
from autoctr_cli.model.student import TEACHERS, StudentLearner, Teacher, student_recipes
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.search.final_fit import FinalFit, FinalState
from autoctr_cli.search.proposers.finalists import FinalMembers
from autoctr_cli.search.trial import Trial


class Distillation(FinalMembers):
    """Proposes the best network again as a student, under a few recipes, once all the teachers have ended.

    The students join the library, and the model is then whichever network validates best.
    """

    activity = "Distilling the ensemble"
    _phase = "distillation"
    _teacher: Teacher

    def is_ready(self, state: FinalState) -> bool:
        is_training_teachers = any(trial.stage in ("tune", "final") for trial in state.running)
        return not is_training_teachers and state.fit.has_network and len(state.fit.library.entries) > 1

    def trials(self, state: FinalState) -> list[Trial]:
        fit = state.fit
        state.teacher = chosen_blend(fit.library, TEACHERS, Limits())  # the best, whatever its cost
        self._teacher = as_teacher(state.teacher, fit)
        (best,) = chosen_blend(fit.library, 1, fit.settings.limits).weights
        architecture, recipe = stored_candidate(fit.library.entries[best].stored)
        recipes = dict.fromkeys(map(fit.recipes.enforce, student_recipes(recipe)))
        students = (
            Trial.of_network("student", Candidate(architecture, lighter), parent=best) for lighter in recipes
        )
        return [
            replace(trial, id=number, seed=derive_seed(state.seed, "student", number))
            for number, trial in enumerate(students)
        ]

    def learner(self, trial: Trial) -> Learner:
        return StudentLearner(self._teacher, trial.candidate)


def chosen_blend(library: MemberLibrary, size: int, limits: Limits) -> Blend:
    """Return the best blend of at most `size` networks, or raise a `UserError` if none meets the limits."""
    blend = library.blend(size, limits)
    if not blend:
        costs = [entry.report.cost for entry in library.entries.values()]
        raise UserError(f"No finalist meets the limits on the full data. {limits.advice_to_raise(costs)}")
    return blend


def as_teacher(blend: Blend, fit: FinalFit) -> Teacher:
    """Return a blend as a teacher, with each label's logits scaled on the held-out rows."""
    library = fit.library
    validation = library.validation
    logits = weighted_mean_logits(
        [library.entries[name].logits for name in blend.weights], np.array(blend.label_weights)
    )
    calibrations = [
        Calibration(calibrate(target.labels, label_logits, target.row_weights).scale)
        for target, label_logits in zip(validation.targets, validation.by_label(logits).values(), strict=True)
    ]
    members = [library.load(name).stored for name in blend.weights]
    return Teacher(members, fit.settings.blocks.types, calibrations, blend.label_weights)
