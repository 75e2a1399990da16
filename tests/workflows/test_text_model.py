"""`features.text_model`, from the cache to a served bundle."""

import json
import logging
import pickle
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fixtures.servers import threaded
from fixtures.text_encoder import TINY, TOPICS, TinyEncoder, words_of

import autoctr_cli
from autoctr_cli import runtime
from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.config.run import ExecutorSettings
from autoctr_cli.config.side_tables import Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.features.base import dump_feature
from autoctr_cli.features.catalogue import allowed_families
from autoctr_cli.features.families.likeness import ClickLikeness
from autoctr_cli.features.families.text_components import TextComponents
from autoctr_cli.features.readings.content import Content
from autoctr_cli.features.sample import Sample
from autoctr_cli.features.selection import select_features
from autoctr_cli.features.text_model import model as text_model
from autoctr_cli.features.text_model.sentence_encoder import SentenceEncoder
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.variants import Variants
from autoctr_cli.workflows.setup import training_setup

ROWS = 1500
ITEMS = 80
NEW_WORDS = 8  # of each topic, which the log never has
START = 1_700_000_000


def sentence(rng, topic):
    return " ".join(rng.choice(words_of(topic)[NEW_WORDS:], 6))


def new_sentence(topic, length=6):
    return " ".join(words_of(topic)[:length])


def write_log(folder, rows=ROWS):
    """Titles on sport are clicked. Each row has a query of its own, and half the items are never shown."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    titles = [sentence(rng, TOPICS[item % len(TOPICS)]) for item in range(ITEMS)]
    pd.DataFrame({"item": [f"i{item}" for item in range(ITEMS)], "title": titles}).to_csv(
        folder / "items.csv", index=False
    )
    log = []
    for row in range(rows):
        item = rng.integers(ITEMS // 2)
        click = int(rng.random() < (0.1 if item % len(TOPICS) else 0.8))
        query = sentence(rng, rng.choice(TOPICS)) if row % 50 else ""
        log.append((START + 60 * row, f"u{rng.integers(20)}", f"i{item}", query, click))
    pd.DataFrame(log, columns=["time", "user", "item", "query", "click"]).to_csv(
        folder / "log.csv", index=False
    )
    return DatasetSpec(
        path=str(folder / "log.csv"),
        label="click",
        time="time",
        joins=(Join(str(folder / "items.csv"), ("item",)),),
        text=("title", "query"),
    )


def texts_of(folder):
    return {*pd.read_csv(folder / "items.csv").title, *pd.read_csv(folder / "log.csv")["query"].dropna()}


def open_store(spec, encoder_folder, cache, threads=1):
    return Variants(spec, FeatureSettings(text_model=str(encoder_folder)), cache, threads).open(None)


@pytest.fixture
def embedded(monkeypatch):
    """The texts that any sentence encoder is given from now on."""
    texts = []
    embed = SentenceEncoder.embed
    monkeypatch.setattr(SentenceEncoder, "embed", lambda self, text: texts.append(text) or embed(self, text))
    return texts


def test_each_text_is_embedded_once_across_runs_and_logs(tiny_folder, tmp_path, embedded):
    spec = write_log(tmp_path / "first", 300)
    open_store(spec, tiny_folder, tmp_path, threads=2)
    assert sorted(embedded) == sorted(texts_of(tmp_path / "first"))
    moved = shutil.copytree(tiny_folder, tmp_path / "moved")
    open_store(spec, moved, tmp_path)
    open_store(write_log(tmp_path / "longer", 400), moved, tmp_path)
    assert sorted(embedded) == sorted(texts_of(tmp_path / "longer"))


def test_the_components_are_those_of_the_training_texts_and_the_side_table(tiny_folder, tmp_path):
    from sklearn.decomposition import PCA

    store = open_store(write_log(tmp_path, 300), tiny_folder, tmp_path)
    queries = pd.read_csv(tmp_path / "log.csv")["query"]
    training = {*queries[: len(store.rows("train"))].dropna(), *pd.read_csv(tmp_path / "items.csv").title}
    analysis = PCA(3, svd_solver="full").fit([TINY.vector(text) for text in training])
    texts = [*queries.dropna()[-20:], new_sentence("food")]
    expected = analysis.transform([TINY.vector(text) for text in texts])
    components = store.encoder.text_model.components(pa.array([*texts, ""]))
    assert np.abs(components[:-1, :3]) == pytest.approx(np.abs(expected), abs=2e-3)
    assert not components[-1].any()
    # A text gets the very same numbers whether it was stored or is new.
    forgetful = store.encoder.text_model.keeping(pa.array([], pa.string()))
    assert np.array_equal(forgetful.components(pa.array(texts)), components[:-1])


def test_stores_share_the_graph_and_go_by_the_encoder(tiny_folder, tmp_path, embedded):
    spec = write_log(tmp_path, 300)
    store = open_store(spec, tiny_folder, tmp_path)
    crossed = open_store(replace(spec, crosses=(("user", "item"),)), tiny_folder, tmp_path)
    assert (store.folder / text_model.GRAPH_FILE).samefile(crossed.folder / text_model.GRAPH_FILE)
    other = open_store(spec, TinyEncoder.draw(seed=1).write(tmp_path / "other"), tmp_path)
    without = Variants(spec, FeatureSettings(), tmp_path).open(None)
    assert len({store.folder, other.folder, without.folder}) == 3
    assert without.encoder.text_model is None

    remote = tmp_path / "remote"
    remote.mkdir()
    for path in store.files():
        shutil.copy(path, remote)
    embedded.clear()
    texts = pa.array([*texts_of(tmp_path), new_sentence("food")])
    assert Store(remote).encoder.text_model.components(texts).any(1).all()
    assert embedded == [new_sentence("food")]


@pytest.mark.parametrize("effect", [0.0, 2.0])
def test_the_selector_takes_the_meaning_of_a_text_only_if_it_matters(tiny_folder, tmp_path, effect):
    spec = write_log(tmp_path, 6000)
    log = pd.read_csv(tmp_path / "log.csv")
    logits = effect * log["query"].fillna("").str.startswith("food") - 1
    clicks = np.random.default_rng(1).random(len(log)) < 1 / (1 + np.exp(-logits))
    log.assign(click=clicks.astype(int)).to_csv(tmp_path / "log.csv", index=False)
    settings = FeatureSettings(text_model=str(tiny_folder))
    variants = Variants(replace(spec, user="user", item="item"), settings, tmp_path)
    store = variants.open(None)
    parts = [(store.rows("train"), store.rows("valid"))]
    sample = Sample.of_held_out(store.encoder, parts, variants.design_of(store), variants.cells)
    assert Content("title", "embedding", 64) in [
        each.content for each in ClickLikeness.propose(sample.schema)
    ]
    level = np.log(clicks.mean() / (1 - clicks.mean()))
    blind_logits = np.full(len(store.rows("valid")), level, np.float32)
    selection = select_features(sample, blind_logits, allowed_families(settings))
    assert list(selection.features[:1]) == ([TextComponents("query")] if effect else []), selection.describe()


def test_only_the_latest_new_texts_are_kept(tiny_folder, tmp_path, embedded, monkeypatch):
    model = open_store(write_log(tmp_path, 300), tiny_folder, tmp_path).encoder.text_model
    monkeypatch.setattr(text_model, "MAX_RECENT_TEXTS", 2)
    embedded.clear()
    model.components(pa.array(["a", "b", "a", "c", "b", "a"]))
    assert embedded == ["a", "b", "c", "a"]


def test_embedding_takes_nothing_from_the_budget(tiny_folder, tmp_path, monkeypatch):
    real_clock = time.monotonic
    texts = []
    embed = SentenceEncoder.embed
    monkeypatch.setattr(SentenceEncoder, "embed", lambda self, text: texts.append(text) or embed(self, text))
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + 3600 * len(texts))
    settings = SearchSettings(
        dataset=write_log(tmp_path, 300),
        features=FeatureSettings(memory=False, text_model=str(tiny_folder)),
        executor=ExecutorSettings(kind="in_process"),
        cache=str(tmp_path),
    )
    with training_setup(settings, settings.blocks.types) as setup:
        assert texts
        assert 0 <= time.monotonic() - setup.started < 3600


def test_an_encoder_that_nothing_can_use_gets_a_warning(tiny_folder, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("autoctr_cli"), "propagate", True)
    spec = replace(write_log(tmp_path, 300), text=(), drop=("title", "query"))
    assert open_store(spec, tiny_folder, tmp_path).encoder.text_model is None
    assert "no column is read as text" in caplog.text
    Variants(spec, FeatureSettings(derive=False, text_model="./absent"), tmp_path)
    assert "features.derive is false" in caplog.text


def test_without_the_key_no_package_of_the_extra_is_imported():
    program = (
        "import sys, autoctr_cli.store.variants, autoctr_cli.runtime;"
        "print({'tokenizers', 'huggingface_hub', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def fit_with(autoctr, single, encoder_folder, features, epochs=8):
    write_log(autoctr.folder)
    blocks = [{"type": "mlp", "raw": ["dense"], "inputs": [], "units": 16}]
    architecture = {"blocks": blocks, "features": {"added": list(map(dump_feature, features))}}
    (autoctr.folder / "network.json").write_text(json.dumps(architecture))
    dataset = ["path=log.csv", "label=click", "time=time", "user=user", "item=item", "refresh=60s"]
    dataset += ["text=[title,query]", "joins=[{path:items.csv,key:item}]"]
    keys = ["dataset=file", *(f"dataset.{key}" for key in dataset), "cache=cache", "features.memory=true"]
    keys += [
        f"features.text_model={encoder_folder}",
        *single,
        f"trainer.max_epochs={epochs}",
        "trainer.batch_size=64",
    ]
    autoctr("final-fit", "architecture=network.json", *keys, "out=model")


@pytest.fixture(scope="module")
def delivered(autoctr_in_new_folder, single):
    """A model and its bundle, whose encoder and cache have been deleted."""
    autoctr = autoctr_in_new_folder()
    TINY.write(autoctr.folder / "tiny")
    likeness = ClickLikeness("user", Content("title", "embedding", 64))
    fit_with(autoctr, single, "tiny", [TextComponents("title"), TextComponents("query"), likeness])
    shutil.rmtree(autoctr.folder / "tiny")
    shutil.rmtree(autoctr.folder / "cache")
    autoctr("export", "model=model", "format=bundle", "out=export")
    return autoctr


def new_row(title, minutes=10, **cells):
    when = START + 60 * (ROWS + minutes)
    return {"time": when, "user": "u1", "item": "new", "title": title, "query": "foodba"} | cells


@pytest.mark.filterwarnings("ignore:The input")
def test_a_model_needs_nothing_outside_its_folder_and_has_its_side_texts_embedded(delivered, embedded):
    assert str(delivered.folder / "tiny") in (delivered.folder / "model" / "config.yaml").read_text()
    predictor = pickle.loads(pickle.dumps(autoctr_cli.load(delivered.folder / "model")))
    bundle = runtime.load(delivered.folder / "export/bundle")
    rows = [new_row("", item=f"i{item}", query="") for item in range(ITEMS)]
    assert bundle.predict(rows) == pytest.approx(predictor.predict(rows), abs=1e-5)
    assert not set(embedded) & texts_of(delivered.folder)


def test_texts_of_unseen_words_are_scored_by_their_topic_in_every_way(delivered):
    odd_titles = ["", "sportba " * 5000, "東京の天気"]
    rows = [new_row(title) for title in (*map(new_sentence, TOPICS), *odd_titles)]
    predictor = autoctr_cli.load(delivered.folder / "model")
    bundle = runtime.load(delivered.folder / "export/bundle")
    expected = predictor.predict(rows)
    assert expected[0] > 1.2 * expected[1 : len(TOPICS)].max()
    assert bundle.predict(rows) == pytest.approx(expected, abs=1e-5)
    assert bundle.rank({}, rows[: len(TOPICS)])[0][0] == 0
    with threaded(delivered.folder / "export/bundle") as client:
        assert client.predict(rows) == pytest.approx(expected, abs=1e-5)
    pd.DataFrame(rows).to_csv(delivered.folder / "new.csv", index=False)
    delivered("predict", "model=model", "input=new.csv", "output=scored.csv", "out=predicted")
    assert pd.read_csv(delivered.folder / "scored.csv").iloc[:, -1].tolist() == pytest.approx(
        expected, abs=1e-5
    )

    # Two clicks that differ only in their new titles leave different memories.
    def after_a_click_on(topic, scorer):
        scorer.observe([new_row(new_sentence(topic, 7), minutes=5, click=1)])
        return scorer.predict(rows)

    after_sport = after_a_click_on("sport", bundle)
    assert after_sport == pytest.approx(after_a_click_on("sport", predictor), abs=1e-5)
    assert after_sport != pytest.approx(
        after_a_click_on("food", autoctr_cli.load(delivered.folder / "model"))
    )


def test_an_update_stores_new_side_texts_and_keeps_the_projection(delivered, embedded):
    folder = delivered.folder
    titles = [new_sentence("sport"), new_sentence("food")]
    pd.DataFrame({"item": ["n0", "n1"], "title": titles}).to_csv(folder / "new-items.csv", index=False)
    later = pd.read_csv(folder / "log.csv")[:300].assign(query=new_sentence("music"))
    later.assign(time=later.time + 60 * ROWS).to_csv(folder / "later.csv", index=False)
    joins = "dataset.joins=[{path:new-items.csv,key:item}]"
    delivered("update", "model=model", "input=later.csv", joins, "workers=1", "out=updated")
    assert sorted(embedded) == sorted([*titles, new_sentence("music")])
    projections = {(folder / name / text_model.PROJECTION_FILE).read_bytes() for name in ("model", "updated")}
    assert len(projections) == 1
    embedded.clear()
    rows = [new_row("", minutes=310, item=item, query="") for item in ("n0", "n1")]
    sport, food = autoctr_cli.load(folder / "updated").predict(rows)
    assert sport > 1.2 * food
    assert embedded == []


@pytest.mark.parametrize("name", text_model.FILES)
def test_a_damaged_file_of_the_text_model_is_refused(delivered, tmp_path, name):
    for load, source in ((autoctr_cli.load, "model"), (runtime.load, "export/bundle")):
        copy = Path(shutil.copytree(delivered.folder / source, tmp_path / source))
        (copy / name).write_bytes((copy / name).read_bytes() + b" ")
        with pytest.raises(UserError, match=f"{name} is missing, damaged"):
            load(copy)


def test_loading_without_the_extra_says_how_to_install_it(delivered, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(UserError, match="The text model tiny needs the extra 'text'"):
        runtime.load(delivered.folder / "export/bundle")


def test_a_model_that_reads_no_embedding_does_not_carry_the_encoder(autoctr, single, tiny_folder):
    fit_with(autoctr, single, tiny_folder, [ClickLikeness("user", Content("title", "words", 16))], epochs=1)
    assert not list((autoctr.folder / "model").glob("text-*"))
