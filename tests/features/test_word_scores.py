"""A model scores a text that is new by its words, in training, in its exports and after an update."""

import contextlib
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import autoctr_cli
from autoctr_cli import runtime
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.features.encoding.encoder_storage import load_encoder
from autoctr_cli.features.families.words import WordScores
from autoctr_cli.learners.fitting.linear import BaseRateLearner, LinearLearner
from autoctr_cli.learners.fitting.trees import STARTS, TreeLearner
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.store.variants import Variants

WORDS = [first + second for first in ("ba", "ko", "mi", "жю", "ते", "so") for second in "bcdfgklmnp"]
EFFECTS = dict(zip(WORDS, np.random.default_rng(0).normal(0, 0.5, len(WORDS)), strict=True))
ODD_TITLES = [
    "",
    "😀",
    "Mİb أحمر",
    "東京の天気は?",
    "สวัสดี “Bab” 5€",
    "https://www.x.org/bab/kob%20mic?q=1",
    "kob " * 5000,
]


def draw_log(articles, seed, first_day=0):
    """Each article is shown four times, on one day. Its long body says nothing."""
    rng = np.random.default_rng(seed)
    titles = [rng.choice(WORDS, rng.integers(5, 9), replace=False) for _ in range(articles)]
    table = pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(first_day + np.arange(articles) // 20, "D"),
            "title": [" ".join(words).capitalize() + "!" for words in titles],
            "body": [" ".join(rng.choice(WORDS, 40)) + "." for _ in titles],
            "truth": [sum(map(EFFECTS.get, words)) for words in titles],
        }
    )
    table = table.loc[table.index.repeat(4)].reset_index(drop=True)
    return table.assign(click=(rng.random(len(table)) < expit(table["truth"])).astype(int))


@pytest.fixture(scope="session")
def news(shared):
    draw_log(800, seed=1).drop(columns="truth").to_csv(shared.folder / "news.csv", index=False)
    return shared.folder / "news.csv"


@pytest.fixture(scope="session")
def news_store(news):
    spec = DatasetSpec(path=str(news), label="click", time="day")
    return Variants(spec, FeatureSettings(), news.parent / "news-cache").flat


@pytest.fixture(scope="session")
def news_model(shared, news, single):
    blocks = [{"type": "mlp", "raw": ["dense", "sparse"], "inputs": [], "units": 16}]
    (shared.folder / "news-network.json").write_text(json.dumps({"blocks": blocks}))
    log = ["dataset=file", f"dataset.path={news}", "dataset.label=click", "dataset.time=day"]
    training = [*single, "trainer.batch_size=64", "budget.minutes=600"]
    shared("final-fit", "architecture=news-network.json", *log, *training, "out=news-model")
    return shared.folder / "news-model"


@pytest.mark.parametrize("learner", [LinearLearner(), TreeLearner(STARTS[3])], ids=["linear", "trees"])
def test_a_member_ranks_new_articles_by_their_words(news_store, learner):
    fitted = learner.fit(TrainingData(news_store, {}), Hardware(), seed=0, seconds=600)
    logits = (
        fitted.member.dump().load(news_store.encoder, {}).logits(news_store.rows("test").take(), Hardware())
    )
    truth = draw_log(800, seed=1)["truth"].to_numpy()[-len(logits) :]
    assert np.corrcoef(logits[:, 0], truth)[0, 1] > 0.8


def test_the_base_rate_is_stored_and_loaded_on_a_log_with_text(news_store):
    fitted = BaseRateLearner().fit(TrainingData(news_store, {}), Hardware(), seed=0, seconds=600)
    logits = (
        fitted.member.dump().load(news_store.encoder, {}).logits(news_store.rows("test").take(), Hardware())
    )
    np.testing.assert_allclose(expit(logits), news_store.rows("train").click_rate)


def test_a_known_text_keeps_a_score_that_hardly_depends_on_its_own_labels(news_store):
    train = news_store.rows("train")
    feature = WordScores.of(news_store.encoder)
    state, scores = feature.fit(news_store.encoder, train)
    np.testing.assert_allclose(state(train.take()), scores, atol=1e-5)
    # Under labels that are pure noise, a score that held its row's label would correlate with it.
    noise = np.random.default_rng(0).integers(2, size=len(train) // 4, dtype=np.uint8).repeat(4)
    _, scores = feature.fit(news_store.encoder, replace(train, all_labels=noise[:, None]))
    assert all(abs(np.corrcoef(column, noise)[0, 1]) < 0.12 for column in scores.T)


def test_new_and_odd_texts_score_alike_in_the_model_and_its_exports(autoctr, news_model, tmp_path):
    table = draw_log(50, seed=2, first_day=40).drop_duplicates("title").astype({"day": str})
    model = autoctr_cli.load(news_model)
    assert np.corrcoef(model.predict(table), table["truth"])[0, 1] > 0.6
    table.iloc[: len(ODD_TITLES), table.columns.get_loc("title")] = ODD_TITLES
    rows = table[["day", "title", "body"]].to_dict("records")
    expected = model.predict(table)

    autoctr("export", f"model={news_model}", "format=bundle", "output=bundle")
    np.testing.assert_allclose(runtime.load(tmp_path / "bundle").predict(rows), expected, atol=1e-5)

    autoctr("export", f"model={news_model}", "output=model.onnx")
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
    client = {}
    with contextlib.chdir(tmp_path):
        exec(re.search(r"```python\n(.*?)```", page, re.S)[1], client)
    np.testing.assert_allclose(client["predict"](rows), expected, atol=1e-5)
    assert client["words"]("東京の天気は?") == ["東京", "京の", "の天", "天気", "気は", "?"]

    refusal = autoctr.refusal("export", f"model={news_model}", "format=onnx-raw")
    assert all(cure in refusal for cure in ("format=bundle", "features.memory=false", "[title,body]"))


def test_an_update_adds_the_words_of_several_texts_and_keeps_the_weights(autoctr, news_model, tmp_path):
    table = draw_log(100, seed=3, first_day=41).drop(columns="truth")
    table["title"] += np.where(table.index < 4, " unique", " fresh")
    table.to_csv(tmp_path / "new.csv", index=False)
    autoctr("update", f"model={news_model}", "input=new.csv", "out=updated")
    before = load_encoder(news_model)
    after = load_encoder(tmp_path / "updated")
    assert after.texts["title"].words.values == before.texts["title"].words.values
    words = next(field.values.to_pylist() for field in after.categorical if field.key == "words of title")
    assert "fresh" in words
    assert "unique" not in words
