"""A model whose scores would be wrong is refused, by the name of the file."""

import json
import math
import shutil
from pathlib import Path

import pytest

import autoctr_cli
from autoctr_cli import UserError

RELEASED = Path(__file__).parents[1] / "stored/release-0.1/fit"


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_a_changed_byte_or_a_missing_file_is_named(live_model, tmp_path):
    copy = tmp_path / "model"
    autoctr_cli.load(live_model).save(copy)
    deciding = "model.json", "encoder.json", "*.parquet", "network-*", "memory.safetensors", "ledger.*"
    paths = [path for pattern in deciding for path in copy.glob(pattern)]
    names = {path.name for path in paths}
    assert {"side-0.parquet", "memory.safetensors", "ledger.safetensors", "vocabulary.parquet"} < names
    for path in paths:
        whole = path.read_bytes()
        at = len(whole) - 1 if path.suffix == ".safetensors" else len(whole) // 2
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        for _ in range(2):
            with pytest.raises(UserError, match=path.name):
                autoctr_cli.load(copy)
            path.unlink(missing_ok=True)
        path.write_bytes(whole)
    assert autoctr_cli.load(copy).columns


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("encoder.json", lambda content: content["fields"].reverse()),
        ("model.json", lambda content: content["calibration"].update(shift=3.0)),
        ("model.json", lambda content: content.update(negative_rate=0.5)),
        ("model.json", lambda content: content.pop("files")),
        ("model.json", lambda content: content.pop("sha256")),
    ],
)
def test_an_edit_that_still_parses_is_named(live_model, tmp_path, name, change):
    edit(shutil.copytree(live_model, tmp_path / "model") / name, change)
    with pytest.raises(UserError, match=f"{name} is .*edited"):
        autoctr_cli.load(tmp_path / "model")


@pytest.mark.parametrize("number", [math.nan, math.inf])
def test_a_released_model_needs_a_finite_calibration(tmp_path, number):
    index = shutil.copytree(RELEASED, tmp_path / "model") / "model.json"
    edit(index, lambda content: content["calibration"].update(scale=2.0))
    assert autoctr_cli.load(index.parent).columns
    edit(index, lambda content: content["calibration"].update(scale=number))
    with pytest.raises(UserError, match=r"model\.json: calibration\.scale"):
        autoctr_cli.load(index.parent)
