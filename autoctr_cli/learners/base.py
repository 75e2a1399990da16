"""The contract of a member: one fitted predictor of a model, or a baseline."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from autoctr_cli.core.checked import find_class
from autoctr_cli.core.cost import Cost
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.view import FeatureView

# Stored models name a kind by its key here. Scoring imports only the kinds that it meets.
_KINDS = {
    "network": "autoctr_cli.learners.network:NetworkMember",
    "trees": "autoctr_cli.learners.trees:TreeMember",
    "linear": "autoctr_cli.learners.linear:LinearMember",
    "catboost": "autoctr_cli.learners.catboost:CatBoostMember",
}
_DERIVED = "autoctr_cli.learners.derived:DerivedMember"
NETWORK, TREES, LINEAR = "network", "trees", "linear"
FEATURES, LABEL = "features", "label"  # the settings of a member with features or a label of its own


@dataclass(frozen=True)
class StoredMember:
    """A member as it is written to disk or sent to another process."""

    kind: str
    settings: dict[str, Any]  # JSON
    weights: bytes  # safetensors

    @property
    def label(self) -> int | None:
        return self.settings.get(LABEL)

    def load(self, encoder: Encoder, types: Mapping[str, BlockType]) -> "Member":
        is_derived = FEATURES in self.settings or encoder.derived.has_added_features
        kind = _DERIVED if is_derived else self.kind
        return (
            find_class(kind, _KINDS, Member, "model.json")
            .load(self, encoder.of_label(self.label), types)
            .eval()
        )


class Member(nn.Module, ABC):
    """A fitted predictor, which turns encoded rows into logits [rows, labels]. `forward` is exported.

    A member that has a `label` predicts only that one, so its logits are [rows, 1].
    """

    view: FeatureView
    cost: Cost
    label: int | None = None  # its label's position in a multi-label model; None if it predicts them all

    @property
    def core(self) -> "Member":
        """Itself, without the features that it derives."""
        return self

    @property
    def reads(self) -> set[str]:
        return set(self.view.features.columns.names)

    @property
    def rare_below(self) -> int:
        """It tells no values apart that were seen less often."""
        return self.view.rare_below

    @abstractmethod
    def forward(self, encoded: Encoded) -> Tensor: ...

    @abstractmethod
    def dump(self) -> StoredMember: ...

    @classmethod
    @abstractmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> "Member": ...

    @torch.no_grad()
    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        """What `forward` gives, by the fastest way that its kind has."""
        return self(encoded).numpy()


@dataclass(frozen=True)
class Fitted:
    """A new member, and how its fitting went."""

    member: Member
    note: str = ""  # how it was tuned, and what lack of time cost it
    seconds_needed: float | None = None  # if lack of time cut it short, about how long it would take in full
    valid_logits: np.ndarray | None = None  # [all the validation rows, labels], if the fitting has them
    rows_seen: int = 0  # by a network; by trees, once for each
    rungs: tuple[float, ...] = ()  # under halving, the validation logloss at each that it reached
    stopped: bool = False  # whether it ended at the last of them

    @property
    def shortened(self) -> bool:
        return self.seconds_needed is not None

    def predict(self, rows: Rows, hardware: Hardware) -> np.ndarray:
        return rows.predict(lambda encoded: self.member.logits(encoded, hardware))

    def logits(self, valid: Rows, hardware: Hardware) -> np.ndarray:
        """Of the validation rows."""
        return self.predict(valid, hardware) if self.valid_logits is None else self.valid_logits
