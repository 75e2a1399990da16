"""The rows that a release's server accepted are all still counted. Never regenerate its log.

The log has a snapshot of the first two requests. Its last request repeats five rows, which counted twice.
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
THEN = json.loads((STORED / "observed-1/requests.json").read_text())


@pytest.mark.filterwarnings("ignore:The model's memory")
@pytest.mark.parametrize("has_snapshot", [True, False])
def test_a_server_goes_on_from_a_stored_log(tmp_path, has_snapshot):
    log = shutil.copytree(STORED / "observed-1/log", tmp_path / "log")
    if not has_snapshot:
        next(log.glob("memory-*")).unlink()
    for _ in ("migrated", "opened again"):
        with contextlib.closing(ObservedLog(log, 10**9)) as observations:
            service = Service(STORED / "bundle-1", runtime.load, observations)
            assert service.observe(THEN["second"], "second") == 0
            assert service.observe(THEN["second"], None) == 0
            with pytest.raises(Conflict):
                service.observe(THEN["second"], "first")
            assert service.bundle.predict(THEN["asked"]) == pytest.approx(THEN["probabilities"], abs=1e-4)
