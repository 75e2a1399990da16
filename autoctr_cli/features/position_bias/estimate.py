"""Estimate the log-odds that each slot adds to one label.

Two regressions take turns. A logistic one, with shrunk terms, gives each row's probability. Then a Newton
step moves the slots' terms, in which every cell is free to move too, without shrinkage. Relevance that the
first has left unexplained thus goes to the cells, and not to the slots. The cells' moves are thrown away,
since a logistic regression with a free term for each small cell would overstate all its other terms.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from autoctr_cli.core.metrics import effective_size, intercept_shift, row_losses
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.position_bias.controls import choose_controls
from autoctr_cli.features.position_bias.curve import depths_of, smoothed
from autoctr_cli.features.position_bias.regression import CellRegression

_ROUNDS = 3
_PENALTY = 15.0  # on a cell's term in the logistic regression: one over the variance of its prior
_NO_PENALTY = 1e-3  # only keeps the equations regular
_SHRUNK_STEPS = 6  # of conjugate gradients; a penalty makes them converge sooner
_FREE_STEPS = 20
_STEP_SHARES = (1, 0.5, 0.25, 0.1)  # of a Newton step, of which the first that lowers the loss is taken
_MAX_SLOT_STEP = 1.0
_MAX_LOGIT = 12.0
_PRIOR_ROWS = 1.0  # at the overall click rate, which keep a slot without clicks finite
_MIN_FREE_SHARE = 1e-4


class Bias(NamedTuple):
    """What the slots do to one label.

    Attributes:
        log_odds: The term [groups] of each group of slots. Without any term, the rows get their mean rate.
        unexplained_share: The share of the slots' variance that the log's columns do not predict. It is near
            1 if the order was random, and small if the old ranker always put like rows into like slots.
    """

    log_odds: np.ndarray
    unexplained_share: float = 1.0


def estimate_bias(rows: Rows, encoder: Encoder, groups: int) -> Bias:
    """Return the effect of so many groups of slots, on a flat store's rows that have one label and a slot."""
    if not (len(rows) and rows.has_both_classes):
        return Bias(np.zeros(groups))
    # A label may be unknown in all the rows of some slots. Those get the terms of their neighbours.
    shown_groups, row_groups = np.unique(rows.take().positions - 1, return_inverse=True)
    if len(shown_groups) == 1:
        return Bias(np.zeros(groups))
    fit = _Fit(rows, encoder, row_groups)
    for _ in range(_ROUNDS):
        fit.improve_relevance()
        fit.improve_slots()
    return Bias(np.interp(np.arange(groups), shown_groups, fit.centred_terms()), fit.unexplained_share)


class _Fit:
    """The terms of the slots and of the cells, while they are fitted in turn."""

    def __init__(self, rows: Rows, encoder: Encoder, groups: np.ndarray) -> None:
        self._rows = rows
        self._groups = groups
        self._clicks = rows.clicks.astype(float)
        weights = rows.given_weights.astype(float)
        self._weights = weights * effective_size(weights, rows.impressions) / weights.sum()

        group_rows = np.bincount(groups, self._weights)
        group_clicks = np.bincount(groups, self._weights * self._clicks)
        rate = rows.click_rate
        group_rates = (group_clicks + _PRIOR_ROWS * rate) / (group_rows + _PRIOR_ROWS)
        self._intercept = float(logit(rate))
        information = group_rows * rate * (1 - rate)
        self._slot_terms = smoothed(logit(group_rates), information, free_share=1)

        depths = depths_of(len(group_rows))[groups]
        controls = choose_controls(rows, encoder, depths)
        self._cells = CellRegression(controls)
        self._slots_and_cells = CellRegression([groups, *controls])
        self._cell_terms = np.zeros(self._cells.cells)
        self._free_share = self._share_left(depths)

    @property
    def unexplained_share(self) -> float:
        """`Bias.unexplained_share`, which does not count what so many cells would explain by chance."""
        observations = len(self._rows) if self._rows.impressions is None else self._rows.impressions.sum()
        return float(self._free_share / max(1 - self._cells.cells / observations, _MIN_FREE_SHARE))

    def improve_relevance(self) -> None:
        """Take a Newton step of the logistic regression on the cells, with the slots' terms held fixed."""
        residuals, information = self._linearised()
        start = self._cell_terms
        targets = self._cells.predict(start) + residuals
        step = self._cells.fit(targets, information, _PENALTY, _SHRUNK_STEPS, start) - start
        loss = self._penalised_loss(start)
        for share in _STEP_SHARES:
            if self._penalised_loss(start + share * step) < loss:
                self._cell_terms = start + share * step
                return

    def improve_slots(self) -> None:
        """Take a Newton step of the slots' terms beside unshrunk cells, and smooth the result."""
        residuals, information = self._linearised()
        steps = self._slots_and_cells.fit(residuals, information, _NO_PENALTY, _FREE_STEPS)
        dispersion = self._dispersion(residuals - self._slots_and_cells.predict(steps), information)
        group_information = np.bincount(self._groups, information) / dispersion
        slot_steps = steps[: len(self._slot_terms)]
        slot_steps = slot_steps - np.average(slot_steps, weights=group_information)
        # Only a precise term is held back. The smoothing deals with the wild steps of a noisy one.
        limits = _MAX_SLOT_STEP + 2 / np.sqrt(group_information)
        terms = self._slot_terms + slot_steps.clip(-limits, limits)
        self._slot_terms = smoothed(terms, group_information, self._free_share)
        self._intercept += intercept_shift(self._clicks, self._logits(self._cell_terms), self._weights)

    def centred_terms(self) -> np.ndarray:
        """Return the slots' terms, shifted so that relevance alone predicts the clicks that there were."""
        relevance = self._intercept + self._cells.predict(self._cell_terms)
        return self._slot_terms - intercept_shift(self._clicks, relevance, self._weights)

    def _logits(self, cell_terms: np.ndarray) -> np.ndarray:
        logits = self._intercept + self._cells.predict(cell_terms) + self._slot_terms[self._groups]
        return logits.clip(-_MAX_LOGIT, _MAX_LOGIT)

    def _penalised_loss(self, cell_terms: np.ndarray) -> float:
        losses = row_losses(self._clicks, self._logits(cell_terms))
        return float(self._weights @ losses + _PENALTY / 2 * cell_terms @ cell_terms)

    def _linearised(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets [rows] and the weights [rows] with which least squares make a Newton step."""
        probabilities = expit(self._logits(self._cell_terms))
        variances = probabilities * (1 - probabilities)
        return (self._clicks - probabilities) / variances, self._weights * variances

    def _share_left(self, depths: np.ndarray) -> float:
        """Return the share of the variance of `depths` [rows] that a regression on the cells leaves."""
        centred = depths - np.average(depths, weights=self._weights)
        terms = self._cells.fit(centred, self._weights, _NO_PENALTY, _FREE_STEPS)
        left = centred - self._cells.predict(terms)
        return float(np.clip(self._weights @ left**2 / (self._weights @ centred**2), _MIN_FREE_SHARE, 1))

    def _dispersion(self, residuals: np.ndarray, information: np.ndarray) -> float:
        """Return how many times more an aggregated log's rows vary than independent impressions would."""
        if self._rows.impressions is None:
            return 1.0
        row_errors = self._rows.sums_by_row(information * residuals)
        squares = row_errors**2 / self._rows.sums_by_row(information)
        degrees = max(len(squares) - self._slots_and_cells.cells, len(squares) / 2)
        return max(float(squares.sum() / degrees), 1.0)
