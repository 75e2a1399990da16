"""Times in any spelling give one hour and weekday, and split a log into past and future."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.dicts import as_chunk
from autoctr_cli.data.schema import splits, times
from autoctr_cli.data.schema.splits import SPLITS

START = datetime(2024, 3, 1, tzinfo=UTC)
MOMENTS = [START + timedelta(minutes=97 * n) for n in range(300)]
SPELLINGS = {
    **{
        spelling: lambda t, spelling=spelling: t.strftime(spelling)
        for spelling in (
            "%Y-%m-%dT%H:%M:%S.%fZ",
            "%Y/%m/%d %H:%M",
            "%d.%m.%Y %H:%M",
            "%d/%m/%y %H:%M:%S",
            "%m/%d/%Y %I:%M:%S %p",
            "%d-%b-%y %H:%M",
            "%B %d, %Y at %I:%M%p",
            "%a, %d %b %Y %H:%M:%S GMT",
            "%d/%b/%Y:%H:%M:%S +0000",
            "%Y-%m-%d %H:%M:%S UTC",
            "%Y%m%d%H%M%S",
            "%Y%m%dT%H%M%S",
        )
    },
    "unpadded": lambda t: f"{t.month}/{t.day}/{t.year} {t.hour}:{t.minute:02d}",
    "another zone": lambda t: t.astimezone(timezone(timedelta(hours=-3.5))).isoformat(),
    "zone, spelt": lambda t: t.astimezone(timezone(timedelta(hours=5.5))).strftime("%d %b %Y %H:%M %z"),
    "zone, named": lambda t: (t + timedelta(hours=2)).strftime("%Y-%m-%d %H:%M:%S CEST"),
    "unix": lambda t: str(int(t.timestamp())),
    "unix with a fraction": lambda t: str(t.timestamp() + 0.25),
    "spreadsheet": lambda t: f"{45352 + (t - START) / timedelta(days=1):.6f}".replace(".", ","),
    "milliseconds": lambda t: str(int(1000 * t.timestamp())),
    "two units": lambda t: str(int((1000 if t.day < 10 else 1) * t.timestamp())),
    "nanoseconds": lambda t: f"{int(t.timestamp())}000000000",
}


@pytest.fixture
def timed(table, save):
    def write(format_command=lambda t: t.strftime("%Y-%m-%d %H:%M:%S"), moments=MOMENTS, name=None):
        rows = ([*row, format_command(moment)] for row, moment in zip(table[1:], moments, strict=True))
        return save([[*table[0], "shown_at"], *rows], name, separator=";")

    return write


def values(store, kind):
    """The field's value in each row, split after split."""
    encoder = store.encoder
    ((field, span),) = (
        pair for pair in zip(encoder.categorical, encoder.spans, strict=True) if pair[0].reading.kind == kind
    )
    ids = np.concatenate([store.rows(split).features.ids[:, span.start] for split in SPLITS])
    return [["unknown", "missing", *field.values.to_pylist()][each] for each in ids]


def test_a_timestamp_gives_its_hour_and_weekday(timed, load):
    store = load(timed(), time="shown_at")
    assert values(store, "hour") == [str(moment.hour) for moment in MOMENTS]
    assert values(store, "weekday") == [moment.strftime("%a") for moment in MOMENTS]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("time", [None, "Shown At"])
def test_every_spelling_gives_the_clean_files_arrays(timed, load, arrays, spelling, time):
    found, clean = (load(path, time=time) for path in (timed(SPELLINGS[spelling]), timed()))
    np.testing.assert_equal(arrays(found), arrays(clean))


def test_parquet_timestamps_are_read_like_text(timed, load, arrays, tmp_path):
    frame = pd.read_csv(timed(), sep=";", dtype=str).assign(shown_at=MOMENTS)
    frame.assign(shown_at=frame.shown_at.dt.tz_convert("Asia/Tokyo")).to_parquet(tmp_path / "log.parquet")
    np.testing.assert_equal(arrays(load(tmp_path / "log.parquet")), arrays(load(timed())))


def test_a_date_alone_gives_only_its_weekday(timed, load):
    fields = load(timed(lambda t: t.strftime("%d.%m.%Y"))).encoder.categorical
    assert [each.reading.kind for each in fields if each.name == "shown_at"] == ["weekday"]


def test_the_order_of_day_and_month_is_found_in_a_later_chunk(monkeypatch, timed, load, arrays):
    clean = arrays(load(timed()))
    monkeypatch.setattr("autoctr_cli.data.io.text._BLOCK_BYTES", 300)
    monkeypatch.setattr("autoctr_cli.data.io.text._CHUNK_BLOCKS", 1)
    np.testing.assert_equal(arrays(load(timed(lambda t: t.strftime("%d/%m/%Y %H:%M")))), clean)


def test_dates_that_read_both_ways_are_never_guessed(timed, load, arrays, caplog):
    early = [START + timedelta(minutes=45 * n) for n in range(300)]
    path = timed(lambda t: t.strftime("%d/%m/%Y %H:%M"), early, "early.csv")
    with pytest.raises(UserError, match=r"early\.csv, row 2, column 'shown_at'.*dataset\.day_first"):
        load(path, time="shown_at")
    assert not load(path).encoder.timestamps
    assert "dataset.day_first" in caplog.text
    stated, clean = load(path, day_first=True), load(timed(moments=early))
    np.testing.assert_equal(arrays(stated), arrays(clean))


@pytest.mark.parametrize("cell", ["soon", "2024-02-30 10:00:00", "2024-03-01 25:00"])
def test_a_cell_that_is_no_time_is_refused_where_the_role_is_stated(timed, load, caplog, cell):
    path = timed(lambda t: cell if t in MOMENTS[100:104] else t.isoformat(), name="bad.csv")
    for stated in ({"time": "shown_at"}, {"timestamps": ("shown_at",)}):
        with pytest.raises(UserError, match=rf"bad\.csv, row 102, column 'shown_at': '{cell}' is not a date"):
            load(path, **stated)
    assert load(path).encoder.timestamps == ["shown_at"]
    assert "not times" in caplog.text


@pytest.mark.parametrize("cell", ["0", "2024023110"])
def test_a_bad_cell_among_dates_in_digits_spoils_no_other(timed, load, cell):
    path = timed(lambda t: cell if t == MOMENTS[100] else t.strftime("%Y%m%d%H"))
    with pytest.raises(UserError, match=f"row 102, column 'shown_at': '{cell}' is not a date"):
        load(path, timestamps=("shown_at",))
    assert set(values(load(path), "hour")) == {"unknown", *map(str, range(24))}


def test_unix_times_of_the_2030s_are_not_taken_for_dates_in_digits(timed, load):
    later = [moment + timedelta(days=3500) for moment in MOMENTS]
    store = load(timed(SPELLINGS["unix"], later), time="shown_at", timestamps=("shown_at",))
    assert values(store, "hour") == [str(moment.hour) for moment in later]


def test_a_row_without_a_time_cannot_be_split(timed, load):
    with pytest.raises(UserError, match="row 9, column 'shown_at': an empty cell"):
        load(timed(lambda t: "" if t == MOMENTS[7] else t.isoformat()), time="shown_at")


def days_by_split(load, save, days, **settings):
    """The price gives each row's day away."""
    rows = [[str(n % 2), str(day), str(day)] for n, day in enumerate(days)]
    path = save([["label", "day", "price"], *rows])
    store = load(path, time="day", numeric=("price",), transform="log_square", **settings)
    assert store.encoder.features == ["price"]
    return [store.rows(split).features.dense[:, 0] for split in SPLITS]


@pytest.mark.parametrize("sample", [10**6, 100], ids=["exact", "thinned"])
def test_the_latest_rows_are_held_out_whatever_the_order_of_the_file(monkeypatch, load, save, sample):
    monkeypatch.setattr(splits, "_TIME_SAMPLE", sample)
    train, valid, test = days_by_split(load, save, np.random.default_rng(0).permutation(1000) / 1000)
    assert train.max() < valid.min() <= valid.max() < test.min()
    assert [len(valid), len(test)] == pytest.approx([100, 100], abs=0 if sample > 1000 else 60)


def test_rows_of_one_time_stay_together(load, save):
    found = days_by_split(load, save, [0] * 100 + [1] * 20 + [2] * 180)
    assert list(map(len, found)) == [100, 20, 180]
    with pytest.raises(UserError, match=r"dataset\.time: column 'day'.*2 times"):
        days_by_split(load, save, [0, 1] * 150)


def test_a_split_with_its_own_file_takes_no_rows_by_time(timed, load):
    store = load(timed(), time="shown_at", test_path=timed(), drop=("shown_at",))
    assert [size.rows for size in store.summary.splits.values()] == [270, 30, 300]


ANY_MOMENT = st.datetimes(
    datetime(1900, 1, 1),
    datetime(2100, 1, 1),
    timezones=st.sampled_from([None, UTC, timezone(-timedelta(minutes=570))]),
)
UNIX_TIMES = st.sampled_from([1, 10**3, 10**6, 10**9]).flatmap(
    lambda x: st.integers(9 * 10**8 * x, 22 * 10**8 * x)
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    ANY_MOMENT | ANY_MOMENT.map(str) | UNIX_TIMES | UNIX_TIMES.map(str) | st.floats(9e8, 3e9), st.booleans()
)
def test_the_short_way_to_a_time_gives_what_the_long_one_does(cell, plain):
    expected = times.seconds(as_chunk({"x": [cell]}, 1, Dialect("label")), "x", plain)[0]
    assert times.common_seconds(cell) in (None, expected)
    assert (
        times.common_seconds(1711111111123)
        == times.common_seconds("2024-03-22T12:38:31.123Z")
        == 1711111111.123
    )
