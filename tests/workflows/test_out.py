"""Where a command may write: `out` is tried before the work, and may be a link to an empty folder."""

import errno
import os
from pathlib import Path

import pandas as pd
import pytest

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import new_folder


@pytest.fixture
def commands(model, searched, shared, clicks, small_search, small_final_fit, tmp_path_factory):
    new_rows = tmp_path_factory.mktemp("rows") / "new.csv"
    seen = pd.read_csv(shared.folder / "data/test.csv")
    seen.assign(price=seen["price"] + 0.0005).to_csv(new_rows, index=False)
    rows = [f"model={model}", f"input={new_rows}"]
    return {
        "inspect": clicks,
        "fit": [*clicks, *small_search, "budget.trials=1", "baselines=none", "ensemble=1"],
        "final-fit": [f"run={searched}", *small_final_fit, "ensemble=1"],
        "update": rows,
        "predict": rows,
        "export": [f"model={model}", "format=bundle"],
    }


@pytest.mark.parametrize(
    ("command", "written"),
    [
        ("inspect", "dataset.yaml"),
        ("fit", "model.json"),
        ("update", "model.json"),
        ("predict", "probabilities.csv"),
        ("export", "bundle/bundle.json"),
    ],
)
def test_out_may_link_to_an_empty_folder(autoctr, commands, command, written, tmp_path, refused_on_windows):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to("disk")
    autoctr(command, *commands[command], "out=link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "disk" / written).is_file()
    assert not list((tmp_path / "disk").glob(".*.partial"))
    assert refused_on_windows == []


@pytest.mark.parametrize("command", ["inspect", "fit", "final-fit", "update", "predict", "export"])
@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("file/run", "cannot be written"),
        (f"new/{'x' * 300}", "cannot be written"),
        ("dangling", "does not exist"),
        ("read-only/run", "Read-only file system"),
    ],
)
def test_an_unusable_out_is_refused_before_the_work(
    autoctr, commands, command, out, cause, tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to("unmounted")
    (tmp_path / "read-only").mkdir()
    make_folder = os.mkdir

    def mkdir(path, *arguments):  # permissions would not stop the superuser
        if "read-only" in Path(path).parent.parts:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        make_folder(path, *arguments)

    monkeypatch.setattr(os, "mkdir", mkdir)
    message = autoctr.refusal(command, *commands[command], f"out={out}")
    assert message.startswith("Error: out: ")
    assert cause in " ".join(message.split())
    assert {path.name for path in tmp_path.rglob("*")} == {"file", "dangling", "read-only"}


def test_update_refuses_a_failed_runs_folder_before_training(autoctr, commands, tmp_path, monkeypatch):
    (tmp_path / "failed").mkdir()
    (tmp_path / "failed/.lock").touch()
    monkeypatch.setattr("autoctr_cli.workflows.update.Updater", None)
    assert "already holds files" in autoctr.refusal("update", *commands["update"], "out=failed")


def test_a_folder_that_was_filled_meanwhile_is_left_alone(tmp_path):
    def write_too_late():
        with new_folder(tmp_path) as draft:
            (draft / "model.json").write_text("mine")
            (tmp_path / "model.json").write_text("theirs")

    with pytest.raises(UserError, match="already holds files"):
        write_too_late()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]
