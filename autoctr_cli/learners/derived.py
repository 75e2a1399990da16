"""Wrap a member of any kind with the features that only it uses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from autoctr_cli.core.checked import parse, plain
from autoctr_cli.features.derivation import Derivation, FittedSizes
from autoctr_cli.features.encoding.columns import RARE_BELOW
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import FEATURES, LABEL, Member, StoredMember
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import dump_tensors

# Keys of `StoredMember.settings`.
OPTIONS = "options"  # the hyperparameters of trees or of a linear model
FITTED_SIZES = "known"  # the `FittedSizes`, which tell how many values of each column the member knows
WRAPPER_SETTINGS = (
    FEATURES,
    OPTIONS,
    FITTED_SIZES,
    LABEL,
)  # the keys that belong to the wrapper, not the inner member


class DerivedMember(Member):
    """A member that first derives its own columns from the encoded rows, and then passes them to another.

    The members of a model share one encoder, but each may have other features, or only one of the labels.
    This wrapper hides that, so that all of them take the same rows.

    Attributes:
        inner: The network, trees or linear model, which was fitted on the derived rows.
        derivation: What turns the model's encoded rows into those of `inner`.
        options: The hyperparameters with which trees or a linear model can be fitted again. A network stores
            its own, so it has none here.

    Example::

        member = DerivedMember(trees, data.derivation, options={"num_leaves": 31})
        logits = member.logits(store.rows("valid").take(), Hardware())
    """

    def __init__(self, inner: Member, derivation: Derivation, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.inner = inner
        self.derivation = derivation
        self.options = dict(options)
        self.view = inner.view
        self.cost = inner.cost + derivation.cost
        self.label = derivation.encoder.label_position

    @property
    def core(self) -> Member:
        return self.inner

    @property
    def reads(self) -> set[str]:
        return self.inner.reads | self.derivation.reads

    @property
    def looks_across(self) -> bool:
        return self.inner.looks_across

    @property
    def rare_below(self) -> int:
        # The derivation's tables and sizes refer to the whole vocabulary, whatever the inner member ignores.
        needs_all_ids = self.derivation.reads or self.derivation.sizes.values
        return RARE_BELOW if needs_all_ids else self.inner.rare_below

    def forward(self, encoded: Encoded) -> Tensor:
        return self.inner(self.derivation(encoded))

    @torch.no_grad()
    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        return self.inner.logits(self.derivation(encoded), hardware)

    def dump(self) -> StoredMember:
        """Store the inner member, with the derivation's settings and tensors added to its own."""
        stored = self.inner.dump()
        settings = stored.settings | {FEATURES: plain(self.derivation.features)}
        if self.options:
            settings[OPTIONS] = self.options
        if self.derivation.sizes != FittedSizes():
            settings[FITTED_SIZES] = plain(self.derivation.sizes)
        if self.label is not None:
            settings[LABEL] = self.label
        if tensors := self.derivation.tensors():
            stored = replace(stored, weights=dump_tensors(safetensors.torch.load(stored.weights) | tensors))
        return replace(stored, settings=settings)

    @classmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> Member:
        """Restore the derivation, and load the inner member from the settings and tensors that remain."""
        tensors = safetensors.torch.load(stored.weights)
        sizes = parse(FittedSizes, stored.settings.get(FITTED_SIZES, {}), "model.json")
        derivation = Derivation.restore(encoder, stored_features(stored), tensors, sizes)
        inner_weights = stored.weights
        if derivation_tensors := derivation.tensors():
            remaining = {name: tensor for name, tensor in tensors.items() if name not in derivation_tensors}
            inner_weights = dump_tensors(remaining)
        inner_settings = {
            name: value for name, value in stored.settings.items() if name not in WRAPPER_SETTINGS
        }
        inner = StoredMember(stored.kind, inner_settings, inner_weights).load(derivation.encoder, types)
        return cls(inner, derivation, stored.settings.get(OPTIONS, {}))


def stored_features(stored: StoredMember) -> FeatureSet:
    """Return a stored member's own features, without loading its weights. The set is empty if it has none."""
    return parse(FeatureSet, stored.settings.get(FEATURES, {}), "model.json")
