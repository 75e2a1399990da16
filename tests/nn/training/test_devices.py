"""What a GPU needs, checked without one."""

import contextlib
import ctypes
import importlib
import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from autoctr_cli.cli.config import compose_option
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.run import RunSettings
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.parallel import WORKER_NUMBER, worker_number
from autoctr_cli.executors import workers
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.local import LocalExecutor
from autoctr_cli.learners import boosting
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.hardware import Hardware, usable_gpus
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import InputSizes, make_plan
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.state import TrainingState

TUNED = Recipe(batch_size=8, batch_norm=True, dropout=0.1, linear=1.0, width=4)


@pytest.mark.parametrize(("l2", "size"), [(0, 500), (0.1, 500), (0.1, 5)], ids=["sparse", "lazy", "whole"])
def test_a_step_reads_no_value_from_the_device(monkeypatch, l2, size):
    """The meta device holds no values, so whatever would wait for one fails on it."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # which meta does not have
    types = block_types(compose_option("blocks", "extended")["types"])
    features, recipe = InputSizes(2, (size,) * 3, 4, 1.0), replace(TUNED, embedding_l2=l2)
    space, rng, untried = SpaceSpec(types).space(features.columns), np.random.default_rng(0), set(types)
    batch = Batch(torch.empty(8, 2), torch.empty(8, 3, dtype=torch.int32), torch.empty(8, 1))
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
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert pickle.loads(sent["auto"]) == Hardware("cuda", False, 2)
    assert pickle.loads(sent["cpu"]) == Hardware("cpu", False, 2)


@pytest.fixture
def cards(monkeypatch):
    def install(built, *capabilities):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu=0: f"card {gpu}")

    return install


@pytest.mark.parametrize(
    ("built", "usable"),
    [
        ("sm_75 sm_86", [2]),
        ("sm_80 compute_90", [1, 2, 3, 4]),
        ("sm_100a compute_90a", []),
        ("sm_100f sm_120", [3, 4]),
        ("gfx90a", [0, 1, 2, 3, 4]),
    ],
)
def test_a_gpu_is_usable_if_torch_has_code_for_it(cards, built, usable):
    cards(built, (6, 1), (8, 0), (8, 9), (10, 3), (12, 0))
    assert usable_gpus() == usable


def test_an_unsupported_gpu_is_passed_over_or_refused(cards, caplog):
    cards("sm_80", (6, 1), (8, 6))
    machine = workers.Machine.here(RunSettings())
    assert (str(machine.hardware.device), machine.hardware.bf16, machine.gpus) == ("cuda:1", True, 1)
    assert "no code for the card 0" in caplog.text
    cards("sm_80", (6, 1))
    assert Hardware.choose("auto", "fp32", 1).kind == "cpu"
    with pytest.raises(UserError, match="no code for the card 0"):
        Hardware.choose("cuda", "fp32", 1)


@pytest.mark.parametrize(("platform", "most"), [("darwin", 1), ("linux", -1)])
def test_lightgbm_starts_no_threads_on_macos(monkeypatch, platform, most):
    library, found = boosting.lightgbm.basic._LIB, ctypes.c_int()
    monkeypatch.setattr(sys, "platform", platform)
    importlib.reload(boosting)
    library.LGBM_GetMaxThreads(ctypes.byref(found))
    library.LGBM_SetMaxThreads(-1)
    assert found.value == most


def test_a_missing_openmp_is_named_with_its_cure(monkeypatch, tmp_path):
    (tmp_path / "lightgbm.py").write_text("raise OSError('Library not loaded')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm")
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UserError, match="brew install libomp"):
        importlib.reload(boosting)
