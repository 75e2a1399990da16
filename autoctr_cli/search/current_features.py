"""Decide which features a new member of the default search starts with."""

from dataclasses import replace

from autoctr_cli.features.base import BaseFeature
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import NETWORK
from autoctr_cli.search.state import SearchState
from autoctr_cli.search.trial import SELECTED_FEATURES


def current_features(state: SearchState) -> FeatureSet:
    """Return the best network's features, with those that the search has selected and added to the memory.

    The selector's evidence is stronger than the difference between two trials, which chance can reverse. So a
    selected feature is left out only if the trial that tried it was clearly worse than its parent.
    """
    best = state.best_network
    features = best.trial.features if best else state.problem.first_features
    memory = state.data.store.encoder.derived.memory
    selected = {feature for selection in state.selections for feature in selection.features}
    adopted = selected - _refuted(state)
    added = [*features.added, *(feature for feature in memory.added if feature in adopted)] if memory else []
    return replace(features, added=tuple(dict.fromkeys(added))) if added else features


def _refuted(state: SearchState) -> set[BaseFeature]:
    """Return the selected features with which a network lost more than they were expected to gain."""
    networks = {record.trial.name: record for record in state.history.members(NETWORK)}
    gains = {chosen.feature: chosen.gain for selection in state.selections for chosen in selection.found}
    refuted: set[BaseFeature] = set()
    for record in networks.values():
        parent = networks.get(record.trial.parent or "")
        if record.trial.move != SELECTED_FEATURES or not parent:
            continue
        tried = set(record.trial.features.added) - set(parent.trial.features.added)
        loss = (record.held_out_logloss or 0.0) - (parent.held_out_logloss or 0.0)
        if loss > sum(gains.get(feature, 0.0) for feature in tried):
            refuted |= tried
    return refuted
