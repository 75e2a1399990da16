"""Work out from a search's journal which features it found, and from a model which of them it uses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from autoctr_cli.core.metrics import Difference
from autoctr_cli.evaluation.findings import FeatureFinding, Findings, TrialGain
from autoctr_cli.features.families.counts import KeyCounts
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.layout import HashedField
from autoctr_cli.features.selection_record import RejectedFamily, SelectedFeature, Selection
from autoctr_cli.learners.base import Member
from autoctr_cli.learners.derived import DerivedMember
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.model.model import Model
from autoctr_cli.search.journal import read_records, read_selections
from autoctr_cli.search.trial import Record


def search_findings(records: Sequence[Record], selections: Sequence[Selection]) -> Findings:
    """Return what a search has found. The weights are those of its latest blend.

    A feature that several rounds selected has the first round's estimate.
    """
    selected: dict[str, SelectedFeature] = {}
    for selection in selections:
        for chosen in selection.found:
            selected.setdefault(chosen.feature.describe(), chosen)
    names_of_trials = {
        record.trial.name: selected.keys() & record.trial.features.parts() for record in records
    }
    first_trials = _first_trials(records, names_of_trials)
    blend = records[-1].blend if records else {}
    found = []
    for name, chosen in sorted(selected.items(), key=lambda item: -item[1].gain):
        weight = sum(weight for trial, weight in blend.items() if name in names_of_trials.get(trial, ()))
        feature = chosen.feature
        found.append(
            FeatureFinding(
                name, feature.family(), feature.explain(), weight, chosen.gain, first_trials.get(name)
            )
        )
    successful = {feature.family for feature in found}
    rejected = (family for family in _nearest_rejections(selections) if family.family not in successful)
    tested = sum(selection.tested for selection in selections)
    return Findings(tested, tuple(found), rejected=tuple(rejected))


def model_findings(model: Model, search: Path | None, importance: Mapping[str, Difference]) -> Findings:
    """Return what the `search` in that folder found, with the model's weights and its other features.

    `importance` has the permutation importance of the columns and features for which it was measured.
    """
    searched = search_findings(read_records(search), read_selections(search)) if search else Findings()
    features: dict[str, Feature | KeyCounts] = {}
    weights: dict[str, float] = defaultdict(float)
    for member, weight in zip(model.members, model.weights, strict=True):
        of_member = {feature.describe(): feature for feature in _features_read(member, model)}
        features |= of_member
        for name in of_member:
            weights[name] += weight

    def in_model(feature: FeatureFinding) -> FeatureFinding:
        weight = weights[feature.name]
        return replace(feature, weight=weight, importance=importance.get(feature.name) if weight else None)

    found_names = {feature.name for feature in searched.found}
    others = [
        FeatureFinding(name, feature.family(), feature.explain(), weight=0.0)
        for name, feature in features.items()
        if name not in found_names
    ]
    return replace(searched, found=tuple(map(in_model, searched.found)), others=tuple(map(in_model, others)))


def _first_trials(records: Sequence[Record], names_of_trials: Mapping[str, set[str]]) -> dict[str, TrialGain]:
    """Return for each feature's name the first scored trial that has it, and whose parent does not."""
    losses = {record.trial.name: record.held_out_logloss for record in records}
    first_trials: dict[str, TrialGain] = {}
    for record in records:
        trial = record.trial
        parent_loss = losses.get(trial.parent or "")
        if trial.parent is None or parent_loss is None or record.held_out_logloss is None:
            continue
        added = names_of_trials[trial.name] - names_of_trials[trial.parent]
        gain = TrialGain(trial.name, trial.parent, len(added), parent_loss - record.held_out_logloss)
        for name in added:
            first_trials.setdefault(name, gain)
    return first_trials


def _nearest_rejections(selections: Sequence[Selection]) -> Iterable[RejectedFamily]:
    """Return for each family that some round rejected the round in which it came nearest."""
    rounds: dict[str, list[RejectedFamily]] = defaultdict(list)
    for selection in selections:
        for family in selection.rejected:
            rounds[family.family].append(family)
    return (max(each, key=lambda family: (family.evidence, family.tested)) for each in rounds.values())


def _features_read(member: Member, model: Model) -> Iterator[Feature | KeyCounts]:
    """Yield the features of the memory and the counts that reach a member, unless it drops their columns."""
    choices = member.derivation.features if isinstance(member, DerivedMember) else FeatureSet()
    features: list[Feature | KeyCounts] = [*choices.memory_features(model.encoder.derived.memory)]
    features += [KeyCounts((key,)) for key in choices.counts]
    dropped = model.architecture_of(member.core).drop if isinstance(member.core, NetworkMember) else ()
    for feature in features:
        if any(
            isinstance(column, HashedField) or column.owner not in dropped for column in feature.columns()
        ):
            yield feature
