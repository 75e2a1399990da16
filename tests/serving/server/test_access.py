"""Who may use the server. Hosts and addresses here are text in headers, and nothing connects to them."""

import pytest
from fixtures.servers import threaded

FOREIGN = [
    {"Host": "example.test"},
    {"Origin": "https://example.test"},
    {"Origin": "null"},
    {"Origin": "http://localhost:1"},
    {"Origin": "http://localhost.example.test"},
    {"Origin": "http://[broken"},
    {"Forwarded": "for=192.0.2.1"},
    {"X-Forwarded-For": "127.0.0.1"},
    {"X-Forwarded-Host": "example.test"},
    {"X-Real-IP": "192.0.2.1"},
    {"CF-Connecting-IP": "192.0.2.1"},
    {"Via": "1.1 proxy"},
]


@pytest.fixture(scope="module")
def without_token():
    with threaded() as client:
        yield client


@pytest.fixture(scope="module")
def with_token():
    with threaded(token="secret") as client:
        yield client


@pytest.mark.parametrize("headers", FOREIGN, ids=str)
def test_without_a_token_other_sites_and_proxies_are_refused_with_the_cure(without_token, headers):
    for path, body in [("/predict", {"rows": []}), ("/reload", ""), ("/health", None), ("/docs", None)]:
        status, answer = without_token.ask(path, body, **headers)
        assert status == 403
        assert "AUTOCTR_TOKEN" in answer["detail"]
    assert ("autoctr_swaps_total", "done") not in without_token.metrics()


def test_without_a_token_local_programs_and_its_own_page_are_answered(without_token):
    hosts = [f"{name}:{without_token.port}" for name in ("localhost", "127.0.0.1", "[::1]")]
    for headers in [{}, *({"Host": host, "Origin": f"http://{host}"} for host in hosts)]:
        assert without_token.ask("/predict", {"rows": []}, **headers) == (200, {"probability": []})


def test_either_cure_lets_other_sites_and_proxies_in(with_token):
    with threaded(insecure=True) as insecure:
        for headers in FOREIGN:
            assert with_token.ask("/health", **headers)[0] == 200
            assert with_token.ask("/health", Authorization="", **headers)[0] == 401
            assert insecure.ask("/health", **headers)[0] == 200


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize("path", ["/live", "/ready"])
def test_probes_answer_anyone_and_tell_nothing(with_token, without_token, method, path):
    headers = {"Authorization": "", "Host": "example.test", "X-Forwarded-For": "192.0.2.1"}
    assert with_token.ask(path, method=method, **headers) == (200, "")
    assert without_token.ask(path, method=method, **headers) == (200, "")
