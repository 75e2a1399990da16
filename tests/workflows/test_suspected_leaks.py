"""A suspected leak is left out unless it has a role, and every command says so."""

import contextlib
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit

import autoctr_cli
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.side_tables import Join
from autoctr_cli.data.schema.splits import SPLITS
from autoctr_cli.features.encoding import fitting, suspects
from autoctr_cli.store.cache import prepare

ROWS = 3000
OUTCOMES = ["seconds", "thumb", "order", "events"]
DATA = ["dataset=file", "dataset.path=log.csv", "dataset.label=clicked"]


@pytest.fixture
def log(tmp_path):
    rng = np.random.default_rng(0)
    user = rng.integers(60, size=ROWS)
    price = rng.normal(size=ROWS).round(2)
    is_member = user < 2
    clicked = rng.random(ROWS) < expit(price - 0.5 + 3 * is_member)
    columns = {
        "clicked": clicked.astype(int),
        "user": np.char.add("u", user.astype(str)),
        "price": price,
        "is_member": is_member,
        "seconds": (clicked * rng.lognormal(size=ROWS)).round(2),
        "thumb": rng.random(ROWS) < np.where(clicked, 0.07, 0.007),
        "order": np.where(clicked, np.char.add("o", rng.integers(500, size=ROWS).astype(str)), ""),
        "events": np.where(clicked, "view|tap", "view|hover"),
    }
    frame = pd.DataFrame(columns)
    frame.to_csv(tmp_path / "log.csv", index=False)
    return frame


@pytest.fixture
def encode(tmp_path):
    def encode(frame, **keys):
        frame.to_csv(tmp_path / "encoded.csv", index=False)
        keys = {"path": str(tmp_path / "encoded.csv"), "label": "clicked"} | keys
        return prepare(DatasetSpec(**keys), tmp_path / "cache")

    return encode


@pytest.fixture
def brief(short):
    return [*short, "budget.trials=1"]


def test_the_encoding_is_that_of_dropping_the_outcomes_by_hand(log, encode):
    inferred = encode(log)
    by_hand = encode(log, drop=tuple(OUTCOMES))
    assert set(inferred.summary.notices.suspects_left_out) == set(OUTCOMES)
    assert inferred.encoder.features == by_hand.encoder.features == ["price", "user", "is_member"]
    for split in SPLITS:
        np.testing.assert_equal(tuple(inferred.rows(split).features), tuple(by_hand.rows(split).features))


def test_the_cure_that_a_warning_names_keeps_the_column(log, encode):
    notices = encode(log).summary.notices
    keys = {"seconds": "numeric", "thumb": "categorical", "events": "multi_valued"}
    for name, key in keys.items():
        (warning,) = (warning for warning in notices.warnings if warning.startswith(f"Column {name!r}"))
        assert warning.endswith(f"add it to dataset.{key}.")
    kept = encode(log, **{key: (name.upper(),) for name, key in keys.items()})
    assert kept.summary.notices.suspects_left_out == ("order",)
    assert {name.lower() for name in kept.summary.notices.suspects_used} == set(keys)


@pytest.mark.parametrize(
    "keys", [{"item": "order"}, {"keys": (("order",),)}, {"crosses": (("user", "order"),)}]
)
def test_naming_a_column_as_a_key_is_a_role_whatever_the_cache_holds(log, encode, keys):
    assert "order" in encode(log, **keys).encoder.features
    assert "order" not in encode(log).encoder.features
    assert encode(log, **keys).summary.notices.suspects_used == ("order",)


def test_only_training_rows_decide(log, encode, tmp_path):
    honest = log.assign(**{name: log[name].sample(frac=1, random_state=0).to_numpy() for name in OUTCOMES})
    held_out = {key: str(tmp_path / "held.csv") for key in ("valid_path", "test_path")}
    log.to_csv(tmp_path / "held.csv", index=False)
    assert not encode(honest[:500], **held_out).summary.notices.suspects
    honest.to_csv(tmp_path / "held.csv", index=False)
    assert set(encode(log, **held_out).summary.notices.suspects) == set(OUTCOMES)


def test_a_side_table_loses_its_outcome_and_keeps_its_facts(log, encode, tmp_path):
    log = log.assign(view=[f"v{number}" for number in range(ROWS)])
    log[["view", "seconds"]][log.clicked == 1].to_csv(tmp_path / "visits.csv", index=False)
    log[["user", "is_member"]].drop_duplicates().to_csv(tmp_path / "users.csv", index=False)
    joins = (Join(str(tmp_path / "visits.csv"), ("view",)), Join(str(tmp_path / "users.csv"), ("user",)))
    encoder = encode(log[["clicked", "view", "user", "price"]], joins=joins).encoder
    assert encoder.features == ["price", "user", "is_member"]
    assert set(encoder.columns) == {"price", "user"}


def test_an_outcome_of_any_label_is_left_out_for_all(log, encode):
    saved = np.random.default_rng(1).random(ROWS) < 0.2
    log = log[["clicked", "price"]].assign(saved=np.where(log.index % 5, saved, np.nan), folder=3.5 * saved)
    notices = encode(log, label=("clicked", "saved")).summary.notices
    assert notices.suspects_left_out == ("folder",)
    assert "may leak the label 'saved'" in notices.warnings[0]


def test_a_cause_does_not_look_like_an_outcome_for_the_non_clicks_that_were_sampled_away(log, encode):
    log = log[["clicked", "price"]].assign(on_sale=log.thumb)
    assert "on_sale" not in encode(log).encoder.features
    assert "on_sale" in encode(log, negative_rate=0.01).encoder.features


def test_a_sample_of_a_long_log_keeps_its_rare_clicks_and_its_click_rate(encode, monkeypatch):
    monkeypatch.setattr(suspects, "_CLASS_ROWS", 500)
    rng = np.random.default_rng(0)
    on_top = rng.random(40_000) < 0.02
    clicked = rng.random(40_000) < np.where(on_top, 0.1, 0.008)
    paid = clicked * (rng.random(40_000) < 0.2) * rng.lognormal(size=40_000)
    log = pd.DataFrame({"clicked": 1 * clicked, "on_top": on_top, "paid": paid})
    assert encode(log).encoder.features == ["on_top"]


@pytest.mark.parametrize("usual_impressions", [100, 1_000_000])
def test_an_ad_report_loses_its_metrics_and_keeps_a_cause_that_explains_its_rates(encode, usual_impressions):
    rng = np.random.default_rng(0)
    quality = rng.uniform(0.01, 0.1, 600)
    shown = 1 + rng.poisson(usual_impressions * rng.lognormal(size=600))
    clicks = rng.binomial(shown, quality)
    report = {
        "clicked": clicks,
        "shown": shown,
        "quality": quality,
        "budget": shown * rng.lognormal(size=600),
        "x": 100 * clicks / shown,
        "Conversions": rng.binomial(clicks, 0.2),
        "cost_micros": clicks * rng.lognormal(size=600),
    }
    assert encode(pd.DataFrame(report), impressions="shown").encoder.features == ["quality", "budget"]


def test_a_log_of_nothing_but_outcomes_is_refused_with_the_cure(log, autoctr):
    message = " ".join(autoctr.refusal("preprocess", *DATA, "dataset.drop=[user,price,is_member]").split())
    assert "'seconds' was dropped: it may leak the label" in message
    assert "name it in dataset.numeric" in message


def test_inspect_writes_the_suspects_as_outcome_columns(log, autoctr, tmp_path):
    autoctr("inspect", *DATA, "out=run")
    keys = yaml.safe_load((tmp_path / "run/dataset.yaml").read_text())
    assert set(keys["outcome_columns"]) == set(OUTCOMES)
    assert not keys["drop"]
    assert keys["numeric"] + keys["categorical"] + keys["multi_valued"] == ["price", "user", "is_member"]


def test_an_outcome_column_cannot_also_be_read_of_its_own_row(log, autoctr):
    for use in ("dataset.numeric=[Seconds]", "dataset.keys=[[user,seconds]]", "dataset.item=seconds"):
        message = " ".join(
            autoctr.refusal("inspect", *DATA, "dataset.outcome_columns=[seconds]", use).split()
        )
        assert f"cannot be in {use.partition('=')[0]} too" in message


def test_fit_names_the_suspects_beside_the_verdict(log, autoctr, brief, read, read_page, tmp_path):
    autoctr("baselines", *DATA, "dataset.categorical=[thumb]", "workers=1", "models=[logistic]", "out=base")
    shown = autoctr("fit", *DATA, "dataset.categorical=[thumb]", *brief, "baselines=base", "out=fit").out
    metrics = read("fit/metrics.json")
    assert metrics["suspected"] == ["seconds", "order", "events"]
    assert metrics["suspected_but_used"] == ["thumb"]
    assert metrics["test"]["auc"] < 0.85
    for text in (shown.partition("Verdict:")[2], read_page(tmp_path / "fit/report.html").text):
        text = " ".join(text.split())
        assert "Left out as suspected leaks: 'seconds', 'order', 'events'. To keep a column" in text
        assert "Used although suspected of leaking: 'thumb'" in text


def test_a_fit_from_python_needs_no_outcome_to_predict(log, caplog):
    keys = {
        "trainer": {"max_epochs": 1},
        "budget": {"trials": 1},
        "searcher": {"members": ["network"]},
        "baselines": "none",
    }
    model = autoctr_cli.fit(log, "clicked", minutes=None, executor={"kind": "in_process"}, **keys)
    assert not set(model.columns) & set(OUTCOMES)
    assert (model.predict(log.drop(columns=OUTCOMES)) == model.predict(log)).all()
    assert "Column 'thumb' may leak the label" in caplog.text


@contextlib.contextmanager
def suspecting(is_on):
    """Switched off, it stands for a release that suspects other columns."""
    with pytest.MonkeyPatch.context() as patch:
        if not is_on:
            patch.setattr(fitting, "note_suspects", lambda _, scan, __: scan.roles.notices)
        yield


@pytest.mark.parametrize("was_suspected", [True, False])
def test_a_search_resumes_with_the_columns_that_it_had(
    log, autoctr, brief, read, report, tmp_path, was_suspected
):
    with suspecting(was_suspected):
        autoctr("search", *DATA, *brief, "cache=cache", "out=run")
    columns = read("run/manifest.json")["data"]["features"]
    assert ("seconds" in columns["numeric"]) != was_suspected
    shutil.rmtree(tmp_path / "cache")
    assert ("'seconds' may leak" in report("run").text) == was_suspected
    with suspecting(not was_suspected):
        autoctr("search", "resume=run", "budget.trials=2")
        autoctr("final-fit", "run=run", "trainer=paper", "ensemble=1", "baselines=none", "out=model")
    assert read("model/manifest.json")["data"]["features"] == columns
    key = "suspected" if was_suspected else "suspected_but_used"
    assert set(read("model/metrics.json")[key]) == set(OUTCOMES)
