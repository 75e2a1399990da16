"""New rows that some tool has respelt or broken, from the command and from Python alike."""

import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest

import autoctr_cli

ROWS = 120


@pytest.fixture(scope="module")
def text(real_log):
    return pd.read_csv(real_log, dtype=str, keep_default_na=False)[::30][:ROWS].reset_index(drop=True)


@pytest.fixture(scope="module")
def loaded(real_model):
    return autoctr_cli.load(real_model)


@pytest.fixture
def score(autoctr, real_model, loaded, tmp_path):
    """The probabilities and the remarks on columns, on both of which the command and Python must agree."""

    def score(frame, name="new.csv"):
        (frame.to_csv if name.endswith(".csv") else frame.to_parquet)(tmp_path / name, index=False)
        shown = autoctr("predict", f"model={real_model}", f"input={name}", "output=s.csv").err
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = loaded.predict(frame)
        assert pd.read_csv(tmp_path / "s.csv").probability.to_numpy() == pytest.approx(found, abs=1e-6)
        remarks = [str(each.message).removeprefix("The frame, ") for each in caught]
        assert all(f"{name}, {each}" in " ".join(shown.split()) for each in remarks)
        assert shown.count(", column '") == len(remarks)
        return found, "\n".join(remarks)

    return score


def test_respelt_values_are_matched_with_a_notice(score, text):
    expected, remarks = score(text)
    assert not remarks
    respelt = text.assign(
        zip=text.zip.str.lstrip("0"),
        country=text.country.replace({"DE": "de", "FR": "Fr"}),
        mobile=text.mobile.replace({"True": "1", "False": "0"}),
        ad_id=[cell and repr(float(cell)) for cell in text.ad_id],
    )
    found, remarks = score(respelt)
    assert found.tolist() == expected.tolist()
    assert [line.split("'")[1] for line in remarks.splitlines()] == ["zip", "ad_id", "country", "mobile"]


def test_typed_columns_and_named_zones_are_matched_without_one(score, text):
    typed = text.assign(
        zip=pd.to_numeric(text.zip).astype("Int64"),
        mobile=(text.mobile == "True").astype(int),
        ad_id=[float(cell or "nan") for cell in text.ad_id],
        tags=[list(map(float, cell.split("|"))) for cell in text.tags],
        shown_at=text.shown_at + ".000 Etc/UTC",
    )
    found, remarks = score(typed, "new.parquet")
    assert (found.tolist(), remarks) == (score(text)[0].tolist(), "")


@pytest.mark.parametrize(
    ("column", "change", "remark"),
    [
        ("price", lambda _: "", "it has no values"),
        ("country", lambda _: "", "it has no values"),
        ("country", lambda _: "276", "it has numbers such as '276', where training had text"),
        ("country", lambda cells: cells + "U", "100% of its values are unknown to the model, against 0% on"),
        ("price", lambda cells: cells.astype(float) * 1000, "most of its numbers lie outside"),
        ("shown_at", lambda cells: cells.str[:10], "its dates have no time of day"),
        ("shown_at", lambda cells: pd.to_datetime(cells).dt.normalize(), "its dates have no time of day"),
        ("shown_at", lambda cells: cells + "+09:00", "its times have a UTC offset"),
    ],
)
def test_a_column_that_changed_is_pointed_out(score, text, column, change, remark):
    (found,) = score(text.assign(**{column: change(text[column])}))[1].splitlines()
    assert found.startswith(f"column {column!r}: {remark}")


def test_one_odd_row_is_no_change(score, text):
    assert not score(text[:1].assign(price="", country="PL", shown_at="2024-03-02 00:00:00"))[1]


def test_a_carried_column_keeps_its_own_spelling(autoctr, real_model, text, tmp_path):
    text.assign(zip="501").to_csv(tmp_path / "new.csv", index=False)
    autoctr("predict", f"model={real_model}", "input=new.csv", "output=s.csv", "keep=[zip]")
    assert set(pd.read_csv(tmp_path / "s.csv", dtype=str).zip) == {"501"}


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("s.parquet", pd.read_parquet),
        ("s.tsv.gz", lambda path: pd.read_csv(path, sep="\t")),
        ("s.csv.ZIP", pd.read_csv),
        ("s.csv.xz", pd.read_csv),
        ("s.jsonl", lambda path: pd.read_json(path, lines=True)),
    ],
)
def test_the_output_is_what_its_suffix_says(autoctr, real_model, loaded, text, tmp_path, name, read):
    text.assign(n=range(ROWS), note='a\t"b",\né').to_parquet(tmp_path / "new.parquet")
    for _ in range(2):
        autoctr("predict", f"model={real_model}", "input=new.parquet", f"output={name}", "keep=[n,note]")
    found = read(tmp_path / name)
    assert (found.n.tolist(), set(found.note)) == (list(range(ROWS)), {'a\t"b",\né'})
    assert found.probability.to_numpy() == pytest.approx(loaded.predict(text), abs=1e-6)


def test_only_scores_are_replaced_in_a_model_or_a_run(autoctr, real_model, text, tmp_path):
    text.to_csv(tmp_path / "new.csv", index=False)
    other = shutil.copytree(real_model, tmp_path / "other")
    (tmp_path / "link.csv").symlink_to(other / "vocabulary.parquet")
    before = {path: path.read_bytes() for path in other.rglob("*") if path.is_file()}
    command = ["predict", f"model={real_model}", "input=new.csv"]
    for output in ("other/model.json", "other/report.html", "other/search/config.yaml", "link.csv"):
        assert "could replace a part" in autoctr.refusal(*command, f"output={output}")
    assert "could replace a part" in autoctr.refusal(*command, "out=run", "output=run/manifest.json")
    assert "no .xlsx file" in autoctr.refusal(*command, "output=s.xlsx")
    for _ in range(2):
        autoctr(*command, "output=other/scores.csv")
    assert before == {path: path.read_bytes() for path in before}


def test_a_refit_keeps_the_order_of_the_day_and_needs_no_dropped_column(autoctr, brief_fit, tmp_path):
    def write(days, **more):
        rng = np.random.default_rng(0)
        columns = {"label": rng.integers(2, size=300), "site": rng.choice(["a", "b"], 300)}
        dates = [f"{day:02d}/03/2024" for day in rng.integers(1, days, 300)]
        pd.DataFrame(columns | {"day": dates} | more).to_csv(tmp_path / "log.csv", index=False)

    write(29, note="x")
    data = ["dataset=file", "dataset.path=log.csv", "dataset.drop=[note]", "dataset.timestamps=[day]"]
    autoctr(*brief_fit, *data, "out=old")
    write(12)
    refit = ["final-fit", "run=old", "baselines=none", "ensemble=1", "budget.minutes=600"]
    assert "no column 'nite'" in autoctr.refusal(*refit, "dataset.drop=[note,nite]")
    autoctr(*refit, "out=new")
    assert json.loads((tmp_path / "new/encoder.json").read_text())["dialect"]["day_first"] is True


def test_a_code_that_pandas_took_for_missing_is_pointed_out(autoctr, brief_fit, tmp_path):
    log = pd.DataFrame({"label": [0, 1, 1] * 100, "region": ["NA", "EU", "AS", ""] * 75})
    log.to_csv(tmp_path / "log.csv", index=False)
    autoctr(*brief_fit, "dataset=file", "dataset.path=log.csv", "out=model")
    model = autoctr_cli.load(tmp_path / "model")
    assert len(set(model.predict(log[:4]))) == 4
    with pytest.warns(UserWarning, match="keep_default_na=False"):
        model.predict(pd.read_csv(tmp_path / "log.csv"))
