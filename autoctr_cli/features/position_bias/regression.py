"""Regressions with one term for each cell of some controls, solved by conjugate gradients."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from autoctr_cli.features.position_bias.controls import cell_count


class CellRegression:
    """A linear model that adds up one term for each of a row's cells. The terms go control by control.

    >>> regression = CellRegression([np.array([0, 0, 1])])
    >>> regression.fit(np.array([1.0, 3.0, 5.0]), weights=np.ones(3), penalty=0, steps=1).tolist()
    [2.0, 5.0]

    Attributes:
        cells: The number of terms.
    """

    def __init__(self, controls: list[np.ndarray]) -> None:
        starts = np.cumsum([0, *map(cell_count, controls)])
        self.cells = int(starts[-1])
        columns = (np.column_stack(controls) + starts[:-1]).ravel()
        row_starts = np.arange(0, len(columns) + 1, len(controls))
        self._design = sparse.csr_matrix((np.ones(len(columns)), columns, row_starts))

    def predict(self, terms: np.ndarray) -> np.ndarray:
        """Return the sum [rows] of each row's terms."""
        return self._design @ terms

    def fit(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        penalty: float,
        steps: int,
        start: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the terms [cells] of a weighted ridge regression, after at most `steps` from `start`."""
        transposed = self._design.T

        def curvature(terms: np.ndarray) -> np.ndarray:
            return transposed @ (weights * self.predict(terms)) + penalty * terms

        operator = LinearOperator((self.cells, self.cells), curvature, dtype=float)
        preconditioner = sparse.diags(1 / (transposed @ weights + penalty))
        slope = transposed @ (weights * targets)
        return cg(operator, slope, x0=start, maxiter=steps, M=preconditioner, atol=0)[0]
