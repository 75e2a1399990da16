"""Scores by segment, against pandas and scikit-learn."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import autoctr_cli
from autoctr_cli.config.dataset import KeyColumns
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Label
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.evaluation.baselines import Scores
from autoctr_cli.evaluation.segments import Breakdown, ScoredRows, Segment, by_column, standard_breakdowns
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.report.run_tables import scores_table
from autoctr_cli.report.segment_tables import newcomer_sentences

SIZE = 1000
ENCODER = Encoder(
    Dialect("y"), (Label("y"),), (), (Vocabulary("who", pa.array(list("abc")), np.array([9, 5, 2])),)
)
RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=SIZE)
ROWS = Rows(None, (RNG.random(SIZE) < expit(LOGITS)).astype(np.uint8)[:, None])


def scored(rows):
    return ScoredRows(rows, LOGITS, LOGITS)


def sizes(breakdown):
    return {segment.name: segment.rows for segment in breakdown.segments}


def by_cells(cells, column="x", rows=ROWS):
    return by_column(ENCODER, column, pa.chunked_array([list(map(str, cells))]), scored(rows))


def test_many_values_give_the_commonest_and_the_rest():
    cells = pd.Series(np.arange(44).repeat(np.arange(1, 45)).tolist() + [43] * 10).astype(str)
    counts = cells.value_counts()
    assert sizes(by_cells(cells, "who")) == counts[:20].to_dict() | {"(24 more)": counts[20:].sum()}


def test_many_numbers_are_cut_into_tenths():
    tenths = {f"{low} to {low + 89}": 90 for low in range(0, 900, 90)}
    assert sizes(by_cells([*range(900), *["", "NA"] * 50])) == tenths | {"(empty)": 100}
    assert sizes(by_cells([0] * 900 + list(range(1, 101)))) == {"0": 900, "1 to 100": 100}


def test_long_numbers_keep_the_digits_that_tell_their_tenths_apart():
    starts = range(10**15, 10**15 + SIZE, 100)
    assert sizes(by_cells(10**15 + np.arange(SIZE))) == {f"{low} to {low + 99}": 100 for low in starts}


def test_scores_that_are_not_defined_are_left_out():
    rows = replace(ROWS, all_labels=np.arange(SIZE)[:, None] < 500, all_weights=1.0 * (np.arange(SIZE) < 800))
    clicks, others, weightless = by_cells(["a"] * 500 + ["b"] * 300 + ["c"] * 200, rows=rows).segments
    assert (clicks.auc, others.auc, others.calibration) == (None, None, None)
    assert weightless == Segment("c", 200, 0)


@pytest.mark.parametrize(("days", "by", "unit"), [(31, "day", "D"), (100, "week", "W"), (500, "month", "M")])
def test_periods_lengthen_with_the_log(days, by, unit):
    times = pd.Series(1704067200 + np.arange(SIZE) * days * 86.4).mask(lambda t: t.index == 5)
    (found,) = standard_breakdowns(ENCODER, KeyColumns(), scored(replace(ROWS, all_times=times.to_numpy())))
    counts = pd.to_datetime(times, unit="s").dt.to_period(unit).value_counts()
    expected = {str(period).split("/")[0]: count for period, count in counts.items()}
    assert (found.by, sizes(found)) == (by, expected | {"(empty)": 1})


@pytest.mark.parametrize("time", [20240331, 2024033114, 202403311.405, 20240331140.5, 17, np.nan])
def test_dates_in_digits_have_days_and_other_numbers_do_not(time):
    found = standard_breakdowns(
        ENCODER, KeyColumns(), scored(replace(ROWS, all_times=np.full(SIZE, 1.0 * time)))
    )
    assert list(map(sizes, found)) == [{"2024-03-31": SIZE}] * (time > 17)


def test_a_user_whom_the_cache_knows_but_the_model_does_not_is_new():
    ids = (np.arange(2 * SIZE) % 5)[:, None]
    rows = Rows(Encoded(None, None, ids), ROWS.labels.repeat(2, 0), np.arange(SIZE))
    (found,) = standard_breakdowns(ENCODER.without_rare(3), KeyColumns(None, "who", "unread"), scored(rows))
    assert (found.by, sizes(found)) == ("user", {"known": 400, "new or rare": 400, "(empty)": 200})


def test_the_summary_names_new_items_and_users_unless_they_are_few():
    known = Segment("known", 75, 9, logloss=0.4, calibration=1.0, auc=0.7)
    new = Segment("new or rare", 25, 5, logloss=0.5, calibration=0.9, auc=0.6)
    assert newcomer_sentences([Breakdown("user", (known, new)), Breakdown("item", (new,))]) == [
        "All the items of the test rows are new to the model.",
        "New/known users (25% new): logloss 0.500/0.400, calibration 0.900/1.000, AUC 0.600/0.700.",
    ]
    assert not newcomer_sentences([Breakdown("item", (known, replace(new, rows=1)))])


def test_the_scores_table_has_gauc_only_if_a_line_does():
    plain, grouped = (Scores(m, m, 1, "") for m in (Metrics(1, 1, 1, 1), Metrics(1, 1, 1, 1, 0.75)))
    assert "test GAUC" not in scores_table({"old": plain}).columns
    columns, rows = scores_table({"old": plain}, grouped)
    assert [row[columns.index("test GAUC")] for row in rows] == ["0.7500", ""]


@pytest.fixture
def log(real_log, tmp_path):
    log = pd.read_csv(real_log, dtype=str, keep_default_na=False)
    log.loc[:499, "zip"] = "new"
    log.to_csv(tmp_path / "new.csv", index=False)
    return log


def test_evaluate_agrees_with_pandas(autoctr, real_model, log, tmp_path):
    keys = ["dataset.user=ZIP", "group=ad_id", "by=[=1+1,request]"]
    shown = autoctr("evaluate", f"model={real_model}", "input=new.csv", "out=run", *keys).out
    log = log.assign(
        y=log.clicked == "yes", p=autoctr_cli.load(real_model).predict(log), w=log.weight.astype(int)
    )

    def scores(part):
        y, p, w = part.y, part.p, part.w
        ranking = roc_auc_score(y, p, sample_weight=w)
        return len(y), y.sum(), log_loss(y, p, sample_weight=w), (p @ w) / (y @ w), ranking

    found, written = (
        json.loads((tmp_path / "run/metrics.json").read_text()),
        pd.read_csv(tmp_path / "run/segments.csv"),
    )
    groups = [part for key, part in log.groupby("ad_id") if key]
    expected = np.average([scores(part)[-1] for part in groups], weights=[part.w.sum() for part in groups])
    assert found["gauc"] == pytest.approx(expected, abs=1e-4)
    parts = {
        "day": log.shown_at.str[:10],
        "user": log.zip.map({"new": "new or rare", "": "(empty)"}).fillna("known"),
        "'=1+1": log["=1+1"].replace("=2+2", "'=2+2"),
    }
    for by, names in parts.items():
        lines = written[written.by == by].set_index("name").drop(columns="by").sort_index()
        assert list(lines.index) == sorted(set(names))
        assert lines.to_numpy() == pytest.approx(
            np.array([scores(x) for _, x in log.groupby(names)]), abs=1e-3
        )
    assert [each["by"] for each in found["breakdowns"]] == ["day", "user", "=1+1", "request"]
    assert all(text in shown for text in ("GAUC", "[red]", "new or rare", "2024-03-21"))


def test_a_missing_column_is_refused_only_if_it_was_named(autoctr, real_model, log, tmp_path):
    index = shutil.copytree(real_model, tmp_path / "model") / "model.json"
    index.write_text(
        json.dumps(json.loads(index.read_text()) | {"key_columns": {"user": "zip", "item": "gone"}})
    )
    command = ["evaluate", "model=model", "input=new.csv"]
    result = autoctr(*command)
    assert ("no column 'gone'" in result.err, "GAUC" in result.out) == (True, True)
    assert "no GAUC" in autoctr(*command, "group=request").err
    for key in ("group=contry", "by=[contry]", "dataset.user=contry"):
        message = autoctr.refusal(*command, key)
        assert all(text in message for text in (f"{key.split('=')[0]}:", "'country'"))
