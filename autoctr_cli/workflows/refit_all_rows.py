"""`refit=true`: train a judged model again, on the training, validation and test rows together."""

import time
from dataclasses import replace
from pathlib import Path

from autoctr_cli.model.blend import Blend
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating.all_rows import store_of_all_rows
from autoctr_cli.search import schedule
from autoctr_cli.search.final_fit import FinalFit
from autoctr_cli.search.loop import run_list
from autoctr_cli.search.proposers.distillation import as_teacher
from autoctr_cli.search.proposers.refit import Refit
from autoctr_cli.search.state import RunState
from autoctr_cli.workflows.judging import JudgedModel
from autoctr_cli.workflows.setup import Setup, record_schedule


def refit_on_all_rows(
    folder: Path, judged: JudgedModel, teacher: Blend | None, fit: FinalFit, setup: Setup, deadline: float
) -> tuple[Model, float]:
    """Return the model trained again on all the rows, and the weight of the members that had the time.

    A student is refitted as it was made. Its teacher's members are trained again, and it learns from those.
    The weight is then that of the teacher's members that had the time, or 0 if the student had none.

    Args:
        folder: The run, whose manifest gets the schedules.
        judged: The model.
        teacher: The blend that taught the model's one network, if that is a student.
        fit: The final fit, whose library has the teacher's members.
        setup: The data and the workers.
        deadline: When to be done, on `time.monotonic()`.
    """
    data = fit.data if teacher else judged.data  # a teacher may read more features than its student
    merged = store_of_all_rows(data.store, setup.variants.log, fit.library.folder)
    all_rows = replace(data, store=merged, given_turnovers=data.turnovers)
    hardware = setup.workers.hardware
    reports = [entry.report for entry in judged.entries]

    def run(refit: Refit, name: str, end: float) -> None:
        plan = schedule.list_schedule(name, max(end - time.monotonic(), 0.0))
        record_schedule(folder, plan)
        run_list(setup.workers.executor, RunState(plan, fit.settings.seed), refit)

    new_teacher = None
    taught_weight = 1.0
    if teacher:
        old_teacher = as_teacher(teacher, fit)
        teacher_model = old_teacher.as_model(data.store.encoder)
        teacher_reports = [fit.library.entries[name].report for name in teacher.weights]
        teachers = Refit(teacher_model, teacher_reports, data.train_rows, all_rows, hardware)
        student_seconds = reports[0].own_seconds * all_rows.train_rows / data.train_rows
        run(teachers, "refit of teachers", deadline - schedule.SAFETY_MARGIN * student_seconds)
        new_teacher = replace(old_teacher, members=teachers.members)
        taught_weight = teachers.refitted_weight
    refit = Refit(judged.model, reports, data.train_rows, all_rows, hardware, new_teacher)
    run(refit, "refit", deadline)
    return refit.refitted_model(), taught_weight * refit.refitted_weight
