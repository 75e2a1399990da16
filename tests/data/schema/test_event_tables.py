"""A row gets the aggregates of exactly those events of its key that were known before it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.side_tables import EventFile, Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.schema.event_aggregates import with_stated_windows
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.newer_events import with_newer_events
from autoctr_cli.data.schema.side_rows import SideRows
from autoctr_cli.store.identity import fingerprint_of
from autoctr_cli.store.snapshot import Snapshot

START = pd.Timestamp("2024-03-01")
SECOND = pd.Timedelta("1s")


def random_times(rng, count):
    """Draw from few times, so that many rows and events share one or lie exactly a window apart."""
    seconds = rng.integers(0, 72, count) * 3600 + rng.choice([0, 1, 60, 61, 601], count)
    return START + pd.to_timedelta(seconds, "s")


@pytest.fixture
def orders():
    rng = np.random.default_rng(0)
    count = 500
    amounts = np.where(rng.random(count) < 0.2, np.nan, rng.gamma(2, 10, count).round(2))
    return pd.DataFrame(
        {
            "order_id": np.arange(count),
            "user": rng.integers(0, 6, count),
            "at": random_times(rng, count),
            "amount": amounts,
            "shop": rng.choice(["north", "south", "west", ""], count),
            "delivered_at": random_times(rng, count),
        }
    )


@pytest.fixture
def log():
    rng = np.random.default_rng(1)
    return pd.DataFrame({"user": rng.integers(0, 7, 150), "at": random_times(rng, 150)})


@pytest.fixture
def spec_of(tmp_path):
    def spec_of(log, events, entry=None, **settings):
        pd.DataFrame(log).assign(label=0).to_csv(tmp_path / "log.csv", index=False)
        pd.DataFrame(events).to_csv(tmp_path / "orders.csv", index=False)
        file = EventFile(str(tmp_path / "orders.csv"), **{"key": ("user",), "time": "at"} | (entry or {}))
        return DatasetSpec(path=str(tmp_path / "log.csv"), time="at", events=(file,), **settings)

    return spec_of


def joins_of(spec):
    return Joins.of(spec, dataset_files(spec))


def aggregates(spec, joins=None):
    joins = joins or joins_of(spec)
    (chunk,) = joins.read(dataset_files(spec)["path"], spec.dialect, ["label", *joins.columns])
    return pa.table({name.removeprefix("orders."): chunk.columns[name] for name in joins.columns}).to_pandas()


def naive_aggregates(orders, user, now, lag):
    known = orders[(orders.user == user) & (orders["at"] + lag < now)]
    row = {"count": len(known)}
    for window in ("1m", "10m", "1h", "1d"):
        row[f"count_{window}"] = (known["at"] + lag >= now - pd.Timedelta(window.replace("d", "D"))).sum()
    priced = known.dropna(subset="amount")
    times = sorted(set(priced["at"]))
    for name, chosen in {"mean": times, "recent": times[-5:], "latest": times[-1:]}.items():
        row[f"{name}_amount"] = priced.amount[priced["at"].isin(chosen)].mean()
    shops = known[known.shop != ""]
    row["latest_shop"] = max(zip(shops["at"], shops.shop, strict=True), default=(None, None))[1]
    return row


@pytest.mark.parametrize(("refresh", "lag"), [("never", 0 * SECOND), ("1m", 60 * SECOND)])
def test_aggregates_equal_those_of_a_naive_loop(spec_of, log, orders, refresh, lag):
    expected = [naive_aggregates(orders, user, now, lag) for user, now in log.to_numpy()]
    found = aggregates(spec_of(log, orders, refresh=refresh))
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected), check_dtype=False)


def test_neither_later_events_nor_the_order_of_the_file_reach_a_row(spec_of, log, orders):
    now = START + pd.Timedelta("40h")
    log = pd.concat([log[log["at"] < now], pd.DataFrame({"user": range(6), "at": now})])
    before = aggregates(spec_of(log, orders))
    is_later = orders["at"] >= now
    orders.loc[is_later, ["amount", "shop"]] = [1e25, "zenith"]
    changed = pd.concat([orders, orders[is_later].assign(at=now, order_id=lambda frame: -frame.order_id)])
    changed = changed.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(aggregates(spec_of(log, changed)), before, check_exact=True)


@pytest.mark.parametrize(
    ("event_times", "last_unknown", "first_known", "timezone"),
    [
        (["2024-03-01 12:00:05"], "2024-03-01 12:00:05.999", "2024-03-01 12:00:06", None),
        (["2024-03-01 14:00:00"], "2024-03-01 14:59:59", "2024-03-01 15:00:00", None),
        (["2024-03-01"], "2024-03-01 23:59:59", "2024-03-02 00:00:00", None),
        (["2024-03-01", "2024-04-01 10:11:12"], "2024-03-01 23:59:59", "2024-03-02 00:00:00", None),
        (["2024-10-27"], "2024-10-27T22:59:59Z", "2024-10-27T23:00:00Z", "Europe/Berlin"),  # it has 25 hours
        ([5], 5, 6, None),
    ],
)
def test_an_event_is_known_once_its_second_or_hour_or_day_is_over(
    spec_of, event_times, last_unknown, first_known, timezone
):
    log = {"user": "u", "at": [last_unknown, first_known]}
    found = aggregates(spec_of(log, {"user": "u", "at": event_times}, timezone=timezone))
    assert found["count"].tolist() == [0, 1]


def test_a_row_without_a_time_gets_the_state_at_the_last_event(spec_of, orders):
    just_after = orders["at"].max() + SECOND
    log = pd.DataFrame({"user": [*range(7)] * 3, "at": np.repeat([just_after, None, "2030-01-01 10:00"], 7)})
    found = aggregates(spec_of(log, orders))
    pd.testing.assert_frame_equal(found[7:14].reset_index(drop=True), found[:7])
    assert found["count_1d"][:7].any()
    assert not found["count_1d"][14:].any()


def test_values_and_windows_can_be_named_and_ratings_get_a_mean(spec_of, log, orders):
    orders = orders.assign(stars=orders.order_id % 5 + 1, item_id=orders.order_id % 7)
    entry = {"values": ("Stars", "item_id"), "windows": ("2h",)}
    names = ["count", "count_2h", "mean_stars", "recent_stars", "latest_stars", "latest_item_id"]
    assert list(aggregates(spec_of(log, orders, entry))) == names


def test_texts_that_never_recur_are_kept_and_such_ids_are_not(spec_of, log, orders):
    rng = np.random.default_rng(0)
    words = ["cheap", "red", "shoes", "for", "the", "winter", "garden", "with", "best", "small", "chair"]
    searches = orders[["user", "at"]].assign(
        query=[" ".join(rng.choice(words, 6)) for _ in orders.index],
        token=[rng.bytes(8).hex() for _ in orders.index],
    )
    assert [name for name in aggregates(spec_of(log, searches)) if "count" not in name] == ["latest_query"]


def test_times_that_are_plain_numbers_get_windows_that_a_config_can_state(spec_of):
    spec = spec_of({"user": 1, "at": [20, 21]}, {"user": 1, "at": range(30)})
    stated = with_stated_windows(spec, joins_of(spec).event_tables)
    assert stated.events[0].windows == ("1", "10")
    assert aggregates(stated).to_dict("list") == {"count": [20, 21], "count_1": [1, 1], "count_10": [10, 10]}


@pytest.mark.parametrize("by_day", [False, True])
@pytest.mark.parametrize("first_new", [0, 250, 400])
def test_a_whole_or_overlapping_or_further_file_counts_each_event_once(
    spec_of, log, orders, first_new, by_day
):
    orders = orders.sort_values("at")
    if by_day:  # the files then part amid one key's events of one time
        orders["at"] = orders["at"].dt.date
    entry = {"windows": ("1d",)}
    expected = aggregates(spec_of(log, orders, entry))
    joins = joins_of(spec_of(log, orders[:400], entry))
    spec = spec_of(log, orders[first_new:], entry)
    rows = SideRows.read(spec.events[0], dataset_files(spec)["events.0"], spec.dialect)
    for _ in range(2):
        joins = with_newer_events(joins, rows, entry=None)
        pd.testing.assert_frame_equal(aggregates(spec, joins), expected, check_exact=True)


def test_a_newer_file_continues_only_its_own_table(spec_of, log, orders, tmp_path):
    def entry(name):
        orders[["user", "at"]][: 500 if "-" in name else 100].to_csv(tmp_path / name, index=False)
        return EventFile(str(tmp_path / name), ("user",), "at")

    def sizes_after(name):
        rows = SideRows.read(entry(name), [tmp_path / name], spec.dialect)
        return [len(table.stored) for table in with_newer_events(joins_of(spec), rows, None).tables]

    spec = DatasetSpec(
        path=spec_of(log, orders).path, time="at", events=(entry("carts.csv"), entry("views.csv"))
    )
    assert sizes_after("views-march.csv") == [100, 500]
    with pytest.raises(UserError, match="may continue carts or views"):
        sizes_after("more-rows.csv")


def test_the_cache_tells_apart_other_events_and_another_refresh(spec_of, log, orders):
    def fingerprint(events, **settings):
        spec = spec_of(log, events, **settings)
        return fingerprint_of(spec, Snapshot(spec))

    assert len({fingerprint(orders), fingerprint(orders[1:]), fingerprint(orders, refresh="1h")}) == 3


@pytest.mark.parametrize(
    ("events", "entry", "message"),
    [
        (
            {"who": [1], "at": ["2024-03-01"]},
            {},
            r"orders.csv.*'user'.*See key, side_key and time in dataset.events",
        ),
        ({"user": [1], "at": ["2024-03-01"]}, {"key": ("buyer",)}, r"(?s)'buyer'.*in dataset.events"),
        (
            {"user": 1, "at": ["2024-03-01", "soon"]},
            {},
            r"orders.csv, row 3, column 'at': 'soon' is not a date",
        ),
        ({"user": 1, "at": ["2024-03-01", "0"]}, {}, "row 3, column 'at': '0' does not say when"),
        ({"user": [], "at": []}, {}, r"orders.csv has no rows"),
        ({"user": [1], "at": ["2024-03-01"]}, {"values": ("price",)}, "See values in dataset.events"),
        ({"user": [1], "at": ["2024-03-01"]}, {"windows": ("soon",)}, "'soon' of .* is not a duration"),
    ],
)
def test_a_bad_table_is_refused_with_its_cure(spec_of, log, events, entry, message):
    with pytest.raises(UserError, match=message):
        joins_of(spec_of(log, events, entry))


def test_events_need_the_time_of_the_log_and_a_join_with_repeats_points_to_them(spec_of, log, orders):
    spec = spec_of(log, orders)
    with pytest.raises(UserError, match=r"dataset.events: .* Set dataset.time"):
        DatasetSpec(path=spec.path, events=spec.events, split="random")
    with pytest.raises(UserError, match=r"list the table under dataset\.events"):
        joins_of(DatasetSpec(path=spec.path, joins=(Join(spec.events[0].path, ("user",)),)))
