"""Tables and sentences about the features that a search found, for the pages and for the terminal."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from autoctr_cli.core.phrases import listed
from autoctr_cli.evaluation.findings import FeatureFinding, Findings
from autoctr_cli.features.base import whole_family
from autoctr_cli.report.page import Explained, Folded, Part, Table
from autoctr_cli.report.wording import counted

FEATURES_TITLE = "Features that the search found"
_GAINS_LEGEND = (
    "A gain is a fall in validation logloss, so more is better. The estimate is the selector's, from before "
    "any training. The trial's gain was measured: it is that of the first model which was trained with the "
    "feature, over the model that it was made from. Features that were added together share that figure, "
    "and it includes the chance of training. The weight is that of the ensemble's members which use it."
)
_IMPORTANCE_LEGEND = (
    "Importance is the rise in logloss when the feature is shuffled. It is mostly larger than the gain, "
    "since a model without the feature would have learnt to use others."
)
_NOT_MEASURED = "-"


def findings_parts(findings: Findings) -> list[Part]:
    """Return a page's section on the features that were found and on the families that gave nothing."""
    parts: list[Part] = []
    if findings.found:
        used = sum(feature.weight > 0 for feature in findings.found)
        parts.append(
            f"The search made {counted(findings.tested, 'test')} of derived features against its models' "
            f"errors. It selected {len(findings.found)}, and the ensemble uses {used or 'none'}."
        )
        has_importance = any(feature.importance for feature in findings.found)
        parts.append(_found_table(findings.found, has_importance))
        parts.append(f"{_GAINS_LEGEND} {_IMPORTANCE_LEGEND}" if has_importance else _GAINS_LEGEND)
    elif findings.tested:
        parts.append(
            f"The search made {counted(findings.tested, 'test')} of derived features against its models' "
            "errors, and selected none."
        )
    if findings.rejected:
        nearest_first = sorted(findings.rejected, key=lambda family: (bool(family.lacks), -family.evidence))
        rows = [(family.family, family.reason()) for family in nearest_first]
        parts.append(Table(("family that gave nothing", "why"), rows))
    return parts


def other_features_parts(findings: Findings) -> list[Part]:
    """Return the table of the features that a model reads although its search did not select them."""
    if not findings.others:
        return []
    rows = [
        (_explained(feature), whole_family(feature.family), _weight_text(feature), _importance_text(feature))
        for feature in findings.others
    ]
    title = "What each means, beside those that the search found" if findings.found else "What each means"
    return [Folded(title, [Table(("feature", "family", "weight", "importance"), rows)])]


def summary_table(features: Sequence[FeatureFinding]) -> Table:
    """Return the terminal's table, which has a sentence for each of some selected features."""
    rows = [
        (
            feature.explanation,
            whole_family(feature.family),
            _estimate_text(feature),
            _importance_text(feature),
        )
        for feature in features
    ]
    return Table(("feature that the search found", "family", "est. gain", "importance"), rows)


def trial_sentence(findings: Findings, shown: Sequence[FeatureFinding]) -> str:
    """Say what training with the `shown` features measurably gained, and how many more were found."""
    used = sum(feature.weight > 0 for feature in findings.found)
    sentences = []
    first_trial = shown[0].first_trial if shown else None
    if first_trial:
        others = f" and {first_trial.features - 1} more" if first_trial.features > 1 else ""
        subject = "the first" if len(shown) > 1 else "it"
        change = "lowered" if first_trial.gain >= 0 else "raised"
        sentences.append(
            f"Adding {subject}{others} {change} a trial's validation logloss by {abs(first_trial.gain):.5f}."
        )
    if len(findings.found) > len(shown):
        sentences.append(
            f"The model uses {used or 'none'} of {counted(len(findings.found), 'feature')} found."
        )
    return " ".join(sentences)


def rejection_sentence(findings: Findings) -> str:
    """Name the families that were tested in vain, and what the data lacks for those that were not tested.

    A family of several kinds counts by the kind that got furthest.
    """
    successful = {whole_family(feature.family) for feature in findings.found}
    tested = _distinct(whole_family(family.family) for family in findings.rejected if family.tested)
    needs: dict[str, tuple[str, ...]] = {}
    for family in findings.rejected:
        name = whole_family(family.family)
        if family.lacks and name not in successful and name not in tested:
            needs.setdefault(name, family.lacks)
    names_by_need = defaultdict(list)
    for name, lacks in needs.items():
        names_by_need[listed(lacks)].append(name)
    sentences = []
    in_vain = [name for name in tested if name not in successful]
    if in_vain:
        sentences.append(f"Nothing new found in {listed(in_vain)}.")
    untested = [
        f"{listed(names)} {'need' if len(names) > 1 else 'needs'} {need}"
        for need, names in names_by_need.items()
    ]
    if untested:
        sentences.append(f"Not tested: {'; '.join(untested)}.")
    return " ".join(sentences)


def _found_table(features: Sequence[FeatureFinding], has_importance: bool) -> Table:
    headings = ["feature", "family", "estimated gain", "trial's gain", "weight"]
    if has_importance:
        headings.append("importance")
    rows = []
    for feature in features:
        gains = (_estimate_text(feature), _trial_text(feature))
        row = [_explained(feature), whole_family(feature.family), *gains, _weight_text(feature)]
        if has_importance:
            row.append(_importance_text(feature))
        rows.append(row)
    return Table(headings, rows)


def _explained(feature: FeatureFinding) -> str:
    """Return a cell with a feature's name and its sentence. A user's own family may have no sentence."""
    return (
        feature.name if feature.explanation == feature.name else Explained(feature.name, feature.explanation)
    )


def _estimate_text(feature: FeatureFinding) -> str:
    return f"{feature.estimated_gain:.5f}"


def _trial_text(feature: FeatureFinding) -> str:
    trial = feature.first_trial
    if not trial:
        return _NOT_MEASURED
    gain = f"{trial.gain:.5f}"
    return Explained(gain, f"with {trial.features - 1} more") if trial.features > 1 else gain


def _weight_text(feature: FeatureFinding) -> str:
    return f"{feature.weight:.2f}" if feature.weight else "not used"


def _importance_text(feature: FeatureFinding) -> str:
    return f"{feature.importance.mean:.5f}" if feature.importance else _NOT_MEASURED


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
