"""Calibrate and measure a finished model, as `predict` will run it."""

from typing import NamedTuple

import numpy as np

from autoctr_cli.core.cost import Cost
from autoctr_cli.data.features.encoder import Encoded
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.ensemble.calibration import Calibration, lasting_calibration
from autoctr_cli.ensemble.model import Model
from autoctr_cli.evaluation.drift import Drift
from autoctr_cli.evaluation.model_metrics import ModelMetrics
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.measure import measure_cost


class Assessment(NamedTuple):
    """A model's metrics without a verdict, and what a verdict needs."""

    metrics: ModelMetrics
    test_logits: np.ndarray
    without_networks: np.ndarray | None  # the test logits of its other members, calibrated alike


def assess(
    model: Model, store: Store, hardware: Hardware, calibrated: bool, drift: Drift | None
) -> Assessment:
    """The test rows are read last."""
    hardware.activate()
    planned = sum((each.cost for each in model.members), Cost())
    macs = planned.macs + sum(measure_cost(each.network).macs - each.cost.macs for each in model.networks)
    valid, test = store.rows("valid"), store.rows("test")
    others = np.array(
        [w * (each.core not in model.networks) for w, each in zip(model.weights, model.members, strict=True)]
    )
    shares = np.array([model.weights, *([others / others.sum()] if others.any() else [])])

    def blends(encoded: Encoded) -> np.ndarray:
        return (shares @ np.array([each.logits(encoded, hardware) for each in model.members], np.float64)).T

    valid_logits = valid.predict(blends).T
    scales = [
        lasting_calibration(valid, each, drift) if calibrated else Calibration() for each in valid_logits
    ]
    model.calibration, best = scales[0], (store.summary.best_logloss or {}).get("test")
    test_logits, *rest = (
        scale.apply(each) for scale, each in zip(scales, test.predict(blends).T, strict=True)
    )
    scores = valid.score(model.calibration.apply(valid_logits[0])), test.score(test_logits)
    sizes = macs, planned.params, len(model.networks)
    metrics = ModelMetrics(*scores, *sizes, best, None, tuple(model.left_out), model.negative_rate)
    return Assessment(metrics, test_logits, next(iter(rest), None))
