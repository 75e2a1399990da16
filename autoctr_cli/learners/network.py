"""Score and store a neural network as a member."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import safetensors.torch
from torch import Tensor

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.checked import Checked, parse, plain
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.learners.base import NETWORK, Member, StoredMember
from autoctr_cli.learners.derived import WRAPPER_SETTINGS
from autoctr_cli.nn.blocks.base import BlockType
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network, dump_tensors
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.plan import Candidate, check_blocks, check_size, make_plan
from autoctr_cli.nn.view import FeatureView


@dataclass(frozen=True)
class _Settings(Checked):
    """What model.json stores of a network, so that it can be rebuilt for its weights."""

    architecture: Architecture
    recipe: Recipe


class NetworkMember(Member):
    """A trained neural network, which predicts all the labels.

    Attributes:
        candidate: The architecture and the hyperparameters that it was trained with.
        network: The torch module, which reads the batches that `view` makes of encoded rows.

    Example::

        member = Model.load(Path("runs/model")).networks[0]
        print(member.candidate.architecture.describe(), member.cost.macs)
    """

    def __init__(self, candidate: Candidate, network: Network, encoder: Encoder) -> None:
        super().__init__()
        self.candidate = candidate
        self.network = network
        self.cost = network.plan.cost
        self.view = FeatureView(encoder, candidate.recipe, drop=candidate.architecture.drop)

    @property
    def looks_across(self) -> bool:
        return self.network.plan.looks_across

    def forward(self, encoded: Encoded) -> Tensor:
        return self.network(self.view.batch(encoded))

    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        batch = self.view.batch(encoded).to(hardware.device)
        return self.network.to(hardware.device).predict(batch, hardware)

    def dump(self) -> StoredMember:
        settings = plain(_Settings(*self.candidate))
        return StoredMember(NETWORK, settings, dump_tensors(self.network.state_dict()))

    @classmethod
    def load(cls, stored: StoredMember, encoder: Encoder, types: Mapping[str, BlockType]) -> Member:
        """Rebuild the network. Its blocks and its size are checked before any memory is allocated for it."""
        candidate = stored_candidate(stored)
        architecture, recipe = candidate
        check_blocks(architecture, types, "model.json")
        plan = make_plan(architecture, types, FeatureView(encoder, recipe).features, recipe)
        check_size(plan, "model.json")
        member = cls(candidate, Network(plan), encoder)
        member.network.load_state_dict(safetensors.torch.load(stored.weights))
        return member


def stored_candidate(stored: StoredMember) -> Candidate:
    """Return a stored network's architecture and hyperparameters, without loading its weights."""
    network_settings = {
        name: value for name, value in stored.settings.items() if name not in WRAPPER_SETTINGS
    }
    settings = parse(_Settings, network_settings, "model.json")
    return Candidate(settings.architecture, settings.recipe)
