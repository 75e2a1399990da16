"""Calibrate and measure a finished model, as `predict` will run it."""

import functools

import numpy as np

from autoctr_cli.core.cost import Cost
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.ensemble.calibration import lasting_calibration
from autoctr_cli.ensemble.model import Model
from autoctr_cli.evaluation.drift import Drift
from autoctr_cli.evaluation.model_metrics import ModelMetrics
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.measure import measure_cost


def assess(
    model: Model, store: Store, hardware: Hardware, calibrated: bool, drift: Drift | None
) -> tuple[ModelMetrics, np.ndarray]:
    """Its metrics without a verdict, and its test logits. The test rows are read last."""
    hardware.activate()
    cost = sum((measure_cost(each.network) for each in model.networks), Cost())
    predict = functools.partial(model.logits, hardware=hardware)
    valid, test = store.rows("valid"), store.rows("test")
    valid_logits = valid.predict(predict)
    if calibrated:
        model.calibration = lasting_calibration(valid, valid_logits, drift)
    test_logits, best = test.predict(predict), (store.summary.best_logloss or {}).get("test")
    scores = valid.score(model.calibration.apply(valid_logits)), test.score(test_logits)
    sizes = cost.macs, cost.params, len(model.members)
    return ModelMetrics(*scores, *sizes, best, None, tuple(model.left_out), model.negative_rate), test_logits
