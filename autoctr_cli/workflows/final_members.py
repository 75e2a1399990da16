"""Choose a model's members: take those that its search has left, train any others, and blend them."""

import logging
from dataclasses import replace
from pathlib import Path

from autoctr_cli.config.commands import FinalFitSettings
from autoctr_cli.config.limits import Limits
from autoctr_cli.core.errors import RunError
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.model.blend import Blend
from autoctr_cli.model.entries import LibraryEntry
from autoctr_cli.model.library import SEARCH_FOLDER, MemberLibrary
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.search.baselines import BaselineSuite
from autoctr_cli.search.final_fit import FinalFit, FinalState
from autoctr_cli.search.finalists import Finalists, SearchedMembers
from autoctr_cli.search.loop import run_loop
from autoctr_cli.search.proposers.base import Proposer
from autoctr_cli.search.proposers.baselines import OtherBaselines
from autoctr_cli.search.proposers.distillation import Distillation, chosen_blend
from autoctr_cli.search.proposers.finalists import FinalTuning, FirstFinalist, FurtherFinalists
from autoctr_cli.workflows.setup import Setup

log = logging.getLogger(__name__)

_SLACK = 0.001  # of a multi-label logloss, which may go for fewer MACs unless the user bounds those


def gather_members(
    settings: FinalFitSettings, setup: Setup, finalists: Finalists, suite: BaselineSuite | None, scratch: Path
) -> FinalFit:
    """Return the final fit with the members that its search has left. The best stand in for baselines."""
    data = replace(setup.data, store=setup.widen(finalists.widening))
    library = _library(data, finalists.searched, settings.limits, scratch)
    if not all(map(library.scores_as_stored, library.entries)):
        log.info("The data's encoding has changed since the search, so its members are trained again.")
        finalists = replace(finalists, searched=None)
        library = _library(data, None, settings.limits, scratch)
    if suite:
        suite.adopt(library, finalists.searched.records if finalists.searched else ())
    return FinalFit(settings, finalists, setup.recipes, library, setup.workers)


def train_and_blend(state: FinalState, suite: BaselineSuite | None) -> Blend:
    """Train whatever the library lacks, and return the model's members with their weights."""
    fit = state.fit
    run_loop(fit.workers.executor, state, _final_proposers(fit, suite))
    if not fit.has_network:
        raise RunError(f"No network was trained: {state.cause}.")
    size = fit.settings.ensemble
    limits = fit.settings.limits
    blend = chosen_blend(fit.library, size, limits)
    if fit.data.store.encoder.is_multi_label and not limits.macs:
        return fit.library.cheapened(blend, size, limits, _SLACK)
    return blend


def _final_proposers(fit: FinalFit, suite: BaselineSuite | None) -> dict[str, Proposer[FinalState]]:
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


def _library(
    data: TrainingData, searched: SearchedMembers | None, limits: Limits, scratch: Path
) -> MemberLibrary:
    """Return a library of the search's members, without provisional networks and those beyond the limits."""
    if not searched:
        return MemberLibrary(Validation(data), scratch)
    library = MemberLibrary(Validation(data, searched.folded), scratch)
    library.adopt(searched.folder / SEARCH_FOLDER, (record.trial.name for record in searched.records))
    library.incumbent = searched.records[-1].blend

    def is_deliverable(entry: LibraryEntry) -> bool:
        is_too_large = entry.stored.kind == NETWORK and not limits.allow(entry.report.cost)
        return not (entry.report.is_provisional or is_too_large)

    library.keep([name for name, entry in library.entries.items() if is_deliverable(entry)])
    return library
