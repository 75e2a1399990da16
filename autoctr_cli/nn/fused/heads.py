"""The kernels of a label's head."""

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.program import Buffer, Program
from autoctr_cli.nn.fused.simd import LANES, add_to, load, splat, store, total
from autoctr_cli.nn.network import LinearHead


def fuse_head(
    program: Program,
    head: LinearHead,
    x: Buffer,
    linear: np.ndarray,
    linear_scale: float,
    logits: np.ndarray,
    grad_logits: np.ndarray,
) -> None:
    """Add a head that maps `x` to `logits` [rows], and `grad_logits` [rows] back to the gradient of `x`.

    `linear` [2, rows] holds each row's linear term before it is scaled, and then room for its gradient.
    """
    weight, grad_weight = program.small_weight(head.weight)
    bias, grad_bias = program.small_weight(head.bias)
    scale = float(linear_scale)
    program.prepend(
        [_forward.bind(x.values, weight, bias, linear[0], scale, logits)],
        [_backward.bind(x.values, weight, scale, grad_logits, x.grads, grad_weight, grad_bias, linear[1])],
    )


@Kernel
def _forward(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, linear: np.ndarray, scale: float, logits: np.ndarray
) -> None:
    """Compute the logits [rows] from x [rows, n], the weight w [1, n], the bias b [1, 1] and linear [rows].

    logit = <x, w> + b + scale * linear
    """
    for row in range(len(x)):
        products = splat(0)
        for column in range(0, x.shape[1], LANES):
            products += load(x, (row, column)) * load(weight, (0, column))
        logits[row] = total(products) + bias[0, 0] + scale * linear[row]


@Kernel
def _backward(
    x: np.ndarray,
    weight: np.ndarray,
    scale: float,
    grad_logits: np.ndarray,
    grad_x: np.ndarray,
    grad_weight: np.ndarray,
    grad_bias: np.ndarray,
    grad_linear: np.ndarray,
) -> None:
    """Propagate the gradient g [rows] of the logits back through `_forward`.

    dx = g w                    [rows, n]
    d(linear) = scale * g       [rows]
    dw += sum_rows g x          [1, n]
    db += sum_rows g            [1, 1]
    """
    for row in range(len(x)):
        grad = grad_logits[row]
        grad_bias[0, 0] += grad
        grad_linear[row] = scale * grad
        for column in range(0, x.shape[1], LANES):
            store(grad_x, (row, column), grad * load(weight, (0, column)))
            add_to(grad_weight, (0, column), grad * load(x, (row, column)))
