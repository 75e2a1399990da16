"""Calibrate a finished model on the validation rows, and score it exactly as `predict` will run it."""

from collections.abc import Sequence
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
from autoctr_cli.model.model import Model, weighted_mean_logits
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.measure import measure_cost
from autoctr_cli.store.arrays import Store


class Assessment(NamedTuple):
    """A model's metrics, and the test logits that they come from."""

    metrics: ModelMetrics
    test_logits: np.ndarray  # [test rows, labels], calibrated and unconditional
    test_relevance: np.ndarray  # the same without the positions' terms


def assess(
    model: Model,
    store: Store,
    hardware: Hardware,
    calibrate: bool,
    drifts: list[Drift | None],
    baselines: Baselines | None,
) -> Assessment:
    """Set `model.calibrations` from the validation rows, and only then read and score the test rows.

    The model is also calibrated and scored without its networks, so that the verdict can say what they add.

    Args:
        model: The model, whose calibrations are replaced.
        store: The encoded data set.
        hardware: Where the members run.
        calibrate: Whether to fit the calibrations. If not, they leave the logits as they are.
        drifts: The drift of each label, as `find_drifts` gives it.
        baselines: The baselines to compare the model with, or None for no verdict.
    """
    hardware.activate()
    cost = _measured_cost(model)
    valid = store.rows("valid")
    test = store.rows("test")
    chains = model.encoder.chains

    # The first weighting is the model's own. The second, if there is one, leaves out the networks.
    weights_without_networks, works_without_networks = _without_networks(model)
    weightings = [model.label_weights]
    if any(works_without_networks):
        weightings.append(weights_without_networks)

    def blend(encoded: Encoded) -> np.ndarray:
        """Return the logits [rows, weightings * labels]. Each member scores the rows only once."""
        member_logits = [member.logits(encoded, hardware) for member in model.members]
        return np.hstack([weighted_mean_logits(member_logits, weights) for weights in weightings])

    def by_weighting(logits: np.ndarray) -> list[np.ndarray]:
        return np.hsplit(logits, len(weightings))

    valid_blends = by_weighting(valid.predict(blend))
    calibrations = [Calibration()] * (len(weightings) * len(chains))
    if calibrate:
        row_wise: Sequence[np.ndarray | None] = [None] * len(weightings)
        if model.looks_across:
            row_wise = by_weighting(valid.predict(lambda encoded: blend(encoded.alone())))
        calibrations = [
            calibration
            for logits, alone in zip(valid_blends, row_wise, strict=True)
            for calibration in lasting_calibrations(valid, logits, drifts, alone)
        ]
    model.calibrations = calibrations[: len(chains)]
    test_blends = by_weighting(test.predict(lambda encoded: model.relevance(encoded, blend, calibrations)))
    test_logits = [model.as_shown(relevance, test.features.positions) for relevance in test_blends]
    test_relevance = model.as_shown(test_blends[0], positions=None)

    is_alone = True if valid.requests is None else valid.requests.is_alone
    valid_blend = calibrated(model.calibrations, valid_blends[0], is_alone)
    valid_metrics = valid.scores(
        model.as_shown(valid_blend, valid.features.positions), model.as_shown(valid_blend, positions=None)
    )
    test_metrics = test.scores(test_logits[0], test_relevance)
    without_networks_by_label = test.by_label(test_logits[-1])
    label_metrics = []
    for label, (test_rows, logits) in enumerate(test.by_label(test_logits[0])):
        verdict = None
        if baselines:
            without_networks = without_networks_by_label[label][1] if works_without_networks[label] else None
            relevance = test_relevance[test.known(label), label]
            rivals = baselines.of_label(label, test)
            verdict = judge(test_rows, logits, test_metrics[label], rivals, without_networks, relevance)
        label_metrics.append(
            ModelMetrics(
                valid=valid_metrics[label],
                test=test_metrics[label],
                macs=cost.macs,
                params=cost.params,
                networks=len(model.networks),
                best_possible_test_logloss=(store.summary.best_logloss or {}).get("test"),
                verdict=verdict,
                left_out=tuple(model.left_out),
                negative_rate=model.negative_rate,
            )
        )
    return Assessment(_combined(label_metrics, store), test_logits[0], test_relevance)


def _measured_cost(model: Model) -> Cost:
    """Return the members' total cost, with the networks' multiply-adds measured and not taken from a plan."""
    planned = sum((member.cost for member in model.members), Cost())
    correction = sum(measure_cost(member.network).macs - member.cost.macs for member in model.networks)
    return replace(planned, macs=planned.macs + correction)


def _without_networks(model: Model) -> tuple[np.ndarray, list[bool]]:
    """Return the weights [members, labels] without the networks, and for each label whether those predict it.

    A label is predicted without networks if trees or a linear model have weight in it, and in every label
    that it follows. A label in which only networks have weight keeps its weights.
    """
    is_not_network = np.array([member.core not in model.networks for member in model.members])
    weights = model.label_weights * is_not_network[:, None]
    has_weight = weights.any(0)
    is_predicted = [bool(has_weight[list(chain)].all()) for chain in model.encoder.chains]
    return np.where(has_weight, weights, model.label_weights), is_predicted


def _combined(label_metrics: Sequence[ModelMetrics], store: Store) -> ModelMetrics:
    """Return the main label's metrics, with those of all the labels and the suspected leaks attached."""
    summaries = store.summary.labels  # it is empty for a single label
    labels = {
        name: replace(metrics, contradictions=summary.contradictions)
        for (name, summary), metrics in zip(summaries.items(), label_metrics, strict=False)
    }
    notices = store.summary.notices
    return replace(
        label_metrics[0],
        labels=labels,
        suspected=notices.suspects_left_out,
        suspected_but_used=notices.suspects_used,
    )
