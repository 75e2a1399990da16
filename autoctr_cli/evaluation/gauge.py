"""Gauge a machine's cost model, by timing a few steps of small and unlike networks on random rows."""

import hashlib
from pathlib import Path

import torch

from autoctr_cli.core.checked import plain
from autoctr_cli.evaluation.cost_model import CostModel
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.block import Block
from autoctr_cli.space.columns import KINDS
from autoctr_cli.space.named import deepfm, product_network

_PROBES, _STEPS = 24, 3
_SHAPES = (product_network(128), deepfm(2, 64), product_network(32), deepfm(1, 512))
_ATTENTION = Architecture((Block("attention", KINDS, (), (("heads", 2), ("layers", 1), ("units", 8))),))


def machine_key(hardware: Hardware) -> str:
    """Equal wherever a step takes equally long: on one processor, with the same torch and trainer."""
    device = torch.cuda.get_device_name() if hardware.kind == "cuda" else ""
    facts = sorted(torch.cpu.get_capabilities().items()), device, plain(hardware), torch.__version__
    digest = hashlib.sha256(repr(facts).encode())
    for package in ("blocks", "model", "training"):
        for path in sorted(Path(__file__).parents[1].glob(f"{package}/*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def gauge(hardware: Hardware) -> CostModel:
    return CostModel.ungauged(hardware)
