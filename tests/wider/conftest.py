"""Short commands on the shared click log."""

import json

import pytest


@pytest.fixture(scope="session")
def short(quick):
    """A search of architectures alone."""
    return [*quick, "budget.trials=6", "budget.tune=0", "budget.refine=0", "budget.reseed=0"]


@pytest.fixture(scope="session")
def single():
    """A final fit of one network, with nothing to tune or distil."""
    return [
        "workers=1",
        "device=cpu",
        "trainer=paper",
        "trainer.max_epochs=2",
        "ensemble=1",
        "baselines=none",
    ]


@pytest.fixture
def read(tmp_path):
    return lambda name: json.loads((tmp_path / name).read_text())
