"""Estimate how much each word of a text adds to the log-odds of a click.

A row's log-odds are taken as the sum of its context's level, its words' effects, and an effect of its whole
text. Each has a normal prior. The *context* is the request, the period or the category that best explains the
clicks. Comparing texts within a context keeps a word from being credited with the place or the day on which
it was shown. The text's own effect keeps one popular article from counting as thousands of proofs.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, cg

# The precisions of the priors, which are 1 over their variances in log-odds.
_CONTEXT_PRECISION = 2.0
_TEXT_PRECISION = 10.0
_WORDING_PRECISION = 20.0  # of all the words of a text together
_LEAST_TEXTS_IN_A_CONTEXT = 1.2  # on average; a category with fewer stands for the text itself
_LEAST_RATE = 1e-6
_TOLERANCE = 1e-3  # of conjugate gradients, relative to the first gradient
_MAX_STEPS = 100


@dataclass(frozen=True, eq=False)
class Showings:
    """How often each text was shown and clicked in each context, as sparse [contexts, texts].

    >>> showings = Showings.of(
    ...     contexts=np.array([0, 0, 1, 1]), texts=np.array([0, 1, 2, 3]),
    ...     shown=np.full(4, 1000.0), clicks=np.array([20.0, 10, 200, 100]))
    >>> wording = scipy.sparse.csr_matrix([[1, 0], [0, 1], [1, 0], [0, 1]])
    >>> np.sign(showings.word_effects(wording)).tolist()
    [1.0, -1.0]
    """

    shown: scipy.sparse.csr_matrix
    clicks: scipy.sparse.csr_matrix

    @classmethod
    def of(cls, contexts: np.ndarray, texts: np.ndarray, shown: np.ndarray, clicks: np.ndarray) -> "Showings":
        """Add up some rows. Each argument is [rows], and the first two are codes that count from 0."""
        cells = (contexts, texts)
        return cls(scipy.sparse.csr_matrix((shown, cells)), scipy.sparse.csr_matrix((clicks, cells)))

    def of_texts(self, is_kept: np.ndarray) -> "Showings":
        """Return the showings of the texts in a mask."""
        return Showings(self.shown[:, is_kept], self.clicks[:, is_kept])

    def word_effects(self, wording: scipy.sparse.csr_matrix) -> np.ndarray:
        """Return the effects [words], given which words each text has as [texts, words].

        They are one Newton step from no effects, in which the contexts' levels are solved for exactly.
        """
        text_count, word_count = wording.shape
        if not wording.nnz:
            return np.zeros(word_count)
        rates = self._context_rates()
        surplus = _sums(self.clicks, 0) - rates @ self.shown
        variances = scipy.sparse.diags(rates * (1 - rates)) @ self.shown
        text_variances = _sums(variances, 0)
        context_precisions = _sums(variances, 1) + _CONTEXT_PRECISION
        design = scipy.sparse.hstack([wording, scipy.sparse.identity(text_count)]).tocsr()
        word_precision = _WORDING_PRECISION * wording.nnz / text_count
        priors = np.repeat([word_precision, _TEXT_PRECISION], [word_count, text_count])

        def curvature(effects: np.ndarray) -> np.ndarray:
            of_texts = design @ effects
            of_contexts = variances @ of_texts / context_precisions
            return design.T @ (text_variances * of_texts - variances.T @ of_contexts) + priors * effects

        effects, _ = cg(
            LinearOperator((len(priors), len(priors)), curvature, dtype=np.float64),
            design.T @ surplus,
            rtol=_TOLERANCE,
            maxiter=_MAX_STEPS,
            M=scipy.sparse.diags(1 / (design.power(2).T @ text_variances + priors)),
        )
        return effects[:word_count]

    def _context_rates(self) -> np.ndarray:
        """Return each context's click rate, smoothed by its prior."""
        rate = _rate(_sums(self.shown, 1), _sums(self.clicks, 1))
        prior_rows = _CONTEXT_PRECISION / (rate * (1 - rate))
        return (_sums(self.clicks, 1) + prior_rows * rate) / (_sums(self.shown, 1) + prior_rows)


def best_context(
    choices: Iterable[np.ndarray], texts: np.ndarray, shown: np.ndarray, clicks: np.ndarray
) -> np.ndarray:
    """Return the codes [rows] among `choices` whose click rates differ most beyond chance, or else zeros."""
    rate = _rate(shown, clicks)
    best = np.zeros(len(texts), np.int64)
    best_excess = 0.0
    for codes in choices:
        shown_by_code = np.bincount(codes, shown)
        is_shown = shown_by_code > 0
        surplus = np.bincount(codes, clicks) - rate * shown_by_code
        chi_square = np.sum(surplus[is_shown] ** 2 / shown_by_code[is_shown]) / (rate * (1 - rate))
        excess = chi_square - is_shown.sum()
        if excess <= best_excess:
            continue
        pairs = np.unique(codes.astype(np.int64) << 32 | texts)
        if len(pairs) >= _LEAST_TEXTS_IN_A_CONTEXT * is_shown.sum():
            best = codes
            best_excess = excess
    return best


def _rate(shown: np.ndarray, clicks: np.ndarray) -> float:
    return float(np.clip(clicks.sum() / (shown.sum() or 1), _LEAST_RATE, 1 - _LEAST_RATE))


def _sums(matrix: scipy.sparse.csr_matrix, axis: int) -> np.ndarray:
    return np.asarray(matrix.sum(axis)).ravel()
