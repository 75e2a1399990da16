"""What a GPU needs, checked without one."""

import contextlib
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from autoctr_cli.blocks.catalogue import block_types
from autoctr_cli.cli.config import compose_option
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.run import RunSettings
from autoctr_cli.core.parallel import WORKER_NUMBER, worker_number
from autoctr_cli.executors import workers
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.local import LocalExecutor
from autoctr_cli.model.batch import Batch
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.network import Network
from autoctr_cli.space.plan import Features, make_plan
from autoctr_cli.space.spec import SpaceSpec
from autoctr_cli.training.state import TrainingState

TUNED = Recipe(batch_size=8, batch_norm=True, dropout=0.1, linear=1.0, width=4)


@pytest.mark.parametrize(("l2", "size"), [(0, 500), (0.1, 500), (0.1, 5)], ids=["sparse", "lazy", "whole"])
def test_a_step_reads_no_value_from_the_device(monkeypatch, l2, size):
    """The meta device holds no values, so whatever would wait for one fails on it."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # which meta does not have
    types = block_types(compose_option("blocks", "extended")["types"])
    features, recipe = Features(2, (size,) * 3, 4, 1.0), replace(TUNED, embedding_l2=l2)
    space, rng, untried = SpaceSpec(types).space(features.columns), np.random.default_rng(0), set(types)
    batch = Batch(torch.empty(8, 2), torch.empty(8, 3, dtype=torch.int32), torch.empty(8))
    while untried:
        architecture = space.sample(rng)
        untried -= {block.type for block in architecture.blocks}
        network = Network(make_plan(architecture, types, features, recipe)).to("meta")
        loss = TrainingState(network, recipe, Hardware(), 0).step(batch.to("meta"), 0.01)
        assert loss.is_meta


def test_workers_are_numbered_from_zero():
    numbers = []
    with contextlib.closing(LocalExecutor(2)) as executor:
        run_jobs(executor, [Job.of("", worker_number, numbers.append)] * 5)
    assert set(numbers) == {0, 1}


def test_three_workers_go_to_each_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("joblib.cpu_count", lambda: 32)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a GPU")
    found, devices = workers.Workers(RunSettings(precision="fp32")), []
    for number in range(found.count):
        monkeypatch.setenv(WORKER_NUMBER, str(number))
        devices.append(str(found.hardware.device))
    assert devices == ["cuda:0", "cuda:1"] * 3


def test_a_worker_chooses_its_own_hardware(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    sent = {device: pickle.dumps(Hardware.choose(device, "fp32", 2)) for device in ("auto", "cpu")}
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert pickle.loads(sent["auto"]) == Hardware("cuda", False, 2)
    assert pickle.loads(sent["cpu"]) == Hardware("cpu", False, 2)
