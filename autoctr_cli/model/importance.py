"""How much a model relies on each column: the rise in logloss when that column is shuffled."""

import math
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from autoctr_cli.core.metrics import Difference, row_losses
from autoctr_cli.core.seeds import stream
from autoctr_cli.evaluation.diagnostics import PermutationImportance
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

MAX_ROWS = 100_000
_MIN_ROWS, _PROBE_ROWS, _BLOCK_ROWS = 200, 2000, 8000
ENOUGH_ROWS = 30_000  # for every column, before time goes to a further member
_Z = 1.96  # of a 95% interval
# A column that stopped as soon as its interval left zero would often stop on luck.
_CLEAR_ERRORS, _CLEAR_CLICKS = 5, 100


class _Rise:
    """A weighted mean of rows' rises in loss, with its standard error, gathered block by block."""

    def __init__(self) -> None:
        self._sums = np.zeros(5)

    def add(self, gaps: np.ndarray, weights: np.ndarray, log_rows: np.ndarray) -> None:
        """The parts of an aggregated row, which share their number in `log_rows`, count as one."""
        codes = np.unique(log_rows, return_inverse=True)[1]
        parts = np.bincount(codes, weights * gaps)
        weights = np.bincount(codes, weights)
        self._sums += weights.sum(), parts.sum(), weights @ weights, weights @ parts, parts @ parts

    def interval(self, errors: float = _Z) -> Difference:
        weight, total, squared_weights, products, squares = self._sums.tolist()
        mean = total / weight
        half = errors * math.sqrt(max(squares - 2 * mean * products + mean**2 * squared_weights, 0)) / weight
        return Difference(mean, mean - half, mean + half)

    @property
    def clear(self) -> bool:
        wide = self.interval(_CLEAR_ERRORS)
        return not wide.low <= 0 <= wide.high


def permutation_importance(
    model: Model, data: TrainingData, hardware: Hardware, seconds: float, seed: int
) -> PermutationImportance | None:
    """For the main label, on as many validation rows as the time allows. None if that is too few."""
    return timed_importance(model, data.store.rows("valid").of_label(0), hardware, seconds, seed)


def timed_importance(
    model: Model, rows: Rows, hardware: Hardware, seconds: float, seed: int
) -> PermutationImportance | None:
    deadline, count = time.monotonic() + seconds, _affordable_members(model, rows, hardware, seconds)
    return measure_importance(model, rows, hardware, seed, count, deadline) if count else None


def measure_importance(
    model: Model,
    rows: Rows,
    hardware: Hardware,
    seed: int,
    count: int,
    deadline: float = math.inf,
    shift: float = 0.0,
    label: int = 0,
) -> PermutationImportance:
    """Of the first `count` members, whose logits get `shift`. The `rows` are those of one `label`.

    Rows are taken in blocks, each sized by the pace of the last. Where time is short, they go to the
    columns that are not yet clear of zero.
    """
    rng = stream(seed, "importance")
    rows = rows.sample(MAX_ROWS, rng)
    donors = rows.same_within_row(rng.permutation(len(rows)))
    order = _stratified_order(rows, rng)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    rises = {name: _Rise() for name in _columns(model, count)}
    names, done, size = list(rises), 0, _MIN_ROWS

    def predict(encoded: Encoded) -> np.ndarray:
        return model.logits(encoded, hardware, count)[:, label] + shift

    while len(block := order[done : done + size]):
        started, pair = time.monotonic(), (rows.take(block), rows.take(donors[block]))
        for name, gaps in _shuffled_gaps(predict, *pair, rows.clicks[block], model.encoder, names):
            rises[name].add(gaps, weights[block], rows.log_rows[block])
        done, now = done + len(block), time.monotonic()
        affordable = (deadline - now) * len(block) * (len(names) + 1) / max(now - started, 1e-9)
        short = affordable < (len(order) - done) * (len(rises) + 1)
        narrow = short and np.bincount(rows.clicks[order[:done]], minlength=2).min() >= _CLEAR_CLICKS
        names = [name for name, rise in rises.items() if not (narrow and rise.clear)] or list(rises)
        if (size := int(min(affordable / (len(names) + 1), 4 * done, _BLOCK_ROWS))) < _MIN_ROWS:
            break
    return PermutationImportance(done, count, {name: rise.interval() for name, rise in rises.items()})


def _affordable_members(model: Model, rows: Rows, hardware: Hardware, seconds: float) -> int:
    """Timed here, because the workers' cost model does not hold in the driver and in fp32."""

    def seconds_per_row(member: int, size: int) -> float:
        encoded, started = rows.take(np.arange(min(size, len(rows)))), time.monotonic()
        model.members[member].logits(encoded, hardware)
        return (time.monotonic() - started) / len(encoded.ids)

    per_row = min(seconds_per_row(0, _MIN_ROWS) for _ in range(2))
    if per_row * min(_MIN_ROWS, len(rows)) * (len(_columns(model, 1)) + 1) > seconds:
        return 0
    per_row, enough = 0.0, min(ENOUGH_ROWS, len(rows))
    for member in range(len(model.members)):
        per_row += seconds_per_row(member, _PROBE_ROWS)
        if per_row * enough * (len(_columns(model, member + 1)) + 1) > seconds:
            return max(member, 1)
    return len(model.members)


def _columns(model: Model, count: int) -> list[str]:
    read = {name for member in model.members[:count] for name in member.reads}
    layout = model.encoder.layout
    raw = [name for name in model.encoder.features if name in read]
    derived = [
        name for name in (*layout.number_groups, *layout.slot_groups) if name not in model.encoder.features
    ]
    return list(dict.fromkeys([*raw, *derived]))


def _stratified_order(rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """The rows that count, in a random order of which each stretch has the click rate of the whole."""
    counted = True if rows.weights is None else rows.weights > 0
    classes = [rng.permutation(np.flatnonzero((rows.clicks == label) & counted)) for label in (0, 1)]
    places = np.concatenate([(np.arange(len(each)) + 0.5) / len(each) for each in classes])
    order = np.concatenate(classes)
    row_places = np.ones(len(rows))
    row_places[order] = places
    return order[np.lexsort((rows.log_rows[order], rows.same_within_row(row_places)[order]))]


def _shuffled_gaps(
    predict: Callable[[Encoded], np.ndarray],
    encoded: Encoded,
    donors: Encoded,
    labels: np.ndarray,
    encoder: Encoder,
    names: Iterable[str],
) -> Iterator[tuple[str, np.ndarray]]:
    """Each row's rise in loss when it has its donor's value of a column.

    All that was made of a column moves together, so the model sees only values that could occur.
    """
    numeric = [column.name for column in encoder.numeric]
    groups = (encoder.layout.number_groups, numeric, encoder.layout.slot_groups)
    sources = [np.array(of_array, object) for of_array in groups]
    before = row_losses(labels, predict(encoded))
    for name in names:
        parts = zip(sources, donors, encoded, strict=True)
        shuffled = Encoded(*(np.where(owners == name, theirs, ours) for owners, theirs, ours in parts))
        yield name, row_losses(labels, predict(shuffled)) - before
