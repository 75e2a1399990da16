"""What broke for the users of other tools, one test for each, through the commands."""

import errno
import json
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import autoctr_cli
from autoctr_cli.data.schema.fields import MISSING, UNKNOWN
from autoctr_cli.nn.training import loop
from autoctr_cli.nn.training.state import TrainingState
from autoctr_cli.store import cache
from autoctr_cli.store.arrays import Store

DATA = ["dataset=file", "dataset.path=log.csv", "workers=1", "device=cpu", "precision=fp32"]
SITE_IS_NO_LEAK = "dataset.categorical=[site_id]"  # where some of its values always come with a click
NETWORK = {"blocks": [{"type": "mlp", "raw": ["dense", "sparse"], "inputs": [], "units": 8}]}


def clicks(rows=1500, rate=0.0):
    rng = np.random.default_rng(0)
    site, count = rng.integers(5, size=rows), rng.integers(-3, 40, rows)
    label = rng.random(rows) < expit(rate + site - 2)
    return pd.DataFrame({"label": label.astype(int), "site_id": 120 + site, "views": count})


@pytest.fixture
def train(autoctr, tmp_path):
    def train(frame, *keys):
        frame.to_csv(tmp_path / "log.csv", index=False)
        (tmp_path / "network.json").write_text(json.dumps(NETWORK))
        recipe = ["trainer=paper", "trainer.batch_size=100", "trainer.lr=0.02", "trainer.max_epochs=4"]
        model = [
            "architecture=network.json",
            "ensemble=1",
            "baselines=none",
            "budget.minutes=600",
            "out=model",
        ]
        autoctr("final-fit", *DATA, *recipe, *model, *keys)
        return autoctr_cli.load(tmp_path / "model")

    return train


@pytest.fixture
def store(tmp_path):
    return lambda: Store(next((tmp_path / ".cache/autoctr").glob("data-*/")))


@pytest.fixture
def metrics(tmp_path):
    return lambda name="model": json.loads((tmp_path / name / "metrics.json").read_text())


def row(site, views=5):
    return pd.DataFrame({"site_id": [site], "views": [views]})


def test_a_new_category_gets_a_trained_row_and_is_reported(train, autoctr, tmp_path):
    frame = clicks(rate=-2).astype({"site_id": str})
    frame.loc[::5, ["site_id", "label"]] = [[f"once{n}", 1] for n in range(300)]
    assert train(frame, SITE_IS_NO_LEAK).predict(row("new"))[0] > 0.9
    pd.concat([row("new"), row("120")]).to_csv(tmp_path / "new.csv", index=False)
    assert "site_id 50.0%" in autoctr("predict", "model=model", "input=new.csv").out


def test_a_missing_category_has_its_own_index(train, store):
    frame = clicks(rate=-2)
    frame["site_id"] = frame.site_id.mask(frame.index % 5 == 0)
    model = train(frame.assign(label=frame.label | frame.site_id.isna()), SITE_IS_NO_LEAK)
    assert {MISSING} == {MISSING, UNKNOWN} & set(store().rows("train").features.ids[:, 0])
    assert model.predict(row(None))[0] > 0.9 > model.predict(row("new"))[0]


def test_a_negative_count_under_the_logarithm_is_finite(train):
    assert 0 < train(clicks(), "dataset.transform=log_square").predict(row(120, -(10**9)))[0] < 1


def test_an_id_with_and_without_a_decimal_point_is_one_id(train, store):
    frame = clicks()
    model = train(frame.assign(site_id=frame.site_id.astype(str) + np.where(frame.index % 2, ".0", "")))
    assert len(store().encoder.categorical[0].values) == 5
    assert len({model.predict(row(site))[0] for site in (123, 123.0, "123", "123.0")}) == 1


def test_a_nan_loss_fails_its_trial_and_the_search_goes_on(monkeypatch, autoctr, tmp_path, journal):
    clicks().to_csv(tmp_path / "log.csv", index=False)
    build, built = loop.Network, []

    def poison_the_second(*arguments):
        built.append(build(*arguments))
        if len(built) == 2:
            built[-1].table.fill_(np.nan)
        return built[-1]

    monkeypatch.setattr(loop, "Network", poison_the_second)
    keys = ["trainer=paper", "trainer.max_epochs=1", "budget.trials=3", "blocks.types.mlp.units=[32]"]
    autoctr("search", *DATA, "searcher=evo", *keys, "out=run")
    trials = journal(tmp_path / "run", "trials.jsonl")
    assert [trial["status"] for trial in trials] == ["ok", "failed", "ok"]
    assert "NaN" in trials[1]["error"]


def test_batches_without_clicks_do_not_disturb_the_metrics(train, metrics, tmp_path):
    frame = clicks(5000, rate=-5).sort_values("label")
    paths = [f"dataset.{key}=log.csv" for key in ("valid_path", "test_path")]
    model = train(frame, *paths)
    assert metrics()["test"]["logloss"] == pytest.approx(
        log_loss(frame.label, model.predict(frame)), abs=1e-6
    )


def test_a_split_of_one_class_is_refused_with_the_counts(autoctr, tmp_path):
    clicks().to_csv(tmp_path / "log.csv", index=False)
    clicks(70).assign(label=0).to_csv(tmp_path / "valid.csv", index=False)
    message = autoctr.refusal("fit", *DATA, "dataset.valid_path=valid.csv")
    assert "valid split has 0 clicks in 70 rows" in message
    assert not (tmp_path / "runs").exists()


def test_a_last_batch_of_one_row_and_a_prediction_of_one_row_work(train):
    paths = [f"dataset.{key}=log.csv" for key in ("valid_path", "test_path")]
    model = train(clicks(1001), *paths, "trainer.batch_norm=true")
    assert model.predict(clicks(9)[:1]) == pytest.approx(model.predict(clicks(9))[:1], abs=1e-6)


@pytest.mark.parametrize("role", ["numeric", "categorical"])
def test_the_space_adapts_to_one_kind_of_column(autoctr, tmp_path, journal, role):
    clicks().to_csv(tmp_path / "log.csv", index=False)
    keys = ["trainer=paper", "trainer.max_epochs=1", "budget.trials=4", "blocks.types.mlp.units=[32]"]
    autoctr("search", *DATA, "searcher=evo", f"dataset.{role}=[site_id,views]", *keys, "out=run")
    trials = journal(tmp_path / "run", "trials.jsonl")
    read = {raw for trial in trials for block in trial["architecture"]["blocks"] for raw in block["raw"]}
    assert (read, {trial["status"] for trial in trials}) == (
        {"dense" if role == "numeric" else "sparse"},
        {"ok"},
    )


def test_preprocessing_streams_and_a_full_disk_leaves_no_cache(monkeypatch, autoctr, tmp_path):
    clicks().to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr("autoctr_cli.data.io.text._BLOCK_BYTES", 100)
    write, sizes = cache.write_store, []

    def until_the_disk_is_full(chunks):
        for chunk in chunks:
            sizes.append(sum(map(len, chunk.values())))
            yield chunk
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(
        cache, "write_store", lambda f, e, c, *rest: write(f, e, until_the_disk_is_full(c), *rest)
    )
    result = autoctr.attempt("preprocess", *DATA)
    assert (result.status, "No space left" in result.err, sum(sizes)) == (1, True, 1500)
    assert max(sizes) < 400
    assert [path.suffix for path in (tmp_path / ".cache/autoctr").iterdir()] in ([], [".lock"])


def test_the_files_rows_and_click_rate_are_printed(autoctr, tmp_path):
    (tmp_path / "parts").mkdir()
    for name in ("a", "b"):
        clicks(500).to_csv(tmp_path / f"parts/{name}.csv", index=False)
    clicks(200).to_csv(tmp_path / "held.csv", index=False)
    paths = ["dataset.path=parts", "dataset.valid_path=held.csv", "dataset.test_path=held.csv"]
    said = autoctr("preprocess", "dataset=file", *paths).err
    assert "parts/a.csv, parts/b.csv" in said
    assert f"train: 1,000 rows, click rate {clicks(500).label.mean():.4g}" in said


def test_the_deadline_ends_a_running_trial(autoctr, tmp_path, monkeypatch, in_process):
    """A trial that never reports is left behind, and the run says so."""
    clicks().to_csv(tmp_path / "log.csv", index=False)
    autoctr(
        "search", *DATA, "searcher=evo", "trainer=paper", "budget.trials=1"
    )  # leaves the cost model in the cache
    monkeypatch.setattr(in_process, "collect", lambda self, timeout: time.sleep(timeout) or [])
    result = autoctr.attempt("search", *DATA, "searcher=evo", "budget.minutes=0.01")
    assert (result.status, "No trial finished in time" in result.err) == (1, True)


def test_a_large_epoch_is_validated_in_parts_and_the_best_weights_return(monkeypatch, train, metrics):
    """Training turns harmful after the first part."""
    monkeypatch.setattr(loop, "_PART_ROWS", 100)
    step, validate, losses = TrainingState.step, loop.validate, []

    def harmful(state, batch, lr):
        return step(state, replace(batch, labels=1 - batch.labels) if losses else batch, lr)

    monkeypatch.setattr(TrainingState, "step", harmful)
    monkeypatch.setattr(loop, "validate", lambda *a: losses.append(found := validate(*a)) or found)
    keys = ["trainer.validate_within_epochs=true", "trainer.max_epochs=1", "calibrate=false"]
    train(clicks(8000), *keys)
    assert len(losses) > 1
    assert metrics()["valid"]["logloss"] == pytest.approx(min(each.loss for each in losses), abs=1e-6)
    assert metrics()["valid"]["logloss"] < losses[-1].loss


def test_a_named_time_keeps_the_future_out_of_training(train, store):
    frame = clicks().assign(day=np.arange(1500) // 150)
    frame["site_id"] = frame.site_id.where(frame.day < 8, 999)
    train(frame.sample(frac=1, random_state=0), "dataset.time=day")
    assert "999" not in store().encoder.categorical[0].values.to_pylist()
    assert all((store().rows(split).features.ids == UNKNOWN).all() for split in ("valid", "test"))


def test_a_stated_sampling_rate_is_corrected_for(train, autoctr, metrics, tmp_path):
    whole = clicks(40_000, rate=-3.5)
    kept = whole[(whole.label == 1) | (np.random.default_rng(1).random(len(whole)) < 0.1)]
    assert train(kept, "dataset.negative_rate=0.1").predict(whole).mean() == pytest.approx(
        whole.label.mean(), rel=0.15
    )
    whole.to_csv(tmp_path / "whole.csv", index=False)
    autoctr("evaluate", "model=model", "input=whole.csv", "out=whole")
    autoctr("evaluate", "model=model", "input=log.csv", "dataset.negative_rate=0.1", "out=kept")
    assert [metrics(name)["calibration"] for name in ("whole", "kept")] == pytest.approx([1, 1], abs=0.15)
    for split in ("valid", "test"):
        mixed = ["dataset.negative_rate=0.1", f"dataset.{split}_path=whole.csv"]
        assert "whole.csv seems to have all its non-clicks" in autoctr.refusal("preprocess", *DATA, *mixed)
