"""A model's errors on held-out rows, and how much of them some further numbers would explain."""

import numpy as np
from scipy.special import expit

from autoctr_cli.core.metrics import logloss
from autoctr_cli.core.requests import RequestGroups

_LEAST_VARIANCE = 1e-4  # of a row's label, so that a confident mistake does not outweigh all other rows
_RIDGE = 1e-3  # as a share of a standardised number's own weight; it keeps redundant numbers from scoring
_LEAST_NEW_VARIANCE = 1e-6  # as a share of the same; a direction with less is taken for rounding
_ROUNDING = 1e-6  # a number whose spread is below this share of its mean is a constant


class Residuals:
    """The errors of some logits in units of their spread, less what has been explained of them so far.

    Adding numbers x to the logit and taking one Newton step lowers the summed logloss by about half of the
    score test's chi-square, (x'e)' (x'x)^-1 (x'e), where e are these errors and x is scaled alike.

    >>> rng = np.random.default_rng(0)
    >>> signal = rng.normal(size=(2000, 1))
    >>> labels = rng.random(2000) < expit(signal[:, 0])
    >>> residuals = Residuals(labels, weights=np.ones(2000), logits=np.zeros(2000))
    >>> residuals.explained(residuals.unexplained(residuals.scaled(signal))) > 100
    True
    """

    def __init__(
        self,
        labels: np.ndarray,
        weights: np.ndarray,
        logits: np.ndarray,
        requests: RequestGroups | None = None,
    ) -> None:
        """Each array is [rows]. The weights add up to the number of rows that would be independent.

        With `requests`, each has an intercept of its own, so only the order within a request is explained.
        The rows that are alone in theirs share one. The errors of one request may well be alike, so
        `explained` takes them as one observation.
        """
        self._requests = requests
        predicted = expit(logits)
        spread = np.sqrt(predicted * (1 - predicted) + _LEAST_VARIANCE)
        self.rows = float(weights.sum())
        self.logloss = logloss(labels, logits, weights)
        self._scale = (np.sqrt(weights) * spread).astype(np.float32)
        self._errors = (np.sqrt(weights) * (labels - predicted) / spread).astype(np.float32)
        self._ridge = _RIDGE * float(self._scale @ self._scale)
        self._basis = np.empty((0, len(labels)), np.float32)  # orthonormal directions that were removed
        self._groups = np.zeros(len(labels), np.intp)  # each has an intercept
        if requests is not None:
            self._groups = np.where(requests.is_alone, 0, 1 + requests.numbers)
        self._group_weights = np.bincount(self._groups, np.square(self._scale)).clip(min=np.finfo(float).tiny)
        # Calibration would mend the logits' intercept and slope, so no feature gets the credit for those.
        self._errors = self._without_intercepts(self._errors)
        self.remove(self.scaled(logits[:, None]))

    def scaled(self, numbers: np.ndarray) -> np.ndarray:
        """Standardise numbers [rows, columns], and return them on the errors' scale as [columns, rows].

        NaN counts as the mean. The other methods take numbers in this form, in which products are quickest.
        """
        columns = np.array(numbers.T, np.float32, order="C")
        for column in columns:
            is_known = np.isfinite(column)
            mean = np.mean(column, dtype=np.float64, where=is_known) if is_known.any() else 0.0
            column -= np.float32(mean)
            column[~is_known] = 0
            spread = np.sqrt(column @ column / len(column))
            varies = spread > _ROUNDING * abs(mean)
            column[:] = self._without_intercepts(column * self._scale / spread) if varies else 0
        return columns

    def _without_intercepts(self, scaled: np.ndarray) -> np.ndarray:
        """Return one scaled number [rows] less its weighted mean in each group of rows."""
        means = np.bincount(self._groups, scaled * self._scale) / self._group_weights
        return scaled - means.astype(np.float32)[self._groups] * self._scale

    def unexplained(self, scaled: np.ndarray, directions: np.ndarray | None = None) -> np.ndarray:
        """Return scaled numbers without their part along `directions`, or along all that were removed."""
        directions = self._basis if directions is None else directions
        return scaled - (scaled @ directions.T) @ directions

    def explained(self, unexplained: np.ndarray, one_sided: bool = False) -> float:
        """Return the chi-square of the errors that some `unexplained` numbers explain.

        It is taken under both the expected and the observed spread, and the lower counts, so that no few rows
        decide. With requests, it is also taken under the spread of their sums, so that no few requests do.

        A model that has overfitted a column asks for less of that column's rate. With `one_sided`, the last
        number is such a rate, and gets no credit for that.
        """
        pull = (unexplained @ self._errors).astype(np.float64)
        excess = min(pull[-1], 0.0) if one_sided else 0.0
        pulls_by_row = unexplained * self._errors
        spreads = [unexplained, pulls_by_row]
        if self._requests is not None:
            spreads.append(self._requests.sums(pulls_by_row.T).T)
        chi_squares = []
        for weighted in spreads:
            gram = weighted @ weighted.T + self._ridge * np.eye(len(unexplained))
            chi_squares.append(float(pull @ np.linalg.solve(gram, pull) - excess**2 / gram[-1, -1]))
        return min(chi_squares)

    def leaning(self, scaled: np.ndarray) -> float:
        """Return in standard errors how much more of one scaled number [rows] the errors ask for."""
        return float(scaled @ self._errors / np.sqrt(scaled @ scaled + 1e-9))

    def remove(self, scaled: np.ndarray) -> np.ndarray:
        """Take out of the errors what some scaled numbers explain, and return the directions that are new."""
        numbers = self.unexplained(scaled).astype(np.float64)
        variances, mixtures = np.linalg.eigh(numbers @ numbers.T)
        kept = variances > _LEAST_NEW_VARIANCE * float(self._scale @ self._scale)
        directions = ((mixtures[:, kept] / np.sqrt(variances[kept])).T @ numbers).astype(np.float32)
        self._basis = np.vstack([self._basis, directions])
        self._errors = self.unexplained(self._errors, directions)
        return directions
