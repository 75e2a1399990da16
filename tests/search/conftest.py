"""The search loop with a formula in place of training."""

import pytest
import yaml

from autoctr_cli.blocks.catalogue import block_types
from autoctr_cli.cli.config import CONFIGS
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.search import Budget
from autoctr_cli.core.progress import unwatched
from autoctr_cli.data.store.cache import prepare
from autoctr_cli.evaluation.trial import Outcome
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.search.loop import run_search
from autoctr_cli.search.planner import Brief, Planner
from autoctr_cli.searchers.base import read_searcher
from autoctr_cli.space.limits import Limits
from autoctr_cli.space.spec import SpaceSpec
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.recipe_space import RecipeSpace

QUICKER = {"evo": {"neighbours": 10}, "lanas": {"tries": 10, "update_every": 3}}


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    store = prepare(DatasetSpec(generate=600, label="clicked"), tmp_path_factory.mktemp("cache"))
    return Workbench(store, block_types({"mlp": {"units": [32, 128]}, "fm": {}, "dp": {}}), Hardware())


@pytest.fixture(scope="session")
def formula():
    """A loss that depends on the architecture, the recipe and the seed."""

    def evaluate(trial):
        loss = 0.5 + int(trial.architecture.key, 16) % 1000 / 1e4 + trial.recipe.lr + trial.seed % 100 / 1e5
        return Outcome("ok", loss, 0.7, macs=len(trial.architecture.blocks), rows_seen=480)

    return evaluate


@pytest.fixture
def search(bench, formula, in_process, tmp_path):
    """Starts or continues the search in the folder `name`, and returns its records."""

    def search(
        name="run",
        evaluate=formula,
        trainer="auto",
        workers=1,
        limits=None,
        slots=7,
        searcher="evo",
        watch=unwatched,
        **budget,
    ):
        cls, options = read_searcher({"kind": searcher} | QUICKER.get(searcher, {}))
        config = yaml.safe_load((CONFIGS / "trainer" / f"{trainer}.yaml").read_text())
        recipes, budget = (
            RecipeSpace.from_config(config, 2),
            Budget(**{"trials": 8, "minutes": None} | budget),
        )
        brief = Brief(
            bench, SpaceSpec(bench.types, slots), recipes, limits or Limits(), budget, workers, seed=42
        )
        planner = Planner(brief, lambda space: cls(space, options))
        (tmp_path / name).mkdir(exist_ok=True)
        return run_search(tmp_path / name, planner, evaluate, in_process(workers), watch)

    return search
