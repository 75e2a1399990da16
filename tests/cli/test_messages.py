"""What the command line says, also to a terminal that lacks most characters."""

import io
import os
import subprocess
import sys

import pytest
import yaml
from rich.console import Console

from autoctr_cli.cli import main
from autoctr_cli.cli.terminal import say
from autoctr_cli.config.recipe import GRID
from autoctr_cli.report.run_tables import leaders_table
from autoctr_cli.search.stored import StoredSearch


@pytest.mark.parametrize(
    ("key", "cure"),
    [
        ("minutes", "Did you mean 'budget.minutes'?"),
        ("budget.lr", "Did you mean 'trainer.lr'?"),
        ("budget.zebra", "`autoctr search --help` lists the keys."),
        ("zebra", "`autoctr search --help` lists the keys."),
    ],
)
def test_an_unknown_key_is_offered_related_ones_alone(autoctr, key, cure):
    assert autoctr.refusal("search", f"{key}=1") == f"Error: {key} is not a key of `autoctr search`. {cure}\n"


def test_a_sweep_may_glob_the_options_of_a_group(autoctr, tmp_path):
    def swept(*arguments):
        configs = yaml.safe_load_all(autoctr("search", "-m", *arguments, "--cfg").out)
        return [config["blocks"]["name"] for config in configs]

    (tmp_path / "blocks").mkdir()
    (tmp_path / "blocks/mine.yaml").write_text("defaults: [paper, _self_]\nname: mine")
    assert swept("blocks=glob(*)") == ["extended", "paper"]
    assert swept("blocks=glob(*,exclude=e*)", "--config-dir", ".") == ["mine", "paper"]
    assert "matches none of extended, paper" in autoctr.refusal("search", "-m", "blocks=glob(z*)")
    assert "seed=a,b" in autoctr.refusal("search", "-m", "seed=glob(*)")


def test_hydras_run_folder_is_said_to_have_no_effect(autoctr):
    assert "hydra.run.dir has no effect: out=DIR" in autoctr("search", "hydra.run.dir=x", "--cfg").err


@pytest.mark.parametrize("key", ["dataset.joins", "seed"])
def test_a_deeply_nested_value_is_refused(autoctr, key):
    assert "nested too deeply" in autoctr.refusal("search", f"{key}={'[' * 1100}{']' * 1100}")


def test_a_terminal_in_cp1252_gets_the_config_whole():
    command = [sys.executable, "-m", "autoctr_cli", "search", "dataset=file", "dataset.label=点击é", "--cfg"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert yaml.safe_load(printed.decode("cp1252"))["dataset"]["label"] == "点击é"


def test_a_terminal_in_cp1252_gets_drawings_and_names(autoctr, monkeypatch):
    drawing = autoctr("draw", "architecture=dlrm").out
    terminal = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(main, "run", lambda _: say(Console(), f"{drawing}点é"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    with pytest.raises(SystemExit):
        main.main()
    printed = terminal.buffer.getvalue().decode("cp1252")
    assert ("| * sparse" in printed, printed.count("\\"), printed[-8:]) == (True, 1, "\\u70b9é\n")


def test_the_leaderboard_tells_recipes_apart(searched):
    leaders = StoredSearch.read(searched).leaderboard.finalists()
    columns, rows = leaders_table(leaders)
    shown = [dict(pair.split("=") for pair in row[columns.index("hyperparameters")].split()) for row in rows]
    assert [float(recipe["lr"]) for recipe in shown] == [leader.first.recipe.lr for leader in leaders]
    recipes = {tuple(getattr(leader.first.recipe, key) for key in GRID) for leader in leaders}
    assert len({str(recipe) for recipe in shown}) == len(recipes) > 1
