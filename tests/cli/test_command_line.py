"""Help, configs, sweeps, awkward paths, mistakes, and the installed package."""

import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import yaml

from autoctr_cli.cli.commands import COMMANDS

CHECKOUT = Path(__file__).resolve().parents[2]


def python(folder, *arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def test_help_and_cfg_import_nothing_heavy(tmp_path):
    script = """
import sys
from autoctr_cli.cli.main import run
assert run(["--help"]) == run(["search", "--help"]) == run(["fit", "--cfg"]) == 0
print(sorted({"torch", "lightgbm", "sklearn"} & set(sys.modules)))
"""
    result = python(tmp_path, "-c", script)
    assert (result.stderr, result.stdout.splitlines()[-1]) == ("", "[]")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_the_help_compose(autoctr, searched, model, tmp_path, command):
    (tmp_path / "runs").mkdir()
    (tmp_path / "log.yaml").write_text("path: log.csv\ntime: shown_at")
    (tmp_path / "runs/search").symlink_to(searched)
    (tmp_path / "runs/model").symlink_to(model)
    assert command in autoctr("--help").out
    examples = autoctr(command, "--help").out.partition("examples:\n")[2].partition("\n\n")[0].splitlines()
    assert examples
    for example in (line for line in examples if line.partition("resume=")[2][:11] in ("", "runs/search")):
        assert "out" in next(yaml.safe_load_all(autoctr(*shlex.split(example)[1:], "--cfg").out))


def test_cfg_prints_the_composed_config_and_runs_nothing(autoctr, tmp_path):
    config = yaml.safe_load(autoctr("search", "dataset=criteo", "searcher=random", "seed=7", "--cfg").out)
    assert (config["dataset"]["name"], config["searcher"]["kind"], config["seed"]) == ("criteo", "random", 7)
    assert (config["budget"]["trials"], config["budget"]["minutes"]) == (1500, 60)
    assert not list(tmp_path.iterdir())


def test_a_sweep_covers_every_combination(autoctr):
    configs = yaml.safe_load_all(autoctr("search", "-m", "seed=1,2", "searcher=evo,random", "--cfg").out)
    pairs = [(config["seed"], config["searcher"]["kind"]) for config in configs]
    assert pairs == [(1, "evo"), (1, "random"), (2, "evo"), (2, "random")]


@pytest.mark.parametrize("out", [[], ["out=runs"]])
def test_each_run_of_a_sweep_has_its_own_folder(autoctr, clicks, quick, tmp_path, out):
    autoctr("search", "-m", "seed=1,2", *clicks, *quick, "searcher=evo", "budget.trials=1", *out)
    runs = [path.parent for path in tmp_path.glob("runs/*/best.json")]
    assert sorted(yaml.safe_load((run / "config.yaml").read_text())["seed"] for run in runs) == [1, 2]


def test_results_go_to_standard_output_and_progress_to_standard_error(autoctr, clicks, quick):
    result = autoctr("search", *clicks, *quick, "searcher=evo", "budget.trials=1", "out=my run")
    assert "autoctr final-fit run='my run'" in result.out
    assert " elapsed" in result.err
    assert " elapsed" not in result.out


def test_awkward_paths_pass_through_every_stage(autoctr, write_clicks, quick, small_final_fit, tmp_path):
    name = "día 1, a=b ${x} [old]"
    clicks = write_clicks(tmp_path / name)
    autoctr(
        "search", *clicks, *quick, "searcher=evo", "budget.trials=1", f"cache={name}/cache", f"out={name}/run"
    )
    autoctr("search", f"resume={name}/run", "budget.trials=2")
    autoctr("final-fit", f"run={name}/run", *small_final_fit, f"out={name}/model")
    autoctr("predict", f"model={name}/model", f"input={name}/test.csv", f"output={name}/p.csv", "threads=1")
    assert len(pd.read_csv(tmp_path / name / "p.csv")) == 400
    assert {path.name for path in tmp_path.iterdir()} <= {name, "runs"}


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("serach", "Did you mean 'search'?"),
        ("search budget.trails=5", "Did you mean 'budget.trials'?"),
        ("search dataset.lable=y", "Did you mean 'dataset.label'?"),
        ("search dataset=crieto", "Did you mean 'criteo'?"),
        ("search seed=abc", "seed: "),
        ("search seed=1,2", "-m"),
        ("search seed", "key=value"),
        ("predict --model runs/model", "model=VALUE"),
        ("search budget=1", "GROUP.KEY=VALUE"),
        ("search seed=${nothing}", "nothing"),
        ("search budget.trials=0", "budget.trials"),
        ("search budget.minutes=-1", "budget.minutes"),
        ("search trainer.lr=fast", "lr"),
        ("search searcher=evo searcher.population=0", "population"),
        ("search blocks.types.mlp.units=[]", "units"),
        ("search dataset.path=clicks.csv", "dataset=file"),
        ("search dataset=file", "dataset.path"),
        ("search dataset=file dataset.path=absent.csv", "absent.csv"),
        ("search dataset.generate=400 limits.params=3", "limits.params"),
        ("search resume=absent", "absent is not a run"),
        ("final-fit", "run=DIR"),
        ("final-fit architecture=absent.json dataset.generate=400", "absent.json"),
        ("baselines models=[lightgmb] dataset.generate=400", "Did you mean 'lightgbm'?"),
        ("predict", "model=DIR"),
        ("predict model=absent input=rows.csv", "absent"),
    ],
)
def test_a_mistake_is_named_in_a_few_lines_and_starts_no_run(autoctr, tmp_path, command, named):
    message = autoctr.refusal(*command.split())
    assert named in message
    assert len(message.splitlines()) <= 4
    assert not (tmp_path / "runs").exists()


def test_a_real_process_ends_a_mistake_with_status_2_and_no_traceback(tmp_path):
    result = python(tmp_path, "-m", "autoctr_cli", "search", "sede=1")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "Error: sede is not a key of `autoctr search`. Did you mean 'seed'?\n"


@pytest.mark.parametrize(
    "command", ["preprocess", "search", "fit", "baselines", "final-fit architecture=dlrm"]
)
def test_a_folder_that_holds_files_is_refused_as_out(autoctr, tmp_path, command):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.yaml").write_text("precious")
    assert "already holds files" in autoctr.refusal(*command.split(), "out=mine")
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["precious"]


def test_the_wheel_runs_with_its_own_configs_outside_the_checkout(tmp_path):
    built = python(CHECKOUT, "-m", "hatchling", "build", "-t", "wheel", "-d", str(tmp_path))
    assert built.returncode == 0, built.stderr
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    packed = site / "autoctr_cli/configs"
    source = CHECKOUT / "configs"
    names = [{path.relative_to(root) for path in root.rglob("*.yaml")} for root in (packed, source)]
    assert names[0] == names[1]
    (packed / "searcher/random.yaml").write_text("kind: from the wheel\n")
    result = python(tmp_path, "-m", "autoctr_cli", "search", "searcher=random", "--cfg", PYTHONPATH=str(site))
    assert result.returncode == 0, result.stderr
    assert yaml.safe_load(result.stdout)["searcher"] == {"kind": "from the wheel"}
