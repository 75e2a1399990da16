"""A bundle that a release exported still opens, without the heavy packages. Never regenerate one."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from autoctr_cli import runtime

STORED = Path(__file__).parent
SCRIPT = """
import csv, json, sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("torch", "pandas", "hydra", "omegaconf", "lightgbm", "sklearn", "scipy", "onnx", "yaml"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
from autoctr_cli import runtime

bundle, rows = runtime.load(sys.argv[1]), list(csv.DictReader(open(sys.argv[2])))
print(json.dumps(bundle.predict(rows).tolist()))
bundle.observe([rows[0] | {"at": "31 March 2024"}])
"""


def test_the_bundle_of_a_stored_model_predicts_what_that_did():
    command = [sys.executable, "-c", SCRIPT, STORED / "bundle-1", STORED / "format-3/log.csv"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    then = pd.read_csv(STORED / "format-3/probabilities.csv").probability
    assert json.loads(result.stdout) == pytest.approx(then.tolist(), abs=1e-5)


@pytest.mark.filterwarnings("ignore:The model's memory")
def test_a_stored_multi_label_bundle_predicts_each_as_it_did():
    rows = list(csv.DictReader((STORED / "format-5/log.csv").read_text().splitlines()))
    then = pd.read_csv(STORED / "format-5/probabilities.csv")
    for name, found in runtime.load(STORED / "bundle-2").predict_labels(rows).items():
        assert found == pytest.approx(then[f"probability_{name}"], abs=1e-5)


@pytest.mark.filterwarnings("ignore:The model's memory")
@pytest.mark.parametrize("release", ["release-0.2", "release-0.3"])
def test_a_stored_bundle_with_a_ledger_predicts_as_it_did_and_knows_its_rows(release):
    rows = list(csv.DictReader((STORED / release / "log.csv").read_text().splitlines()))
    then = pd.read_csv(STORED / release / "probabilities.csv").probability
    bundle = runtime.load(STORED / release / "bundle")
    bundle.observe(rows[-300:])
    assert bundle.predict(rows) == pytest.approx(then, abs=1e-5)
