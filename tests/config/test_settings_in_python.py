"""The settings hold every default, and serve without the command line."""

import subprocess
import sys

import pytest

from autoctr_cli.cli.commands import COMMANDS
from autoctr_cli.cli.config import build_config
from autoctr_cli.cli.overrides import read_overrides
from autoctr_cli.config.commands import FitSettings, SearchSettings
from autoctr_cli.config.recipe import AUTO_TRAINER
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError

# Importing any of these fails. It is not enough to look afterwards: scikit-learn takes rich if it can.
WORKFLOW = """
import sys
sys.modules.update(dict.fromkeys(["hydra", "omegaconf", "rich", "autoctr_cli.cli"]))
from autoctr_cli.config.commands import FinalFitSettings, PredictSettings, SearchSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.recipe import AUTO_TRAINER
from autoctr_cli.config.run import ExecutorSettings
from autoctr_cli.config.search import BlocksSettings, Budget, TimeBudget, paper_blocks
from autoctr_cli.workflows.final_fit import final_fit
from autoctr_cli.workflows.predict import predict
from autoctr_cli.workflows.search import search

shared = dict(
    dataset=DatasetSpec(path="train.csv", label="clicked"),
    trainer=AUTO_TRAINER | {"max_epochs": 2},
    blocks=BlocksSettings(types=paper_blocks([32])),
    executor=ExecutorSettings(kind="in_process"),
    device="cpu",
)
budget = Budget(trials=2, minutes=None)
search(SearchSettings(out="search", searcher={"kind": "evo"}, budget=budget, **shared))
small = dict(ensemble=1, baselines="none", budget=TimeBudget(600))
final_fit(FinalFitSettings(out="model", run="search", **small, **shared))
predict(PredictSettings(model="model", input="test.csv", output="scores.csv"))
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_hydra_composes_the_defaults_of_the_dataclass(name):
    command = COMMANDS[name]
    assert parse(command.settings, build_config(command, *read_overrides([])), "config") == command.settings()


def test_a_search_a_final_fit_and_predictions_need_no_command_line(write_clicks, tmp_path):
    write_clicks(tmp_path)
    result = subprocess.run([sys.executable, "-c", WORKFLOW], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    header, *scores = (tmp_path / "scores.csv").read_text().split()
    assert (header, len(scores)) == ("probability", 400)
    assert all(0 < float(score) < 1 for score in scores)


@pytest.mark.parametrize("settings", [SearchSettings, FitSettings])
@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"trainer": AUTO_TRAINER | {"learning_rate": 0.1}}, "trainer: learning_rate"),
        ({"trainer": AUTO_TRAINER | {"lr": "fast"}}, "trainer: lr"),
        ({"searcher": {"kind": "evo", "populaton": 5}}, "searcher: populaton"),
        ({"searcher": {"kind": "evo", "population": 0}}, "searcher: population"),
    ],
)
def test_a_bad_trainer_or_searcher_key_is_refused_by_the_dataclass(settings, keys, named):
    with pytest.raises(UserError, match=named):
        settings(**keys)
