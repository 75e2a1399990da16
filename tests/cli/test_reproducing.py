"""The command on a page composes the config that its run had."""

import shlex
import shutil
import subprocess

import pytest
import yaml

from autoctr_cli.cli.commands import COMMANDS
from autoctr_cli.cli.reproduce import format_command
from autoctr_cli.core.checked import parse


def composed(autoctr, command, *arguments):
    return yaml.safe_load(autoctr(command, *arguments, "--cfg").out)


def checked(command, config):
    place = {"out": None, "cache": ""}
    return parse(COMMANDS[command].settings, config | place, "config")


@pytest.mark.parametrize(
    "line",
    [
        "fit",
        "fit dataset=criteo searcher=lanas_plus budget.minutes=2.5",
        "search experiment=paper fidelity=halving seed=7",
        "search blocks=extended executor=dask searcher=evo trainer=paper trainer.lr=1e-05",
        "rank-consistency study.rows=[100,200] blocks.types.mlp.units=[64]",
        "final-fit architecture=deepfm ensemble=1",
        "search fidelity=full searcher=random",
        "baselines models=[logistic]",
    ],
)
def test_only_what_differs_from_the_defaults_is_written(autoctr, line):
    command, *arguments = line.split()
    written, unset = format_command(command, composed(autoctr, command, *arguments))
    assert (sorted(shlex.split(written)), unset) == (sorted(["autoctr", *line.split()]), [])


def test_odd_names_survive_a_real_shell(autoctr):
    config = composed(autoctr, "fit", "dataset=file")
    names = ["<script>", "[red]", "${x}", "$a$", "=1+1", "a,b", "it's", '"q"', "`x`", "no", "010", "é"]
    config["dataset"] |= {"path": "a b/$(x),y=1.csv", "label": "null", "separator": "\t", "drop": names}
    config["dataset"] |= {"groups": {"b": names[:5], "a": names[5:]}, "name": "criteo"}
    config["blocks"]["types"] = {"dp": {}, "mine": {"kind": "own.blocks:Mine", "units": [4]}}
    line, unset = format_command("fit", config)
    echoed = subprocess.run(["sh", "-c", f"printf '%s\\n' {line}"], capture_output=True, check=True).stdout
    again = composed(autoctr, *echoed.decode().splitlines()[1:])
    assert (again, unset) == (config, [])
    assert list(again["blocks"]["types"]) == ["dp", "mine"]


def test_a_name_that_no_override_can_spell_is_admitted(autoctr):
    config = composed(autoctr, "fit")
    config["dataset"]["drop"] = [" padded "]
    assert format_command("fit", config)[1] == ["dataset.drop"]


def test_runs_of_a_sweep_resumed_runs_and_final_fits_round_trip(
    autoctr, report, clicks, small_search, searched, model, tmp_path
):
    autoctr(
        "search", "-m", *clicks, *small_search, "budget.trials=1", "searcher=random", "seed=1,2", "out=sweep"
    )
    shutil.copytree(searched, tmp_path / "resumed")
    autoctr("search", "resume=resumed", "budget.trials=6")
    for run in (tmp_path / "sweep/1", tmp_path / "resumed", model):
        command = report(run).commands[0]
        stored = yaml.safe_load((run / "config.yaml").read_text())
        assert checked(command[0], composed(autoctr, *command)) == checked(command[0], stored)
    assert sorted(command[1:]) == [
        *("baselines=none", "budget.minutes=600", "device=cpu", "ensemble=2"),
        f"run={searched}",
    ]
