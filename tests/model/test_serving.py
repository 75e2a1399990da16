"""A model of a real log in use: from Python, with carried columns, on new labels and refitted."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import autoctr_cli
from autoctr_cli.data.schema.day_order import reading_order


@pytest.fixture
def text(real_log):
    return pd.read_csv(real_log, dtype=str, keep_default_na=False)


@pytest.fixture(scope="session")
def scores(shared, real_model, real_log):
    shared("predict", f"model={real_model}", f"input={real_log}", "output=real-scores.csv")
    return pd.read_csv(shared.folder / "real-scores.csv").probability.to_numpy()


@pytest.fixture(scope="module")
def loaded(real_model):
    return autoctr_cli.load(real_model)


def test_the_model_learns_from_lists_and_hours_and_is_scored_on_the_latest_rows(real_model, scores, text):
    latest, reported = text[-400:], json.loads((real_model / "metrics.json").read_text())["test"]
    arguments, weights = (latest.clicked == "yes", scores[-400:]), latest.weight.astype(float)
    assert log_loss(*arguments, sample_weight=weights) == pytest.approx(reported["logloss"], abs=1e-5)
    assert roc_auc_score(*arguments, sample_weight=weights) == pytest.approx(reported["auc"], abs=1e-4)
    assert reported["auc"] > 0.8


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": str},
        {"dtype": "category"},
        {"dtype": {"ad_id": float}, "parse_dates": ["shown_at"]},
        {"dtype_backend": "numpy_nullable"},
        {"dtype_backend": "pyarrow"},
    ],
    ids=str,
)
def test_a_frame_gets_the_commands_probabilities_however_pandas_read_it(loaded, real_log, scores, options):
    assert loaded.predict(pd.read_csv(real_log, **options)) == pytest.approx(scores, abs=1e-6)


def test_each_row_read_alone_gets_them_too(loaded, text, scores, tmp_path):
    for row in range(25):
        text[row : row + 1].to_csv(tmp_path / "row.csv", index=False)
        assert loaded.predict(pd.read_csv(tmp_path / "row.csv")) == pytest.approx([scores[row]], abs=1e-5)


@pytest.mark.filterwarnings("ignore:The frame, column .zip")
def test_python_lists_mixed_cells_and_other_names_and_orders_are_understood(loaded, text, scores):
    zips = [int(z) if z and n % 2 else z or None for n, z in enumerate(text.zip)]
    frame = text.assign(tags=text.tags.str.split("|"), zip=pd.Series(zips, dtype=object))
    frame = frame[loaded.columns].rename(columns=str.upper).iloc[::-1, ::-1]
    with ThreadPoolExecutor(2) as pool:
        found = np.concatenate(list(pool.map(loaded.predict, [frame[:0], frame[:100], frame[100:]])))
    assert found == pytest.approx(scores[::-1], abs=1e-5)


def test_a_bad_frame_names_its_row_and_column(loaded, text):
    with pytest.raises(autoctr_cli.UserError, match=r"no column 'price'\. Did you mean 'prize'"):
        loaded.predict(text.rename(columns={"price": "prize"}))
    text.loc[7, "price"] = "cheap"
    with pytest.raises(autoctr_cli.UserError, match="row 7, column 'price': 'cheap'"):
        loaded.predict(text)


def test_ids_that_floats_cannot_tell_apart_are_refused(autoctr, tmp_path, quick):
    ids = [str(10**18 + n % 4) for n in range(400)]
    pd.DataFrame({"label": [0, 1, 1] * 133 + [0], "ad_id": ids}).to_csv(tmp_path / "log.csv", index=False)
    keys = ["architecture=deepfm_small", "trainer=paper", "ensemble=1", "baselines=none", "out=model"]
    autoctr("final-fit", "dataset=file", "dataset.path=log.csv", *quick, *keys)
    model, frame = autoctr_cli.load(tmp_path / "model"), pd.read_csv(tmp_path / "log.csv")
    assert len(set(model.predict(frame[:4]))) == 4
    with pytest.raises(autoctr_cli.UserError, match=r"column 'ad_id'.*lost digits.*dtype=str"):
        model.predict(frame.astype(float))


def test_padded_ids_are_found_in_a_list_and_in_a_column_of_two_roles(autoctr, tmp_path, quick):
    ids = [f"{n % 7:03d}" for n in range(400)]
    text = pd.DataFrame({"label": [0, 1, 1] * 133 + [0], "slot": ids, "tags": ids[::-1]})
    text.to_csv(tmp_path / "log.csv", index=False)
    keys = ["architecture=deepfm_small", "trainer=paper", "ensemble=1", "baselines=none", "out=model"]
    roles = ["dataset.numeric=[slot]", "dataset.categorical=[slot]", "dataset.multi_valued=[tags]"]
    autoctr("final-fit", "dataset=file", "dataset.path=log.csv", *roles, *quick, *keys)
    model = autoctr_cli.load(tmp_path / "model")
    assert model.predict(pd.read_csv(tmp_path / "log.csv")).tolist() == model.predict(text).tolist()


def test_a_new_order_of_day_and_month_is_followed_with_a_warning(caplog):
    assert [reading_order(None, True), reading_order(True, None), reading_order(True, True)] == [True] * 3
    assert not caplog.text
    assert reading_order(False, True) is False
    assert "month first" in caplog.text


def test_carried_parquet_categories_keep_their_text(autoctr, real_model, text, tmp_path):
    ids = ["NA", "12.0", " a "]
    text[:3].assign(key=pd.Categorical(ids)).to_parquet(tmp_path / "new.parquet")
    autoctr("predict", f"model={real_model}", "input=new.parquet", "output=s.csv", "keep=[key]")
    assert pd.read_csv(tmp_path / "s.csv", dtype=str, keep_default_na=False).key.tolist() == ids


def test_other_date_spellings_score_the_same(autoctr, real_model, text, scores, tmp_path):
    text["shown_at"] = pd.to_datetime(text.shown_at).dt.strftime("%d/%m/%Y %H:%M")
    text.to_csv(tmp_path / "all.csv", index=False)
    text[:5].to_csv(tmp_path / "early.csv", index=False)
    command = ["predict", f"model={real_model}", "output=scores.csv"]
    assert "dataset.day_first" in autoctr.refusal(*command, "input=early.csv")
    for keys, rows in ((["input=all.csv"], len(text)), (["input=early.csv", "dataset.day_first=true"], 5)):
        autoctr(*command, *keys)
        assert pd.read_csv(tmp_path / "scores.csv").probability.tolist() == pytest.approx(
            scores[:rows], abs=1e-5
        )


def test_carried_columns_keep_their_text_and_run_in_no_spreadsheet(
    autoctr, real_model, real_log, text, scores
):
    def carried(*keys):
        autoctr("predict", f"model={real_model}", f"input={real_log}", "output=s.csv", *keys)
        return pd.read_csv(autoctr.folder / "s.csv", dtype=str, keep_default_na=False)

    names = ["request", "ad_id", "country", "=1+1"]
    exact = carried(f"keep=[{','.join(names)}]", "escape=false")
    pd.testing.assert_frame_equal(exact[names], text[names])
    assert exact.pop("probability").astype(float).tolist() == pytest.approx(scores)
    assert carried("keep=[=1+1]")["'=1+1"].tolist() == text["=1+1"].replace("=2+2", "'=2+2").tolist()
    command = ["predict", f"model={real_model}", f"input={real_log}"]
    assert "Did you mean 'request'" in autoctr.refusal(*command, "keep=[requests]")


@pytest.mark.filterwarnings("ignore:.*values are unknown")
def test_evaluate_agrees_with_scikit_learn_and_counts_unseen_values(
    autoctr, real_model, loaded, text, tmp_path
):
    text.loc[:999, "country"], text["tags"] = "new", "1|new|2"
    text.rename(columns={"clicked": "y"}).to_csv(tmp_path / "new.csv", index=False)
    command = ["evaluate", f"model={real_model}", "input=new.csv"]
    assert "dataset.label" in autoctr.refusal(*command)
    shown = autoctr(*command, "dataset.label=y", "out=run").out
    found, weights = json.loads((tmp_path / "run/metrics.json").read_text()), text.weight.astype(float)
    for name, metric in (("logloss", log_loss), ("auc", roc_auc_score)):
        expected = metric(text.clicked == "yes", loaded.predict(text), sample_weight=weights)
        assert found[name] == pytest.approx(expected, abs=1e-5)
    assert [found["unseen"][name] for name in ("country", "tags", "zip")] == pytest.approx([0.25, 1 / 3, 0])
    assert "25.0%" in shown


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"clicked": "no"}, "0 clicks in 4000 rows"),
        ({"clicked": "maybe"}, "row 2, column 'clicked'"),
        ({"weight": "-1"}, "row 2, column 'weight': '-1' is not a weight"),
    ],
)
def test_evaluate_refuses_labels_that_it_cannot_score(autoctr, real_model, text, tmp_path, change, problem):
    text.assign(**change).to_csv(tmp_path / "new.csv", index=False)
    assert problem in autoctr.refusal("evaluate", f"model={real_model}", "input=new.csv")


def test_a_model_alone_is_refitted_on_newer_rows_without_a_search(autoctr, real_model, text, tmp_path):
    shutil.copytree(real_model, tmp_path / "old", ignore=shutil.ignore_patterns("search"))
    text.assign(country=text.country.replace("DE", "PL"))[1000:].to_csv(tmp_path / "newer.csv", index=False)
    result = autoctr(
        "final-fit", "run=old", "dataset.path=newer.csv", "ensemble=2", "baselines=none", "out=new"
    )
    assert "Tuning" not in result.err
    old, new = (
        json.loads((tmp_path / name / "model.json").read_text())["networks"] for name in ("old", "new")
    )
    assert all(each["architecture"] in [network["architecture"] for network in old] for each in new)
    autoctr("evaluate", "model=new", "input=newer.csv", "out=run")
    found = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (found["unseen"]["country"], found["auc"] > 0.8) == (0, True)
