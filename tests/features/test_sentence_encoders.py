"""Finding a sentence encoder, and the vectors that it gives."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fixtures.text_encoder import TINY

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.onnx_sessions import open_session
from autoctr_cli.features.text_model.projection import COMPONENTS, Projection
from autoctr_cli.features.text_model.sentence_encoder import MAX_TOKENS, SentenceEncoder
from autoctr_cli.features.text_model.sources import find_encoder

TEXT = "Sportaa foodab musicac"


def open_encoder(name):
    files = find_encoder(str(name))
    return SentenceEncoder(files.options, files.graph.read_bytes(), files.tokenizer.read_bytes())


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        (None, lambda tokens: tokens.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda tokens: tokens[0]),
        ({"pooling_mode": "lasttoken"}, lambda tokens: tokens[-1]),
        ({"pooling_mode_max_tokens": True}, lambda tokens: tokens.max(0)),
    ],
)
def test_tokens_are_pooled_as_the_folder_says(tmp_path, settings, pool):
    TINY.write(tmp_path)
    if settings:
        (tmp_path / "1_Pooling").mkdir()
        (tmp_path / "1_Pooling" / "config.json").write_text(json.dumps(settings))
    expected = pool(TINY.token_vectors(TEXT))
    assert open_encoder(tmp_path).embed(TEXT) == pytest.approx(expected / np.linalg.norm(expected), abs=1e-3)


def test_a_long_text_is_cut_and_one_without_tokens_is_zeros(tiny_folder):
    encoder = open_encoder(tiny_folder)
    start = "sportaa " * MAX_TOKENS
    assert np.array_equal(encoder.embed(start + "foodaa " * 1_000_000), encoder.embed(start))
    assert not encoder.embed("\u2003").any()
    assert encoder.embed("東京の天気") == pytest.approx(TINY.vector("[UNK]"), abs=1e-3)


def test_the_projection_is_that_of_scikit_learn_and_ignores_the_batch():
    from sklearn.decomposition import PCA

    vectors = (np.random.default_rng(0).normal(size=(300, 90)) * 0.96 ** np.arange(90) + 1).astype(np.float16)
    projection = Projection.fit(vectors)
    components = projection.apply(vectors)
    expected = PCA(COMPONENTS, svd_solver="full").fit_transform(vectors.astype(np.float64))
    assert np.abs(components) == pytest.approx(np.abs(expected), abs=5e-3)
    assert np.array_equal(components, np.concatenate([projection.apply(row[None]) for row in vectors]))


def test_few_texts_have_only_the_components_in_which_they_differ():
    vectors = np.random.default_rng(0).normal(size=(3, 8)).astype(np.float16)
    assert np.count_nonzero(Projection.fit(vectors).axes.any(1)) == 2
    assert not Projection.fit(vectors[:0]).apply(vectors).any()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("onnx/model.onnx", None, "has no ONNX graph"),
        ("onnx/model.onnx", "version https://git-lfs.github.com/spec/v1", "graph cannot be loaded.*Git LFS"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", "{", "tokenizer.json cannot be read"),
        ("sentence_bert_config.json", "{", "sentence_bert_config.json is damaged"),
    ],
)
def test_a_folder_that_holds_no_encoder_is_refused(tmp_path, file, content, message):
    TINY.write(tmp_path)
    (tmp_path / file).unlink(missing_ok=True)
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises(UserError, match=f"features.text_model: .*{message}"):
        open_encoder(tmp_path)


def test_a_classifier_is_refused(tmp_path):
    TINY.write(tmp_path, output="logits")
    with pytest.raises(UserError, match="gives logits, and no vector"):
        open_encoder(tmp_path)


def test_a_path_that_does_not_exist_is_not_looked_up(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("It was looked up."))
    with pytest.raises(UserError, match="is not a folder, and not a Hugging Face name"):
        find_encoder(str(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("error_name", "message"),
    [
        ("RepositoryNotFoundError", "has no such model that you may read"),
        ("RemoteEntryNotFoundError", "has no tokenizer.json under that name"),
        ("LocalEntryNotFoundError", "could not be downloaded.*name its folder"),
    ],
)
def test_a_failed_download_says_what_to_do(monkeypatch, error_name, message):
    from huggingface_hub import errors

    def fail(*_):
        error_type = getattr(errors, error_name)
        raise error_type.__new__(error_type)  # some would need a response to be initialised

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    with pytest.raises(UserError, match=message):
        find_encoder("nobody/nothing")


def test_a_mirror_may_deny_a_file_with_a_bare_404(tiny_folder, monkeypatch):
    from huggingface_hub import errors

    def download(_, file):
        if (tiny_folder / file).exists():
            return str(tiny_folder / file)
        response = SimpleNamespace(status_code=404, headers={}, request=None)
        raise errors.LocalEntryNotFoundError("not cached") from errors.HfHubHTTPError(
            "404", response=response
        )

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert find_encoder("nobody/tiny").graph == tiny_folder / "onnx" / "model.onnx"


def test_a_missing_extra_is_named(tiny_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(UserError, match=r"(?s)needs the extra 'text'.*tokenizers>="):
        find_encoder(str(tiny_folder))


def test_minilm_gives_the_mean_of_its_tokens_and_finds_a_paraphrase(monkeypatch):
    name = "Xenova/all-MiniLM-L6-v2"
    files = find_encoder(name)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("It was fetched again."))
    encoder = open_encoder(name)
    vocabulary = json.loads(files.tokenizer.read_text("utf-8"))["model"]["vocab"]
    tokens = ["[CLS]", "the", "storm", "closed", "the", "harbour", "[SEP]"]
    ids = np.array([[vocabulary[token] for token in tokens]], np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    expected = open_session(files.graph.read_bytes()).run(None, inputs)[0][0].mean(0)
    storm = encoder.embed("The storm closed the harbour").astype(np.float64)
    assert storm == pytest.approx(expected / np.linalg.norm(expected), abs=1e-3)
    assert storm @ encoder.embed("Gales shut a port") > 0.2 + storm @ encoder.embed("A recipe for lemon cake")
    for odd_text in ("word " * 100_000, "東京の天気", "\x00"):
        assert np.linalg.norm(encoder.embed(odd_text).astype(np.float64)) == pytest.approx(1, abs=1e-2)
