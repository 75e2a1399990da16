"""Run the loop for a final fit, and choose the model's members from what it has trained."""

import time

from autoctr_cli.core.errors import RunError
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.model.blend import Blend
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.search.baselines import BaselineSuite
from autoctr_cli.search.loop import run_loop
from autoctr_cli.search.proposers.base import Proposer
from autoctr_cli.search.proposers.baselines import OtherBaselines
from autoctr_cli.search.proposers.distillation import Distillation, chosen_blend
from autoctr_cli.search.proposers.finalists import (
    FinalFit,
    FinalState,
    FinalTuning,
    FirstFinalist,
    FurtherFinalists,
)
from autoctr_cli.search.schedule import NetworkTimes, final_fit_schedule

_SLACK = 0.001  # of a multi-label logloss, which may go for fewer MACs unless the user bounds those


def start_final_fit(
    fit: FinalFit, suite: BaselineSuite | None, end: float, planned_seconds: float
) -> FinalState:
    """Return the state with which a final fit begins, which has its schedule.

    Args:
        fit: What to train.
        suite: The baselines, of which any that are pending are trained beside the finalists.
        end: The moment, on `time.monotonic()`, by which the model should be written and described.
        planned_seconds: The final fit's whole time, of which some may have gone already.
    """
    candidates = fit.within_limits(fit.finalists.candidates)
    schedule = final_fit_schedule(
        fit.settings,
        end - time.monotonic(),
        planned_seconds,
        network_times(candidates[0], fit.data, fit.workers.cost_model),
        is_timed=fit.is_timed,
        workers=fit.workers.executor.workers,
        tunes=fit.tunes,
        distils=fit.distils,
        has_baselines=bool(suite and suite.pending),
    )
    return FinalState(fit, candidates, schedule)


def final_proposers(fit: FinalFit, suite: BaselineSuite | None) -> dict[str, Proposer[FinalState]]:
    """Return new proposers for all the phases that a `final_fit_schedule` may have."""
    proposers: dict[str, Proposer[FinalState]] = {
        "tune": FinalTuning(),
        "first finalist": FirstFinalist(),
        "finalists": FurtherFinalists(fit),
        "students": Distillation(),
    }
    if suite:
        proposers["baselines"] = OtherBaselines(suite, "finalists")
    return proposers


def train_and_blend(state: FinalState, suite: BaselineSuite | None) -> Blend:
    """Train whatever the library lacks, and return the model's members with their weights."""
    fit = state.fit
    run_loop(fit.workers.executor, state, final_proposers(fit, suite))
    if not fit.has_network:
        raise RunError(f"No network was trained: {state.cause}.")
    size = fit.settings.ensemble
    limits = fit.settings.limits
    blend = chosen_blend(fit.library, size, limits)
    if fit.data.store.encoder.is_multi_label and not limits.macs:
        return fit.library.cheapened(blend, size, limits, _SLACK)
    return blend


def network_times(candidate: Candidate, data: TrainingData, cost_model: CostModel) -> NetworkTimes:
    """Return what a network takes on this data by the cost model."""
    return NetworkTimes(
        cost_model.seconds(data, candidate), cost_model.seconds(data, candidate, data.held_out_rows)
    )
