"""A member of any kind behind features of its own."""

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

OPTIONS, KNOWN = "options", "known"
OWN_SETTINGS = (FEATURES, OPTIONS, KNOWN, LABEL)


class DerivedMember(Member):
    """The `inner` member of a derivation's rows. Trees keep the `options` that would fit them again."""

    def __init__(self, inner: Member, derivation: Derivation, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.inner, self.derivation, self.options = inner, derivation, dict(options)
        self.view, self.cost = inner.view, inner.cost + derivation.cost
        self.label = derivation.encoder.alone

    @property
    def core(self) -> Member:
        return self.inner

    @property
    def reads(self) -> set[str]:
        return self.inner.reads | self.derivation.reads

    @property
    def rare_below(self) -> int:
        return RARE_BELOW if self.derivation.reads or self.derivation.sizes.values else self.inner.rare_below

    def forward(self, encoded: Encoded) -> Tensor:
        return self.inner(self.derivation(encoded))

    @torch.no_grad()
    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        return self.inner.logits(self.derivation(encoded), hardware)

    def dump(self) -> StoredMember:
        stored = self.inner.dump()
        settings = stored.settings | {FEATURES: plain(self.derivation.features)}
        if self.options:
            settings[OPTIONS] = self.options
        if self.derivation.sizes != FittedSizes():
            settings[KNOWN] = plain(self.derivation.sizes)
        if self.label is not None:
            settings[LABEL] = self.label
        if tensors := self.derivation.tensors():
            stored = replace(stored, weights=dump_tensors(safetensors.torch.load(stored.weights) | tensors))
        return replace(stored, settings=settings)

    @classmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> Member:
        tensors = safetensors.torch.load(stored.weights)
        sizes = parse(FittedSizes, stored.settings.get(KNOWN, {}), "model.json")
        derivation = Derivation.restore(encoder, stored_features(stored), tensors, sizes)
        weights = stored.weights
        if taken := derivation.tensors():
            weights = dump_tensors({name: tensor for name, tensor in tensors.items() if name not in taken})
        settings = {name: value for name, value in stored.settings.items() if name not in OWN_SETTINGS}
        inner = StoredMember(stored.kind, settings, weights).load(derivation.encoder, types)
        return cls(inner, derivation, stored.settings.get(OPTIONS, {}))


def stored_features(stored: StoredMember) -> FeatureSet:
    return parse(FeatureSet, stored.settings.get(FEATURES, {}), "model.json")
