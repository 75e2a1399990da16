"""Fit one baseline, calibrate it, and predict the held-out rows with it."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.metrics import unconditional_logits
from autoctr_cli.evaluation.drift import Drift
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.learners.base import FittedMember
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.model.calibration import calibrated, lasting_calibrations, order_keeping_calibration
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.search import schedule

HELD_OUT = ("valid", "test")


class FitAccount(NamedTuple):
    """How the fit of one label went. The fields are those of a `FittedMember`."""

    note: str
    seconds_needed: float | None = None
    still_improving: bool = False


@dataclass(frozen=True)
class Predictions:
    """What is kept of a fitted baseline, and what a worker returns of it."""

    logits: dict[str, np.ndarray]  # of the held-out splits: calibrated and as shown, float32 [rows, labels]
    relevance: dict[str, np.ndarray]  # the same without the positions' terms
    macs: int
    accounts: list[FitAccount]  # for each label


@dataclass(frozen=True)
class BaselineFitter:
    """Fits a baseline and predicts the held-out rows with it. It can be sent to a worker."""

    data: TrainingData
    drifts: list[Drift | None]  # of each label's click rate, which calibration allows for
    hardware: Hardware
    ranks_only: bool = False  # whether the baseline gives scores that only order a request, and no logits

    def fit(
        self, learner: Learner, seed: int, seconds: float, until: float, least_seconds: float = 0.0
    ) -> Predictions:
        """Fit within `seconds`, and by `until` on `time.time()`, which counts the worker's start-up too.

        It gets `least_seconds` however long that start-up took. A learner of one label is fitted for each
        label in turn, with an equal share of the time.
        """
        seconds = min(seconds, schedule.BEFORE_DEADLINE * (until - time.time()))
        seconds = max(seconds, least_seconds, schedule.MIN_BASELINE_SECONDS)
        labels = self.data.store.encoder.member_labels if learner.learns_one_label else [None]
        members = []
        for label in labels:
            fitted = learner.fit(self.data.of_label(label), self.hardware, seed, seconds / len(labels))
            needed = fitted.seconds_needed
            members.append(replace(fitted, seconds_needed=needed and len(labels) * needed))
        return self.predict(members)

    def predict(self, members: list[FittedMember]) -> Predictions:
        """Calibrate a baseline as a searched model is, and only then read the test rows.

        `members` has either one member for all the labels, or one for each.
        """
        store = self.data.store
        chains = store.encoder.chains

        def relevance_of(encoded: Encoded) -> np.ndarray:
            return np.hstack([fitted.member.logits(encoded, self.hardware) for fitted in members])

        valid = store.rows("valid")
        # A fit's own logits are as shown. Taking the positions' terms out would round equal ones apart.
        if len(members) == 1 and valid.offsets is None:
            valid_relevance = members[0].validation_logits(valid, self.hardware)
        else:
            valid_relevance = valid.predict(relevance_of)
        if self.ranks_only:
            scores_by_label = valid.by_label(valid_relevance, conditional=True)
            calibrations = [order_keeping_calibration(rows, scores) for rows, scores in scores_by_label]
        else:
            calibrations = lasting_calibrations(valid, valid_relevance, self.drifts)

        def unconditional(conditional: np.ndarray) -> np.ndarray:
            return unconditional_logits(conditional, chains).astype(np.float32, order="C")

        logits = {}
        relevance = {}
        for split in HELD_OUT:
            rows = store.rows(split)
            raw = valid_relevance if split == "valid" else rows.predict(relevance_of)
            conditional = calibrated(calibrations, raw, is_alone=False)
            logits[split] = unconditional(rows.as_shown(conditional))
            relevance[split] = unconditional(conditional)
        by_label = members if len(members) == len(chains) else members * len(chains)
        accounts = [FitAccount(fit.note, fit.seconds_needed, fit.still_improving) for fit in by_label]
        return Predictions(logits, relevance, sum(fitted.member.cost.macs for fitted in members), accounts)
