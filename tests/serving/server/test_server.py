"""`autoctr serve`, on loopback."""

import contextlib
import csv
import re
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fixtures.servers import Server, threaded

from autoctr_cli import runtime
from autoctr_cli.serving.runtime.storage import read_bundle, write_bundle

pytestmark = pytest.mark.filterwarnings("ignore:The model's memory")

STORED = Path(__file__).parents[2] / "stored"
ROWS = list(csv.DictReader((STORED / "format-3/log.csv").read_text().splitlines()))[:30]
NEW = [row | {"at": f"2024-04-01 00:{n:02d}:00"} for n, row in enumerate(ROWS)]
ASKED = [row | {"at": "2024-04-02 00:00:00"} for row in ROWS]


@pytest.fixture(scope="module")
def server():
    with threaded(token="secret", max_rows=40, max_body_mb=0.02) as client:
        yield client


@pytest.fixture
def bundle():
    return runtime.load(STORED / "bundle-1")


def test_it_answers_as_the_runtime_does_and_counts_that(server, bundle):
    assert server.predict(ASKED) == bundle.predict(ASKED).tolist()
    candidates = [{"item": f"i{n}"} for n in range(6)]
    order, probability = (each.tolist() for each in bundle.rank(ASKED[0], candidates, 3))
    answer = server.ask("/rank", {"context": ASKED[0], "candidates": candidates, "top": 3})
    assert answer == (200, {"order": order, "probability": probability})
    behind = bundle.staleness.seconds
    staleness = {"seconds": behind, "stale": True}
    assert server.ask("/health") == (
        200,
        {"model": bundle.id, "columns": bundle.columns, "staleness": staleness},
    )
    samples = server.metrics()
    assert samples["autoctr_memory_staleness_seconds",] == behind > 86_400
    assert samples["autoctr_memory_stale",] == 1
    assert samples["autoctr_rows_total", "/rank"] == 6
    assert samples["autoctr_requests_total", "/rank", "200"] == samples["autoctr_model_info", bundle.id] == 1


def test_mistakes_get_a_4xx_with_their_cure(server):
    for path, body, headers, status, words in [
        ("/predict", {"rows": [ASKED[0] | {"at": "soon"}]}, {}, 400, "row 0, column 'at': 'soon' is not a"),
        ("/predict", {"rows": [{"\ud800": 1}]}, {}, 400, "has no column"),
        ("/predict", {"rows": [1]}, {}, 422, "rows.0"),
        ("/predict", "{", {}, 422, "one JSON object"),
        ("/predict", {"rows": []}, {"Content-Type": "text/plain"}, 422, "application/json"),
        ("/rank", {"candidates": [{}], "top": -1}, {}, 422, "top"),
        ("/rank", {"candidates": [{}] * 41}, {}, 413, "max_rows"),
        ("/rank", {"context": {"user": "x" * 9000}, "candidates": [{}] * 40}, {}, 413, "context"),
        ("/predict", " " * 20_001, {}, 413, "max_body_mb"),
        ("/predict", iter([b" " * 20_001]), {}, 413, "max_body_mb"),
        ("/observe", {"rows": NEW}, {}, 403, "observe=true"),
        ("/predict", {"rows": []}, {"Authorization": "Bearer wrong"}, 401, "AUTOCTR_TOKEN"),
        ("/metrics", None, {"Authorization": ""}, 401, "AUTOCTR_TOKEN"),
    ]:
        found, answer = server.ask(path, body, **headers)
        assert (found, words in answer["detail"]) == (status, True), answer


def test_its_pages_describe_the_routes_and_come_from_itself(server):
    assert {"/predict", "/rank", "/observe", "/health"} < set(server.ask("/openapi.json")[1]["paths"])
    page = server.ask("/docs")[1]
    assert "//" not in page
    assert {server.ask(path)[0] for path in re.findall(r'(?:src|href)="(.*?)"', page)} == {200}


def test_observed_rows_outlive_a_kill_and_a_swap_fails_no_request(bundle, tmp_path):
    contents = read_bundle(STORED / "bundle-1")
    bundle.observe(NEW[:10])
    write_bundle(
        tmp_path / "newer", contents._replace(model="newer", memory=bundle.memory, ledger=bundle.ledger)
    )
    bundle.observe(NEW[10:])
    (tmp_path / "current").symlink_to(STORED / "bundle-1")

    def point_at(name):
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(tmp_path / "current")

    with contextlib.closing(Server(tmp_path, "observe=true")) as server:
        assert server.ask("/health", Host="example.test")[0] == 403
        assert server.ask("/observe", {"rows": [NEW[0], NEW[1] | {"label": "x"}]})[0] == 400
        assert server.ask("/observe", {"rows": NEW}, **{"Idempotency-Key": "a"}) == (200, {"observed": 30})
    with contextlib.closing(Server(tmp_path, "observe=true", "watch_seconds=0.05")) as server:
        assert server.ask("/observe", {"rows": NEW}, **{"Idempotency-Key": "a"}) == (200, {"observed": 0})
        assert server.ask("/observe", {"rows": NEW}) == (200, {"observed": 0})
        assert server.ask("/observe", {"rows": NEW[:3]}, **{"Idempotency-Key": "a"})[0] == 422
        expected, done = pytest.approx(bundle.predict(ASKED).tolist(), abs=1e-7), threading.Event()

        def keep_asking():
            while server.predict(ASKED) == expected:
                if done.wait(0.02):
                    return True

        with ThreadPoolExecutor(2) as pool, contextlib.ExitStack() as stack:
            stack.callback(done.set)
            clients = [pool.submit(keep_asking) for _ in range(2)]
            (shutil.copytree(tmp_path / "newer", tmp_path / "torn") / "graph.onnx").write_text("")
            point_at("torn")
            server.wait_for("stays in use.*graph.onnx")
            assert server.ask("/reload", "")[0] == 400
            point_at("newer")
            server.wait_for("Model newer is in use")
        assert [client.result() for client in clients] == [True, True]
        assert (server.predict(ASKED), server.ask("/health")[1]["model"]) == (expected, "newer")
        server.process.send_signal(signal.SIGTERM)
        assert (server.process.wait(), "Stopped" in server.process.stdout.read()) == (0, True)


def test_mistakes_at_the_start_are_refused(autoctr, server, monkeypatch):
    monkeypatch.delenv("AUTOCTR_TOKEN", raising=False)
    monkeypatch.setattr("autoctr_cli.serving.server.server.run", lambda *_: pytest.fail("It started."))
    model = f"model={STORED / 'bundle-1'}"
    assert "model=DIR" in autoctr.refusal("serve")
    assert "neither model.json nor bundle.json" in autoctr.refusal("serve", "model=.")
    assert "in use" in autoctr.refusal("serve", model, f"port={server.port}")
    monkeypatch.setattr(
        "autoctr_cli.workflows.serve.bound_socket", lambda *_: pytest.fail("It bound a socket.")
    )
    for host in ("0.0.0.0", "::", "example.test"):
        assert "AUTOCTR_TOKEN" in autoctr.refusal("serve", model, f"host={host}")


def test_observing_without_a_memory_is_refused_with_its_cure(autoctr, model):
    assert "features.memory=true" in autoctr.refusal("serve", f"model={model}", "port=0", "observe=true")


def test_it_gives_every_label_and_ranks_by_their_weights():
    rows = list(csv.DictReader((STORED / "format-5/log.csv").read_text().splitlines()))[:20]
    found = runtime.load(STORED / "bundle-2").predict_labels(rows)

    def listed(order):
        named = {f"probability_{name}": each[order].tolist() for name, each in found.items()}
        return {"probability": named["probability_click"], **named}

    scores = 5 * found["buy"] + found["stars"]
    order, body = (-scores).argsort()[:3].tolist(), {"candidates": rows, "top": 3}
    with threaded(STORED / "bundle-2") as server:
        assert server.ask("/health")[1]["labels"] == ["click", "buy", "stars"]
        assert server.ask("/predict", {"rows": rows}) == (200, listed(slice(None)))
        answer = server.ask("/rank", body | {"weights": {"buy": 5, "stars": 1}})
        assert answer == (200, {"order": order, "score": scores[order].tolist(), **listed(order)})
        assert server.ask("/rank", body)[1]["order"] == (-found["click"]).argsort()[:3].tolist()
        status, answer = server.ask("/rank", body | {"weights": {"bye": 1}})
        assert (status, "not one of the labels" in answer["detail"]) == (400, True)
