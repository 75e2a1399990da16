"""Gauge a machine's cost model, by timing a few steps of small and unlike networks on random rows."""

import hashlib
import time
import timeit
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import nnls

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.checked import plain
from autoctr_cli.learners.cost_model import CostModel, step_work
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS
from autoctr_cli.nn.space.named import deepfm, product_network
from autoctr_cli.nn.space.plan import Features, make_plan
from autoctr_cli.nn.training.state import TrainingState

_RUNS = 3  # of which the first warms up
_ATTENTION = Architecture((Block("attention", KINDS, (), (("heads", 2), ("layers", 1), ("units", 8))),))
_NETWORKS = (
    product_network(128),
    deepfm(4, 32),
    deepfm(2, 256),
    product_network(32),
    deepfm(1, 1024),
    _ATTENTION,
)
# Fields, table rows of each, embedding width, batch size and L2. They reach every table optimiser.
_SHAPES = (
    (8, 40, 16, 128, 0.003),
    (24, 1000, 8, 512, 0.003),
    (10, 500, 64, 512, 0.003),
    (12, 10_000, 16, 512, 0.003),
    (8, 1000, 16, 2048, 0.0),
)


def machine_key(hardware: Hardware) -> str:
    """Equal wherever a step takes equally long: on one processor, with the same torch and trainer."""
    device = torch.cuda.get_device_name() if hardware.kind == "cuda" else ""
    facts = sorted(torch.cpu.get_capabilities().items()), device, plain(hardware), torch.__version__
    digest = hashlib.sha256(repr(facts).encode())
    for package in ("core", "nn"):
        for path in sorted(Path(__file__).parents[1].glob(f"{package}/**/*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def gauge(hardware: Hardware) -> CostModel:
    """The rates that explain the timings best, by their relative error."""
    hardware.activate()
    work, training, predicting = zip(
        *(_time(a, hardware, *s) for a in _NETWORKS for s in _SHAPES), strict=True
    )
    shares = np.array([[*each.values()] for each in work]) / np.array(training)[:, None]
    rates = nnls(shares / shares.max(0), np.ones(len(shares)))[0] / shares.max(0)
    forward_share = float(np.median(np.divide(predicting, training)))
    return CostModel(dict(zip(work[0], rates.tolist(), strict=True)), forward_share=forward_share)


def _time(
    architecture: Architecture, hardware: Hardware, fields: int, size: int, width: int, rows: int, l2: float
) -> tuple[dict[str, float], float, float]:
    """A step's work, and the seconds of a step and of predicting its batch. Ids are skewed as in a log."""
    recipe = Recipe(batch_size=rows, embedding_l2=l2, width=width, batch_norm=True, dropout=0.2, linear=1.0)
    plan = make_plan(architecture, buildable_types({}), Features(4, (size,) * fields, width, 1.0), recipe)
    state = TrainingState(Network(plan).to(hardware.device), recipe, hardware, 0)
    ids = (size ** torch.rand(rows, fields)).int() - 1 + size * torch.arange(fields)
    batch = Batch(torch.randn(rows, 4), ids, torch.rand(rows, 1)).to(hardware.device)
    tasks = (lambda: float(state.step(batch, 0.001)), lambda: state.predict([batch]))
    # The result is kept, so it goes by CPU time, which a busy moment does not inflate.
    clock = time.perf_counter if hardware.kind == "cuda" else lambda: time.process_time() / hardware.threads
    step, predict = (min(timeit.repeat(task, timer=clock, number=1, repeat=_RUNS)) for task in tasks)
    return step_work(plan, recipe), step, predict
