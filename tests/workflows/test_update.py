"""`autoctr update`, and `refit=true`: models that go on over rows which they had not learnt from."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import autoctr_cli
from autoctr_cli.core.metrics import logloss
from autoctr_cli.data.io.frames import read_frame
from autoctr_cli.features.encoding.growth import with_new_values
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating.members import with_frozen_vocabulary, with_new_embeddings
from autoctr_cli.nn.hardware import Hardware

STORED = Path(__file__).parents[1] / "stored"


def read(path):
    return json.loads(path.read_text())


def loss(model, rows):
    return logloss(rows.label.to_numpy(), logit(autoctr_cli.load(model).predict(rows)))


@pytest.fixture
def new_sites(planted_rows):
    """Every row has one of two new sites, which decide its click."""

    def rows(count, seed):
        frame = planted_rows(count, seed=seed)
        good = np.random.default_rng(seed).random(count) < 0.5
        return frame.assign(
            site=np.where(good, "good", "bad"), label=np.where(frame.index % 10, good, ~good) * 1
        )

    return rows


@pytest.fixture
def next_day(shop, tmp_path):
    """The shop's last rows, a day later, with an item that only a newer side table has."""
    log, items = pd.read_csv(shop / "log.csv"), pd.read_csv(shop / "items.csv")
    rows, times = log.tail(900).copy(), pd.to_datetime(log.shown_at)
    later = times.tail(900) + (times.max() - times.iloc[-900]) + pd.Timedelta(hours=1)
    rows["shown_at"], rows.loc[rows.index[::5], "item_id"] = later.astype(str), "brand-new"
    rows.to_csv(tmp_path / "day.csv", index=False)
    pd.concat([items.iloc[5:], items.iloc[:1].assign(item_id="brand-new")]).to_csv(
        tmp_path / "items.csv", index=False
    )
    return rows


def test_under_a_grown_encoder_every_member_scores_as_it_did(joint_model, new_sites, planted_rows):
    old, frame = Model.load(joint_model), pd.concat([new_sites(50, 1), planted_rows(200, seed=1)])
    chunk = read_frame(frame, old.encoder.dialect, old.encoder.columns)
    grown = with_new_values(old.encoder, [chunk], 2, 1000)
    assert (grown.encode(chunk).ids != old.encoder.encode(chunk).ids).any()
    for member in old.members:
        carried = [with_frozen_vocabulary(member, old.encoder, grown).load(grown, old.types)]
        carried += (
            [with_new_embeddings(member, old.encoder, grown, old.types)]
            if member.core in old.networks
            else []
        )
        expected = member.logits(old.encoder.encode(chunk), Hardware())
        for each in carried:
            assert each.logits(grown.encode(chunk), Hardware()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_new_values_get_rows_and_the_new_model_is_said_to_be_better(autoctr, joint_model, new_sites):
    (rows := new_sites(8000, 1)).to_csv(autoctr.folder / "day.csv", index=False)
    out = autoctr("update", f"model={joint_model}", "input=day.csv", "out=new").out
    found, later = read(autoctr.folder / "new/update.json"), new_sites(1000, 2)
    assert (found["new_values"], found["comparison"]["interval"]["result"]) == ({"site": 2}, "won")
    assert "the new model is better" in out
    assert found["comparison"]["old"]["logloss"] == pytest.approx(
        loss(joint_model, rows.tail(1200)), abs=1e-5
    )
    model = autoctr_cli.load(autoctr.folder / "new")
    assert model.predict(later.assign(site="good")).mean() > model.predict(later.assign(site="bad")).mean()
    assert loss(autoctr.folder / "new", later) < loss(joint_model, later)
    assert "already counted 8,000" in autoctr.refusal("update", "model=new", "input=day.csv", "out=again")
    new_sites(8000, 3).to_csv(autoctr.folder / "next.csv", index=False)
    autoctr("update", "model=new", "input=next.csv", "refit=true", "out=newer")
    assert loss(autoctr.folder / "newer", later) < loss(autoctr.folder / "new", later)


def test_a_few_unlucky_rows_leave_the_calibration_as_it_was(autoctr, joint_model, planted_rows):
    rows = planted_rows(160, seed=7)
    scores = autoctr_cli.load(joint_model).predict(rows)
    calibrating = rows.index[120:136]
    rows.loc[calibrating, "label"] = (scores[calibrating] < np.median(scores[calibrating])).astype(int)
    rows.to_csv(autoctr.folder / "day.csv", index=False)
    autoctr("update", f"model={joint_model}", "input=day.csv", "out=new")
    assert Model.load(autoctr.folder / "new").calibrations == Model.load(joint_model).calibrations


def test_the_held_out_rows_change_neither_the_weights_nor_the_calibration(autoctr, model):
    rows = pd.read_csv(model.parent / "data/train.csv")
    rows["price"] = rows.price.fillna(0) + 0.0005  # or the model would recognise them
    for name, frame in {"a": rows, "b": rows.assign(clicked=rows.clicked ^ (rows.index >= 850))}.items():
        frame.to_csv(autoctr.folder / f"{name}.csv", index=False)
        autoctr("update", f"model={model}", f"input={name}.csv", f"out={name}")
    assert read(autoctr.folder / "a/model.json") == read(autoctr.folder / "b/model.json")
    assert read(autoctr.folder / "a/model.json") != read(model / "model.json")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("train", ["true", "false"])
def test_the_memory_and_the_side_tables_move_forward_once(autoctr, live_model, next_day, train):
    keys = "input=day.csv", "dataset.joins=[{path:items.csv,key:item_id}]", f"train={train}"
    autoctr("update", f"model={live_model}", *keys, "out=new")
    found, observing = read(autoctr.folder / "new/update.json"), autoctr_cli.load(live_model)
    assert (found["rows"], found["new_side_rows"]) == (900, {"items": 1})
    memory = Model.load(autoctr.folder / "new").memory
    assert memory.newest == pd.Timestamp(next_day.shown_at.max()).value // 1000
    if train == "false":
        observing.observe(next_day.merge(pd.read_csv(autoctr.folder / "items.csv", dtype=str), how="left"))
        asked = next_day[next_day.item_id != "brand-new"].assign(shown_at=None)
        before = Model.load(live_model).members[0].dump().weights
        assert Model.load(autoctr.folder / "new").members[0].dump().weights == before
        # The update calibrates again, so the logits are equal up to a slope and an intercept.
        updated = logit(autoctr_cli.load(autoctr.folder / "new").predict(asked))
        observed = logit(observing.predict(asked))
        line = np.polyfit(observed, updated, 1)
        assert line[0] == pytest.approx(1, abs=0.3)
        assert updated == pytest.approx(np.polyval(line, observed), abs=1e-3)
    else:
        assert found["new_values"]["item_id"] >= 1
        assert (
            "updated"
            in (autoctr("report", "run=new", "output=page.html") and autoctr.folder / "page.html").read_text()
        )
    assert "no new rows" in autoctr.refusal("update", "model=new", *keys)


def test_the_rows_of_the_fit_are_not_counted_again(autoctr, model, live_model, shop):
    for fitted, log in ((model, model.parent / "data/test.csv"), (live_model, shop / "log.csv")):
        assert "already counted" in autoctr.refusal("update", f"model={fitted}", f"input={log}", "out=new")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_day_in_two_files_and_its_late_clicks_give_the_memory_of_the_whole_day(
    autoctr, live_model, next_day
):
    early = next_day.assign(action=next_day.action.mask(next_day.index % 3 == 0, "skip"))
    late = next_day[early.action != next_day.action]
    for name, rows in {"even": early[::2], "odd": early[1::2], "late": late}.items():
        rows.to_csv(autoctr.folder / f"{name}.csv", index=False)
    autoctr("update", f"model={live_model}", "input=day.csv", "train=false", "out=whole")
    autoctr("update", f"model={live_model}", "input=even.csv", "out=first")
    autoctr("update", "model=first", "input=odd.csv", "out=second")
    autoctr("update", "model=second", "input=late.csv", "out=third")
    second, third = (read(autoctr.folder / name / "update.json") for name in ("second", "third"))
    assert (second["rows"], second["late_outcomes"]) == (450, 0)
    assert (third["rows"], third["late_outcomes"], third["comparison"]) == (len(late), len(late), None)

    whole, pieced = (Model.load(autoctr.folder / name) for name in ("whole", "third"))
    chunk = read_frame(next_day.assign(shown_at=None), whole.encoder.dialect, whole.encoder.columns)
    asked = whole.encoder.events(whole.encoder.joins.join(chunk), needs_times=False)
    np.testing.assert_allclose(
        pieced.memory.look_up(asked.values, asked.times).numbers,
        whole.memory.look_up(asked.values, asked.times).numbers,
        atol=1e-4,
    )


def test_late_clicks_alone_add_clicks_and_no_rows_to_a_members_counts(autoctr, joint_search, joint_model):
    rows = pd.read_csv(joint_search.parent / "planted.csv", dtype=str, keep_default_na=False)
    rows[rows.label == "0"][:40].assign(label=1).to_csv(autoctr.folder / "late.csv", index=False)
    autoctr("update", f"model={joint_model}", "input=late.csv", "out=new")
    before, after = (
        Model.load(path).members[0].derivation.states["counts"]
        for path in (joint_model, autoctr.folder / "new")
    )
    shown, clicked = after.sums.sum(0, dtype=float) - before.sums.sum(0, dtype=float)
    assert (shown, clicked % 40, clicked > 0) == (0, 0, True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("ahead", ["6h", "365D"])
def test_one_row_far_ahead_is_named_and_moves_no_clock(autoctr, live_model, next_day, ahead):
    rows, newest = next_day[:450].copy(), pd.Timestamp(next_day.shown_at.iloc[449])
    rows.loc[rows.index[7], "shown_at"] = str(pd.Timestamp(next_day.shown_at.max()) + pd.Timedelta(ahead))
    rows.to_csv(autoctr.folder / "first.csv", index=False)
    next_day[450:].to_csv(autoctr.folder / "second.csv", index=False)
    printed = autoctr("update", f"model={live_model}", "input=first.csv", "out=first").err
    assert "first.csv, row 9 is dated far ahead" in " ".join(printed.split())
    assert Model.load(autoctr.folder / "first").memory.newest == newest.value // 1000
    autoctr("update", "model=first", "input=second.csv", "out=second")
    assert read(autoctr.folder / "second/update.json")["rows"] == 450


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_timed_rows_may_have_weights(autoctr, live_model, next_day):
    next_day.assign(w=3).to_csv(autoctr.folder / "weighted.csv", index=False)
    autoctr("update", f"model={live_model}", "input=day.csv", "out=plain")
    autoctr("update", f"model={live_model}", "input=weighted.csv", "dataset.weight=w", "out=weighted")
    plain, weighted = (read(autoctr.folder / name / "update.json") for name in ("plain", "weighted"))
    assert weighted["comparison"]["rows"] == plain["comparison"]["rows"]
    assert weighted["comparison"]["new"]["logloss"] == pytest.approx(
        plain["comparison"]["new"]["logloss"], rel=0.05
    )


def test_a_model_of_the_first_release_is_updated(autoctr):
    stored = shutil.copytree(STORED / "release-0.1", autoctr.folder, dirs_exist_ok=True)
    assert "Verdict" in autoctr("update", "model=fit", "input=log.csv", "out=new").out
    rows = pd.read_csv(stored / "log.csv")
    then, now = (autoctr_cli.load(stored / name).predict(rows) for name in ("fit", "new"))
    assert 0.9 < np.corrcoef(then, now)[0, 1] < 1


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("input=few.csv", "add train=false"),
        ("group=item_id", "GAUC is by user"),
        ("input=future.csv", "is in the future"),
        ("input=unlabelled.csv", "dataset.label=NAME"),
        ("dataset.joins=[{path:items.csv,key:price}]", "lacks the key"),
        ("dataset.joins=[{path:gone.csv,key:item_id}]", "gone.csv"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(autoctr, live_model, next_day, key, words):
    files = {
        "few": next_day[:50],
        "future": next_day.assign(shown_at="2999-01-01"),
        "unlabelled": next_day.drop(columns="action"),
    }
    for name, frame in files.items():
        frame.to_csv(autoctr.folder / f"{name}.csv", index=False)
    pd.DataFrame({"price": [1, 2], "other": [3, 4]}).to_csv(autoctr.folder / "items.csv", index=False)
    keys = [key] if key.startswith("input") else ["input=day.csv", key]
    assert words in autoctr.refusal("update", f"model={live_model}", *keys, "out=new")
    assert not (autoctr.folder / "new").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_refit_learns_from_the_held_out_rows_and_keeps_the_scores_from_before(
    autoctr, joint_search, joint_model
):
    keys = "device=cpu", "budget.minutes=600", "ensemble=2", "baselines=none", "refit=true"
    out = autoctr("final-fit", f"run={joint_search}", *keys, "out=all").out
    scored, refitted = (read(each / "metrics.json") for each in (joint_model, autoctr.folder / "all"))
    assert (refitted["test"], refitted["refit"]) == (scored["test"], pytest.approx(1))
    assert "Every score is from before that" in " ".join(out.split())
    rows = pd.read_csv(joint_search.parent / "planted.csv")
    totals = [
        Model.load(each).members[0].derivation.states["counts"].sums[:, 0].sum()
        for each in (joint_model, autoctr.folder / "all")
    ]
    assert totals[1] / totals[0] == pytest.approx(1.25, abs=0.02)
    assert loss(autoctr.folder / "all", rows) < loss(joint_model, rows)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_refit_knows_the_newest_values_and_moves_a_frozen_memory(autoctr, shop, brief_fit):
    log = pd.read_csv(shop / "log.csv")
    log.loc[log.index[-40:], "item_id"] = "brand-new"
    folder = shutil.copytree(shop, autoctr.folder / "shop")
    log.to_csv(folder / "log.csv", index=False)
    keys = "dataset=shop/shop.yaml", "dataset.refresh=never", "features.memory=true", "refit=true"
    autoctr(*brief_fit, *keys, "out=model")
    model = Model.load(autoctr.folder / "model")
    assert "brand-new" in model.encoder.categorical[model.encoder.category("item_id")].index
    assert model.memory.newest == pd.Timestamp(log.shown_at.max()).value // 1000
