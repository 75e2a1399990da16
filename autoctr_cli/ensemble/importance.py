"""How much a model relies on each column: the rise in logloss when that column is shuffled."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from autoctr_cli.core.metrics import Difference, row_losses
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.features.encoder import Encoded, Encoder
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.ensemble.model import Model
from autoctr_cli.evaluation.cost_model import CostModel
from autoctr_cli.evaluation.diagnostics import PermutationImportance
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.training.data import TrainingData

_Z = 1.96  # of a 95% interval
_MIN_ROWS, _ENOUGH_ROWS, _MAX_ROWS = 200, 1000, 20_000
_FORWARD_SHARE = 2 / 3  # of the time of training on a row; a half was measured on 300 columns
_CALL_SECONDS = 1e-3  # of running a network, on however few rows


def permutation_importance(
    model: Model, data: TrainingData, hardware: Hardware, seconds: float, seed: int
) -> PermutationImportance | None:
    """Networks are given up before the rows get too few.

    It runs in the driver and in fp32, where the workers' cost model does not hold, so the fixed one sizes it.
    """
    valid, cost_model = data.store.rows("valid"), replace(CostModel.ungauged(Hardware()), set_up=0)
    per_row = [cost_model.seconds(data, each.candidate, 1) for each in model.networks]
    for count in range(len(per_row), 0, -1):
        read = {name for member in model.members[:count] for name in member.view.features.columns.names}
        per_pass = seconds / (len(read) + 1) - count * _CALL_SECONDS
        size = min(int(per_pass / (_FORWARD_SHARE * sum(per_row[:count]))), _MAX_ROWS)
        if size >= min(_ENOUGH_ROWS, len(valid)):
            break
    if size < min(_MIN_ROWS, len(valid)):
        return None
    rng, predict = stream(seed, "importance"), functools.partial(model.logits, hardware=hardware, count=count)
    rows, names = valid.sample(size, rng), [name for name in model.encoder.features if name in read]
    return PermutationImportance(len(rows), count, shuffled_rises(predict, rows, model.encoder, names, rng))


def shuffled_rises(
    predict: Callable[[Encoded], np.ndarray],
    rows: Rows,
    encoder: Encoder,
    names: Iterable[str],
    rng: np.random.Generator,
) -> dict[str, Difference]:
    """All that was made of a column moves together, so the model sees only values that could occur."""
    encoded, order = rows.take(), rng.permutation(len(rows))
    numeric = np.array([column.name for column in encoder.numeric], object)
    fields = encoder.categorical
    slots = np.array([v.name for v in fields], object).repeat([v.reading.slots for v in fields])
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    before, shares = row_losses(rows.labels, predict(encoded)), weights / len(rows)
    rises = {}
    for name in names:
        parts = [
            (a, at := o == name, a[:, at]) for a, o in zip(encoded, (numeric, numeric, slots), strict=True)
        ]
        for array, at, values in parts:
            array[:, at] = values[order]
        gaps = row_losses(rows.labels, predict(encoded)) - before
        for array, at, values in parts:
            array[:, at] = values
        mean = float(shares @ gaps)
        half = _Z * float(np.linalg.norm(shares * (gaps - mean)))
        rises[name] = Difference(mean, mean - half, mean + half)
    return rises
