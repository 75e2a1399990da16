"""Define the contract of a member: one fitted predictor in a model's ensemble, or a baseline."""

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

# The kinds of member that a model can hold, as stored files spell them.
NETWORK = "network"
TREES = "trees"
LINEAR = "linear"

# The classes are given by name, so that scoring imports only the libraries of the kinds that it meets.
_KINDS = {
    NETWORK: "autoctr_cli.learners.network:NetworkMember",
    TREES: "autoctr_cli.learners.trees:TreeMember",
    LINEAR: "autoctr_cli.learners.linear:LinearMember",
    "catboost": "autoctr_cli.learners.catboost:CatBoostMember",
}
_DERIVED = "autoctr_cli.learners.derived:DerivedMember"

# Keys of `StoredMember.settings` that a member of any kind may have.
FEATURES = "features"  # the `FeatureSet` of a member that has features of its own
LABEL = "label"  # the `Member.label` of a member that predicts only one of the labels


@dataclass(frozen=True)
class StoredMember:
    """A member as it is written to disk or sent to another process. Nothing in it is pickled code.

    Example::

        stored = member.dump()
        same_member = stored.load(model.encoder, model.types)
    """

    kind: str  # such as `NETWORK`
    settings: dict[str, Any]  # plain values that can be written as JSON
    weights: bytes  # the content of a safetensors file

    @property
    def label(self) -> int | None:
        """The position of the only label that the member predicts, or None if it predicts them all."""
        return self.settings.get(LABEL)

    def load(self, encoder: Encoder, types: Mapping[str, BlockType]) -> "Member":
        """Rebuild the member in evaluation mode, for rows that `encoder` has encoded.

        `types` has by name the block types that a network may be made of.
        """
        is_derived = FEATURES in self.settings or encoder.derived.has_added_features
        member_class = find_class(_DERIVED if is_derived else self.kind, _KINDS, Member, "model.json")
        return member_class.load(self, encoder.of_label(self.label), types).eval()


class Member(nn.Module, ABC):
    """A fitted predictor, which turns encoded rows into logits [rows, labels].

    The logits are not calibrated, and that of a label which follows another is conditional on the earlier
    one. A member that has a `label` predicts only that one, so its logits are [rows, 1].

    Attributes:
        view: How it reads encoded rows: which columns, and which values are too rare to tell apart.
        cost: Its multiply-adds per row and its number of parameters.
        label: The position of its only label in a multi-label model, or None if it predicts all the labels.

    Example::

        member = Model.load(Path("runs/model")).members[0]
        logits = member.logits(store.rows("valid").take(), Hardware())
    """

    view: FeatureView
    cost: Cost
    label: int | None = None

    @property
    def core(self) -> "Member":
        """The network, trees or linear model itself. Only for a `DerivedMember` is that another object."""
        return self

    @property
    def reads(self) -> set[str]:
        """The names of the log's columns that its predictions depend on."""
        return set(self.view.features.columns.names)

    @property
    def looks_across(self) -> bool:
        """Whether a row's logit depends on the other rows of its request."""
        return False

    @property
    def rare_below(self) -> int:
        """The number of occurrences in training below which it treats a categorical value as unknown."""
        return self.view.rare_below

    @abstractmethod
    def forward(self, encoded: Encoded) -> Tensor:
        """Return the logits [rows, its labels] as a tensor. This is what the export to ONNX traces."""

    @abstractmethod
    def dump(self) -> StoredMember:
        """Return everything that `load` needs to rebuild this member, apart from the encoder."""

    @classmethod
    @abstractmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> "Member":
        """Rebuild a member of this class. Callers use `StoredMember.load`, which picks the class."""

    @torch.no_grad()
    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        """Return the logits of `forward` as an array, computed in the fastest way that this kind has."""
        return self(encoded).numpy()


@dataclass(frozen=True)
class FittedMember:
    """A member that has just been fitted, with an account of how the fit went.

    Attributes:
        member: The fitted member.
        note: Words for the user on how it was tuned, and what it had to give up for lack of time.
        seconds_needed: About how long the whole fit would take if it ran out of time, and otherwise None.
        valid_logits: The logits [rows, its labels] of all the validation rows, if the fit computed them.
        rows_seen: The work done, in training rows: a row counts once for each epoch or for each tree.
        rungs: Under successive halving, the validation logloss at each checkpoint that it reached.
        stopped: Whether successive halving pruned it at the last of those checkpoints.
        still_improving: Whether the time ran out before trees or a linear model had converged. One that
            converged on a sample of the rows is `shortened` too, but is not still improving.

    Example::

        fitted = FittedMember(member, note="120 trees")
        valid = store.rows("valid")
        loss = valid.logloss(fitted.validation_logits(valid, Hardware()))
    """

    member: Member
    note: str = ""
    seconds_needed: float | None = None
    valid_logits: np.ndarray | None = None
    rows_seen: int = 0
    rungs: tuple[float, ...] = ()
    stopped: bool = False
    still_improving: bool = False

    @property
    def shortened(self) -> bool:
        """Whether the fit was cut short for lack of time."""
        return self.seconds_needed is not None

    def predict(self, rows: Rows, hardware: Hardware) -> np.ndarray:
        """Return the member's logits [rows, its labels] of any rows, with what their positions add."""
        relevance = rows.predict(lambda encoded: self.member.logits(encoded, hardware))
        return rows.as_shown(relevance, self.member.label)

    def validation_logits(self, valid: Rows, hardware: Hardware) -> np.ndarray:
        """Return the logits of the whole validation split `valid`, without scoring it again if possible."""
        return self.predict(valid, hardware) if self.valid_logits is None else self.valid_logits
