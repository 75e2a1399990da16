"""Calibrate a machine's cost model, by timing a few steps of small and unlike networks on random rows."""

import hashlib
import time
import timeit
from pathlib import Path
from typing import NamedTuple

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
from autoctr_cli.nn.space.plan import InputSizes, make_plan
from autoctr_cli.nn.training.state import TrainingState


class _Shape(NamedTuple):
    """The embedding table and the batch under which a network is timed."""

    fields: int
    values: int  # of each field
    width: int
    batch_size: int
    embedding_l2: float


class _Timing(NamedTuple):
    """One network's training step under one shape."""

    work: dict[str, float]  # as `step_work` gives it
    step_seconds: float
    predict_seconds: float  # for the same batch


_RUNS = 3  # of each timing; the first warms up, and the fastest counts
_NUMBERS = 4  # dense features of the random rows
_KEY_DIGITS = 24
_ATTENTION = Architecture((Block("attention", KINDS, (), (("heads", 2), ("layers", 1), ("units", 8))),))
_NETWORKS = (
    product_network(128),
    deepfm(4, 32),
    deepfm(2, 256),
    product_network(32),
    deepfm(1, 1024),
    _ATTENTION,
)
_SHAPES = (  # together they reach every optimiser of the table
    _Shape(8, 40, 16, 128, 0.003),
    _Shape(24, 1000, 8, 512, 0.003),
    _Shape(10, 500, 64, 512, 0.003),
    _Shape(12, 10_000, 16, 512, 0.003),
    _Shape(8, 1000, 16, 2048, 0.0),
)


def machine_key(hardware: Hardware) -> str:
    """Return a hash of all that decides a step's time: the processor, torch, and the trainer's source."""
    device = torch.cuda.get_device_name() if hardware.kind == "cuda" else ""
    facts = sorted(torch.cpu.get_capabilities().items()), device, plain(hardware), torch.__version__
    digest = hashlib.sha256(repr(facts).encode())
    for package in ("core", "nn"):
        for path in sorted(Path(__file__).parents[1].glob(f"{package}/**/*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:_KEY_DIGITS]


def calibrate_cost_model(hardware: Hardware) -> CostModel:
    """Time this machine, and return the non-negative rates with the least squared relative error."""
    hardware.activate()
    timings = [_time(network, hardware, shape) for network in _NETWORKS for shape in _SHAPES]
    step_seconds = np.array([timing.step_seconds for timing in timings])
    work_per_second = np.array([list(timing.work.values()) for timing in timings]) / step_seconds[:, None]
    scales = work_per_second.max(0)  # the kinds of work differ by many orders of magnitude
    rates = nnls(work_per_second / scales, np.ones(len(timings)))[0] / scales
    forward_share = float(np.median([timing.predict_seconds / timing.step_seconds for timing in timings]))
    return CostModel(dict(zip(timings[0].work, rates.tolist(), strict=True)), forward_share=forward_share)


def _time(architecture: Architecture, hardware: Hardware, shape: _Shape) -> _Timing:
    """Time a training step and a prediction on one random batch, whose ids are skewed as in a log."""
    rows = shape.batch_size
    recipe = Recipe(
        batch_size=rows,
        embedding_l2=shape.embedding_l2,
        width=shape.width,
        batch_norm=True,
        dropout=0.2,
        linear=1.0,
    )
    features = InputSizes(_NUMBERS, (shape.values,) * shape.fields, shape.width, 1.0)
    plan = make_plan(architecture, buildable_types({}), features, recipe)
    state = TrainingState(Network(plan).to(hardware.device), recipe, hardware, 0)
    ids = (
        (shape.values ** torch.rand(rows, shape.fields)).int() - 1 + shape.values * torch.arange(shape.fields)
    )
    batch = Batch(torch.randn(rows, _NUMBERS), ids, torch.rand(rows, 1)).to(hardware.device)
    tasks = (lambda: float(state.step(batch, 0.001)), lambda: state.predict([batch]))
    # The result is kept, so a CPU goes by CPU time, which a busy moment does not inflate.
    clock = time.perf_counter if hardware.kind == "cuda" else lambda: time.process_time() / hardware.threads
    step, predict = (min(timeit.repeat(task, timer=clock, number=1, repeat=_RUNS)) for task in tasks)
    return _Timing(step_work(plan, recipe), step, predict)
