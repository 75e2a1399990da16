"""A log's requests are found, timed, split and counted alike in any order of the rows and in any chunks."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.side_tables import Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.requests import ALONE, RequestGroups
from autoctr_cli.data.io import cells, parquet
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.schema import request_index
from autoctr_cli.data.schema.delays import delays
from autoctr_cli.data.schema.joins import Joins
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND
from autoctr_cli.data.schema.request_index import OpenRequests, RequestIndex
from autoctr_cli.data.schema.requests import find_requests
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.store.cache import prepare
from autoctr_cli.store.keys import encoded_log
from autoctr_cli.store.snapshot import Snapshot

START = pd.Timestamp("2024-03-01")


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 300)
    monkeypatch.setattr(request_index, "_UNMERGED_SPANS", 100)


def requests_log(seed=0, requests=200):
    """The ids are used again after 100 requests, which is two days. `truth` numbers the real requests."""
    rng = np.random.default_rng(seed)
    truth = np.arange(requests).repeat(rng.integers(1, 10, requests))
    lateness = np.where(np.diff(truth, prepend=-1) > 0, 0, rng.choice([0, 0, 5, 3000], len(truth)))
    scored = START + pd.to_timedelta(1801 * truth, "s")
    return pd.DataFrame(
        {
            "row": np.arange(len(truth)),
            "truth": truth,
            "lateness": lateness,
            "scored": scored,
            "time": scored + pd.to_timedelta(lateness, "s"),
            "page": [f"p{number % 100}" for number in truth],
            "user": [f"u{number}" for number in rng.integers(150, size=requests)[truth]],
            "tags": ["|".join(rng.choice(list("abcdef"), 2, replace=False)) for _ in truth],
            "click": (rng.random(len(truth)) < 0.3).astype(int),
        }
    )


def spec_of(folder, table, files=1, **keys):
    folder.mkdir(exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        table.iloc[rows].to_parquet(folder / f"part-{number}.parquet", index=False)
    defaults = {"label": "click", "request": "page", "time": "time", "infer_roles": False}
    return DatasetSpec(path=str(folder), **defaults | keys)


def read(spec, columns=(), **keys):
    """Return what a log yields for each row, in the order of the column `row`."""
    files = dataset_files(spec)
    log = Log(spec, files, Joins.of(spec, files), **keys).cut_by_time()
    parts = [
        pd.DataFrame(
            {name: cells.keys(chunk, name).to_pylist() for name in columns}
            | {"split": splits, "request": log.requests(chunk), "delay": delays(chunk, ["click"])[:, 0]},
            index=cells.numbers(chunk, "row"),
        )
        for chunk, splits in log.whole_rows(["row", *columns])
    ]
    return pd.concat(parts).sort_index().reset_index(drop=True)


def test_requests_are_those_that_a_walk_through_each_ids_times_gives():
    rng = np.random.default_rng(0)
    hashes = rng.integers(20, size=500).astype(np.uint64)
    moments = np.where(rng.random(500) < 0.05, NO_MOMENT, rng.integers(-30, 30, size=500) * 1200 * SECOND)
    expected = moments.copy()
    for value in set(hashes.tolist()) - {ALONE}:
        previous = None
        for row in sorted(np.flatnonzero(hashes == value), key=moments.__getitem__):
            if previous is None or (moments[row] != NO_MOMENT and moments[row] - previous > 3600 * SECOND):
                first = moments[row]
            previous = moments[row]
            expected[row] = first
    requests = find_requests(hashes, moments)
    assert requests.moments.tolist() == expected.tolist()
    assert ((requests.ids == ALONE) == (hashes == ALONE)).all()
    named = hashes != ALONE
    assert len(set(requests.ids[named])) == len(set(zip(hashes[named], expected[named], strict=True)))


@pytest.mark.parametrize("kind", ["time", "random", "stratified"])
def test_a_split_keeps_requests_whole_in_any_order_of_rows_and_files(tmp_path, kind):
    table = requests_log()
    split = "time" if kind == "time" else "random"
    stratified = kind == "stratified"
    in_order = read(spec_of(tmp_path / "a", table, split=split), stratified=stratified)
    shuffled_spec = spec_of(tmp_path / "b", table.sample(frac=1, random_state=0), files=3, split=split)
    pd.testing.assert_frame_equal(read(shuffled_spec, stratified=stratified), in_order)
    assert RequestGroups.of(in_order.request.to_numpy()).numbers.tolist() == table.truth.tolist()
    assert (in_order.groupby(table.truth).split.nunique() == 1).all()
    shares = in_order.split.value_counts(normalize=True).sort_index()
    assert shares.tolist() == pytest.approx([0.8, 0.1, 0.1], abs=0.01 if kind == "time" else 0.07)
    assert in_order.split.is_monotonic_increasing == (kind == "time")


def test_a_stratified_split_gives_each_split_one_of_three_clicked_requests(tmp_path):
    table = requests_log()
    table["click"] = (table.row.isin([5, 400, 800])).astype(int)
    spec = spec_of(tmp_path / "log", table, split="random", categorical=("user",))
    store = prepare(spec, tmp_path / "cache")
    assert [size.clicks for size in store.summary.splits.values()] == [1, 1, 1]


@pytest.mark.parametrize(
    "spelling", ["typed", "%Y-%m-%dT%H:%M:%S+02:00", "%Y%m%d%H%M%S", "%d %b %Y %H:%M:%S"]
)
def test_a_late_row_gets_its_requests_time_and_a_delay(tmp_path, spelling):
    table = requests_log()
    prices = pd.DataFrame({"user": table.user, "since": table.time, "price": table.lateness})
    if spelling != "typed":
        table[["time", "scored"]] = table[["time", "scored"]].apply(lambda times: times.dt.strftime(spelling))
    rows = read(spec_of(tmp_path / "log", table.sample(frac=1, random_state=0)), ["time", "scored"])
    assert rows.time.tolist() == rows.scored.tolist()
    assert rows.delay.tolist() == table.lateness.tolist()
    assert rows.request.nunique() == 200
    if spelling == "typed":
        prices.drop_duplicates(["user", "since"]).to_parquet(tmp_path / "prices.parquet", index=False)
        join = Join(str(tmp_path / "prices.parquet"), key=("user",), time="since")
        assert set(read(spec_of(tmp_path / "joined", table, joins=(join,)), ["price"]).price) == {"0"}


@pytest.mark.parametrize("split", ["time", "random"])
def test_rows_without_an_id_are_split_as_in_a_log_without_requests(tmp_path, split):
    table = requests_log().assign(page="")
    with_requests = read(spec_of(tmp_path / "a", table, split=split))
    without = read(spec_of(tmp_path / "b", table, split=split, request=None))
    assert (with_requests.request == ALONE).all()
    assert with_requests.split.tolist() == without.split.tolist()


def test_the_time_may_come_from_a_side_table(tmp_path):
    table = requests_log()
    table[["row", "time"]].to_parquet(tmp_path / "times.parquet", index=False)
    join = Join(str(tmp_path / "times.parquet"), key=("row",))
    joined = read(spec_of(tmp_path / "a", table.drop(columns="time"), joins=(join,)))
    pd.testing.assert_frame_equal(joined, read(spec_of(tmp_path / "b", table)))


def test_aggregated_rows_are_dealt_by_their_requests_too(tmp_path):
    table = requests_log().assign(shown=5)
    rows = read(spec_of(tmp_path / "log", table, impressions="shown", split="random"), stratified=True)
    assert (rows.groupby(table.truth).split.nunique() == 1).all()
    assert rows.split.nunique() == 3


def test_a_row_without_a_time_is_refused_by_its_number(tmp_path):
    table = requests_log()
    table.loc[table.index[table.truth.duplicated()][3], "time"] = pd.NaT
    with pytest.raises(UserError, match=r"row \d+, column 'time': an empty cell"):
        read(spec_of(tmp_path / "log", table))


def test_open_requests_return_each_row_once_and_each_request_at_once(tmp_path):
    table = requests_log().sample(frac=1, random_state=0).sort_values("scored", key=lambda t: t.dt.date)
    spec = spec_of(tmp_path / "log", table)
    chunks = list(Joins().read(dataset_files(spec)["path"], spec.dialect, ["page", "time", "truth"]))
    open_requests = OpenRequests(RequestIndex.of(lambda: chunks, "page", "time"))
    sizes = []
    for number, chunk in enumerate(chunks):
        whole = open_requests.add(chunk).items()
        truths = [cells.numbers(chunks[source], "truth")[rows] for source, rows in whole]
        sizes += Counter(np.concatenate(truths).tolist()).items()
        assert open_requests.finished >= number - 1
    assert sorted(sizes) == sorted(Counter(table.truth).items())


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_vocabulary_counts_the_requests_that_have_a_value(tmp_path, shuffled):
    table = requests_log()
    rows = table.sample(frac=1, random_state=0) if shuffled else table
    spec = spec_of(tmp_path / "log", rows, categorical=("user",), multi_valued=("tags",))
    training = table[read(spec).split == 0]
    store = prepare(spec, tmp_path / "cache")
    tags = training.assign(tags=training.tags.str.split("|")).explode("tags")
    for vocabulary in store.encoder.categorical:
        expected = tags.groupby(vocabulary.name).truth.nunique()
        counts = dict(zip(vocabulary.values.to_pylist(), vocabulary.counts, strict=True))
        assert counts == dict(expected[expected > 1])


def test_a_store_keeps_its_index_for_later_readings(tmp_path, monkeypatch):
    spec = spec_of(tmp_path / "log", requests_log(), categorical=("user",))
    store = prepare(spec, tmp_path / "cache")
    expected = read(spec, ["time"])
    monkeypatch.setattr(RequestIndex, "of", None)
    folder = encoded_log(spec, Snapshot(spec), store).folder
    pd.testing.assert_frame_equal(read(spec, ["time"], folder=folder), expected)


def test_requests_that_two_splits_files_share_get_a_warning(tmp_path):
    table = requests_log()
    cut = table.index[table.truth.duplicated() & (table.truth > 150)][0]
    table[cut:].to_parquet(tmp_path / "test.parquet", index=False)
    test_path = str(tmp_path / "test.parquet")
    spec = spec_of(tmp_path / "log", table[:cut], categorical=("user",), test_path=test_path)
    (warning,) = prepare(spec, tmp_path / "cache").summary.notices.warnings
    assert "dataset.path and dataset.test_path share 1 ids" in warning


def test_a_named_user_is_kept_even_if_no_user_returns(tmp_path):
    table = requests_log()[["page", "time", "tags", "click", "truth"]]
    table = table.assign(truth="u" + table.truth.astype(str), trace="t" + table.truth.astype(str))
    store = prepare(spec_of(tmp_path / "log", table, user="truth", infer_roles=True), tmp_path / "cache")
    assert "truth" in store.encoder.features
    assert store.summary.notices.dropped == {"trace": "nearly every request has a value of its own"}


@pytest.mark.parametrize("one_click_each", [False, True])
def test_outcomes_are_suspected_and_facts_about_a_request_are_not(tmp_path, monkeypatch, one_click_each):
    monkeypatch.undo()
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 12, 1500)
    sizes[7] = 60
    page = np.arange(1500).repeat(sizes)
    table = pd.DataFrame({"page": page, "size": sizes[page] + 0.5, "price": rng.random(len(page))})
    is_first = ~table.page.duplicated()
    clicked = is_first if one_click_each else rng.random(len(page)) < 0.1
    table["is_kiosk"] = (page == 7).astype(float)  # one request, in which everything was clicked
    table["click"] = (clicked | (page == 7)).astype(int)
    table["seconds"] = table.click * rng.random(len(page))
    table["total"] = table.groupby("page").click.transform("sum") + 0.5
    table.to_csv(tmp_path / "log.csv", index=False)
    paths = dict.fromkeys(["path", "valid_path", "test_path"], str(tmp_path / "log.csv"))
    spec = DatasetSpec(**paths, label="click", request="page", numeric=("is_kiosk",))
    suspects = set(prepare(spec, tmp_path / "cache").summary.notices.suspects)
    assert suspects == ({"seconds"} if one_click_each else {"seconds", "total"})
