"""Measure permutation importance: how much a model's logloss rises when one column is shuffled.

Each row gets the column's value from one other random row, its *donor*, and is scored again. The importance
is the weighted mean of the rows' rises in loss. Its 95% interval is a normal one that takes the log's
requests, or else its rows, to be independent. This shows what the model relies on, not what causes clicks: of
two columns that say the same, each may seem unimportant.

In a log of requests the model scores whole requests, and the rows of one request have their donors in one
other request. So a column that is the same throughout a request, such as the user, stays so.

Every column costs a pass over the rows, so the measurement is fitted to a time allowance. It gives up members
first, and then rows.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from autoctr_cli.core.metrics import Difference, row_losses
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.core.seeds import stream
from autoctr_cli.evaluation.diagnostics import PermutationImportance
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.learners.base import Member
from autoctr_cli.model.model import Model
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

MAX_ROWS = 100_000
ENOUGH_ROWS = 30_000  # every column gets this many before any time goes to scoring a further member

_MIN_BLOCK_ROWS = 200  # also the size of the first block
_MAX_BLOCK_ROWS = 8000
_MAX_BLOCK_GROWTH = 4  # times the rows done so far, since the pace of a few rows is a poor guide
_PROBE_ROWS = 2000  # on which each member is timed
_MIN_SECONDS = 1e-9  # a clock may not tick during a block
_Z_95 = 1.96  # the normal quantile of a two-sided 95% interval
# When time is short, a column stops early once its rise is this far from zero, on at least this many rows of
# each class. If it stopped as soon as its 95% interval left zero, it would often stop on luck.
_CLEAR_STANDARD_ERRORS = 5
_CLEAR_ROWS_OF_A_CLASS = 100


class _MeanRise:
    """The weighted mean of rows' rises in loss, with its standard error, gathered block by block.

    Let w be a row's weight, and s its weight times its rise. The mean is m = sum(s) / sum(w), and its
    standard error is sqrt(sum((s - m * w)^2)) / sum(w). Multiplied out, both need only five running sums.
    """

    def __init__(self) -> None:
        self._sums = np.zeros(5)  # of w, s, w * w, w * s and s * s

    def add(self, rises: np.ndarray, weights: np.ndarray, units: np.ndarray) -> None:
        """Add a block of rows. Those that share one of the `units`, as a request's rows do, count as one."""
        groups = np.unique(units, return_inverse=True)[1]
        s = np.bincount(groups, weights * rises)
        w = np.bincount(groups, weights)
        self._sums += (w.sum(), s.sum(), w @ w, w @ s, s @ s)

    def interval(self, standard_errors: float = _Z_95) -> Difference:
        """Return the mean, with an interval that reaches this many standard errors to either side."""
        sum_w, sum_s, sum_ww, sum_ws, sum_ss = self._sums.tolist()
        mean = sum_s / sum_w
        squared_residuals = max(sum_ss - 2 * mean * sum_ws + mean**2 * sum_ww, 0)
        margin = standard_errors * math.sqrt(squared_residuals) / sum_w
        return Difference(mean, mean - margin, mean + margin)

    @property
    def is_clear(self) -> bool:
        """Whether the mean is so far from zero that more rows are better spent on other columns."""
        wide = self.interval(_CLEAR_STANDARD_ERRORS)
        return not wide.low <= 0 <= wide.high


def permutation_importance(
    model: Model, data: TrainingData, hardware: Hardware, seconds: float, seed: int
) -> PermutationImportance | None:
    """Return the `timed_importance` on the validation rows of `data`."""
    return timed_importance(model, data.store.rows("valid").of_label(0), hardware, seconds, seed)


def timed_importance(
    model: Model, rows: Rows, hardware: Hardware, seconds: float, seed: int
) -> PermutationImportance | None:
    """Measure the main label's importance in about `seconds`, with as many members and rows as fit.

    `rows` has the main label alone. Return None if the time is too short for one member on 200 rows.
    """
    deadline = time.monotonic() + seconds
    member_count = _affordable_members(model, rows, hardware, seconds)
    if not member_count:
        return None
    return measure_importance(model, rows, hardware, seed, member_count, deadline)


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
    """Measure each column's importance on a sample of at most about `MAX_ROWS` rows.

    The rows are taken in blocks, and each block is sized by the pace of the one before. If the time will not
    last for all of them, it goes to the columns whose rise is not yet clearly different from zero.

    Args:
        model: The model to measure.
        rows: Rows that have only the label which is measured.
        hardware: Where the members run.
        seed: The seed of the sample and of the shuffle.
        count: How many of the model's members to score, from the first on.
        deadline: When to stop, on the clock of `time.monotonic`. The first block is always scored.
        shift: What to add to the logits, if the rows kept another share of non-clicks than the training rows.
        label: The position of the measured label among the model's labels.
    """
    rng = stream(seed, "importance")
    rows = with_whole_requests(rows.sample(MAX_ROWS, rng))
    if rows.requests is None:
        donors = rows.same_within_row(rng.permutation(len(rows)))
        order = _stratified_order(rows, rng)
        block_ends = np.arange(len(order) + 1)
    else:
        donors, order, block_ends = _shuffled_requests(rows, rng)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    rises = {column: _MeanRise() for column in _columns(model, count)}

    def predict(encoded: Encoded) -> np.ndarray:
        return model.logits(encoded, hardware, count)[:, label] + shift

    active = list(rises)  # the columns that the next block shuffles
    done = 0
    block_size = _MIN_BLOCK_ROWS
    while done < len(order) and block_size >= _MIN_BLOCK_ROWS:
        end = block_ends[block_ends.searchsorted(min(done + block_size, len(order)))]
        block = order[done:end]
        started = time.monotonic()
        encoded = rows.take(block)
        donated = rows.take(donors[block])
        for column, row_rises in _row_rises(
            predict, encoded, donated, rows.clicks[block], model.encoder, active
        ):
            rises[column].add(row_rises, weights[block], rows.units[block])
        done += len(block)

        # A row is scored once as it is, and once for each shuffled column.
        now = time.monotonic()
        affordable_scores = (
            (deadline - now) * len(block) * (len(active) + 1) / max(now - started, _MIN_SECONDS)
        )
        is_short_of_time = affordable_scores < (len(order) - done) * (len(rises) + 1)
        active = _unclear_columns(rises, rows.clicks[order[:done]]) if is_short_of_time else list(rises)
        block_size = int(
            min(affordable_scores / (len(active) + 1), _MAX_BLOCK_GROWTH * done, _MAX_BLOCK_ROWS)
        )
    return PermutationImportance(done, count, {column: rise.interval() for column, rise in rises.items()})


def with_whole_requests(rows: Rows) -> Rows:
    """Return single-label rows together with the other rows of their requests, which get no weight.

    A label may be known in only some rows of a request, but the model must see all of them.
    """
    if rows.requests is None or rows.subset is None:
        return rows
    requests = RequestGroups.of(rows.features.requests).numbers
    whole = np.flatnonzero(np.isin(requests, requests[rows.subset]))
    weights = np.zeros(len(requests), np.float32)
    weights[rows.subset] = rows.given_weights
    return replace(rows, subset=whole, all_weights=weights, all_labels=(rows.all_labels == 1).view(np.uint8))


def _shuffled_requests(rows: Rows, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shuffle whole requests, and give each the rows of one other as donors, over again if it has fewer.

    Returns:
        Each row's donor [rows], the positions [rows] of one random request's rows after another's, and the
        places in that order at which a request ends.
    """
    requests = RequestGroups(rows.units)
    donor_requests = rng.permutation(len(requests))[requests.numbers]
    places = requests.places(rng.random(len(rows))) % requests.sizes[donor_requests]
    donors = rows.same_within_row(requests.order[requests.starts[donor_requests] + places])
    shuffled = rng.permutation(np.flatnonzero(requests.sums(rows.given_weights) > 0))
    return donors, requests.rows_of(shuffled), requests.sizes[shuffled].cumsum()


def _unclear_columns(rises: Mapping[str, _MeanRise], scored_labels: np.ndarray) -> list[str]:
    """Return the columns whose rise may still be zero. If none is, or it is too early to say, return all."""
    if np.bincount(scored_labels, minlength=2).min() < _CLEAR_ROWS_OF_A_CLASS:
        return list(rises)
    return [column for column, rise in rises.items() if not rise.is_clear] or list(rises)


def _affordable_members(model: Model, rows: Rows, hardware: Hardware, seconds: float) -> int:
    """Return how many members, from the first on, can be measured on `ENOUGH_ROWS` rows in the time.

    It is at least 1 if the first member can be measured on the smallest block, and otherwise 0. The members
    are timed here, because the search's cost model holds for the workers, and not for this process in
    float32.
    """

    def seconds_per_row(member: Member, row_count: int) -> float:
        encoded = rows.take(np.arange(min(row_count, len(rows))))
        started = time.monotonic()
        member.logits(encoded, hardware)
        return (time.monotonic() - started) / len(encoded.ids)

    def passes(member_count: int) -> int:
        return len(_columns(model, member_count)) + 1

    first_pace = min(
        seconds_per_row(model.members[0], _MIN_BLOCK_ROWS) for _ in range(2)
    )  # one call warms up
    if first_pace * min(_MIN_BLOCK_ROWS, len(rows)) * passes(1) > seconds:
        return 0
    total_pace = 0.0
    for position, member in enumerate(model.members):
        total_pace += seconds_per_row(member, _PROBE_ROWS)
        if total_pace * min(ENOUGH_ROWS, len(rows)) * passes(position + 1) > seconds:
            return max(position, 1)
    return len(model.members)


def _columns(model: Model, member_count: int) -> list[str]:
    """Return what is shuffled: the log's columns that the first members read, then the derived features."""
    read = {name for member in model.members[:member_count] for name in member.reads}
    layout = model.encoder.layout
    raw = [name for name in model.encoder.features if name in read]
    derived = [
        name for name in (*layout.number_groups, *layout.slot_groups) if name not in model.encoder.features
    ]
    return list(dict.fromkeys([*raw, *derived]))


def _stratified_order(rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """Return the positions of the rows that have weight, in a random order that spreads the clicks evenly.

    However early the measurement stops, the rows that it has scored then have the click rate of the whole.
    The parts of an aggregated row stay next to each other.
    """
    has_weight = True if rows.weights is None else rows.weights > 0
    classes = [rng.permutation(np.flatnonzero((rows.clicks == label) & has_weight)) for label in (0, 1)]
    # Each class is spaced evenly between 0 and 1, so sorting by those keys interleaves the two.
    sort_keys = np.ones(len(rows))
    for class_positions in classes:
        sort_keys[class_positions] = (np.arange(len(class_positions)) + 0.5) / len(class_positions)
    positions = np.concatenate(classes)
    return positions[np.lexsort((rows.log_rows[positions], rows.same_within_row(sort_keys)[positions]))]


def _row_rises(
    predict: Callable[[Encoded], np.ndarray],
    encoded: Encoded,
    donated: Encoded,
    labels: np.ndarray,
    encoder: Encoder,
    columns: Iterable[str],
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each column with the rises in loss [rows] when its values come from the `donated` rows.

    All the inputs that were encoded from a column, such as a number and its bin, move together. So the model
    sees only values that could occur.
    """
    # These name the source of each column in the three arrays of `Encoded`: dense, bins and ids.
    sources = (
        np.array(encoder.layout.number_groups, object),
        np.array([column.name for column in encoder.numeric], object),
        np.array(encoder.layout.slot_groups, object),
    )
    unshuffled_losses = row_losses(labels, predict(encoded))
    for column in columns:
        arrays = zip(sources, donated.cells, encoded.cells, strict=True)
        dense, bins, ids = (np.where(source == column, theirs, ours) for source, theirs, ours in arrays)
        shuffled = encoded._replace(dense=dense, bins=bins, ids=ids)
        yield column, row_losses(labels, predict(shuffled)) - unshuffled_losses
