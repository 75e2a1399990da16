"""What a joint search adds to the journal: each trial's move, and the blend that followed it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autoctr_cli import formats
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.fitting.designs import OtherDesign
from autoctr_cli.search.journal import FILES, Record, read_files
from autoctr_cli.search.trial import Trial

WIDENING = "widening.json"
PORTFOLIO, SCREENED, SEED, PROMOTE = "portfolio", "screened", "seed", "promote"


@dataclass(frozen=True)
class JointTrial(Trial):
    """A trial of any kind of member. Trees and the linear model take only the architecture's features."""

    move: str = PORTFOLIO
    parent: str | None = None  # the name of the trial that it changes, or the number of its design
    options: dict[str, Any] = field(default_factory=dict)  # of trees
    label: int | None = None  # of trees and the linear model, as in `Member.label`

    @property
    def design(self) -> OtherDesign:
        return OtherDesign(self.kind, self.architecture.features, self.options, self.label)

    @property
    def name(self) -> str:
        return f"{self.stage}-{self.id}"

    @property
    def kind(self) -> str:
        return self.stage if self.stage in ("trees", "linear") else "network"


@dataclass(frozen=True)
class JointRecord(Record):
    """With scores on the held-out rows, which allow for no error in the level."""

    trial: JointTrial
    held_out_logloss: float | None = None  # None if it failed or was stopped
    blend: dict[str, float] = field(default_factory=dict)  # the weight of each trial, after this one
    blend_logloss: float | None = None


def read_widening(folder: Path) -> FeatureSet:
    """Return all that a search has added to the data's memory, and all that its trials read from it."""
    path = folder / WIDENING
    added = formats.WIDENING.load(FeatureSet, path) if path.exists() else FeatureSet()
    trials = (record.trial for record in read_joint_records(folder))
    return FeatureSet.memory_of_all([added, *(trial.architecture.features for trial in trials)])


def read_joint_records(folder: Path) -> list[JointRecord]:
    return read_files(folder, FILES.values(), JointRecord, JointTrial)
