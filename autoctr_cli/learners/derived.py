"""A member of any kind behind features of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from autoctr_cli.core.checked import parse, plain
from autoctr_cli.features.derivation import Derivation, Known
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.families.counts import RARE_BELOW, KeyCounts
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import FEATURES, LABEL, Member, StoredMember
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import dump_tensors

OPTIONS, KNOWN = "options", "known"
OWN_SETTINGS = (FEATURES, OPTIONS, KNOWN, LABEL)
_COUNTS = "counts."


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
        return RARE_BELOW if self.derivation.reads or self.derivation.known.values else self.inner.rare_below

    def forward(self, encoded: Encoded) -> Tensor:
        return self.inner(self.derivation(encoded))

    @torch.no_grad()
    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        return self.inner.logits(self.derivation(encoded), hardware)

    def dump(self) -> StoredMember:
        stored, counts = self.inner.dump(), self.derivation.counts
        own = {FEATURES: plain(self.derivation.features)} | ({OPTIONS: self.options} if self.options else {})
        own |= {KNOWN: plain(self.derivation.known)} if self.derivation.known != Known() else {}
        own |= {} if self.label is None else {LABEL: self.label}
        if counts:
            tensors = safetensors.torch.load(stored.weights) | counts.state_dict(prefix=_COUNTS)
            stored = replace(stored, weights=dump_tensors(tensors))
        return replace(stored, settings=stored.settings | own)

    @classmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> Member:
        settings = {name: value for name, value in stored.settings.items() if name not in OWN_SETTINGS}
        features, tensors = stored_features(stored), safetensors.torch.load(stored.weights)
        counts = {k.removeprefix(_COUNTS): tensors.pop(k) for k in list(tensors) if k.startswith(_COUNTS)}
        known = parse(Known, stored.settings.get(KNOWN, {}), "model.json")
        derivation = Derivation(encoder, features, KeyCounts(counts) if counts else None, known)
        inner = StoredMember(stored.kind, settings, dump_tensors(tensors) if counts else stored.weights)
        return cls(inner.load(derivation.encoder, types), derivation, stored.settings.get(OPTIONS, {}))


def stored_features(stored: StoredMember) -> FeatureSet:
    return parse(FeatureSet, stored.settings.get(FEATURES, {}), "model.json")
