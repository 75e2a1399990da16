"""Which features a search found, what each gained, and which families gave nothing.

The records hold plain text and numbers, so that reading them imports no family. `search/findings.py` makes
them, and a model keeps them in `diagnostics.json`.
"""

from dataclasses import dataclass

from autoctr_cli.core.metrics import Difference
from autoctr_cli.features.selection_record import RejectedFamily


@dataclass(frozen=True)
class TrialGain:
    """What a trial gained over its parent, which lacked some of the selected features."""

    trial: str  # its name in the search's journal
    parent: str
    features: int  # how many selected features it added at once
    gain: float  # the parent's held-out logloss less its own, so a negative gain is a loss


@dataclass(frozen=True)
class FeatureFinding:
    """One derived feature, with all that is known of its worth.

    Attributes:
        name: Its short description, under which the column importance lists it too.
        family: Its class, as `features.families` names it.
        explanation: A sentence on what it measures.
        weight: The total weight of the ensemble's members that read it, which is 0 if none does.
        estimated_gain: The held-out logloss that the selector expected it to save, if it was selected.
        first_trial: The first trial that added it and was scored, if there was one.
        importance: The rise in logloss when it is shuffled, if that was measured.
    """

    name: str
    family: str
    explanation: str
    weight: float
    estimated_gain: float | None = None
    first_trial: TrialGain | None = None
    importance: Difference | None = None


@dataclass(frozen=True)
class Findings:
    """What all the rounds of feature selection came to.

    Attributes:
        tested: How many features were tested, summed over the rounds.
        found: The selected features, with the greatest estimated gain first.
        others: The further features that a model reads, such as the click rates that it had from the start.
        rejected: The families of which no round selected a feature.

    Example::

        findings = Diagnostics.load(Path("runs/model")).features
        used = [feature.name for feature in findings.found if feature.weight]
    """

    tested: int = 0
    found: tuple[FeatureFinding, ...] = ()
    others: tuple[FeatureFinding, ...] = ()
    rejected: tuple[RejectedFamily, ...] = ()
