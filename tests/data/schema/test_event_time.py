"""A log is split by its event time. Where it is unclear which column that is, the user has to say."""

import numpy as np
import pandas as pd
import pytest

from autoctr_cli import UserError
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.data.schema import time_candidates
from autoctr_cli.data.schema.event_time import with_split_decided
from autoctr_cli.store.cache import prepare

ROWS = 600
SHOWN = pd.Series(pd.date_range("2024-03-01", periods=ROWS, freq="47min"))
UNIX = (SHOWN - pd.Timestamp("1970-01-01")) // pd.Timedelta("1s")
USERS = np.random.default_rng(0).integers(50, size=ROWS)
LONG_AGO = pd.Series(pd.Timestamp("2015-01-01") + pd.to_timedelta(USERS * 37, "D"))
DAYS = (SHOWN - SHOWN[0]).dt.days


def table(shuffled=True, **columns):
    rows = pd.DataFrame({"label": np.arange(ROWS) % 3 // 2, "user": USERS, **columns})
    return rows.sample(frac=1, random_state=0) if shuffled else rows


@pytest.fixture
def decide(tmp_path):
    def decide(rows, **settings):
        rows.to_csv(tmp_path / "log.csv", index=False)
        return with_split_decided(DatasetSpec(path=str(tmp_path / "log.csv"), **settings))

    return decide


@pytest.mark.parametrize(
    ("time", "columns"),
    [
        ("shown_at", {"shown_at": SHOWN}),
        ("ts", {"ts": UNIX}),
        ("eventTimeMs", {"eventTimeMs": UNIX * 1000}),
        ("time_stamp", {"time_stamp": UNIX}),
        ("timestamp", {"timestamp": UNIX - UNIX[0]}),
        ("hour", {"hour": SHOWN.dt.strftime("%y%m%d%H")}),
        ("date", {"date": SHOWN.dt.strftime("%d/%m/%Y"), "hour": SHOWN.dt.hour}),
        ("date", {"date": SHOWN.dt.date, "time": SHOWN.dt.time}),
        ("time_ms", {"date": (SHOWN + pd.Timedelta("8h")).dt.strftime("%Y%m%d"), "time_ms": UNIX * 1000}),
        ("time", {"time": SHOWN, "epoch": UNIX}),
        ("shown_at", {"birthday": LONG_AGO, "signup_date": LONG_AGO, "created": LONG_AGO, "shown_at": SHOWN}),
        ("shown_at", {"click_time": SHOWN.where(np.arange(ROWS) % 3 > 0), "shown_at": SHOWN}),
    ],
)
def test_the_latest_rows_are_held_out_whatever_their_order_in_the_file(decide, tmp_path, time, columns):
    spec = decide(table(**columns, place=np.arange(ROWS) + 1), weight="place")
    assert (spec.split, spec.time) == ("time", time)
    store = prepare(spec, tmp_path / "cache")
    train, valid, test = (store.rows(split).all_weights for split in ("train", "valid", "test"))
    assert train.max() < valid.min() <= valid.max() < test.min()
    assert len(train) + len(valid) + len(test) == ROWS


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("created_at", SHOWN),
        ("Zeitpunkt", SHOWN),
        ("day", DAYS),
        ("date_id", SHOWN.dt.strftime("%Y%m%d")),
        ("time_id", UNIX),
        ("eventTimeId", UNIX * 1000),
        ("fecha", SHOWN.dt.strftime("%Y%m%d%H")),
    ],
)
def test_a_name_that_proves_nothing_needs_rows_that_are_in_its_order(decide, name, values):
    assert decide(table(shuffled=False, **{name: values})).time == name
    with pytest.raises(UserError, match=f"dataset.time={name}"):
        decide(table(**{name: values}))


@pytest.mark.parametrize(
    "columns",
    [
        {"request_time": SHOWN, "event_time": SHOWN + pd.Timedelta("90s")},
        {"date": SHOWN.dt.date, "day": LONG_AGO},
        {"birthday": LONG_AGO},
        {"signup_date": SHOWN},
        {"shown_at": SHOWN.where(np.arange(ROWS) % 5 > 0)},
        {"date": SHOWN.dt.strftime("%Y年%m月%d日")},
        {"year": SHOWN.dt.year, "month": SHOWN.dt.month, "day": SHOWN.dt.day},
    ],
    ids=", ".join,
)
def test_an_unclear_time_is_refused_with_its_columns_and_the_keys_that_settle_it(decide, columns):
    rows = table(shuffled=False, **columns)
    with pytest.raises(UserError, match=r"dataset\.time=.*dataset\.split=random") as refusal:
        decide(rows)
    assert all(repr(name) in str(refusal.value) for name in columns)
    assert decide(rows, split="random").time is None
    assert decide(rows, time=next(iter(columns))).split == "time"


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"hour": SHOWN.dt.hour, "day": SHOWN.dt.day_of_week},
        {"order": 20240101 + np.arange(ROWS)},
        {"day": SHOWN.dt.day, "month": SHOWN.dt.strftime("%b")},
        {"date": "2024-03-01", "play_time": USERS * 100},
        {"clicked_at": SHOWN.where(np.arange(ROWS) % 3 == 2)},
    ],
    ids=", ".join,
)
def test_a_log_without_an_event_time_is_split_at_random_unless_a_split_by_time_is_asked_for(decide, columns):
    spec = decide(table(**columns))
    assert (spec.split, spec.time) == ("random", None)
    with pytest.raises(UserError, match=r"dataset\.time=COLUMN"):
        decide(table(**columns), split="time")


def test_a_dropped_column_counts_only_if_it_is_named_like_the_event_time(decide):
    assert decide(table(ts=UNIX), drop=("ts",)).time == "ts"
    assert decide(table(birthday=LONG_AGO), drop=("birthday",)).split == "random"


def test_nothing_is_decided_if_both_held_out_splits_have_files(decide, tmp_path):
    held_out = tmp_path / "held.csv"
    table(ts=UNIX).to_csv(held_out, index=False)
    assert decide(table(ts=UNIX), test_path=str(held_out)).time == "ts"
    assert decide(table(birthday=LONG_AGO), valid_path=str(held_out), test_path=str(held_out)).time is None


def test_the_date_of_daily_folders_is_found_although_one_day_fills_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(time_candidates, "_SAMPLE_ROWS", 10)
    for date, rows in table().groupby(SHOWN.dt.date):
        (folder := tmp_path / f"dt={date}").mkdir()
        rows.to_csv(folder / "part-0.csv", index=False)
    assert with_split_decided(DatasetSpec(path=str(tmp_path))).time == "dt"


def test_a_random_split_can_be_asked_for_beside_a_named_time(decide, tmp_path):
    store = prepare(decide(table(ts=UNIX), time="ts", split="random"), tmp_path / "cache")
    assert store.rows("test").times.min() < np.median(store.rows("train").times)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (SHOWN.where(SHOWN.index != 7), "row 9, column 'date'"),
        (np.where(DAYS > 9, 20240302, 20240301), "2 times"),
    ],
)
def test_an_event_time_that_cannot_split_the_log_is_refused(decide, tmp_path, values, words):
    with pytest.raises(UserError, match=rf"{words}.*dataset\.split"):
        prepare(decide(table(shuffled=False, date=values)), tmp_path / "cache")
