"""How long a model takes for one raw row in the runtime, and the largest part of it that meets a limit."""

import logging
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.dicts import Row
from autoctr_cli.model.model import Model
from autoctr_cli.serving.export.onnx_check import make_probe
from autoctr_cli.serving.export.onnx_file import as_encoded_onnx
from autoctr_cli.serving.runtime.bundle import Bundle
from autoctr_cli.serving.runtime.storage import Contents, write_bundle

log = logging.getLogger(__name__)

ROWS = 600
_MARGIN = 0.9  # of the limit, since timings vary


def row_latency(model: Model, rows: Sequence[Row], scratch: Path) -> float:
    """The median in milliseconds, on one thread of this machine, of the later half of the rows.

    Each is sent once, since a row that comes again finds even its time in a cache.
    """
    graph = as_encoded_onnx(model, make_probe(model, encoded_inputs=True).inputs)
    with TemporaryDirectory(".partial", ".", scratch) as folder, warnings.catch_warnings(action="ignore"):
        write_bundle(Path(folder, "bundle"), Contents("", model.encoder, model.memory, model.ledger, graph))
        bundle, seconds = Bundle(Path(folder, "bundle")), []
        for row in rows:
            started = time.perf_counter()
            bundle.predict([row])
            seconds.append(time.perf_counter() - started)
    return 1e3 * statistics.median(seconds[len(rows) // 2 :])


def within_latency(
    choices: Sequence[Callable[[], Model]], limit: float, rows: Sequence[Row], scratch: Path
) -> tuple[int, float]:
    """Which of ever lighter models is the first to meet the limit, and its latency.

    Each try takes an export, so after a miss it skips as many as the miss suggests.
    """
    at = 0
    while (found := row_latency(model := choices[at](), rows, scratch)) > _MARGIN * limit and at + 1 < len(
        choices
    ):
        log.info(
            "With %d members, one row takes %.2f ms. A lighter model is tried.", len(model.members), found
        )
        at += max(1, len(model.members) - max(int(len(model.members) * _MARGIN * limit / found), 1))
        at = min(at, len(choices) - 1)
    if found > limit:
        raise UserError(
            f"limits.latency_ms: the lightest model takes {found:.2f} ms for one row here. Raise the "
            "limit, or start a run with a lower limits.macs or with features.memory=false."
        )
    return at, found
