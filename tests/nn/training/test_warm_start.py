"""`fidelity=warm`: a pretrained table that is cached, and fits the hashing of the trials."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.named import product_network
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training import warm
from autoctr_cli.nn.training.candidate import train_candidate
from autoctr_cli.nn.training.data import Fidelity, TrainingData
from autoctr_cli.store.cache import prepare

RECIPE = Recipe(lr=0.01, batch_size=128, epochs=3)


@pytest.fixture
def new_data(write_clicks, tmp_path):
    write_clicks(tmp_path)

    def new_data(**fidelity):
        paths = {f"{split}_path": str(tmp_path / f"{split}.csv") for split in ("valid", "test")}
        spec = DatasetSpec(path=str(tmp_path / "train.csv"), label="clicked", **paths)
        store = prepare(spec, tmp_path / "cache")
        return TrainingData(store, buildable_types({}), Fidelity(warm=RECIPE, **fidelity))

    yield new_data
    torch.set_flush_denormal(False)


def test_a_hashed_trial_starts_from_the_table_pretrained_under_the_same_hashing(new_data):
    tables = {}
    for hash_size in (None, 8):
        data = new_data(rows=200, hash_size=hash_size)
        still = train_candidate(
            Candidate(product_network(8), replace(RECIPE, lr=1e-12, epochs=1)), data, Hardware(), seed=0
        )
        tables[hash_size] = warm.warm_table(data, RECIPE, Hardware())
        torch.testing.assert_close(still.network.table, tables[hash_size])
        assert tables[hash_size].std() > 0.02  # a new table has 0.01
    assert len(tables[8]) < len(tables[None])


def test_the_table_is_trained_once_for_all_subsamples(new_data, monkeypatch):
    first = warm.warm_table(new_data(rows=200), RECIPE, Hardware())
    monkeypatch.setattr(warm, "train", None)
    assert torch.equal(warm.warm_table(new_data(rows=500), RECIPE, Hardware()), first)


def test_validation_and_test_labels_leave_no_trace_in_the_table(new_data, tmp_path):
    before = warm.warm_table(new_data(), RECIPE, Hardware())
    for path in (tmp_path / "valid.csv", tmp_path / "test.csv"):
        pd.read_csv(path).eval("clicked = 1 - clicked").to_csv(path, index=False)
    shutil.rmtree(tmp_path / "cache")
    assert torch.equal(warm.warm_table(new_data(), RECIPE, Hardware()), before)


def test_a_damaged_table_is_named_with_the_cure(new_data):
    data = new_data()
    warm.warm_table(data, RECIPE, Hardware())
    next(data.store.folder.glob("warm-*.safetensors")).write_bytes(b"torn")
    with pytest.raises(UserError, match=r"warm-v1-.*Delete it"):
        warm.warm_table(data, RECIPE, Hardware())


def test_a_warm_search_resumes_and_ends_in_a_model(autoctr, clicks, small_search, journal, tmp_path):
    autoctr(
        "search",
        *clicks,
        *small_search,
        "searcher.neighbours=10",
        "fidelity=warm",
        "fidelity.hash_size=8",
        "out=run",
    )
    autoctr("search", "resume=run", "budget.trials=6")
    assert [line["status"] for line in journal(tmp_path / "run", "trials.jsonl")] == ["ok"] * 6
    assert len(list(tmp_path.glob(".cache/*/*/warm-*.safetensors"))) == 1
    autoctr("final-fit", "run=run", "baselines=none", "ensemble=2", "budget.minutes=600", "out=model")
    assert (tmp_path / "model/model.json").is_file()
