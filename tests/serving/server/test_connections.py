"""Clients that are silent, slow or too many neither stop the server nor keep others out."""

import contextlib
import re
import select
import signal
import socket

import pytest
from fixtures.servers import BUNDLE, HANG_SECONDS, Server, threaded

PROBE = b"GET /live HTTP/1.1\r\n\r\n"
HALF_OF_THE_HEADERS = b"POST /predict HTTP/1.1\r\nContent-Ty"
HEADERS = b"POST /predict HTTP/1.1\r\nContent-Type: application/json\r\n"
HALF_OF_THE_BODY = HEADERS + b'Content-Length: 100000\r\n\r\n{"rows": ['
HALF_OF_THE_CHUNKS = HEADERS + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"
NEVER = 10 * HANG_SECONDS


def read_until_closed(connection):
    received = b""
    with connection, contextlib.suppress(ConnectionResetError):
        while part := connection.recv(65536):
            received += part
    return received


def probe_status(connection):
    connection.request("GET", "/live")
    answer = connection.getresponse()
    answer.read()
    return answer.status


def test_requests_that_do_not_arrive_time_out_while_an_idle_connection_stays(caplog):
    with threaded(timeout_seconds=1, keep_alive_seconds=NEVER) as server, server.connection() as idle:
        assert probe_status(idle) == 200
        silent = server.socket()
        halves = [HALF_OF_THE_HEADERS, HALF_OF_THE_BODY, HALF_OF_THE_CHUNKS]
        for unfinished in [server.socket(half) for half in halves]:
            answer = read_until_closed(unfinished)
            assert answer.startswith(b"HTTP/1.1 408")
            assert b"timeout_seconds" in answer
        assert read_until_closed(silent) == b""
        assert server.metrics()["autoctr_dropped_connections_total", "timeout"] == 4
        assert probe_status(idle) == 200
        idle.sock.sendall(HALF_OF_THE_HEADERS)
        assert read_until_closed(idle.sock).startswith(b"HTTP/1.1 408")
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("start", [HALF_OF_THE_HEADERS, HALF_OF_THE_BODY], ids=["headers", "body"])
def test_a_trickle_does_not_put_the_timeout_off(start):
    with threaded(timeout_seconds=0.5) as server, server.socket(start) as slow:
        with contextlib.suppress(ConnectionError):
            for _ in range(10 * HANG_SECONDS):
                if select.select([slow], [], [], 0.1)[0]:
                    break
                slow.sendall(b"x")
            else:
                pytest.fail("The connection stayed open.")
        assert read_until_closed(slow).startswith(b"HTTP/1.1 408")


def test_the_servers_own_work_does_not_count_against_a_client(monkeypatch):
    with threaded(timeout_seconds=1) as server:
        # This reload lasts until a connection that is younger than the request has timed out.
        monkeypatch.setattr(
            "autoctr_cli.serving.server.service.Service.reload", lambda _: read_until_closed(server.socket())
        )
        assert server.ask("/reload", "")[0] == 200


def test_the_keep_alive_closes_an_idle_connection():
    with threaded(timeout_seconds=NEVER, keep_alive_seconds=0.2) as server:
        assert read_until_closed(server.socket(PROBE)).startswith(b"HTTP/1.1 200")


def test_headers_and_pipelined_requests_are_limited():
    with threaded() as server:
        assert server.ask("/live", Cookie="x" * 63_000)[0] == 200
        for ending in (b"", b"\r\n\r\n"):
            oversized = server.socket(HEADERS + b"Cookie: " + b"x" * 64_000 + ending)
            assert read_until_closed(oversized).startswith(b"HTTP/1.1 431")
        last = b"GET /live HTTP/1.1\r\nConnection: close\r\n\r\n"
        assert read_until_closed(server.socket(PROBE * 99 + last)).count(b"HTTP/1.1 200") == 100
        assert b"HTTP/1.1 400" in read_until_closed(server.socket(PROBE * 500))


def test_a_client_that_reads_no_answers_is_dropped():
    with threaded(timeout_seconds=0.5) as server, server.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        script = re.search(r'src="(.*?)"', server.ask("/docs")[1])[1]  # It has over a megabyte.
        deaf.sendall(f"GET {script} HTTP/1.1\r\n\r\n".encode() * 50)
        for _ in range(HANG_SECONDS):
            read_until_closed(server.socket())  # This waits for one timeout.
            if server.metrics()["autoctr_connections",] == 1:
                break
        assert server.metrics()["autoctr_connections",] == 1


def test_idle_connections_make_room_for_a_new_client():
    with threaded(max_connections=4, keep_alive_seconds=NEVER) as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.connection()) for _ in range(10)]
        assert [probe_status(connection) for connection in connections] == [200] * 10
        assert server.metrics()["autoctr_connections",] <= 4


def test_more_silent_connections_than_files_keep_nobody_out_and_log_little(tmp_path):
    few_files = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    with contextlib.ExitStack() as stack:
        server = Server(tmp_path, f"timeout_seconds={NEVER}", model=BUNDLE, prelude=few_files)
        stack.callback(server.close)
        kept_alive = stack.enter_context(server.connection())
        assert probe_status(kept_alive) == 200
        for _ in range(300):
            stack.enter_context(server.socket())
        assert len(server.predict([server.empty_row()])) == 1
        assert server.ask("/reload", "")[0] == 200  # Files are left for a new model.
        assert probe_status(kept_alive) == 200
        for _ in range(20):
            assert read_until_closed(server.socket(b"not HTTP\r\n\r\n")).startswith(b"HTTP/1.1 400")
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(HANG_SECONDS) == 0
        log = server.process.stderr.read()
    assert "All 128 connections are in use" in log
    assert "Traceback" not in log
    assert len(log.splitlines()) < 15
