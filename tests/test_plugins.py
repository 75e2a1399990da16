"""The block and the searcher of docs/extending.md, as a user would save and run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import log_loss

PAGE = Path(__file__).parents[1] / "docs/extending.md"


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Saves the page's files, and returns a function that edits one of them."""
    for name, text in re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    def edit(name, old, new):
        text = (tmp_path / name).read_text()
        assert old in text
        (tmp_path / name).write_text(text.replace(old, new))

    yield edit
    for module in ("my_blocks", "my_searchers", "my_features"):
        sys.modules.pop(module, None)


def test_an_own_block_and_searcher_go_through_search_final_fit_and_prediction(
    own, autoctr, shared, clicks, short, journal, read, tmp_path
):
    def command(*arguments, path=str(tmp_path)):
        paths = os.pathsep.join(filter(None, [path, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": paths}
        program = Path(sys.executable).with_name("autoctr")
        return subprocess.run(
            [program, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    mine = "--config-dir", "my-configs", "blocks=mine", "searcher=climb"
    result = command("search", *clicks, *short, *mine, "budget.trials=25", "out=run")
    assert result.returncode == 0, result.stderr
    lines = journal(tmp_path / "run")
    assert {line["status"] for line in lines} == {"ok"}
    trial = next(line for line in lines if "swish" in str(line["architecture"]))
    autoctr("final-fit", "run=run", f"trial={trial['id']}", "baselines=none", "out=model")
    assert read("model/metrics.json")["macs"] == trial["macs"]
    predict = "predict", "model=model", f"input={shared.folder / 'data/test.csv'}", "output=scores.csv"
    assert "PYTHONPATH" in command(*predict, path="").stderr
    assert command(*predict).returncode == 0
    loss = log_loss(
        pd.read_csv(shared.folder / "data/test.csv")["clicked"], pd.read_csv(tmp_path / "scores.csv")
    )
    assert loss == pytest.approx(read("model/metrics.json")["test"]["logloss"])


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("Shape(units, 0,", "Shape(units + 1, 0,", r"gives the shape \(2, 16\) .* says \(2, 17\)"),
        ("(size + 1) * units", "size * units", "has 16 more parameters"),
        ("macs=size * units, ", "", "has 368 more MACs"),
        ("self.units}", "(None,)}", "numbers or text"),
        ("forward(inputs.flat())", "forward(inputs.flot())", "raises AttributeError"),
    ],
)
def test_a_block_that_breaks_its_plan_is_refused(own, autoctr, clicks, short, old, new, problem):
    own("my_blocks.py", old, new)
    message = autoctr.refusal("fit", *clicks, *short, "--config-dir", "my-configs", "blocks=mine")
    assert re.search(rf"blocks\.types\.swish.*{problem}", message)


def test_an_option_of_zero_reaches_the_model(own, autoctr, clicks, single, read, tmp_path):
    own("my_blocks.py", "self.units}", "self.units, 'extra': (0, 1)}")
    (tmp_path / "net.json").write_text(
        '{"blocks": [{"type": "swish", "raw": ["dense"], "units": 5, "extra": 0}]}'
    )
    mine = "--config-dir", "my-configs", "blocks=mine"
    autoctr("final-fit", *clicks, *single, *mine, "architecture=net.json", "out=model")
    assert read("model/model.json")["networks"][0]["architecture"]["blocks"][0]["extra"] == 0


def test_an_own_searcher_takes_part_in_the_default_search(own, autoctr, clicks, quick, journal, tmp_path):
    name = "my_searchers:HillClimbing"
    keys = [
        f"searcher.searchers=[{name}]",
        "searcher.members=[network]",
        "budget.initial=1",
        "budget.trials=6",
    ]
    autoctr(
        "fit", *clicks, *quick, *keys, "trainer.max_epochs=1", "fidelity=full", "baselines=none", "out=model"
    )
    lines = [line for line in journal(tmp_path / "model/search", "trials.jsonl") if line["move"] == name]
    assert lines
    assert all(line["held_out_logloss"] for line in lines)
    assert f"try blocks from the searcher {name}" in (tmp_path / "model/report.html").read_text()
    assert "searcher.step is not an option" in autoctr.refusal("fit", *clicks, *keys, "+searcher.step=2")


def test_an_own_searcher_cannot_get_past_the_limits(own, autoctr, clicks, short, journal, tmp_path):
    own(
        "my_searchers.py",
        "        taken =",
        "        return __import__('autoctr_cli').nn.space.named.deepfm(3, 512)\n        taken =",
    )
    mine = "--config-dir", "my-configs", "searcher=climb", "limits.macs=50000", "out=run"
    assert "outside the space or the limits" in autoctr.refusal("search", *clicks, *short, *mine)
    assert max(line["macs"] for line in journal(tmp_path / "run")) <= 50000
