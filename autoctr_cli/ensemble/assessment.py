"""Calibrate and measure a finished model, as `predict` will run it."""

import functools
from dataclasses import replace

import numpy as np

from autoctr_cli.core.cost import Cost
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.ensemble.calibration import calibrate
from autoctr_cli.ensemble.model import Model
from autoctr_cli.evaluation.cost_model import CostModel
from autoctr_cli.evaluation.diagnostics import PermutationImportance, shuffled_rises
from autoctr_cli.evaluation.model_metrics import ModelMetrics
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.measure import measure_cost
from autoctr_cli.training.data import TrainingData

_MIN_ROWS, _ENOUGH_ROWS, _MAX_ROWS = 200, 1000, 20_000
_FORWARD_SHARE = 2 / 3  # of the time of training on a row; a half was measured on 300 columns
_CALL_SECONDS = 1e-3  # of running a network, on however few rows


def assess(
    model: Model, store: Store, hardware: Hardware, calibrated: bool
) -> tuple[ModelMetrics, np.ndarray]:
    """Its metrics without a verdict, and its test logits. The test rows are read last."""
    hardware.activate()
    cost = sum((measure_cost(each.network) for each in model.networks), Cost())
    predict = functools.partial(model.logits, hardware=hardware)
    valid, test = store.rows("valid"), store.rows("test")
    valid_logits = valid.predict(predict)
    if calibrated:
        model.calibration = calibrate(valid.labels, valid_logits, valid.weights)
    test_logits, best = test.predict(predict), (store.summary.best_logloss or {}).get("test")
    scores = valid.score(model.calibration.apply(valid_logits)), test.score(test_logits)
    sizes = cost.macs, cost.params, len(model.members)
    return ModelMetrics(*scores, *sizes, best, None, tuple(model.left_out), model.negative_rate), test_logits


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
