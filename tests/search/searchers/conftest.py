"""A space, and a formula that stands in for training."""

import numpy as np
import pytest

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.space.space import Space
from autoctr_cli.search.trial import Trial


@pytest.fixture(scope="session")
def space():
    return Space(block_types({"mlp": {"units": [32, 64, 128]}, "fm": {}, "dp": {}}), ("dense", "sparse"))


@pytest.fixture(scope="session")
def objective():
    """Rewards dot products that read embeddings and wide layers, and punishes factorisation machines."""

    def worth(block):
        if block.type == "mlp":
            return dict(block.options)["units"] / 128
        return float("sparse" in block.raw) if block.type == "dp" else -0.5

    return lambda architecture: 0.5 - 0.01 * sum(map(worth, architecture.blocks))


@pytest.fixture(scope="session")
def play(objective):
    """Tell a searcher `count` trials: `initial` random ones, and then its own."""

    def play(searcher, count, initial, seed=0, fails=lambda number: False):
        for number in range(count):
            rng = np.random.default_rng([seed, number])
            if number < initial:
                stage, architecture = "initial", searcher.space.sample(rng, searcher.taken([]))
            else:
                stage, architecture = "search", searcher.ask([], rng)
            scored = Outcome("ok", objective(architecture), 0.7, macs=len(architecture.blocks))
            outcome = Outcome("failed", error="NaN") if fails(number) else scored
            searcher.tell(Trial(number, stage, architecture, Recipe(), 0), outcome)
        return searcher

    return play
