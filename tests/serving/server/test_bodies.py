"""Bodies that are too large or of the wrong shape are refused in few words and little memory."""

import json
import select
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from fixtures.servers import HANG_SECONDS, threaded

from autoctr_cli.serving.server import bodies

pytestmark = pytest.mark.filterwarnings("ignore:The model's memory")


def repeated(item, count):
    return "[" + ",".join([item] * count) + "]"


def field(name, content):
    return f'{{"{name}": {content}}}'


def keyed(value, count):
    return json.dumps(dict.fromkeys(range(count), value))


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.fixture(scope="module")
def server():
    with threaded(max_body_mb=1) as client:
        yield client


REFUSED = {
    "numbers for rows": ("/predict", field("rows", repeated("1", 200_000)), 422, "rows.0"),
    "numbers to observe": ("/observe", field("rows", repeated("1", 200_000)), 422, "rows.0"),
    "numbers to rank": ("/rank", field("candidates", repeated("1", 200_000)), 422, "candidates.0"),
    "a bare list": ("/predict", repeated("1", 200_000), 422, "one JSON object"),
    "many lists": ("/predict", field("rows", repeated("[]", 300_000)), 413, "max_body_mb"),
    "many rows": ("/predict", field("rows", repeated("{}", 10_001)), 413, "max_rows"),
    "many fields": ("/predict", keyed(1, 40_000), 413, "different keys"),
    "many weights": ("/rank", field("weights", keyed("x", 40_000)), 413, "keys"),
    "keys over rows": ("/predict", json.dumps({"rows": [{n: 1} for n in range(20_001)]}), 413, "keys"),
    "deep lists": ("/predict", field("rows", repeated(field("user", nested(62)), 1)), 422, "64 levels"),
    "lists too deep to parse": ("/predict", nested(50_000), 422, "64 levels"),
    "a huge integer": ("/rank", field("top", "9" * 400_000), 422, "JSON"),
    "a huge field": ("/predict", json.dumps({"rows": [], "x" * 400_000: 1}), 422, "Extra"),
    "a huge label": ("/rank", json.dumps({"candidates": [], "weights": {"x" * 400_000: 1}}), 400, "label"),
    "another encoding": ("/predict", '{"rows": [{"é": 1}]}'.encode("latin-1"), 422, "UTF-8"),
    "too many bytes": ("/predict", " " * 1_000_001, 413, "max_body_mb"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_body_is_refused_in_few_words_and_little_memory(server, case):
    path, body, expected_status, words = REFUSED[case]
    server.ask(path, {})  # The first request to a route imports modules.
    tracemalloc.start()
    try:
        status, answer = server.ask(path, body)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert status == expected_status
    assert words in answer["detail"]
    assert len(answer["detail"]) < 1100
    assert peak_bytes < 16e6


def test_a_body_at_the_limits_scores_as_the_plain_one(server):
    row = server.empty_row()
    unread = {f"unread{number}": 1 for number in range(20_000 - len(row) - 2)}
    padded = row | unread | {"deep": json.loads(nested(61))}
    assert server.predict([padded]) == server.predict([row])


def test_a_stated_length_is_refused_before_the_body_is_sent(server):
    assert server.ask("/predict", "", **{"Content-Length": "1000001"})[0] == 413


def test_others_are_answered_while_a_large_body_is_parsed(server, monkeypatch):
    parse = bodies._parse
    can_be_resumed = threading.Event()
    may_end = threading.Event()

    def parse_large_bodies_slowly(body, max_containers):
        if len(body) > 100_000:
            can_be_resumed.set()
            assert may_end.wait(HANG_SECONDS)
        return parse(body, max_containers)

    monkeypatch.setattr(bodies, "_parse", parse_large_bodies_slowly)
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(server.ask, "/predict", REFUSED["numbers for rows"][1])
        assert can_be_resumed.wait(HANG_SECONDS)
        try:
            assert len(server.predict([server.empty_row()])) == 1
            assert not large.done()
        finally:
            may_end.set()
    assert large.result()[0] == 422


def test_large_bodies_are_turned_away_while_too_many_are_under_way(monkeypatch):
    monkeypatch.setattr("autoctr_cli.serving.server.gate._HELD_BYTES", 0)  # That leaves room for four bodies.
    unfinished = b"POST /predict HTTP/1.1\r\nContent-Length: 100000\r\n\r\n" + b" " * 99_999
    large = '{"rows": []}'.ljust(100_000)
    with threaded(max_body_mb=0.1, timeout_seconds=HANG_SECONDS) as server:
        assert [server.ask("/predict", large)[0] for _ in range(5)] == [200] * 5
        senders = [server.socket(unfinished) for _ in range(5)]
        refused, _, _ = select.select(senders, [], [], HANG_SECONDS)
        assert refused[0].recv(1000).startswith(b"HTTP/1.1 503")
        assert server.predict([]) == []
        for sender in senders:
            sender.close()
