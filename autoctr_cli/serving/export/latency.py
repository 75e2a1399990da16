"""Measure how long the runtime takes for one raw row, and choose a model that meets a limit on that."""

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
from autoctr_cli.serving.runtime.storage import BundleContents, write_bundle

log = logging.getLogger(__name__)

LATENCY_ROWS = 600  # how many rows callers give for a measurement
_TARGET_SHARE = 0.9  # of the limit is aimed for, since timings vary


def row_latency(model: Model, rows: Sequence[Row], scratch: Path) -> float:
    """Return the median time in milliseconds that a bundle of the model takes for one row, on one thread.

    The bundle is written to a temporary folder in `scratch`. The first half of the `rows` warms it up, and
    the second half is measured. Each row is sent once, since a repeat would find all its cells in the caches.
    """
    graph = as_encoded_onnx(model, make_probe(model, encoded_inputs=True).inputs)
    seconds = []
    with (
        TemporaryDirectory(suffix=".partial", prefix=".", dir=scratch) as temporary,
        warnings.catch_warnings(action="ignore"),
    ):
        folder = Path(temporary, "bundle")
        write_bundle(folder, BundleContents("", model.encoder, model.memory, model.ledger, graph))
        bundle = Bundle(folder)
        for row in rows:
            started = time.perf_counter()
            bundle.predict([row])
            seconds.append(time.perf_counter() - started)
    return 1e3 * statistics.median(seconds[len(rows) // 2 :])


def within_latency(
    choices: Sequence[Callable[[], Model]], limit: float, rows: Sequence[Row], scratch: Path
) -> tuple[int, float]:
    """Return the position in `choices` of a model that meets the limit, and its latency in milliseconds.

    Each measurement takes an export. So after a miss, this skips as many choices as members would have to go
    if the latency were proportional to their number.

    Args:
        choices: Functions that build ever lighter models, the preferred one first.
        limit: The most milliseconds that one row may take. All but the last choice must leave a margin.
        rows: The raw rows to measure with, as for `row_latency`.
        scratch: The folder for the temporary bundles.

    Raises:
        UserError: Even the last choice is too slow.
    """
    target = _TARGET_SHARE * limit
    last = len(choices) - 1
    position = 0
    while True:
        model = choices[position]()
        latency = row_latency(model, rows, scratch)
        if latency <= target or position == last:
            break
        members = len(model.members)
        log.info("With %d members, one row takes %.2f ms. A lighter model is tried.", members, latency)
        affordable_members = max(int(members * _TARGET_SHARE * limit / latency), 1)
        position = min(position + max(1, members - affordable_members), last)
    if latency > limit:
        raise UserError(
            f"limits.latency_ms: the lightest model takes {latency:.2f} ms for one row here. Raise the "
            "limit, or start a run with a lower limits.macs or with features.memory=false."
        )
    return position, latency
