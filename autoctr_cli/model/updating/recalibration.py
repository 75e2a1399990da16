"""Correct an updated model's calibration on rows that it has not learnt from."""

from dataclasses import replace

import numpy as np

from autoctr_cli.evaluation.drift import find_drift
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.model.calibration import Calibration, lasting_calibration
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating.uses import HeldOut
from autoctr_cli.nn.hardware import Hardware

_MIN_OF_A_CLASS = 10  # to calibrate on; with fewer, chance can turn the scale negative and reverse rankings


def recalibrate(model: Model, learnt: Rows, held_out: HeldOut, hardware: Hardware) -> None:
    """Correct each label's calibration in place, on the `held_out` rows. The `learnt` rows show the drift.

    A model that looks across requests has a second calibration for lone rows, which is corrected on the same
    rows, scored one by one. If they have no company, the one for rows in company stays as it is.
    """
    rows = held_out.rows
    row_wise = held_out.predict(lambda encoded: model.blend(encoded.alone(), hardware))
    alone = [replace(calibration.row_wise, alone=None) for calibration in model.calibrations]
    alone = _corrected(alone, learnt, rows, row_wise)
    if not model.looks_across:
        model.calibrations = alone
        return
    in_company = [replace(calibration, alone=None) for calibration in model.calibrations]
    requests = held_out.requests.requests
    assert requests is not None
    assert model.encoder.request
    # In a larger request than training's, only the best rows are scored together.
    sizes = requests.sizes[requests.numbers]
    is_together = (sizes > 1) & (sizes <= model.encoder.request.size)
    together = HeldOut(held_out.requests.select(is_together), held_out.is_judged[is_together])
    if len(together.rows):
        blended = together.predict(lambda encoded: model.blend(encoded, hardware))
        in_company = _corrected(in_company, learnt, together.rows, blended)
    pairs = zip(in_company, alone, strict=True)
    model.calibrations = [replace(calibration, alone=row_wise_map) for calibration, row_wise_map in pairs]


def _corrected(
    calibrations: list[Calibration], learnt: Rows, held_out: Rows, blended: np.ndarray
) -> list[Calibration]:
    """Return each label's calibration, corrected on the `held_out` rows' `blended` logits [rows, labels].

    The correction is fitted on top of the old calibration, so weak evidence leaves that as it is. A label is
    skipped if the learnt rows lack a class, or if the held-out rows have few of one.
    """
    corrected = list(calibrations)
    learnt_by_label = learnt.each_label(conditional=True)
    for label, (rows, logits) in enumerate(held_out.by_label(blended, conditional=True)):
        learnt_rows = learnt_by_label[label]
        if learnt_rows.has_both_classes and _has_enough_of_each_class(rows):
            old_calibration = calibrations[label]
            correction = lasting_calibration(
                rows, old_calibration.apply(logits), find_drift(learnt_rows, rows)
            )
            corrected[label] = correction.after(old_calibration)
    return corrected


def _has_enough_of_each_class(rows: Rows) -> bool:
    impressions = np.bincount(rows.clicks, rows.impressions, minlength=2)
    return rows.has_both_classes and impressions.min() >= _MIN_OF_A_CLASS
