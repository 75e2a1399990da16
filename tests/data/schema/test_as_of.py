"""No row gets a side row from its future or one that has ended, whatever form the times have."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.side_tables import Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.side_rows import SideRows

ZONE = "America/Los_Angeles"
# Both reach across the start of summer time there. The side table changes every other hour.
SHOWN = pd.Series(pd.date_range("2024-03-09 00:10", periods=200, freq="20min", tz="UTC"))
SINCE = pd.Series(pd.date_range("2024-03-08", periods=60, freq="2h", tz="UTC"))
CURRENT = [f"v{version}" for version in SINCE.searchsorted(SHOWN, "right") - 1]

ZONED = {
    "utc": lambda times: times.dt.strftime("%Y-%m-%d %H:%M:%S UTC"),
    "region": lambda times: times.dt.tz_convert(ZONE).dt.strftime(f"%Y-%m-%d %H:%M:%S.000 {ZONE}"),
    "abbreviation": lambda times: times.dt.tz_convert(ZONE).dt.strftime("%a %b %d %H:%M:%S %Z %Y"),
    "offset": lambda times: times.dt.tz_convert("Asia/Kolkata").map(pd.Timestamp.isoformat),
    "typed": lambda times: times.dt.tz_convert("Asia/Tokyo"),
    "unix": lambda times: times.dt.as_unit("ms").astype("int64"),
}
UNZONED = {
    "typed": lambda times: times.dt.tz_convert(ZONE).dt.tz_localize(None),
    "text": lambda times: times.dt.tz_convert(ZONE).dt.strftime("%d %b %Y %H:%M"),
    "digits": lambda times: times.dt.tz_convert(ZONE).dt.strftime("%Y%m%d%H%M%S"),
}


@pytest.fixture
def spec_of(tmp_path):
    def spec_of(log, side, join, **settings):
        log = pd.DataFrame(log)
        log.assign(label=np.arange(len(log)) % 2).to_parquet(tmp_path / "log.parquet")
        pd.DataFrame(side).to_parquet(tmp_path / "side.parquet")
        joins = (Join(str(tmp_path / "side.parquet"), **{"key": ("item",)} | join),)
        return DatasetSpec(path=str(tmp_path / "log.parquet"), joins=joins, time="at", **settings)

    return spec_of


def states(spec, joins=None):
    files = dataset_files(spec)
    (chunk,) = (joins or Joins.of(spec, files)).read(files["path"], spec.dialect, ["label", "state"])
    return cells.keys(chunk, "state").to_pylist()


@pytest.fixture
def as_of(spec_of):
    def as_of(shown, since, **settings):
        side = {"item": "a", "since": since, "state": [f"v{version}" for version in range(len(since))]}
        return states(spec_of({"item": "a", "at": shown}, side, {"time": "since"}, **settings))

    return as_of


@pytest.mark.parametrize("side", ZONED)
@pytest.mark.parametrize("log", ["utc", "region", "typed"])
def test_zoned_times_join_by_their_instant(as_of, log, side):
    assert as_of(ZONED[log](SHOWN), ZONED[side](SINCE)) == CURRENT


@pytest.mark.parametrize("unzoned", UNZONED)
@pytest.mark.parametrize("zoned", ["region", "typed", "unix"])
def test_clock_times_meet_zoned_times_only_with_a_timezone(as_of, unzoned, zoned):
    clock, instant = UNZONED[unzoned], ZONED[zoned]
    for shown, since in ((clock(SHOWN), instant(SINCE)), (instant(SHOWN), clock(SINCE))):
        with pytest.raises(UserError, match=r"side\.parquet, row \d+, column 'since'.*dataset\.timezone"):
            as_of(shown, since)
        assert as_of(shown, since, timezone=ZONE) == CURRENT


def test_a_date_is_a_day_in_utc_only_beside_times_in_utc(as_of):
    days = ["2024-03-09", "2024-03-10"]
    assert as_of(["2024-03-09T23:59:00Z", "2024-03-10T00:00:00Z"], days) == ["v0", "v1"]
    evening = ["2024-03-09T23:00:00-08:00", "2024-03-10T00:00:00-08:00"]
    with pytest.raises(UserError, match=r"dataset\.timezone"):
        as_of(evening, days)
    assert as_of(evening, days, timezone=ZONE) == ["v0", "v1"]


def test_a_side_row_from_the_hour_that_repeats_begins_at_its_later_instant(as_of):
    shown = ["2024-11-03T01:45:00-07:00", "2024-11-03T01:45:00-08:00"]
    assert as_of(shown, ["2024-11-01 09:00", "2024-11-03 01:30"], timezone=ZONE) == ["v0", "v1"]


def test_an_abbreviation_with_several_meanings_needs_one(as_of):
    since = SINCE.dt.tz_convert("Asia/Kolkata").dt.strftime("%Y-%m-%d %H:%M IST")
    with pytest.raises(UserError, match=r"zone IST.*dataset\.zone_names\.IST"):
        as_of(SHOWN, since)
    assert as_of(SHOWN, since, zone_names={"IST": "Asia/Kolkata"}) == CURRENT
    assert as_of(SHOWN, since, timezone="Asia/Kolkata") == CURRENT


@pytest.mark.parametrize(
    ("shown", "since"),
    [
        (SHOWN, [19790, 19791, 19792]),
        (ZONED["unix"](SHOWN), ZONED["unix"](SINCE) // 3_600_000),
        (SHOWN, ZONED["unix"](SINCE) // 1000 - 946_684_800),
        ([19790, 19791, 19792], SINCE),
        (np.arange(0, 7 * 86400, 5000), np.arange(7)),
    ],
    ids=["days", "hours", "since 2000", "days in the log", "plain days and seconds"],
)
def test_times_in_another_unit_are_refused_by_the_column(as_of, shown, since):
    with pytest.raises(UserError, match="column 'since'"):
        as_of(shown, since)


def test_plain_numbers_and_a_start_of_zero_still_join(as_of):
    assert as_of([5, 20, 31], [0, 10, 30]) == ["v0", "v1", "v2"]
    assert as_of([1_700_000_000, 1_700_000_100], [0, 1_700_000_050_000]) == ["v0", "v1"]


@pytest.mark.parametrize("seed", range(3))
def test_a_row_gets_the_latest_side_row_that_has_begun_and_not_ended(spec_of, seed):
    rng = np.random.default_rng(seed)
    side = pd.DataFrame({"item": rng.integers(5, size=80), "since": rng.integers(100, size=80)})
    side = side.drop_duplicates().sort_values("since")
    side["to"] = np.where(rng.random(len(side)) < 0.05, np.nan, side.since + rng.integers(25, size=len(side)))
    side["state"] = "v" + side.index.astype(str)
    log = pd.DataFrame({"item": rng.integers(6, size=300), "at": rng.integers(130, size=300)})
    expected = []
    for item, at in log.itertuples(index=False):
        valid = side[(side.item == item) & (side.since <= at) & ~(side.to <= at)]
        expected.append(valid.state.iloc[-1] if len(valid) else "")
    assert states(spec_of(log, side, {"time": "since", "until": "to"})) == expected


@pytest.mark.parametrize(
    "no_end", [None, "9999-12-31", "12/31/9999", "infinity", "253402300799", "2999-01-01"]
)
def test_every_way_to_write_no_end_is_one_and_a_row_without_a_time_needs_it(spec_of, no_end):
    side = {"item": ["a", "b"], "to": [no_end, "2024-03-10"], "state": ["open", "ending"]}
    log = {"item": ["a", "a", "b", "b", "b"], "at": ["2024-05-01", None, "2024-03-09", "2024-03-10", None]}
    assert states(spec_of(log, side, {"until": "to"})) == ["open", "open", "ending", "", ""]


def test_swapped_start_and_end_are_refused(spec_of):
    side = {"item": ["a", "b"], "since": "2024-03-01", "to": "2024-03-10", "state": "x"}
    with pytest.raises(UserError, match="before they begin in column 'to'"):
        states(spec_of({"item": "a", "at": ["2024-03-05"]}, side, {"time": "to", "until": "since"}))


def test_a_newer_side_table_ends_a_row_that_was_open(spec_of):
    log = {"item": ["1", "1"], "at": ["2024-03-05", "2024-03-12"]}
    side = {"item": ["1"], "since": "2024-03-01", "state": "sale"}
    spec = spec_of(log, side, {"time": "since"})
    (table,) = Joins.of(spec, dataset_files(spec)).tables
    spec = spec_of(log, side | {"item": ["001"], "to": "2024-03-10"}, {"time": "since", "until": "to"})
    rows = SideRows.read(spec.joins[0], [Path(spec.joins[0].path)], spec.dialect)
    assert table.is_continued_by(rows)
    assert states(spec, Joins((table.updated(rows),))) == ["sale", ""]


@pytest.mark.parametrize("until", [None, "bis"])
def test_the_end_of_validity_is_no_feature_unless_it_is_given_a_role(spec_of, load, until):
    versions = np.arange(len(SINCE))
    side = {
        "item": "a",
        "since": SINCE,
        "bis": SINCE.shift(-1),
        "is_current": versions == versions.max(),
        "launched": SINCE - pd.Timedelta(days=40),
        "state": [f"v{version % 3}" for version in versions],
    }
    spec = spec_of({"item": "a", "at": SHOWN}, side, {"time": "since", "until": until})
    store = load(spec.path, time="at", joins=spec.joins)
    assert set(store.encoder.features) == {"at", "launched", "state"}
    reasons = store.summary.notices.dropped
    assert "validity" in reasons["bis"]
    assert "replaced" in reasons["is_current"]
    assert ("until" in reasons["bis"]) == (until is None)
    assert "bis" in load(spec.path, time="at", joins=spec.joins, timestamps=("bis",)).encoder.features


DAYS = pd.Series(pd.date_range("2024-03-12", periods=3))
DAY_FORMS = {
    "text": DAYS.dt.strftime("%Y-%m-%d"),
    "date": DAYS.dt.date,
    "nanoseconds": DAYS.dt.as_unit("ns"),
    "utc": DAYS.dt.tz_localize("UTC"),
    "digits": DAYS.dt.strftime("%Y%m%d").astype(int),
    "spelt": DAYS.dt.strftime("%d %b %Y"),
}


@pytest.mark.parametrize("side", DAY_FORMS)
@pytest.mark.parametrize("log", ["text", "nanoseconds", "digits"])
def test_a_day_is_one_key_in_every_form(spec_of, log, side):
    spec = spec_of({"item": DAY_FORMS[log], "at": 1}, {"item": DAY_FORMS[side], "state": [*"abc"]}, {})
    assert states(spec) == [*"abc"]


def test_a_date_finds_a_local_midnight_only_with_a_timezone(spec_of):
    tables = {"item": DAY_FORMS["text"], "at": 1}, {"item": DAYS.dt.tz_localize(ZONE), "state": [*"abc"]}, {}
    with pytest.raises(UserError, match=r"dataset\.timezone"):
        states(spec_of(*tables))
    assert states(spec_of(*tables, timezone=ZONE)) == [*"abc"]


@pytest.mark.parametrize(
    ("log", "side", "expected"),
    [
        ([30, 0, 100], ["030", "000", "100"], [*"abc"]),
        (["0030", "00", "x"], ["30", "0", "x"], [*"abc"]),
        (["30", "030", "0030"], ["030", "30", "7"], ["b", "a", ""]),
    ],
    ids=["padded side", "padded log", "zeros that tell rows apart"],
)
def test_leading_zeros_count_only_where_they_tell_side_rows_apart(spec_of, log, side, expected):
    assert states(spec_of({"item": log, "at": 1}, {"item": side, "state": [*"abc"]}, {})) == expected
