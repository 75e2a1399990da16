"""What one run of the selector found, and why each other family gave nothing. A search journals these."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from autoctr_cli.core.checked import Checked
from autoctr_cli.core.phrases import listed
from autoctr_cli.features.base import FAMILIES, BaseFeature, dump_feature, load_feature


@dataclass(frozen=True)
class SelectedFeature(Checked):
    """A feature that explains more of the errors than chance would."""

    feature: Annotated[BaseFeature, PlainValidator(load_feature), PlainSerializer(dump_feature)]
    gain: float  # in logloss, if its numbers were added to the logit after those selected before it


@dataclass(frozen=True)
class RejectedFamily(Checked):
    """A family of which no feature was selected: how near it came, or why it had none to test.

    >>> RejectedFamily("likeness.clicks", lacks=("dataset.user", "dataset.time")).reason()
    'It had nothing to propose, since it needs dataset.user and dataset.time.'
    """

    family: str
    tested: int = 0  # of its features
    best: str = ""  # the description of the one that came nearest
    evidence: float = 0.0  # that one's chi-square, as a share of what it needed
    lacks: tuple[str, ...] = ()  # what the data would need for it to propose a feature

    @property
    def is_built_in(self) -> bool:
        """Whether the family is not a user's own."""
        return self.family in FAMILIES

    def reason(self) -> str:
        """Say why the family gave nothing."""
        if self.lacks:
            return f"It had nothing to propose, since it needs {listed(self.lacks)}."
        if not self.tested:
            return "It proposed no new feature."
        tested = "1 feature was tested" if self.tested == 1 else f"{self.tested} features were tested"
        if self.evidence >= 1:
            return f"{tested}. The nearest was {self.best}, which gained too little to earn a place."
        return f"{tested}. The nearest was {self.best}, with {self.evidence:.0%} of the evidence needed."


@dataclass(frozen=True)
class Selection(Checked):
    """What one run of the selector found. A search appends each to `screens.jsonl`."""

    tested: int  # features
    found: tuple[SelectedFeature, ...]  # each adds most to those before it
    doubted: tuple[str, ...] = ()  # columns that the model has overfitted, the worst first
    after: int = 0  # the trials that the search had finished
    rejected: tuple[RejectedFamily, ...] = ()

    def describe(self) -> str:
        """Say what was selected, with each feature's estimated gain, and which own families gave nothing."""
        selected = "; ".join(f"{chosen.feature.describe()} ({chosen.gain:.5f})" for chosen in self.found)
        outcome = "None helped significantly."
        if selected:
            outcome = f"Selected, with the estimated gain in logloss: {selected}."
        own_families = (family for family in self.rejected if not family.is_built_in)
        rejections = (f"{family.family} gave nothing. {family.reason()}" for family in own_families)
        return " ".join([f"{self.tested} candidate features were tested.", outcome, *rejections])

    @property
    def features(self) -> list[BaseFeature]:
        """The selected features, the best first."""
        return [selected.feature for selected in self.found]
