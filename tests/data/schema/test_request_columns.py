"""The columns of requests and positions are recognised, and nothing else is taken for them."""

import numpy as np
import pandas as pd
import pytest
import yaml

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.log_forms import Candidates
from autoctr_cli.config.side_tables import Join
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema import request_evidence
from autoctr_cli.data.schema.request_columns import with_requests_decided
from autoctr_cli.formats.settings import upgrade_config
from autoctr_cli.store.cache import prepare

REQUESTS = 300
SIZE = 4


@pytest.fixture(scope="module")
def table():
    """Each user has three requests in a row, 20 seconds apart. The request's column is `number`."""
    rng = np.random.default_rng(0)
    number = np.arange(REQUESTS).repeat(SIZE)
    return pd.DataFrame(
        {
            "number": number,
            "time": 1_700_000_000 + 20 * number,
            "user_id": number // 3 % 40,
            "item_id": np.concatenate([rng.choice(50, SIZE, replace=False) for _ in range(REQUESTS)]),
            "click": (rng.random(len(number)) < 0.3).astype(int),
        }
    )


@pytest.fixture
def decide(tmp_path):
    def decide(rows, **keys):
        rows.drop(columns="number").to_csv(tmp_path / "log.csv", index=False)
        time = "time" if "time" in rows else None
        spec = DatasetSpec(path=str(tmp_path / "log.csv"), label="click", time=time, **keys)
        return with_requests_decided(spec)

    return decide


def codes(numbers):
    return [f"x{number * 7919 % 10007:x}" for number in numbers]


@pytest.mark.parametrize("name", ["request_id", "ImpressionID", "srch_id", "qid", "c7"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_request_is_recognised(table, decide, name, shuffled):
    rows = table.assign(**{name: codes(table.number)})
    rows = rows.sample(frac=1, random_state=0) if shuffled else rows
    assert decide(rows).request == name
    assert decide(rows.drop(columns="time")).request == (None if name == "c7" and shuffled else name)


@pytest.mark.parametrize("name", ["c7", "query_id"])
@pytest.mark.parametrize("seconds", [1, 60, 3600])
def test_random_integers_are_recognised_however_coarse_the_time(table, decide, name, seconds):
    ids = np.random.default_rng(0).choice(10**6, REQUESTS, replace=False)
    rows = table.assign(**{name: ids[table.number]}, time=table.time // seconds * seconds)
    assert decide(rows).request == name


def test_without_a_time_only_a_name_or_the_users_tell_a_request_from_a_user(table, decide):
    rows = table.drop(columns="time")
    assert decide(rows.assign(c1=codes(table.number), user_id=table.number)).request is None
    assert decide(rows.assign(c1=codes(table.number)).drop(columns="user_id")).request is None
    assert decide(rows.assign(group_id=table.number).drop(columns="user_id")).request == "group_id"
    assert decide(rows.assign(group_id=table.number % 100).drop(columns="user_id")).request is None


def test_a_few_named_requests_are_recognised_by_their_times(table, decide):
    assert decide(table.assign(request_id=table.number)[: 8 * SIZE]).request == "request_id"


def test_one_huge_request_does_not_hide_the_others(table, decide):
    huge = table[:1].loc[[0] * 10_000].assign(item_id=np.arange(10_000))
    rows = pd.concat([huge, table[SIZE:]])
    assert decide(rows.assign(request_id=rows.number)).request == "request_id"


def test_a_second_id_of_the_request_is_no_input_but_a_measure_of_it_is(table, decide, tmp_path):
    rng = np.random.default_rng(0)
    ids = rng.choice(10**6, REQUESTS, replace=False)
    amounts = rng.lognormal(12, 1, REQUESTS).astype(int)
    spec = decide(table.assign(request_id=table.number, c1=ids[table.number], c2=amounts[table.number]))
    assert {"c1", "c2"} & set(prepare(spec, tmp_path / "cache").encoder.columns) == {"c2"}


def test_a_history_beside_lists_of_candidates_is_a_list(table, decide, tmp_path):
    rng = np.random.default_rng(0)
    lists = table[::SIZE].drop(columns=["item_id", "click"])
    lists["shown"] = [f"N{number}-1 N{number + 1}-0" for number in lists.number]
    lists["history"] = [" ".join(f"N{item}" for item in rng.integers(600, size=9)) for _ in lists.number]
    spec = decide(lists, candidates=Candidates("shown", label_after="-"))
    kinds = {
        field.name: field.reading.kind for field in prepare(spec, tmp_path / "cache").encoder.categorical
    }
    assert kinds["history"] == "list"


def test_rows_that_list_candidates_keep_their_own_id(table, decide):
    lists = table[::SIZE].drop(columns=["item_id", "click"]).assign(shown="a-1 b-0")
    form = Candidates("shown", label_after="-")
    with_ids = lists.assign(impression_id=lists.number)
    assert decide(with_ids, candidates=form).request == "impression_id"
    assert decide(with_ids, candidates=form, request="request_id").request == "request_id"
    assert decide(with_ids.assign(Request_ID=lists.number), candidates=form).request == "request_id"
    assert decide(lists.assign(impression_id=lists.number % 9), candidates=form).request == "request_id"


def test_a_named_request_may_recur_and_be_logged_over_some_seconds(table, decide):
    times = table.time + 100 * table.number + table.index % SIZE * 5
    assert decide(table.assign(request_id=table.number % 100, time=times)).request == "request_id"
    assert decide(table.assign(auction_id=table.number % 100, time=times)).request is None


NO_REQUESTS = {
    "a user": lambda rows: {"c1": codes(rows.user_id)},
    "a user with one request": lambda rows: {"visitor_id": codes(rows.number)},
    "a session": lambda rows: {"c1": codes(rows.number // 3), "session_id": rows.number // 3},
    "a query": lambda rows: {"QueryID": rows.number % 100, "c1": [f"red shoes {n}" for n in rows.number]},
    "a time": lambda rows: {"c1": rows.time * 1000, "request_time": rows.time},
    "a measure": lambda rows: {"c1": np.sin(rows.number), "c2": (rows.number * 7 % REQUESTS) ** 3},
    "a row id": lambda rows: {"impression_id": rows.index, "c1": codes(rows.index)},
    "a user within one day": lambda rows: {"c1": codes(rows.user_id), "time": rows.time // 86400 * 86400},
    "a mailing": lambda rows: {"c1": codes(rows.number), "user_id": rows.item_id},
    "an impression logged again": lambda rows: {"impression_id": rows.number, "item_id": rows.number % 50},
}


@pytest.mark.parametrize("kind", NO_REQUESTS)
def test_no_other_column_is_taken_for_a_request(table, decide, kind):
    assert decide(table.assign(**NO_REQUESTS[kind](table))).request is None


def test_a_user_who_returns_only_after_the_first_rows_is_no_request(table, decide, monkeypatch):
    monkeypatch.setattr(request_evidence, "_GLANCE_ROWS", 400)
    monkeypatch.setattr(request_evidence, "_SAMPLE_ROWS", 400)
    assert decide(table.assign(c1=codes(table.number % 100))).request is None


@pytest.mark.parametrize(
    "keys",
    [{"infer_requests": False}, {"infer_roles": False}, {"drop": ("Request ID",)}, {"user": "request_id"}],
)
def test_the_config_outranks_recognition(table, decide, keys):
    decided = decide(table.assign(request_id=table.number, position=table.index % SIZE), **keys)
    assert (decided.request, decided.position, decided.infer_requests) == (None, None, False)


def test_a_request_id_that_is_not_the_request_is_still_no_input(table, decide, tmp_path):
    spec = decide(table.assign(request_id=table.number), infer_requests=False)
    assert "request_id" not in prepare(spec, tmp_path / "cache").encoder.columns


def test_a_position_is_recognised_by_its_name_and_its_cells(table, decide, monkeypatch):
    rows = table.assign(request_id=table.number)
    slots = table.index % SIZE
    assert decide(rows.assign(displayPosition=slots)).position == "displayPosition"
    assert decide(rows.assign(slot=2 * slots + 1), request="Request ID").position == "slot"
    assert decide(rows.assign(price_rank=slots, rank=table.item_id, pos=table.number % 2)).position is None
    assert decide(table.assign(position=slots)).position is None
    monkeypatch.setattr(request_evidence, "_SAMPLE_ROWS", 300)
    assert decide(rows.assign(rank=slots + 1).sample(frac=1, random_state=0)).position == "rank"


@pytest.mark.parametrize("key", ["request", "position"])
@pytest.mark.parametrize(
    ("other_use", "message"),
    [
        ({"label": "page"}, "The label 'Page' cannot be in"),
        ({"categorical": ("page",)}, "cannot be in dataset.categorical too"),
        ({"user": "page"}, "cannot be in dataset.user too"),
        ({"keys": (("item", "page"),)}, "cannot be in dataset.keys too"),
        ({"joins": (Join("pages.csv", key=("page",)),)}, "Merge that side table into the log"),
    ],
)
def test_a_second_use_of_the_request_or_the_position_is_refused(key, other_use, message):
    with pytest.raises(UserError, match=message):
        with_requests_decided(DatasetSpec(**{key: "Page"}, **other_use))


def test_inspect_says_what_it_recognised_and_writes_it_down(table, autoctr):
    rows = table.rename(columns={"number": "request_id"}).assign(position=table.index % SIZE)
    rows.to_csv(autoctr.folder / "log.csv", index=False)
    log = ["dataset=file", "dataset.path=log.csv", "dataset.label=click", "cache=cache"]
    result = autoctr("inspect", *log, "out=first")
    assert "'request_id' holds requests" in result.err
    clicked_share = rows[: 240 * SIZE].groupby("request_id").click.max().mean()
    lines = [line.replace("│", " ").split() for line in result.out.splitlines()]
    assert ["train", "240", "4", "4", f"{clicked_share:.1%}"] in lines
    written = yaml.safe_load((autoctr.folder / "first" / "dataset.yaml").read_text())
    assert (written["request"], written["position"]) == ("request_id", "position")
    assert "Encoding" not in autoctr("inspect", *log, "out=second").err
    autoctr("preprocess", "dataset=first/dataset.yaml", "cache=cache")
    refusal = autoctr.refusal("inspect", *log, "dataset.request=reqest_id")
    assert "has no column 'reqest_id'" in refusal
    assert "See dataset.request" in refusal


def test_a_run_of_an_earlier_release_recognises_nothing():
    assert upgrade_config({"dataset": {"infer_roles": True}})["dataset"]["infer_requests"] is False
