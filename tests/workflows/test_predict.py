"""`autoctr predict` on raw rows as users have them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score


@pytest.fixture
def rows(shared, clicks):
    return pd.read_csv(shared.folder / "data/test.csv")


@pytest.fixture
def predict(autoctr, model, tmp_path):
    def predict(table):
        table.to_csv(tmp_path / "rows.csv", index=False)
        autoctr("predict", f"model={model}", "input=rows.csv", "output=scores.csv", "threads=1")
        scores = pd.read_csv(tmp_path / "scores.csv")
        assert (list(scores), len(scores)) == (["probability"], len(table))
        return scores.probability.to_numpy()

    return predict


@pytest.mark.parametrize("split", ["valid", "test"])
def test_predictions_reproduce_the_reported_metrics(predict, model, shared, split):
    table = pd.read_csv(shared.folder / f"data/{split}.csv")
    scores, reported = predict(table), json.loads((model / "metrics.json").read_text())[split]
    assert log_loss(table.clicked, scores) == pytest.approx(reported["logloss"], abs=1e-6)
    assert roc_auc_score(table.clicked, scores) == pytest.approx(reported["auc"], abs=1e-4)


def test_the_label_other_columns_and_their_order_make_no_difference(predict, rows):
    expected = predict(rows)
    for table in (rows.drop(columns="clicked"), rows.assign(clicked="?", note="x").iloc[:, ::-1]):
        assert predict(table).tolist() == expected.tolist()


def test_a_row_scores_the_same_alone_and_in_any_position(predict, rows):
    expected = predict(rows)
    assert predict(rows[7:8]) == pytest.approx(expected[7:8], abs=1e-5)
    assert predict(rows[::-1]) == pytest.approx(expected[::-1], abs=1e-5)


def test_a_header_alone_gives_no_rows(predict, rows):
    assert len(predict(rows[:0])) == 0


def test_unseen_missing_and_wild_values_get_probabilities(predict):
    cells = [("new", "s1", 0.5), ("newer", "s1", 0.5), ("u1", None, None), (None,) * 3, ("u1", "é", 1e300)]
    scores = predict(pd.DataFrame(cells, columns=["user", "site", "price"]))
    assert np.all((scores > 0) & (scores < 1))
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("user,site,price\nu1,s1,0.5\nu2,s2,cheap\n", "rows.csv, row 3, column 'price'"),
        ("user,site,price\nu1,s1,0.5\nu2,s2,1,2\nu3,s3,1\n", "rows.csv, row 3"),
        ("user,price\nu1,0.5\n", "no column 'site'"),
        ("", "rows.csv is empty"),
    ],
)
def test_bad_input_is_named_and_leaves_an_existing_output_untouched(autoctr, model, tmp_path, text, named):
    (tmp_path / "rows.csv").write_text(text)
    (tmp_path / "scores.csv").write_text("earlier scores")
    assert named in autoctr.refusal("predict", f"model={model}", "input=rows.csv", "output=scores.csv")
    assert (tmp_path / "scores.csv").read_text() == "earlier scores"
    assert not list(tmp_path.glob("*.partial"))


def test_the_input_is_never_overwritten(autoctr, model, tmp_path):
    (tmp_path / "rows.csv").write_text(text := "user,site,price\nu1,s1,0.5\n")
    assert "also the input" in autoctr.refusal(
        "predict", f"model={model}", "input=rows.csv", "output=./rows.csv"
    )
    assert (tmp_path / "rows.csv").read_text() == text


@pytest.mark.parametrize(
    "name", ["model.json", "encoder.json", "vocabulary.parquet", "network-0.safetensors"]
)
def test_a_damaged_or_missing_file_of_the_model_is_named(autoctr, model, shared, tmp_path, name):
    path = shutil.copytree(model, tmp_path / "model") / name
    command = ["predict", "model=model", f"input={shared.folder / 'data/test.csv'}", "output=scores.csv"]
    path.write_bytes(path.read_bytes()[:-20])
    assert name in autoctr.refusal(*command)
    path.unlink()
    assert name in autoctr.refusal(*command)
    assert not (tmp_path / "scores.csv").exists()
