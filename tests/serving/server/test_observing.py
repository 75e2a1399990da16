"""The log of observed rows, against a bundle that is told of each row once."""

import contextlib
import csv
import stat
import threading
from pathlib import Path

import pytest

from autoctr_cli import UserError, runtime
from autoctr_cli.core.errors import Conflict, RunError
from autoctr_cli.data.io.dicts import DictReader
from autoctr_cli.serving.server import snapshots
from autoctr_cli.serving.server.observations import ObservedLog
from autoctr_cli.serving.server.service import Service

pytestmark = pytest.mark.filterwarnings("ignore:The model's memory")

STORED = Path(__file__).parents[2] / "stored"
ROWS = list(csv.DictReader((STORED / "format-3/log.csv").read_text().splitlines()))[:240]
NEW = [row | {"at": 1711929600 + 60 * n} for n, row in enumerate(ROWS)]
LATE, ASKED = ROWS[:3], [row | {"at": "2024-04-02"} for row in ROWS[:30]]


def knowing(rows, name=None):
    bundle = runtime.load(STORED / "bundle-1")
    bundle.observe(rows)
    bundle.id = name or bundle.id
    return bundle


def assert_knows(service, rows):
    assert service.bundle.predict(ASKED) == pytest.approx(knowing(rows).predict(ASKED), abs=1e-7)


@pytest.fixture
def serving(tmp_path):
    @contextlib.contextmanager
    def start(*bundles, most=10**9):
        """Each load gives the next of the `bundles`."""
        queue = list(bundles)
        with contextlib.closing(ObservedLog(tmp_path / "log", most)) as observations:
            yield Service(tmp_path, lambda _: queue.pop(0), observations)

    return start


def test_each_row_counts_once_through_restarts_swaps_and_a_way_back(serving):
    with serving(knowing([])) as service:
        for rows in (NEW[:10], LATE, NEW[10:20]):
            service.observe(rows, None)
    with serving(knowing([]), knowing([*LATE, *NEW[:15]], "next")) as service:
        assert_knows(service, LATE + NEW[:20])
        service.reload()
        service.observe(NEW[20:30], None)
        assert_knows(service, LATE + NEW[:30])
    with serving(knowing([*LATE, *NEW[:15]], "next"), knowing([])) as service:
        assert_knows(service, LATE + NEW[:30])
        service.reload()
        assert_knows(service, LATE + NEW[:30])


def test_the_log_stays_small_and_loses_nothing_of_its_own_model(serving, tmp_path, caplog):
    with serving(knowing([]), most=8000) as service:
        for at in range(0, len(NEW), 7):
            service.observe(NEW[at : at + 7], None)
        assert 0 < sum(len(batch.rows) for page in service.observations.pages(0) for batch in page) < 80
    assert len(list(tmp_path.glob("log/memory-*"))) == 1
    with serving(knowing([]), knowing(NEW[:200], "fresh"), knowing([], "stale"), most=8000) as service:
        assert_knows(service, NEW)
        service.reload()
        assert_knows(service, NEW)
        assert "dropped rows" not in caplog.text
        service.reload()
        assert "dropped rows" in caplog.text


def test_a_model_whose_update_skipped_some_rows_gets_them_from_the_log(serving):
    with serving(knowing([]), knowing(NEW[100:], "skipped")) as service:
        service.observe(NEW, None)
        service.reload()
        assert_knows(service, NEW)


def test_a_snapshot_is_not_replaced_while_a_reload_reads_it(serving, monkeypatch):
    with serving(knowing([]), knowing([]), most=8000) as service:
        service.observe(NEW[:20], None)
        client = threading.Thread(target=service.observe, args=(NEW[20:40], None))
        load_memory = snapshots.load_memory

        def load_during_a_request(*arguments):
            client.start()
            client.join(0.5)
            return load_memory(*arguments)

        monkeypatch.setattr(snapshots, "load_memory", load_during_a_request)
        service.reload()
        client.join()
        assert_knows(service, NEW[:40])


def test_a_key_that_comes_again_with_other_rows_is_refused(serving):
    with serving(knowing([])) as service:
        assert service.observe(NEW[:5], "a") == 5
        assert service.observe([dict(reversed(row.items())) for row in NEW[:5]], "a") == 0
        with pytest.raises(Conflict, match="Idempotency-Key"):
            service.observe(NEW[5:9], "a")
        assert service.observe(NEW[3:9], "b") == 4
        assert_knows(service, NEW[:9])


def test_the_log_is_private_and_keeps_no_column_that_the_model_does_not_read(serving, tmp_path):
    rows = [NEW[0] | {"email": f"person{number}@example.test"} for number in range(2)]
    with serving(knowing([])) as service:
        assert [service.observe([row], None) for row in (*rows, *rows)] == [1, 1, 0, 0]
    with serving(knowing([])) as service:  # The two stay apart, although only their addresses differed.
        assert_knows(service, [NEW[0], NEW[0]])
        files = list((tmp_path / "log").iterdir())
        assert {path.name.split("-")[0] for path in files} == {"observed.sqlite", "memory", "ledger"}
        assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert stat.S_IMODE((tmp_path / "log").stat().st_mode) == 0o700
    assert not any(b"example.test" in path.read_bytes() for path in (tmp_path / "log").iterdir())


def test_rows_that_cannot_be_logged_are_not_counted(serving):
    with serving(knowing([])) as service:
        service.observations._database.execute("PRAGMA max_page_count = 1")
        with pytest.raises(RunError, match="full"):
            service.observe(NEW, None)
        assert_knows(service, [])


def test_a_model_that_could_not_go_on_serving_is_refused(serving):
    needy, forgetful = knowing([], "needy"), knowing([], "forgetful")
    needy._row_reader = DictReader(needy._encoder.dialect, ["device"], [])
    forgetful.memory = None
    with serving(old := knowing([]), forgetful, needy) as service:
        with pytest.raises(UserError, match="no memory"):
            service.reload()
        service.answer(lambda bundle: bundle.predict(ASKED))
        with pytest.raises(UserError, match=r"latest request.*'device'"):
            service.reload()
        assert service.bundle is old


def test_two_servers_cannot_share_a_log(serving, tmp_path):
    with serving(knowing([])), pytest.raises(UserError, match="Another server"):
        ObservedLog(tmp_path / "log", 1)
