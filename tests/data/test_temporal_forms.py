"""A time, a duration and a join's key mean the same from every source, in training and in use."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import yaml

import autoctr_cli
from autoctr_cli import UserError, runtime
from autoctr_cli.core.onnx_sessions import open_session

pytestmark = pytest.mark.filterwarnings("ignore:The (frame|input)")

ZONE = "Europe/Berlin"
ROWS = 600
_RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "at": pd.date_range("2024-03-27", periods=ROWS, freq="19min", tz=ZONE),  # across summer time's start
        "item": _RNG.integers(1, 13, ROWS),
        "idle": pd.to_timedelta(_RNG.integers(1, 200_000_000, ROWS), "ms"),
    }
)
LOG = LOG.assign(day=LOG["at"].dt.date, label=(_RNG.random(ROWS) < LOG.idle.rank(pct=True)).astype(int))
CLOCKS = LOG["at"].dt.tz_localize(None)
OFFERS = pd.DataFrame(
    {
        "item": [f"{item:03d}" for item in range(1, 13)],
        "since": pd.Timestamp("2024-03-27 05:00", tz="UTC"),
        "to": pd.date_range("2024-03-28", periods=12, freq="15h", tz="Asia/Tokyo"),
        "offer": [*"ab"] * 6,
    }
)
WEATHER = pd.DataFrame({"day": pd.date_range("2024-03-27", periods=9), "sky": ["sun", "rain", "fog"] * 3})


def write_csv(folder, log):
    log.to_csv(folder / "log.csv", index=False)
    return folder / "log.csv"


def write_json(folder, log):
    rows = log.assign(
        at=log["at"].astype(str), idle=log.idle.map(pd.Timedelta.isoformat), day=log.day.astype(str)
    )
    rows.to_json(folder / "log.jsonl", orient="records", lines=True)
    return folder / "log.jsonl"


def write_parquet(folder, log, **options):
    pyarrow.parquet.write_table(pa.table(log), folder / "log.parquet", **options)
    return folder / "log.parquet"


FRAMES = {
    "clock times": LOG.assign(at=CLOCKS),
    "another zone": LOG.assign(at=LOG["at"].dt.tz_convert("America/Chicago")),
    "milliseconds": LOG.assign(at=LOG["at"].dt.as_unit("ms"), idle=LOG.idle.dt.as_unit("ms")),
    "nanoseconds": LOG.assign(at=LOG["at"].dt.as_unit("ns"), idle=LOG.idle.dt.as_unit("ns")),
    "text": LOG.astype(str).assign(item=LOG.item.map("{:05d}".format), day=LOG.day.map("{} 00:00".format)),
    "numbers": LOG.assign(
        at=LOG["at"].dt.as_unit("s").astype("int64"), idle=LOG.idle.dt.total_seconds().map("{}s".format)
    ),
    "python's text": LOG.assign(idle=[str(idle.to_pytimedelta()) for idle in LOG.idle]),
}


@pytest.fixture(scope="session")
def fit(shared, brief_fit):
    def fit(name, log, offers, **settings):
        folder = shared.folder / name
        folder.mkdir()
        write_csv(folder, log)
        offers.to_parquet(folder / "offers.parquet")
        WEATHER.to_parquet(folder / "weather.parquet")
        joins = [
            {"path": "offers.parquet", "key": "item", "time": "since", "until": "to"},
            {"path": "weather.parquet", "key": "day"},
        ]
        config = {"path": "log.csv", "label": "label", "time": "at", "joins": joins} | settings
        (folder / "dataset.yaml").write_text(yaml.safe_dump(config))
        shared(*brief_fit, f"dataset={folder / 'dataset.yaml'}", f"out={name}/model")
        for form, output in (("bundle", "bundle"), ("onnx-raw", "raw.onnx")):
            shared("export", f"model={name}/model", f"format={form}", f"output={name}/{output}")
        return folder

    return fit


@pytest.fixture(scope="module")
def zoned(fit):
    return fit("zoned", LOG.assign(at=CLOCKS), OFFERS, timezone=ZONE, drop=["item"])


@pytest.fixture(scope="module")
def unzoned(fit):
    clocks = {name: OFFERS[name].dt.tz_convert(ZONE).dt.tz_localize(None) for name in ("since", "to")}
    return fit("unzoned", LOG.assign(at=CLOCKS, item=LOG.item.map("{:03d}".format)), OFFERS.assign(**clocks))


@pytest.fixture(scope="module")
def expected(zoned):
    """The scores of rows that bring the side cells which pandas finds, and have no keys to join by."""
    offers = OFFERS.iloc[LOG.item - 1].reset_index(drop=True)
    valid = (offers.since <= LOG["at"]) & (LOG["at"] < offers.to)
    assert 0.2 < valid.mean() < 0.8
    skies = LOG.day.map(dict(zip(WEATHER.day.dt.date, WEATHER.sky, strict=True)))
    model = autoctr_cli.load(zoned / "model")
    scores = model.predict(LOG)
    given = LOG.assign(offer=offers.offer, sky=skies)
    np.testing.assert_equal(np.isclose(model.predict(given), scores, rtol=0, atol=1e-7), valid.to_numpy())
    return scores


def raw_scores(folder, rows):
    session = open_session((folder / "raw.onnx").read_bytes())
    inputs = {name: rows[name].astype(str).to_numpy(object) for name in ("at", "item", "day")}
    return session.run(None, inputs | {"idle": LOG.idle.dt.total_seconds().to_numpy()})[0]


@pytest.mark.parametrize("form", FRAMES)
def test_frames_dicts_and_a_raw_graph_agree_in_every_form(zoned, expected, form):
    rows, bundle = FRAMES[form], runtime.load(zoned / "bundle")
    dicts = rows.to_dict("records")
    np.testing.assert_allclose(autoctr_cli.load(zoned / "model").predict(rows), expected, atol=1e-6)
    np.testing.assert_allclose(bundle.predict(dicts), expected, atol=1e-5)
    np.testing.assert_allclose([bundle.predict([row])[0] for row in dicts[::40]], expected[::40], atol=1e-5)
    np.testing.assert_allclose(raw_scores(zoned, rows), expected, atol=1e-5)


@pytest.mark.parametrize("write", [write_csv, write_json, write_parquet])
def test_predict_agrees_for_every_kind_of_file(autoctr, zoned, expected, write):
    autoctr("predict", f"model={zoned / 'model'}", f"input={write(autoctr.folder, LOG)}", "output=scores.csv")
    np.testing.assert_allclose(pd.read_csv(autoctr.folder / "scores.csv").probability, expected, atol=1e-6)


def test_an_input_of_another_clock_is_read_in_its_own_timezone(autoctr, zoned, expected):
    path = write_csv(
        autoctr.folder, LOG.assign(at=LOG["at"].dt.tz_convert("Asia/Tokyo").dt.tz_localize(None))
    )
    autoctr(
        "predict", f"model={zoned / 'model'}", f"input={path}", "output=s.csv", "dataset.timezone=Asia/Tokyo"
    )
    np.testing.assert_allclose(pd.read_csv(autoctr.folder / "s.csv").probability, expected, atol=1e-6)


def test_a_model_that_joins_by_clock_times_takes_zoned_ones_only_with_a_timezone(autoctr, unzoned):
    rows = FRAMES["another zone"]
    command = (
        "predict",
        f"model={unzoned / 'model'}",
        f"input={write_csv(autoctr.folder, rows)}",
        "output=s.csv",
    )
    assert "dataset.timezone" in autoctr.refusal(*command)
    for cell in (rows["at"][0], 1_711_500_000):
        with pytest.raises(UserError, match=r"column 'at'.*dataset\.timezone"):
            runtime.load(unzoned / "bundle").predict([rows.iloc[0].to_dict() | {"at": cell}])
    assert np.isnan(raw_scores(unzoned, rows)).all()
    autoctr(*command, f"dataset.timezone={ZONE}")
    as_trained = autoctr_cli.load(unzoned / "model").predict(FRAMES["clock times"])
    np.testing.assert_allclose(pd.read_csv(autoctr.folder / "s.csv").probability, as_trained, atol=1e-6)


@pytest.mark.parametrize(
    ("write", "form"),
    [(write_json, "another zone"), (write_csv, "python's text"), (write_parquet, "milliseconds")],
)
def test_training_encodes_every_form_alike(tmp_path, load, arrays, write, form):
    reference = load(write_csv(tmp_path, FRAMES["numbers"]), time="at", timezone=ZONE)
    assert "idle" in reference.encoder.numbers
    store = load(write(tmp_path, FRAMES[form]), time="at", timezone=ZONE)
    np.testing.assert_equal(arrays(store), arrays(reference))
    assert store.encoder.numeric == reference.encoder.numeric


def test_a_key_that_lost_its_zeros_keeps_its_side_row_and_its_own_id(unzoned):
    bundle = runtime.load(unzoned / "bundle")
    rows = FRAMES["clock times"][:20].to_dict("records")
    padded = [row | {"item": f"{row['item']:03d}"} for row in rows]
    np.testing.assert_equal(bundle.predict(rows), bundle.predict(padded))


def test_a_duration_that_lost_its_unit_is_refused(autoctr, zoned):
    bare = LOG.assign(idle=LOG.idle.dt.as_unit("ms").astype("int64"))
    command = f"model={zoned / 'model'}", f"input={write_csv(autoctr.folder, bare)}", "output=s.csv"
    assert "column 'idle'" in autoctr.refusal("predict", *command)
    with pytest.raises(UserError, match=r"column 'idle'.*not a duration with a unit"):
        runtime.load(zoned / "bundle").predict(bare[:1].to_dict("records"))


def test_a_duration_that_is_a_category_has_one_key_in_every_form(tmp_path, load):
    spelt = ["0:01:30", "PT1M30S", "0 days 00:01:30", "1m 30s", "-1 day, 23:59:00", "-PT60S"] * 100
    store = load(write_csv(tmp_path, LOG[["label"]].assign(wait=spelt)), categorical=("wait",))
    assert store.encoder.categorical[0].values.to_pylist() == ["PT90S", "-PT60S"]


def test_hours_are_those_of_the_timezone(tmp_path, load):
    store = load(write_parquet(tmp_path, FRAMES["another zone"][["at", "label"]]), time="at", timezone=ZONE)
    hours = store.encoder.categorical[0]
    ids = store.rows("train").features.ids[:, 0]
    assert hours.values.take(ids - 2).to_pylist() == CLOCKS.dt.hour[: len(ids)].astype(str).tolist()


def test_an_event_time_that_mixes_clock_times_and_zoned_ones_needs_a_timezone(tmp_path, load, arrays):
    mixed = LOG.assign(at=[*CLOCKS[:550].astype(str), *LOG["at"][550:].astype(str)])
    with pytest.raises(UserError, match=r"row 552, column 'at'.*dataset\.timezone"):
        load(write_csv(tmp_path, mixed), time="at")
    stores = (load(write_csv(tmp_path, rows), time="at", timezone=ZONE) for rows in (mixed, LOG))
    np.testing.assert_equal(*map(arrays, stores))


def test_nat_is_a_missing_time_or_duration(tmp_path, load, arrays):
    gaps = LOG.assign(seen=CLOCKS.where(LOG.item > 1), idle=LOG.idle.where(LOG.item > 1))
    gaps.to_csv(tmp_path / "nat.csv", index=False, na_rep="NaT")
    store = load(tmp_path / "nat.csv", time="at")
    assert "seen" in store.encoder.timestamps
    assert "idle" in store.encoder.numbers
    np.testing.assert_equal(arrays(store), arrays(load(write_parquet(tmp_path, gaps), time="at")))


def test_int96_holds_times_beyond_the_reach_of_nanoseconds(tmp_path, load, arrays):
    far = CLOCKS.dt.as_unit("us").where(LOG.item > 3, np.datetime64("9999-12-31T23:00", "us"))
    rows = LOG[["item", "label"]].assign(expires=far)
    old = load(write_parquet(tmp_path, rows, use_deprecated_int96_timestamps=True, store_schema=False))
    np.testing.assert_equal(arrays(old), arrays(load(write_csv(tmp_path, rows))))


def test_inspect_counts_only_the_rows_that_a_valid_side_row_matches(autoctr, zoned):
    autoctr("inspect", f"dataset={zoned / 'dataset.yaml'}", "out=seen")
    offers = OFFERS.iloc[LOG.item - 1].reset_index(drop=True)
    valid = (offers.since <= LOG["at"]) & (LOG["at"] < offers.to)
    matched = json.loads((autoctr.folder / "seen/columns.json").read_text())["matched"]
    assert matched == {"offers on item": pytest.approx(valid.mean()), "weather on day": 1}
