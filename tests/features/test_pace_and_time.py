"""The log's pace, the dates that have an age, times at serving, and `dataset.impression_refresh`."""

from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from family_cases import exposure, rates
from family_cases.log import Log, Seen, as_dict

from autoctr_cli.config.dataset import DatasetSpec, Join
from autoctr_cli.config.features import FeatureSettings
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.dicts import DictReader, as_chunk
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.features.encoding.respelling import Respeller
from autoctr_cli.features.families.exposure import Exposure
from autoctr_cli.features.families.rates import KeyRates, rates_in
from autoctr_cli.features.families.time import DateAge, TimeOfDay
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.memory.storage import MEMORY_FILE, load_memory
from autoctr_cli.features.pace import Pace
from autoctr_cli.features.sample import Sample
from autoctr_cli.search.widening import widened_store
from autoctr_cli.serving.runtime.coder import Coder
from autoctr_cli.store.identity import RunData
from autoctr_cli.store.variants import Variants

HOUR = 3600
DAY = 24 * HOUR
START = 1_700_000_000
ZONE = "Europe/Berlin"


def unstandardised(design, feature, numbers):
    """One feature's own numbers, from those of the whole memory."""
    positions = design.layout.number_positions(feature.columns())
    return (numbers * design.scales + design.means)[:, positions]


def served(store, rows):
    """The memory's numbers for new rows, as the runtime's fast path gives them."""
    encoder = store.encoder
    columns = DictReader(encoder.dialect, encoder.columns, encoder.joins.columns).columns(rows, {})
    _, values, times = Coder(encoder, Respeller(encoder)).encode(columns, len(rows), {})
    return load_memory(store.folder / MEMORY_FILE, encoder.derived.memory).look_up(values, times).numbers


def pace_of(days, item_life):
    rng = np.random.default_rng(0)
    seconds = rng.integers(days * DAY, size=50_000)
    items = 2 + seconds // item_life * 5 + rng.integers(5, size=len(seconds))
    return Pace.measure(days * DAY * SECOND, seconds * SECOND, None, items)


def test_the_windows_of_news_do_not_grow_with_the_log():
    month = pace_of(days=30, item_life=10 * HOUR)
    year = pace_of(days=365, item_life=10 * HOUR)
    assert year.turnover == pytest.approx(10 * HOUR * (1 - 0.5**0.5), rel=0.05)  # of two uniform times
    assert month.half_lives(of_user=False) == year.half_lives(of_user=False) == (600, HOUR, 6 * HOUR)
    assert year.time_scale == pytest.approx(month.time_scale, rel=0.05)


def test_a_lasting_catalogue_goes_by_the_span():
    pace = pace_of(days=30, item_life=30 * DAY)
    assert pace.time_scale is None
    assert pace.half_lives(of_user=False)[-1] < pace.longest_age <= 10 * DAY


@pytest.fixture(scope="module")
def news(tmp_path_factory):
    """Sixty days of articles that are shown for ten hours each, with dates in several forms."""
    folder = tmp_path_factory.mktemp("news")
    rng = np.random.default_rng(0)
    times = np.sort(START + rng.integers(60 * DAY, size=4000))
    items = (times - START) // (10 * HOUR)
    published = START + np.arange(items.max() + 1) * 10 * HOUR
    mondays = pd.Timestamp("2023-11-06") - pd.to_timedelta(7 * rng.integers(9, size=len(published)), "D")
    side = {"item": [f"i{item}" for item in range(len(published))], "published": published, "issue": mondays}
    pd.DataFrame(side).to_csv(folder / "items.csv", index=False)
    log = {
        "shown_at": times,
        "item": [f"i{item}" for item in items],
        "left_at": times + rng.integers(1, 300, len(times)),
        "click": rng.integers(2, size=len(times)),
    }
    pd.DataFrame(log).to_csv(folder / "log.csv", index=False)
    joins = (Join(str(folder / "items.csv"), ("item",)),)
    keys = {"time": "shown_at", "item": "item", "refresh": "60s", "timezone": ZONE, "joins": joins}
    return Variants(
        DatasetSpec(path=str(folder / "log.csv"), label="click", **keys), FeatureSettings(), folder
    )


@pytest.fixture(scope="module")
def dated(news):
    """The store with all that the time family proposes, and those features."""
    store = news.open("60s")
    parts = [(store.rows("train"), store.rows("valid"))]
    schema = Sample.of_held_out(store.encoder, parts, news.design_of(store), news.cells).schema
    features = [*TimeOfDay.propose(schema), *DateAge.propose(schema)]
    wider = widened_store(news, store, FeatureSet().with_features(features))
    return wider, {feature.column: feature for feature in features}


def test_the_rates_of_a_long_log_of_news_follow_its_pace_unless_an_earlier_run_did_not(news):
    store = news.open("60s")
    design = store.encoder.derived.memory
    assert rates_in(design)[0].half_lives[-1] / SECOND == pytest.approx(8 * HOUR, rel=0.1)
    assert FeatureSet.of_memory(design).half_lives == pytest.approx((1 / 500, 1 / 15))

    summary = store.summary
    run = RunData(news.spec, FeatureSettings(), summary.fingerprint, news.source, None, summary.splits, True)
    resumed = Variants(news.spec, FeatureSettings(), store.folder.parent, earlier=run).open("60s")
    assert rates_in(resumed.encoder.derived.memory)[0].half_lives[-1] == pytest.approx(design.span / 15)


def test_earlier_dates_get_an_age_in_any_form_and_later_ones_do_not(dated):
    store, features = dated
    assert set(features) == {"shown_at", "published", "issue"}
    assert "issue" not in store.encoder.features
    assert "published" not in store.encoder.timestamps
    assert store.encoder.derived.memory.added == tuple(features.values())


def test_an_age_stays_in_the_range_of_training_and_a_row_without_a_time_has_the_memorys(dated):
    store, features = dated
    design = store.encoder.derived.memory
    newest = load_memory(store.folder / MEMORY_FILE, design).newest // SECOND
    row = {"item": "i1", "left_at": None, "published": newest - HOUR}
    numbers = served(store, [row | {"shown_at": time} for time in (newest + HOUR, newest + 400 * DAY, None)])
    logarithms = unstandardised(design, features["published"], numbers)[:, 0]
    assert np.expm1(logarithms) == pytest.approx([2 * HOUR, features["published"].oldest, HOUR], rel=1e-3)
    assert not numbers[2, design.layout.number_positions(features["shown_at"].columns())].any()


def test_the_fast_path_reads_the_local_time_of_day_as_training_does_across_summer_time(dated):
    store, features = dated
    encoder = store.encoder
    instants = [1711845000 + step * 1234.5 for step in range(4)] + [1729990799, 1729990801]
    local = [datetime.fromtimestamp(instant, ZoneInfo(ZONE)) for instant in instants]
    expected = [(time.hour * HOUR + time.minute * 60 + time.second) / DAY for time in local]
    coder = Coder(encoder, Respeller(encoder))
    assert next(cache for cache in coder._input_caches if cache.column.name == "shown_at").column.is_time
    for times in (instants, [time.isoformat() for time in local]):
        columns = {"shown_at": times, "item": ["i1"] * len(times), "left_at": [None] * len(times)}
        _, values, _ = coder.encode(columns, len(times), {})
        chunk = encoder.joins.join(as_chunk(columns, len(times), encoder.dialect))
        np.testing.assert_array_equal(values, encoder.events(chunk, False).values)
        shares = encoder.derived.memory.inputs.words_of(values, features["shown_at"]).view(np.float64)[:, 0]
        assert shares == pytest.approx(expected, abs=1 / DAY)


def test_impressions_count_after_their_own_refresh_and_outcomes_only_after_theirs(tmp_path):
    log = Log(requests=160, users=8, items=20)
    spec = log.write(tmp_path, "10m", impression_refresh="20s", keys=(("item",),))
    store = Variants(spec, FeatureSettings(stale_share=0), tmp_path / "cache").open("10m")
    design = store.encoder.derived.memory
    of_item = next(feature for feature in design.features if feature.reads().key == ("item",))
    shown = next(feature for feature in design.features[1:] if feature.reads().key == ("item",))
    assert isinstance(of_item, KeyRates)
    assert isinstance(shown, Exposure)
    assert shown in FeatureSet().memory_features(design)

    def check(numbers, rows, exposure_horizons):
        expected = [
            exposure.naive(shown, row, Seen(log, until))
            for row, until in zip(rows, exposure_horizons, strict=True)
        ]
        np.testing.assert_allclose(unstandardised(design, shown, numbers), expected, atol=1e-3)

    positions = store.encoder.layout.number_positions(design.layout.numbers)
    stored = np.concatenate([store.rows(split).features.dense[:, positions] for split in log.splits])
    check(stored, log.rows, [row.time - 20 for row in log.rows])
    of_rates = replace(of_item, click_rate=0.25)
    counts = [rates.naive(of_rates, row, Seen(log, row.time - 600))[:6] for row in log.rows]
    np.testing.assert_allclose(unstandardised(design, of_item, stored)[:, :6], counts, atol=1e-3)

    # At serving, one call may mix rows that have a time with rows that see everything.
    end = log.rows[-1].time
    rows = log.rows[-4:]
    dicts = [as_dict(row, True) | {"time": end + 30} for row in rows]
    undated = dicts[0] | {"time": None}
    mixed = served(store, [undated, *dicts])
    check(mixed[1:], rows, [end + 10] * len(rows))
    np.testing.assert_array_equal(mixed[:1], served(store, [undated]))


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({"refresh": "1m", "impression_refresh": "2m"}, "Shorten it"),
        ({"refresh": "1m", "impression_refresh": "never"}, "Shorten it"),
        ({"impression_refresh": "1s"}, "Set dataset.refresh"),
        ({"refresh": "1m", "impression_refresh": "soon"}, "dataset.impression_refresh: 'soon'"),
        ({"refresh": "1m", "impression_refresh": "1s", "negative_rate": 0.1}, "fit the whole log"),
    ],
)
def test_an_impossible_impression_refresh_is_refused(keys, cure):
    with pytest.raises(UserError, match=cure):
        DatasetSpec(path="log.csv", time="time", **keys)
