"""Training and scoring from Python."""

import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import yaml
from made_up_machine import calibrate_made_up_machine
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import estimator_checks_generator

import autoctr_cli
from autoctr_cli import AutoCTRClassifier, UserError

BRIEF = {
    "minutes": None,
    "budget": {"trials": 1},
    "searcher": {"members": ["network"]},
    "trainer": {"max_epochs": 2},
    "baselines": "none",
    "executor": {"kind": "in_process"},
    "precision": "fp32",
}
# Those that train several times are left to scripts/estimator_checks.py.
CHECKS = "cloneable|tags|repr|get_params|set_params|no_attributes|default_constructible|unfitted|requires_y|"
CHECKS += (
    "not_supporting|complex|empty|fit1d|sparse_tag|regression_target|one_label|pickle|n_features_in_after"
)


class Stream:
    """As a polars frame is, to a program that knows only Arrow."""

    def __init__(self, frame):
        table = pa.Table.from_pandas(frame, preserve_index=False)
        views = [pa.field(f.name, pa.string_view()) if "string" in str(f.type) else f for f in table.schema]
        self.__arrow_c_stream__ = table.cast(pa.schema(views)).__arrow_c_stream__


@pytest.fixture(scope="module", autouse=True)
def _brief_runs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("autoctr_cli.executors.workers.calibrate_cost_model", calibrate_made_up_machine)
        patch.setattr("autoctr_cli.report.charts._svg", lambda _: "<svg/>")
        patch.setattr("autoctr_cli.search.fidelity._FEW_CLICKS", 0)
        yield


@pytest.fixture(scope="session")
def frame(shared, clicks):
    return pd.read_csv(shared.folder / "data/train.csv")


@pytest.fixture(scope="module")
def fitted(frame, _brief_runs):
    return autoctr_cli.fit(frame, label="clicked", **BRIEF)


def test_a_frame_a_stream_and_a_path_give_the_same_model(frame, fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.to_parquet("log.parquet")
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    for data, out in ((Stream(frame), None), (tmp_path / "log.parquet", "run")):
        assert (
            autoctr_cli.fit(data, "clicked", out=out, **BRIEF).predict(frame) == fitted.predict(frame)
        ).all()
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["auc"] > 0.6
    assert (torch.equal(state, torch.get_rng_state()), threads) == (True, torch.get_num_threads())


def test_tables_and_dicts_score_alike_also_after_saving_and_pickling(frame, fitted, tmp_path):
    rows, expected = frame[:50], fitted.predict(frame[:50])
    fitted.save(tmp_path / "saved")
    for model in (fitted, autoctr_cli.load(tmp_path / "saved"), pickle.loads(pickle.dumps(fitted))):
        for given in (rows.to_dict("records"), pa.Table.from_pandas(rows), Stream(rows)):
            assert model.predict(given) == pytest.approx(expected, abs=1e-7)
    assert fitted.predict([]).shape == (0,)


def test_rank_orders_candidates_in_a_context(frame, fitted):
    candidates = frame[["site", "price"]][:20]
    expected = fitted.predict(candidates.assign(user="u3"))
    for given in (candidates, candidates.to_dict("records")):
        order, probability = fitted.rank({"user": "u3", "site": "overruled"}, given, top=5)
        assert order.tolist() == np.argsort(-expected)[:5].tolist()
        assert probability == pytest.approx(expected[order], abs=1e-7)


def test_a_side_table_may_be_a_frame(frame):
    sites = pd.DataFrame({"site": [f"s{n}" for n in range(6)], "colour": list("rgbrgb")})
    model = autoctr_cli.fit(frame, "clicked", joins=[{"path": sites, "key": "site"}], drop="user", **BRIEF)
    rows = frame[:5]
    assert sorted(model.columns) == ["price", "site"]
    assert (model.predict(rows.assign(colour="r")) != model.predict(rows.assign(colour="g"))).all()


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"label": "click"}, "'clicked'"), ({"minuts": 1}, "Did you mean 'minutes'"), ({"seed": "x"}, "seed")],
)
def test_a_mistake_is_a_user_error(frame, keys, words):
    with pytest.raises(UserError, match=words):
        autoctr_cli.fit(frame, **{"label": "clicked", **BRIEF, **keys})


def test_a_script_needs_no_main_guard(tmp_path):
    script = "import os\nfrom autoctr_cli.executors.local import LocalExecutor\nprint('top', flush=True)\n"
    script += "pool = LocalExecutor(1)\npool.submit(0, os.getpid)\n"
    script += "print(pool.collect(300)[0][1] > 0)\npool.close()\n"
    (tmp_path / "script.py").write_text(script)
    assert (
        subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True, timeout=400)
        == "top\nTrue\n"
    )


def test_the_classifier_is_cross_validated_on_text_and_keeps_its_classes(frame):
    features, labels = frame.drop(columns="clicked"), frame.clicked.map({0: "skipped", 1: "clicked"})
    classifier = AutoCTRClassifier(None, options={k: v for k, v in BRIEF.items() if k != "minutes"})
    assert cross_val_score(classifier, features, labels, cv=2, scoring="roc_auc").min() > 0.6
    assert set(clone(classifier).fit(features, labels).predict(features)) == {"clicked", "skipped"}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_classifier_passes_the_quick_estimator_checks():
    classifier = AutoCTRClassifier(options={"searcher": {"members": ["network"]}, "precision": "fp32"})
    checks = [pair for pair in estimator_checks_generator(classifier) if re.search(CHECKS, repr(pair[1]))]
    assert len(checks) > 15
    for estimator, check in checks:
        check(estimator)


def test_fit_deletes_no_file_that_is_still_mapped(frame, refused_on_windows, tmp_path):
    log = frame.assign(shown=pd.date_range("2024", periods=len(frame), freq="h"))
    keys = BRIEF | {"time": "shown", "user": "user", "searcher": {}, "budget": {"trials": 3}}
    model = autoctr_cli.fit(log, label="clicked", **keys)
    (tmp_path / "empty").mkdir()
    model.save(tmp_path / "empty")
    copy = pickle.loads(pickle.dumps(model))
    del model, copy
    assert refused_on_windows == []


def test_a_fidelity_by_name_and_an_option_of_evo_stay_under_the_default_search(frame, tmp_path):
    keys = BRIEF | {"fidelity": "hash", "searcher": {"members": ["network"], "population": 9}}
    autoctr_cli.fit(frame, label="clicked", out=tmp_path / "run", cache=str(tmp_path / "cache"), **keys)
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert config["fidelity"]["hash_size"] == 10_000
    assert (config["searcher"]["kind"], config["searcher"]["searchers"]) == ("joint", ["evo"])
    assert json.loads((tmp_path / "run/search/members.jsonl").read_text())["move"] == "promote"
    with pytest.raises(UserError, match="Did you mean 'hash'"):
        autoctr_cli.fit(frame, label="clicked", **keys | {"fidelity": "hsah"})
