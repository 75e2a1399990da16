"""Calibrate and measure a finished model, as `predict` will run it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.cost import Cost
from autoctr_cli.evaluation.baselines import Baselines
from autoctr_cli.evaluation.drift import Drift
from autoctr_cli.evaluation.model_metrics import ModelMetrics
from autoctr_cli.evaluation.verdict import judge
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.model.calibration import Calibration, calibrated, lasting_calibrations
from autoctr_cli.model.model import Model, mixed
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.measure import measure_cost
from autoctr_cli.store.arrays import Store


class Assessment(NamedTuple):
    """A model's metrics, and the test logits that they come from."""

    metrics: ModelMetrics
    test_logits: np.ndarray


def assess(
    model: Model,
    store: Store,
    hardware: Hardware,
    calibrate: bool,
    drifts: list[Drift | None],
    baselines: Baselines | None,
) -> Assessment:
    """The test rows are read last. A verdict also says what the model would be without its networks."""
    hardware.activate()
    planned = sum((each.cost for each in model.members), Cost())
    macs = planned.macs + sum(measure_cost(each.network).macs - each.cost.macs for each in model.networks)
    valid, test, chains = store.rows("valid"), store.rows("test"), model.encoder.chains
    others = model.label_weights * [[each.core not in model.networks] for each in model.members]
    has_others = [others.any(0)[list(chain)].all() for chain in chains]
    mixes = [model.label_weights, *[np.where(others.any(0), others, model.label_weights)] * any(has_others)]

    def blends(encoded: Encoded) -> np.ndarray:
        each = [member.logits(encoded, hardware) for member in model.members]
        return np.stack([mixed(each, weights) for weights in mixes], 1)

    valid_logits = valid.predict(blends).swapaxes(0, 1)
    scales = [
        lasting_calibrations(valid, each, drifts) if calibrate else [Calibration()] * len(chains)
        for each in valid_logits
    ]
    model.calibrations, best = scales[0], (store.summary.best_logloss or {}).get("test")
    tested = [
        calibrated(*each, chains) for each in zip(scales, test.predict(blends).swapaxes(0, 1), strict=True)
    ]
    of_valid = valid.by_label(calibrated(scales[0], valid_logits[0], chains))
    of_test, without_networks, found = test.by_label(tested[0]), test.by_label(tested[-1]), []
    for label, ((rows, logits), (held, own)) in enumerate(zip(of_test, of_valid, strict=True)):
        without = without_networks[label][1] if has_others[label] else None
        verdict = judge(rows, logits, baselines.of_label(label, test), without) if baselines else None
        facts = macs, planned.params, len(model.networks), best, verdict, tuple(model.left_out)
        found.append(ModelMetrics(held.score(own), rows.score(logits), *facts, model.negative_rate))
    summaries = zip(store.summary.labels.items(), found, strict=False)
    labels = {name: replace(each, contradictions=about.contradictions) for (name, about), each in summaries}
    notices = store.summary.notices
    metrics = replace(
        found[0], labels=labels, suspected=notices.suspects_left_out, suspected_but_used=notices.suspects_used
    )
    return Assessment(metrics, tested[0])
