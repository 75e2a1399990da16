"""The delivered model: an encoder, one or more networks and a calibration, in a movable folder."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.torch
from pydantic import Field
from scipy.special import expit

from autoctr_cli.blocks.catalogue import TypeConfigs, buildable_types
from autoctr_cli.config.dataset import Rate
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.checked import Checked, parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import read_document, replacing, write_document
from autoctr_cli.data.features.encoder import Encoded, Encoder
from autoctr_cli.ensemble.calibration import Calibration
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.network import Network
from autoctr_cli.model.view import FeatureView
from autoctr_cli.runs.directory import how_to_finish
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.plan import check_blocks, check_size, make_plan
from autoctr_cli.training.loop import predict_logits

FORMAT = 1
_INDEX = "model.json"
MARGIN = 1e-9  # a probability of exactly 0 or 1 would give its reader an infinite logloss


@dataclass(frozen=True)
class Member:
    architecture: Architecture
    recipe: Recipe
    weights: bytes  # safetensors


@dataclass(frozen=True)
class _Entry(Checked):
    architecture: Architecture
    recipe: Recipe
    sha256: str  # of its weights file


@dataclass(frozen=True)
class _Index(Checked):
    networks: Annotated[tuple[_Entry, ...], Field(min_length=1)]
    calibration: Calibration
    block_types: dict[str, dict[str, Any]]
    negative_rate: Rate = 1.0


def pack_weights(network: Network) -> bytes:
    return safetensors.torch.save({name: t.cpu().contiguous() for name, t in network.state_dict().items()})


class Model:
    """Predicts the calibrated mean of its networks' logits."""

    def __init__(
        self,
        encoder: Encoder,
        members: Sequence[Member],
        block_types: TypeConfigs,
        calibration: Calibration,
        negative_rate: float = 1.0,
    ) -> None:
        self.encoder = encoder.without_rare(min(member.recipe.rare_below for member in members))
        self.members, self.calibration = list(members), calibration
        self.negative_rate = negative_rate  # the share of the non-clicks that its log kept
        used = {block.type for member in members for block in member.architecture.blocks}
        self._block_types = {name: dict(config) for name, config in block_types.items() if name in used}
        self.types = types = buildable_types(self._block_types)
        self.views = [FeatureView(self.encoder, m.recipe, drop=m.architecture.drop) for m in members]
        self.networks = []
        for member, view in zip(members, self.views, strict=True):
            check_blocks(member.architecture, types, _INDEX)
            plan = make_plan(member.architecture, types, view.features, member.recipe.style)
            check_size(plan, _INDEX)
            self.networks.append(Network(plan).eval())
            self.networks[-1].load_state_dict(safetensors.torch.load(member.weights))

    @property
    def left_out(self) -> list[str]:
        """The encoder's columns that no network reads."""
        read = {name for view in self.views for name in view.features.columns.names}
        return [name for name in self.encoder.features if name not in read]

    def logits(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        """For rows that are sampled as the training rows were."""
        each = [
            predict_logits(network.to(hardware.device), view, hardware, encoded)
            for network, view in zip(self.networks, self.views, strict=True)
        ]
        return self.calibration.apply(np.array(each, np.float64).mean(0))

    def probabilities(self, encoded: Encoded, hardware: Hardware) -> np.ndarray:
        """For rows as they occur, with all their non-clicks."""
        return np.clip(
            expit(self.logits(encoded, hardware) + math.log(self.negative_rate)), MARGIN, 1 - MARGIN
        )

    def save(self, folder: Path) -> None:
        """The index comes last, so a folder that has one is whole. It needs no column that was left out."""
        self.encoder.only(set(self.encoder.features) - set(self.left_out)).save(folder)
        for number, member in enumerate(self.members):
            with replacing(_weights_path(folder, number)) as file:
                file.write(member.weights)
        entries = tuple(
            _Entry(m.architecture, m.recipe, hashlib.sha256(m.weights).hexdigest()) for m in self.members
        )
        write_document(
            folder / _INDEX,
            FORMAT,
            plain(_Index(entries, self.calibration, self._block_types, self.negative_rate)),
        )

    @classmethod
    def load(cls, folder: Path) -> "Model":
        if not is_model(folder):
            raise UserError(
                f"model: {folder} has no {_INDEX}. Name the folder that `fit` or `final-fit` wrote."
                + how_to_finish(folder)
            )
        index = parse(_Index, read_document(folder / _INDEX, FORMAT), str(folder / _INDEX))
        members = []
        for number, entry in enumerate(index.networks):
            path = _weights_path(folder, number)
            weights = path.read_bytes() if path.is_file() else b""
            if hashlib.sha256(weights).hexdigest() != entry.sha256:
                raise UserError(f"{path} is missing or damaged. Copy the model again.")
            members.append(Member(entry.architecture, entry.recipe, weights))
        encoder = Encoder.load(folder)
        try:
            return cls(encoder, members, index.block_types, index.calibration, index.negative_rate)
        except RuntimeError:
            raise UserError(
                f"{folder} is damaged: its weights do not fit {_INDEX} and the encoder."
            ) from None


def is_model(folder: Path) -> bool:
    return (folder / _INDEX).is_file()


def _weights_path(folder: Path, number: int) -> Path:
    return folder / f"network-{number}.safetensors"
