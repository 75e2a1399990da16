"""Compare an ONNX file in onnxruntime with its model in torch, on rows made to reach every case."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from autoctr_cli.core.extras import require
from autoctr_cli.core.onnx_sessions import open_session
from autoctr_cli.core.requests import ALONE
from autoctr_cli.data.schema.fields import MANY_KEY_KINDS, MISSING, RESERVED, UNKNOWN
from autoctr_cli.features.encoding.columns import NumericColumn, Vocabulary
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.intake import as_outputs
from autoctr_cli.features.layout import AGE_BINS
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.serving.export.graph import IDS, NUMBERS
from autoctr_cli.serving.export.onnx_file import gives_logits
from autoctr_cli.serving.runtime.graph import BundleGraph
from autoctr_cli.serving.runtime.session import graph_inputs

PROBE_ROWS = 2048  # of a probe
_BATCH_SIZES = (1, 1, 1, 2, 7, 64, 500)  # and then the remaining rows, since a graph must take any number
_REQUEST_SIZES = (2, 3, 7, 20)  # are tried in turn after the largest, until half of the rows are used
_TOLERANCE = 1e-3  # in probability and in log-odds
_LOG_ODDS_QUANTILE = 0.99  # In a few extreme rows, rounding alone moves the log-odds by more.
_SPECIAL_COPIES = 16  # of a missing or unknown value among those to try, since they are common in real rows
_SPREAD_IDS = 256  # are tried of a vocabulary, spaced geometrically from the commonest to the rarest


@dataclass(frozen=True)
class Probe:
    """Rows to check an export on, with the right answers.

    Example::

        probe = make_probe(model)
        difference = largest_difference(as_onnx(model, probe.inputs), probe)
    """

    inputs: Mapping[str, np.ndarray]  # the graph's inputs by name, each with `PROBE_ROWS` rows
    probabilities: np.ndarray  # [rows, labels], as the model computes them in torch
    # For a graph that gives logits: the same rows with requests and positions, and the model's encoder.
    placed: tuple[Encoded, Encoder] | None = None


def require_extra() -> None:
    """Raise `UserError` unless the packages for exporting are installed."""
    require("onnx", "onnxruntime", "onnxscript", purpose="Exporting", extra="onnx")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it on import, which the exporter may do.


def make_probe(model: Model, encoded_inputs: bool = False) -> Probe:
    """Make up `PROBE_ROWS` rows that reach the borders of the model's bins and vocabularies, and score them.

    The inputs are raw numbers and ids for `as_onnx`, or with `encoded_inputs` those for `as_encoded_onnx`.
    """
    encoder = model.encoder
    rng = np.random.default_rng(0)
    thresholds = [member.view.rare_below for member in model.members]
    numbers = [probing_numbers(column, rng) for column in encoder.numeric]
    ids = [_probing_ids(field, thresholds, rng) for field in encoder.categorical]
    codes = np.arange(
        PROBE_ROWS
    )  # `assemble` takes distinct values and codes, and here each row has its own.
    flat = encoder.assemble(
        PROBE_ROWS, [(values, codes) for values in numbers], [(slots, codes) for slots in ids]
    )
    encoded = _with_derived_columns(flat, encoder, thresholds, rng)
    if encoded_inputs:
        inputs = graph_inputs(encoded)
    else:
        inputs = {NUMBERS: np.array(numbers).T, IDS: encoded.ids.astype(np.int64)}
    with_columns = {name: values for name, values in inputs.items() if values.size}
    if not (encoded_inputs and gives_logits(model)):
        return Probe(with_columns, model.probabilities(encoded, Hardware()))
    placed = _with_requests_and_positions(encoded, encoder, rng)
    return Probe(with_columns, model.probabilities(placed, Hardware()), (placed, encoder))


def _with_requests_and_positions(encoded: Encoded, encoder: Encoder, rng: np.random.Generator) -> Encoded:
    """Put up to half of the rows into requests that need no shortlist, and all into random positions."""
    if encoder.request:
        largest = encoder.request.size
        sizes = np.minimum([largest, *np.resize(_REQUEST_SIZES, PROBE_ROWS)], largest)
        requests = np.arange(1, len(sizes) + 1, dtype=np.uint64).repeat(sizes)[:PROBE_ROWS]
        requests[PROBE_ROWS // 2 :] = ALONE
        encoded = encoded._replace(requests=requests)
    if encoder.position:
        encoded = encoded._replace(positions=rng.integers(len(encoder.position.table), size=PROBE_ROWS))
    return encoded


def _with_derived_columns(
    flat: Encoded, encoder: Encoder, thresholds: list[int], rng: np.random.Generator
) -> Encoded:
    """Append random values for the encoder's derived numbers, sequences and ages."""
    ids = [flat.ids]
    for column in encoder.layout.slots:
        if column.kind == "ages":
            ids.append(rng.integers(AGE_BINS, size=(PROBE_ROWS, column.slots)))
        elif column.kind == "sequence":
            field = encoder.categorical[encoder.category(column.owner) or 0]
            ids += [_probing_ids(field, thresholds, rng).T for _ in range(column.slots)]
    numbers = rng.standard_normal((PROBE_ROWS, encoder.widths[0] - len(encoder.numeric)), np.float32)
    return Encoded(np.hstack([flat.dense, numbers]), flat.bins, np.hstack(ids).astype(np.int32))


def largest_difference(content: bytes, probe: Probe) -> float:
    """Run a serialised ONNX model on the probe, and return its largest error in probability.

    Raises:
        ValueError: onnxruntime and torch differ by more than rounding explains.
    """
    actual = _outputs(content, probe)
    expected = np.array(as_outputs(probe.probabilities))
    is_defined = ~np.isnan(expected)  # An extreme row may overflow a deep stack of products.
    actual = actual[is_defined]
    expected = expected[is_defined]
    largest = float(np.abs(actual - expected).max())
    # Log-odds show an error in tiny probabilities too.
    in_log_odds = np.quantile(np.abs(logit(actual) - logit(expected)), _LOG_ODDS_QUANTILE)
    if not (largest <= _TOLERANCE and in_log_odds <= _TOLERANCE):  # Written so, a NaN fails too.
        raise ValueError(
            f"onnxruntime differs from torch by {largest:.1e} in probability "
            f"and {in_log_odds:.1e} in log-odds"
        )
    return largest


def _outputs(content: bytes, probe: Probe) -> np.ndarray:
    """Return the probabilities [outputs, rows] that a serialised ONNX model gives for the probe's rows."""
    if probe.placed:
        rows, encoder = probe.placed
        graph = BundleGraph(content, encoder)
        # The last row is alone, and shows whether the graph takes a single one.
        batches = np.split(np.arange(PROBE_ROWS), [PROBE_ROWS - 1])
        return np.array(as_outputs(np.hstack([graph.probabilities(rows.take(batch)) for batch in batches]).T))
    session = open_session(content)
    batches = np.split(np.arange(PROBE_ROWS), np.cumsum(_BATCH_SIZES))
    feeds = ({name: values[batch] for name, values in probe.inputs.items()} for batch in batches)
    return np.hstack([session.run(None, feed) for feed in feeds])


def probing_numbers(column: NumericColumn, rng: np.random.Generator) -> np.ndarray:
    """Return raw values [ROWS] to try in a numeric column.

    They are each bin's borders, the nearest floats on both sides of those, a value inside each bin, and
    missing and extreme values.
    """
    knots = np.array([column.low, *column.edges, column.high])
    borders = np.concatenate([knots, column.cuts])
    neighbours = np.nextafter(borders, [[-np.inf], [np.inf]]).ravel()
    inside = rng.uniform(knots[:-1], knots[1:])
    missing = np.full(_SPECIAL_COPIES, np.nan)
    # The transform "log_square" changes its formula at 2.
    special = [0, -1, 2, 2.5, column.low - 1, column.high + 1, -1e30, 1e30]
    return _shuffled_repeats(np.concatenate([borders, neighbours, inside, missing, special]), PROBE_ROWS, rng)


def _probing_ids(field: Vocabulary, thresholds: list[int], rng: np.random.Generator) -> np.ndarray:
    """Return ids [slots, ROWS] to try in a field: common, rare, unknown and missing ones.

    `thresholds` has each member's `rare_below`. The ids on both sides of each such cut-off are included.
    """
    size = RESERVED + len(field.values)
    reading = field.reading
    borders = [field.size(threshold) + step for threshold in thresholds for step in (-1, 0)]
    pool = np.concatenate([[UNKNOWN, MISSING] * _SPECIAL_COPIES, borders, np.geomspace(1, size, _SPREAD_IDS)])
    pool = pool.astype(np.int32).clip(max=size - 1)
    if reading.kind not in MANY_KEY_KINDS:
        return _shuffled_repeats(pool, PROBE_ROWS, rng)[None]
    lengths = _shuffled_repeats(np.arange(reading.slots + 1), PROBE_ROWS, rng)
    return reading.spread(_shuffled_repeats(pool[pool != MISSING], lengths.sum(), rng), lengths)


def _shuffled_repeats(pool: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Repeat `pool` to a length of `count`, and shuffle it. Random draws could leave some of it out."""
    return rng.permutation(np.resize(pool, count))
