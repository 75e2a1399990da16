"""Compare an ONNX file in onnxruntime with its model in torch, on rows made to reach every case."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from autoctr_cli.core.extras import require
from autoctr_cli.data.schema.fields import MISSING, RESERVED, UNKNOWN
from autoctr_cli.features.encoding.columns import NumericColumn, Vocabulary
from autoctr_cli.features.encoding.intake import as_outputs
from autoctr_cli.features.memory.design import AGE_BINS
from autoctr_cli.features.memory.memory import Recalled
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.serving.export.graph import IDS, NUMBERS
from autoctr_cli.serving.runtime.session import graph_inputs, open_session

ROWS = 2048
_BATCHES = (1, 1, 1, 2, 7, 64, 500)  # and then the rest
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Probe:
    """Rows to check an export on, with the right answers."""

    inputs: Mapping[str, np.ndarray]  # those that the model has columns for
    probabilities: np.ndarray  # [rows, labels], by torch


def require_extra() -> None:
    require("onnx", "onnxruntime", "onnxscript", purpose="Exporting", extra="onnx")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import, and the exporter may import it too


def make_probe(model: Model, encoded_inputs: bool = False) -> Probe:
    """For a graph of raw numbers and ids, or with `encoded_inputs` for that of a bundle."""
    encoder, rng, rows = model.encoder, np.random.default_rng(0), np.arange(ROWS)
    thresholds = [member.view.rare_below for member in model.members]
    numbers = [probing_numbers(column, rng) for column in encoder.numeric]
    ids = [_ids(field, thresholds, rng) for field in encoder.categorical]
    flat = encoder.assemble(ROWS, ((each, rows) for each in numbers), ((each, rows) for each in ids))
    derived = rng.integers(AGE_BINS, size=(ROWS, len(encoder.derived.slot_names)), dtype=np.int32)
    for placed in encoder.derived.placed:  # the slots that remain are ages
        field, slots = encoder.categorical[encoder.category(placed.sequence.of) or 0], placed.sequence.slots
        items = np.concatenate([_ids(field, thresholds, rng) for _ in range(slots)])
        derived[:, placed.start : placed.start + slots] = items.T
    recalled = rng.standard_normal((ROWS, len(encoder.derived.dense_names)), np.float32)
    encoded = flat.with_recalled(Recalled(recalled, derived))
    inputs = (
        graph_inputs(encoded)
        if encoded_inputs
        else {NUMBERS: np.array(numbers).T, IDS: encoded.ids.astype(np.int64)}
    )
    present = {name: each for name, each in inputs.items() if each.size}
    return Probe(present, model.probabilities(encoded, Hardware()))


def largest_difference(content: bytes, probe: Probe) -> float:
    """In probability. Raises `ValueError` if the two differ by more than rounding."""
    session = open_session(content)
    batches = np.split(np.arange(ROWS), np.cumsum(_BATCHES))
    feeds = ({name: each[batch] for name, each in probe.inputs.items()} for batch in batches)
    found, expected = (
        np.hstack([session.run(None, feed) for feed in feeds]),
        np.array(as_outputs(probe.probabilities)),
    )
    defined = ~np.isnan(expected)  # an extreme row may overflow a deep stack of products
    found, expected = found[defined], expected[defined]
    largest = float(np.abs(found - expected).max())
    # Log-odds show an error in tiny probabilities too. In a few extreme rows, rounding alone moves them.
    usual = np.quantile(np.abs(logit(found) - logit(expected)), 0.99)
    if not (largest <= _TOLERANCE and usual <= _TOLERANCE):
        raise ValueError(
            f"onnxruntime differs from torch by {largest:.1e} in probability and {usual:.1e} in log-odds"
        )
    return largest


def probing_numbers(column: NumericColumn, rng: np.random.Generator) -> np.ndarray:
    """Each bin's edge and cut, their two neighbours and a value inside, and missing and extreme values."""
    knots = np.array([column.low, *column.edges, column.high])
    borders = np.concatenate([knots, column.cuts])
    beside = np.nextafter(borders, [[-np.inf], [np.inf]]).ravel()
    odd = [*[np.nan] * 16, 0, -1, 2, 2.5, column.low - 1, column.high + 1, -1e30, 1e30]
    return _dealt(np.concatenate([borders, beside, rng.uniform(knots[:-1], knots[1:]), odd]), ROWS, rng)


def _ids(field: Vocabulary, thresholds: list[int], rng: np.random.Generator) -> np.ndarray:
    """[slots, rows] of common, rare, unknown and missing values, and of those at each network's threshold."""
    size, reading = RESERVED + len(field.values), field.reading
    borders = [field.size(threshold) + step for threshold in thresholds for step in (-1, 0)]
    pool = np.concatenate([[UNKNOWN, MISSING] * 16, borders, np.geomspace(1, size, 256)])
    pool = pool.astype(np.int32).clip(max=size - 1)
    if reading.kind != "list":
        return _dealt(pool, ROWS, rng)[None]
    lengths = _dealt(np.arange(reading.slots + 1), ROWS, rng)
    return reading.spread(_dealt(pool[pool != MISSING], lengths.sum(), rng), lengths)


def _dealt(pool: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Unlike random draws, this leaves none of the pool out."""
    return rng.permutation(np.resize(pool, count))
