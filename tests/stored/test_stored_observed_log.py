"""The rows that a release's server accepted are all still counted. Never regenerate their logs.

`observed-1` has a snapshot of the first two requests. Its last request repeats five rows, which counted
twice. `observed-2` has two requests and no snapshot.
"""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

from autoctr_cli import runtime
from autoctr_cli.core.errors import Conflict
from autoctr_cli.serving.server.observations import ObservedLog
from autoctr_cli.serving.server.service import Service

STORED = Path(__file__).parent


@pytest.mark.filterwarnings("ignore:The model's memory")
@pytest.mark.parametrize(
    ("name", "bundle", "loses_snapshot"),
    [
        ("observed-1", "bundle-1", False),
        ("observed-1", "bundle-1", True),
        ("observed-2", "release-0.3/bundle", False),
    ],
)
def test_a_server_goes_on_from_a_stored_log(tmp_path, name, bundle, loses_snapshot):
    then = json.loads((STORED / name / "requests.json").read_text())
    log = shutil.copytree(STORED / name / "log", tmp_path / "log")
    if loses_snapshot:
        next(log.glob("memory-*")).unlink()
    for _ in ("migrated", "opened again"):
        with contextlib.closing(ObservedLog(log, 10**9)) as observations:
            service = Service(STORED / bundle, runtime.load, observations)
            assert service.observe(then["second"], "second") == 0
            assert service.observe(then["second"], None) == 0
            with pytest.raises(Conflict):
                service.observe(then["second"], "first")
            assert service.bundle.predict(then["asked"]) == pytest.approx(then["probabilities"], abs=1e-4)
