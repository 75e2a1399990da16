"""Files of outcomes label a log's impressions as a plain loop over them would."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.io.reader import read_chunks
from autoctr_cli.data.schema.delays import delays
from autoctr_cli.data.schema.outcomes import attribute
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.store.cache import prepare

START = pd.Timestamp("2024-03-13")
WINDOW = 100


def at(seconds):
    return START + pd.to_timedelta(seconds, "s")


def streams(seed=0):
    """Impressions every other second, and clicks of which some are early, late, repeated or stray."""
    rng = np.random.default_rng(seed)
    shown = pd.DataFrame({"user": rng.integers(20, size=1000), "item": rng.integers(1, 9, 1000)})
    shown["second"] = np.arange(1000) * 2
    clicks = shown.sample(400, replace=True, random_state=seed)
    clicks["second"] += rng.integers(-10, 130, len(clicks))
    clicks.iloc[:5, 0] = 99
    return shown, clicks[clicks.second <= shown.second.max()]


def by_loop(shown, clicks, end):
    """The second of each resolved impression, with the delay of its first click or None."""
    delay = dict.fromkeys(shown.second[shown.second + WINDOW <= end])
    for user, item, second in clicks.sort_values("second", ascending=False).to_numpy():
        earlier = shown.second[(shown.user == user) & (shown.item == item) & (shown.second <= second)]
        if earlier.max() in delay and second - earlier.max() <= WINDOW:
            delay[earlier.max()] = second - earlier.max()
    return delay


def log_of(folder, shown, outcomes, **keys):
    """`outcomes` has a frame for each label. A frame without the column `time` gets it from `second`."""
    entries = []
    for name, frame in {"log": shown, **outcomes}.items():
        timed = frame if "time" in frame else frame.assign(time=at(frame.second))
        timed.to_csv(folder / f"{name}.csv", index=False)
        entry = {"path": str(folder / f"{name}.csv"), "key": ["user", "item"], "time": "time"}
        entries.append(entry | {"label": name, "window": f"{WINDOW}s"})
    spec = parse(
        DatasetSpec, {"path": entries[0]["path"], "time": "time", "outcomes": entries[1:], **keys}, ""
    )
    return Log(spec, dataset_files(spec))


def joined(log, label="click"):
    [chunk] = read_chunks(log.paths[0], log.dialect, ["second", *log.spec.label_names])
    is_positive = log.labels(chunk)[:, log.spec.label_names.index(label)] == 1
    seconds = map(int, chunk.columns["second"].to_pylist())
    return dict(zip(seconds, np.where(is_positive, delays(chunk, [label])[:, 0], None), strict=True))


@pytest.mark.parametrize("seed", [0, 1])
def test_an_outcome_goes_once_to_the_latest_impression_within_the_window(tmp_path, seed):
    shown, clicks = streams(seed)
    log = log_of(tmp_path, shown.sample(frac=1, random_state=0), {"click": clicks})
    assert joined(log) == by_loop(shown, clicks, shown.second.max())


@pytest.mark.parametrize("no_click", [False, ""])
def test_a_row_that_says_it_is_no_click_is_no_outcome(tmp_path, no_click):
    shown, clicks = streams()
    events = pd.concat([clicks.assign(Click=True), shown.assign(Click=no_click)])
    assert joined(log_of(tmp_path, shown, {"click": events})) == by_loop(shown, clicks, shown.second.max())


@pytest.mark.parametrize("unit", [1, 60])
def test_an_outcome_whose_time_is_cut_off_still_finds_its_impression(tmp_path, unit):
    shown = pd.DataFrame({"user": 1, "item": [1, 2, 3, 4], "second": [7, 130, 250, 420]})
    clicks = shown.assign(second=shown.second // unit * unit)
    log = log_of(tmp_path, shown.assign(time=at(shown.second + 0.4)), {"click": clicks})
    assert joined(log) == {7: 0, 130: 0, 250: 0}


def test_a_key_of_the_outcomes_is_no_number(tmp_path):
    shown, _ = streams()
    shown["user"] = np.random.default_rng(0).choice(10**7, len(shown), replace=False)
    log = log_of(tmp_path, shown, {"click": shown[::3]})
    renamed = [replace(log.spec.outcomes[0], key=("event",), side_key=("user",))]
    shown.rename(columns={"user": "event"}).assign(time=at(shown.second)).to_csv(log.paths[0], index=False)
    spec = replace(log.spec, outcomes=tuple(renamed))
    assert "event" not in prepare(spec, tmp_path / "cache").encoder.columns


def test_a_lack_of_rows_or_positives_is_traced_to_the_outcomes(tmp_path):
    shown, clicks = streams()
    with pytest.raises(UserError, match=r"training rows.*impressions are unresolved"):
        prepare(log_of(tmp_path, shown[:80], {"click": shown[:80:3]}).spec, tmp_path / "cache")
    with pytest.raises(UserError, match=r"buy.csv has no outcomes"):
        prepare(log_of(tmp_path, shown, {"click": clicks, "buy": clicks[:0]}).spec, tmp_path / "cache")
    with pytest.raises(UserError, match=r"dataset.label=\[click,buy\]"):
        log_of(tmp_path, shown, {"click": clicks, "buy": clicks}, label="click")


def test_the_user_is_told_what_was_not_attributed(tmp_path):
    shown = pd.DataFrame({"user": 1, "item": [1, 2, 3, 4], "second": [0, 50, 60, 400]})
    clicks = pd.DataFrame({"user": 1, "item": [1, 2, 3, 9], "second": [100, 49, 161, 400]})
    unattributed, unresolved = log_of(tmp_path, shown, {"click": clicks}).dialect.attribution.notices
    assert unattributed.startswith("3 of the 4 outcomes")
    assert (
        "1 came more than 100s after their impression, 1 came before their impression, 1 match no"
        in unattributed
    )
    assert unresolved.startswith("1 of the 4 impressions are unresolved")


def test_the_log_ends_where_the_outcomes_do(tmp_path):
    shown, clicks = streams()
    cut_short = clicks[clicks.second <= 1200]
    stray = pd.concat([cut_short, cut_short[:1].assign(second=10**8)])
    expected = by_loop(shown, cut_short, cut_short.second.max())
    assert joined(log_of(tmp_path, shown, {"click": cut_short})) == expected
    assert joined(log_of(tmp_path, shown, {"click": stray})) == expected
    assert joined(log_of(tmp_path, shown[:500], {"click": clicks})) == by_loop(shown[:500], clicks, np.inf)


def test_impressions_from_before_the_outcomes_begin_are_no_negatives(tmp_path):
    shown, clicks = streams()
    assert min(joined(log_of(tmp_path, shown, {"click": clicks[clicks.second > 800]}))) > 800


def test_a_hole_in_the_outcomes_is_reported(tmp_path):
    shown, _ = streams()
    clicks = shown[::4]
    assert "in a row" not in " ".join(log_of(tmp_path, shown, {"click": clicks}).dialect.attribution.notices)
    with_hole = clicks[(clicks.second <= 400) | (clicks.second >= 1200)]
    notice, _ = log_of(tmp_path, shown, {"click": with_hole}).dialect.attribution.notices
    assert "click.csv, row 52, 349 impressions in a row have none" in notice


def test_a_request_is_unresolved_as_a_whole(tmp_path):
    shown, clicks = streams()
    log = log_of(tmp_path, shown.assign(page=shown.second // 80), {"click": clicks}, request="page")
    assert max(joined(log)) == 1838  # the next page is shown from 1840 to 1918, and 1898 is the last resolved


def test_keys_and_times_may_be_spelt_otherwise(tmp_path):
    shown, clicks = streams()
    local_times = at(clicks.second).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    spelt = pd.DataFrame(
        {"USER": clicks.user * 1.0, "Item": "00" + clicks.item.astype(str), "time": local_times}
    )
    american = shown.assign(time=at(shown.second).dt.strftime("%m/%d/%Y %I:%M:%S %p"))
    log = log_of(tmp_path, american, {"click": spelt}, timezone="UTC")
    assert joined(log) == by_loop(shown, clicks, shown.second.max())
    with pytest.raises(UserError, match=r"click.csv, row 2, column 'time'.*dataset.timezone"):
        joined(log_of(tmp_path, american, {"click": spelt}))


def test_a_purchase_goes_to_the_impression_that_was_clicked(tmp_path):
    shown = pd.DataFrame({"user": 1, "item": [1, 1, 2], "second": [0, 20, 500]})
    outcomes = {"click": shown[:1].assign(second=5), "buy": shown[:1].assign(second=30)}
    outcomes = {label: pd.concat([frame, shown[2:]]) for label, frame in outcomes.items()}
    assert joined(log_of(tmp_path, shown, outcomes), "buy") == {0: None, 20: 10}
    assert joined(log_of(tmp_path, shown, outcomes, follows={"buy": "click"}), "buy") == {0: 30, 20: None}


def test_unresolved_rows_can_be_kept_with_open_labels(tmp_path):
    shown = pd.DataFrame({"user": 1, "item": [1, 2, 3], "second": [0, 450, 500]})
    clicks = pd.DataFrame({"user": 1, "item": [2, 7], "second": [455, 460]})
    log = log_of(tmp_path, shown, {"click": clicks})
    files = {log.spec.outcomes[0]: [tmp_path / "click.csv"]}
    dialect = attribute(log.paths, log.spec.dialect, files, keep_unresolved=True)
    [chunk] = read_chunks(log.paths[0], dialect, ["click"])
    assert chunk.columns["click"].to_pylist() == [0, 1, None]
    assert dialect.attribution.is_unresolved(chunk).tolist() == [False, True, True]
    assert dialect.attribution.orphans[0].chunks[0].columns["item"].to_pylist() == ["7"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda shown, clicks: (shown, clicks.assign(user=77)), "match no impression on user, item. Check"),
        (lambda shown, clicks: (shown, clicks[:0]), "click.csv has no outcomes"),
        (lambda shown, clicks: (shown, clicks.drop(columns="item")), "no column 'item'.*dataset.outcomes"),
        (lambda shown, clicks: (shown, clicks.assign(time="soon")), "click.csv, row 2, column 'time'"),
        (lambda shown, clicks: (shown.assign(click=0), clicks), "has the label 'click' already"),
        (lambda shown, _: (shown[:9], shown[:9]), "9 of the 9 impressions are unresolved.*shorter window"),
    ],
)
def test_outcomes_that_cannot_label_the_log_are_refused(tmp_path, change, message):
    shown, clicks = change(*streams())
    with pytest.raises(UserError, match=message):
        joined(log_of(tmp_path, shown, {"click": clicks}))
