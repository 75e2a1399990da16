"""A model learns from a table of events, and every way to score it reads the same aggregates."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit

import autoctr_cli
from autoctr_cli import runtime
from autoctr_cli.features.encoding.encoder_storage import load_encoder

START = 1_709_251_200  # 2024-03-01
HOUR = 3600
DAYS = 20
LAG = 60


def true_logits(log, searches):
    """Users click if they have searched within the last hour, and if their searches have had many results."""
    logits = []
    by_user = dict(list(searches.groupby("user")))
    for user, now in zip(log.user, log.shown_at, strict=True):
        times, results = by_user[user][["at", "results"]].to_numpy().T
        ages = now - LAG - times
        mean_results = results[ages > 0].mean() if (ages > 0).any() else 10
        logits.append(-1.5 + 2 * ((ages > 0) & (ages <= HOUR)).any() + (mean_results - 10) / 5)
    return np.array(logits)


@pytest.fixture(scope="module")
def fitted(autoctr_in_new_folder, quick):
    """A command runner whose folder has a model. `user` is no feature, so it learns from the events alone."""
    autoctr = autoctr_in_new_folder()
    rng = np.random.default_rng(0)
    users = rng.integers(40, size=8000)
    searches = pd.DataFrame(
        {
            "user": users,
            "at": START + rng.integers(DAYS * 24 * HOUR, size=len(users)),
            "results": rng.poisson(5 + users % 11),
            "topic": rng.choice(["cars", "food", "travel"], len(users)),
        }
    )
    shown_at = np.sort(START + rng.integers(DAYS * 24 * HOUR, size=3000))
    log = pd.DataFrame({"user": rng.integers(40, size=3000), "shown_at": shown_at})
    log["clicked"] = (rng.random(len(log)) < expit(true_logits(log, searches))).astype(int)
    last_day = START + (DAYS - 1) * 24 * HOUR
    searches[searches["at"] < last_day].to_csv(autoctr.folder / "searches.csv", index=False)
    searches[searches["at"] >= last_day - HOUR].to_csv(autoctr.folder / "last-day.csv", index=False)
    log[log.shown_at < last_day].to_csv(autoctr.folder / "log.csv", index=False)
    log[log.shown_at >= last_day].to_csv(autoctr.folder / "next.csv", index=False)
    dataset = ["dataset=file", "dataset.path=log.csv", "dataset.label=clicked", "dataset.drop=[user]"]
    dataset += ["dataset.events=[{path:searches.csv,key:user,time:at}]", f"dataset.refresh={LAG}s"]
    short = ["budget.trials=2", "baselines=none", "features.derive=false", "trainer.max_epochs=8"]
    autoctr("fit", *dataset, *quick[:3], "budget.minutes=600", *short, "out=model")
    return autoctr, log[log.shown_at < last_day], searches


def test_a_model_learns_a_recent_event_and_a_mean_from_the_key_and_the_time_alone(fitted):
    autoctr, log, searches = fitted
    held_out = log[-500:]
    predicted = autoctr_cli.load(autoctr.folder / "model").predict(held_out[["user", "shown_at"]])
    assert np.corrcoef(predicted, expit(true_logits(held_out, searches)))[0, 1] > 0.85
    encoder = load_encoder(autoctr.folder / "model")
    assert "searches.count_1h" in encoder.numbers
    assert [field.name for field in encoder.categorical if "searches" in field.name] == [
        "searches.latest_topic"
    ]


def test_a_bundle_and_a_raw_graph_score_as_predict_does(fitted):
    autoctr, log, _ = fitted
    rows = log[::20][["user", "shown_at"]].astype(str).reset_index(drop=True)
    rows.loc[0, "user"] = "stranger"
    rows.loc[1:9, "shown_at"] = ""
    model = autoctr_cli.load(autoctr.folder / "model")
    expected = model.predict(rows)
    autoctr("export", "model=model", "format=bundle", "output=bundle")
    bundle = runtime.load(autoctr.folder / "bundle")
    assert bundle.predict(rows.to_dict("records")) == pytest.approx(expected, abs=1e-5)
    later = {"shown_at": str(START + DAYS * 24 * HOUR)}
    with pytest.warns(UserWarning, match="The events of searches end at 2024-03-19") as caught:
        _ = [bundle.rank(later, [{"user": user}]) for user in "12"]
    assert len(caught) == 1
    given = rows.assign(**{"searches.count_1h": [3, None] * (len(rows) // 2) + [3] * (len(rows) % 2)})
    assert model.predict(given)[::2].mean() > expected[::2].mean()
    assert model.predict(given)[1::2] == pytest.approx(expected[1::2], abs=1e-6)
    assert bundle.predict(given.to_dict("records")) == pytest.approx(model.predict(given), abs=1e-5)

    autoctr("export", "model=model", "format=onnx-raw", "output=raw.onnx")
    session = onnxruntime.InferenceSession(autoctr.folder / "raw.onnx")
    probabilities = session.run(None, {name: rows[name].to_numpy(object) for name in rows})[0]
    assert probabilities.ravel() == pytest.approx(expected, abs=1e-4)


def test_a_fit_warns_of_events_that_end_early_and_refuses_a_row_without_a_time(fitted):
    autoctr, log, searches = fitted
    searches[searches["at"] < START + 10 * 24 * HOUR].to_csv(autoctr.folder / "early.csv", index=False)
    log.assign(shown_at=["", *log.shown_at[1:]]).to_csv(autoctr.folder / "undated.csv", index=False)
    dataset = ["dataset=file", "dataset.label=clicked", "dataset.time=shown_at", "dataset.split=random"]
    dataset += ["dataset.events=[{path:early.csv,key:user,time:at}]"]
    assert "The events of early end at" in autoctr("preprocess", *dataset, "dataset.path=log.csv").err
    assert "gives no time" in " ".join(
        autoctr.refusal("preprocess", *dataset, "dataset.path=undated.csv").split()
    )


def test_predict_warns_once_the_events_have_ended_and_update_adds_the_newer_ones(fitted):
    autoctr, _, searches = fitted
    scoring = ("input=next.csv", "output=scores.csv")
    assert "The events of searches end at 2024-03-19 23:" in autoctr("predict", "model=model", *scoring).err
    newer = "dataset.events=[{path:last-day.csv,key:user,time:at}]"
    autoctr("update", "model=model", "input=next.csv", newer, "train=false", "out=updated")
    gained = json.loads((autoctr.folder / "updated/update.json").read_text())["new_side_rows"]
    assert gained == {"searches": len(searches) - len(pd.read_csv(autoctr.folder / "searches.csv"))}
    assert "events of" not in autoctr("predict", "model=updated", "input=next.csv", "output=new.csv").err
    # Without the key it reads the fit's file again, which has nothing new.
    same = autoctr("update", "model=model", "input=next.csv", "train=false", "out=same")
    assert same.err.count("The events of searches end") == 1
    assert not json.loads((autoctr.folder / "same/update.json").read_text())["new_side_rows"]
