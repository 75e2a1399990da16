"""Select features against the blend's errors, and train the best network with what was selected."""

import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.errors import UserError
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job
from autoctr_cli.features.base import BaseFeature
from autoctr_cli.features.catalogue import proposes_for_memory
from autoctr_cli.features.families.rates import KeyRates
from autoctr_cli.features.log_cells import LogCells
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.sample import Sample
from autoctr_cli.features.selection import Selection, merge_selections, select_features
from autoctr_cli.model.validation import Validation
from autoctr_cli.search import schedule
from autoctr_cli.search.current_features import current_features
from autoctr_cli.search.journal import append_selection
from autoctr_cli.search.problem import SearchProblem
from autoctr_cli.search.proposers.moves import child_of
from autoctr_cli.search.proposers.mutations import with_features
from autoctr_cli.search.proposers.searching import MemberProposer, SearchProposer, is_worth_trying
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.trial import SELECTED_FEATURES, Record, Trial

log = logging.getLogger(__name__)


class FeatureSelection(SearchProposer):
    """Has a worker run the feature selector after the 1st, 7th and 37th trial, and so on.

    A round trains nothing. It adds to `state.selections`, which `SelectedFeatures` and the moves draw on.
    """

    activity = "Selecting features"

    def ask(self, state: SearchState, rng: np.random.Generator) -> Job | None:
        best = state.best_network
        if not (best and state.ensemble and _is_due(state)):
            return None
        library = state.ensemble.library
        blend = library.blend(len(library.entries) + 1, Limits())
        if not blend:
            return None
        problem = state.problem
        task = functools.partial(
            select_on_held_out_rows,
            Validation(problem.data, problem.folded),
            [stack.logits for stack in blend.stacks],
            _families_to_test(problem, len(state.selections)),
            problem.features.design,
            current_features(state).known_features(state.data.store.encoder.derived.memory),
            problem.features.cells,
        )
        if not problem.features.widens_on_workers:  # nor can they read the log's cells
            _finish(state, len(state.records), task())
            return None
        return Job.of(self.activity, task, functools.partial(_finish, state, len(state.records)))


class SelectedFeatures(MemberProposer):
    """Proposes the best network with all that the latest round selected, or as much as the limits allow.

    A round counts as tried once such a trial has ended after the round began. That is sound because no round
    begins while such a trial runs, and no such trial begins while a round runs.
    """

    def __init__(self) -> None:
        self._records = 0
        self._records_at_last_trial = -1

    def tell(self, record: Record) -> None:
        self._records += 1
        if record.trial.move == SELECTED_FEATURES:
            self._records_at_last_trial = self._records

    def candidates(self, state: SearchState, rng: np.random.Generator) -> Iterator[Trial]:
        best = state.best_network
        if not (best and state.selections and "key" in _moves(state)) or state.is_over:
            return
        if any(job.activity == FeatureSelection.activity for job in state.jobs):
            return
        selection = state.selections[-1]
        if self._records_at_last_trial > selection.after or _is_trying_a_selection(state):
            return
        adopted = with_features(best.trial.candidate, current_features(state).added)
        usual_seconds = max(state.problem.trial_seconds, state.planned_seconds(best.trial))
        for count in range(len(selection.features), 0, -1):
            candidate = with_features(adopted, selection.features[:count])
            trial = child_of(best, candidate, SELECTED_FEATURES, state, prunes=False)
            trial = state.shortened(trial, schedule.LONG_TRIAL * usual_seconds)
            if state.is_new(trial) and is_worth_trying(trial, state):
                yield trial


def select_on_held_out_rows(
    validation: Validation,
    logits: Sequence[np.ndarray],
    families: Sequence[type[BaseFeature]],
    design: MemoryDesign | None = None,
    known: Sequence[BaseFeature] = (),
    cells: LogCells | None = None,
) -> Selection:
    """Select features for each label, and merge the selections.

    Args:
        validation: The held-out rows.
        logits: For each label, the blend's logits on the rows where that label is judged.
        families: The families whose proposals are tested.
        design: The design of the memory that selected features would join. Families of the memory need one.
        known: The features that the search has already.
        cells: The log's raw cells. Families of the memory need them too.
    """
    if design and not any(map(proposes_for_memory, families)):
        design = replace(design, lag=None)  # frozen features are judged on all the rows, not on the latest
        cells = None  # and they need no reading of the log
    encoder = validation.data.store.encoder
    selections = []
    for label, (of_label, label_logits) in enumerate(zip(validation.each_label, logits, strict=True)):
        # A state learns from all the training rows, even where the networks have had only some.
        (_, valid), *folds = of_label.parts
        parts = [(of_label.data.store.rows("train"), valid), *folds]
        sample = Sample.of_held_out(encoder, parts, design, cells, label)
        selections.append(select_features(sample, label_logits, families, known))
        # In the memory, only the rates are kept for each label. Any other family learns from the main one.
        families = [family for family in families if family is KeyRates or not proposes_for_memory(family)]
    return merge_selections(selections)


def _is_due(state: SearchState) -> bool:
    """Tell whether a round should start: some move can use it, and there is time to try what it selects."""
    users = {"drop", "key", "cross"} if state.problem.features.families else {"drop"}
    if not users & _moves(state) or state.is_over or state.jobs or _is_trying_a_selection(state):
        return False
    due_after = schedule.SELECTION_GROWTH * state.selections[-1].after + 2 if state.selections else 1
    return len(state.records) >= due_after and state.seconds_left >= state.problem.trial_seconds


def _families_to_test(problem: SearchProblem, rounds: int) -> list[type[BaseFeature]]:
    """Return the families that the selector tests, after so many earlier `rounds`.

    The families of the memory are tested while the schedule's allowance for widening covers a derivation. The
    first round tests them even if it does not, so that no family is passed over unseen. That one
    derivation then takes the trials' time, and starts only if it and its trial can end by the deadline.

    A live memory's rates are fresher than a member's counts, and take their place within the allowance. In a
    log of requests they always do: on such logs, frozen counts beside live ones have made networks worse.
    """
    assert problem.ensemble
    features = problem.features
    memory = problem.data.store.encoder.derived.memory
    may_widen = rounds < problem.widenings
    could_add_live_rates = memory and memory.lag and features.allows("rates") and not features.has_stated_keys
    adds_live_rates = could_add_live_rates and (may_widen or problem.data.store.encoder.request)
    unsuited = "counts" if adds_live_rates else "rates"
    families = [family for family in features.families if family.family() != unsuited]
    if "key" in problem.ensemble.moves and (may_widen or not rounds):
        return families
    return [family for family in families if not proposes_for_memory(family)]


def _finish(state: SearchState, after: int, result: Selection | Failure) -> None:
    """Record a round that began `after` so many trials. One that failed is only tried again on resume."""
    if isinstance(result, Failure):
        if result.user_error is not None:
            raise UserError(result.user_error)
        log.warning("Feature selection failed, and the search goes on without it: %s", result.reason)
        state.selections.append(Selection(tested=0, found=(), after=after))
        return
    selection = replace(result, after=after)
    append_selection(state.journal, selection)
    state.selections.append(selection)
    if selection.tested or selection.rejected:
        log.info("Feature selection: %s", selection.describe())


def _moves(state: SearchState) -> set[str]:
    assert state.problem.ensemble
    return set(state.problem.ensemble.moves)


def _is_trying_a_selection(state: SearchState) -> bool:
    return any(trial.move == SELECTED_FEATURES for trial in state.running)
