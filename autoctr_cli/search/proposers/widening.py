"""Widen the data's memory when a trial reads features that it lacks."""

import functools
from collections.abc import Callable

from autoctr_cli.executors.jobs import Job
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.search.journal import write_widening
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.trial import Trial

FURTHER_HALF_LIVES = (0.0002, 0.0125)  # that the search may add, as shares of `MemoryDesign.time_scale`
_ACTIVITY = "Deriving the selected features"


def is_widening(state: SearchState) -> bool:
    """Tell whether a worker is deriving a wider memory."""
    return any(job.activity == _ACTIVITY for job in state.jobs)


def widening_job(state: SearchState, trial: Trial) -> Job:
    """Return a job that has a worker derive the memory for a trial, and then switches the search over to it.

    The worker leaves its result in the cache. If it fails, the driver finds none there and derives the memory
    itself, so a fault in the data or in a user's feature is reported in full.
    """
    wanted = _wanted_features(state, trial)
    assert state.problem.features.widen
    task = functools.partial(_derive, state.problem.features.widen, wanted)
    return Job.of(_ACTIVITY, task, lambda _: _switch_to(state, wanted))


def widen_now(state: SearchState, trial: Trial) -> None:
    """Derive the memory for a trial in the driver, for workers that cannot read the log's files."""
    _switch_to(state, _wanted_features(state, trial))


def _wanted_features(state: SearchState, trial: Trial) -> FeatureSet:
    """Return what the trial reads and all that a later move may ask for, so that one derivation serves."""
    sets = [state.widening, trial.features]
    if state.problem.features.allows("rates"):
        sets.append(FeatureSet(half_lives=FURTHER_HALF_LIVES))
    for selection in state.selections:
        sets += [
            FeatureSet().with_features([feature])
            for feature in selection.features
            if isinstance(feature, Feature)
        ]
    return FeatureSet.memory_of_all(sets)


def _derive(widen: Callable[[FeatureSet], object], features: FeatureSet) -> None:
    widen(features)


def _switch_to(state: SearchState, features: FeatureSet) -> None:
    state.widen(features)
    write_widening(state.journal, features)
