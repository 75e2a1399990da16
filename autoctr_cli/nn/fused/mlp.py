"""The kernels of the MLP block.

A layer is a matrix product, followed by one pass that does everything else:

    z = x W^T                                          [rows, n] -> [rows, units]
    y = relu(scale * z + shift) * mask * gain          [rows, units]

Batch normalisation is folded into the scale and the shift, [units] each. A layer without it has a scale
of 1 and its bias as the shift. The mask is dropout's, and gain = 1 / (1 - dropout rate).
"""

from functools import partial
from typing import Any

import numpy as np
from torch import nn

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.blocks.layers import Dropout, keep_tape
from autoctr_cli.nn.fused.program import BlockSources, Buffer, Call, Program
from autoctr_cli.nn.fused.simd import LANES, add_to, load, maximum, splat, sqrt, store, where_positive

# The rows of a layer's `stats`, a float32 array [_STATS, units] that its kernels share.
_SCALE = 0
_SHIFT = 1
_MEAN = 2
_INVERSE_STD = 3
_FIRST_SUM = 4  # this and the next are scratch space for sums over the batch
_SECOND_SUM = 5
_STATS = 6

_NO_MASK = np.empty((0, 0), np.uint8)


def fuse_mlp(program: Program, tower: Any, sources: BlockSources, out: Buffer) -> None:
    """Add the layers of an `MlpTower`, from the last to the first."""
    for layer in reversed(tower.above):
        below = program.new_buffer(layer.linear.in_features)
        fuse_layer(program, layer, below, out)
        out = below
    with program.joined(sources.flat) as x:
        fuse_layer(program, tower, x, out)


def fuse_layer(program: Program, layer: Any, x: Buffer, out: Buffer) -> None:
    """Add an `MlpLayer` from `x` to `out`."""
    z = program.new_buffer(out.size)
    stats = np.ones((_STATS, out.size), np.float32)
    is_normalised = isinstance(layer.norm, nn.BatchNorm1d)
    bias, grad_bias = program.small_weight(layer.norm.bias if is_normalised else layer.linear.bias)
    gain = 1 / (1 - layer.dropout.rate)
    backward = [
        _activate_backward.bind(
            out.values, out.grads, gain, z.values, z.grads, stats, grad_bias, is_normalised
        )
    ]
    if is_normalised:
        weight, grad_weight = program.small_weight(layer.norm.weight)
        set_scale_and_shift = _bind_normalisation(program, layer.norm, z, stats, weight, bias)
        backward.append(_normalise_backward.bind(z.values, z.grads, stats, grad_weight, grad_bias))
    else:
        set_scale_and_shift = partial(np.copyto, stats[_SHIFT], bias[0])
    activate = _bind_activation(program, layer.dropout, gain, z, stats, out)
    program.prepend([set_scale_and_shift, activate], backward)
    program.prepend_product(x, layer.linear.weight, z)


def _bind_normalisation(
    program: Program, norm: nn.BatchNorm1d, z: Buffer, stats: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> Call:
    """Return a call of `_normalise` that follows the program's mode, and updates the module's statistics."""
    running_means, running_variances, batch_count = (buffer.numpy()[None] for buffer in norm.buffers())
    arguments = (z.values, stats, weight, bias, running_means, running_variances, batch_count)
    in_training = _normalise.bind(*arguments, norm.momentum, norm.eps, True)
    in_evaluation = _normalise.bind(*arguments, norm.momentum, norm.eps, False)
    return lambda: in_training() if program.training else in_evaluation()


def _bind_activation(
    program: Program, dropout: Dropout, gain: float, z: Buffer, stats: np.ndarray, out: Buffer
) -> Call:
    """Return a call of `_activate`. In training it draws a mask, exactly as the torch module would."""
    without_mask = _activate.bind(z.values, stats, out.values, _NO_MASK, 1.0)
    with_mask = partial(_activate, z.values, stats, out.values)
    size = program.rows * out.size

    def activate() -> None:
        if not (dropout.rate and program.training):
            return without_mask()
        length, start = dropout.draw(size)
        tape = keep_tape(dropout.rate, length).numpy().view(np.uint8)
        return with_mask(tape[start : start + size].reshape(-1, out.size), gain)

    return activate


@Kernel
def _normalise(
    z: np.ndarray,
    stats: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    running_means: np.ndarray,
    running_variances: np.ndarray,
    batch_count: np.ndarray,
    momentum: float,
    eps: float,
    training: bool,
) -> None:
    """Fold the batch normalisation of z [rows, units] into the scale and the shift of `stats`.

        inverse_std = 1 / sqrt(variance + eps)         [units]
        scale = weight * inverse_std                   [units]
        shift = bias - scale * mean                    [units]

    In training, the mean and the variance are those of the batch, and the running statistics [1, units] move
    towards them as in `nn.BatchNorm1d`. In evaluation, they are the running statistics.
    """
    rows = len(z)
    if training:
        batch_count[0] += 1
        for column in range(0, z.shape[1], LANES):
            store(stats, (_FIRST_SUM, column), splat(0))
            store(stats, (_SECOND_SUM, column), splat(0))
        # The sums are of the differences from the first row, so that a large mean does not cancel digits.
        for row in range(rows):
            for column in range(0, z.shape[1], LANES):
                difference = load(z, (row, column)) - load(z, (0, column))
                add_to(stats, (_FIRST_SUM, column), difference)
                add_to(stats, (_SECOND_SUM, column), difference * difference)
    for column in range(0, z.shape[1], LANES):
        mean = load(running_means, (0, column))
        variance = load(running_variances, (0, column))
        if training:
            offset = load(stats, (_FIRST_SUM, column)) / rows
            batch_mean = load(z, (0, column)) + offset
            batch_variance = maximum(load(stats, (_SECOND_SUM, column)) / rows - offset * offset, 0)
            store(running_means, (0, column), mean + momentum * (batch_mean - mean))
            unbiased_variance = batch_variance * (rows / (rows - 1))
            store(running_variances, (0, column), variance + momentum * (unbiased_variance - variance))
            mean = batch_mean
            variance = batch_variance
        inverse_std = 1 / sqrt(variance + eps)
        scale = load(weight, (0, column)) * inverse_std
        store(stats, (_MEAN, column), mean)
        store(stats, (_INVERSE_STD, column), inverse_std)
        store(stats, (_SCALE, column), scale)
        store(stats, (_SHIFT, column), load(bias, (0, column)) - scale * mean)


@Kernel
def _activate(z: np.ndarray, stats: np.ndarray, out: np.ndarray, mask: np.ndarray, gain: float) -> None:
    """Compute out = relu(scale * z + shift) * gain * mask, all [rows, units]. An empty mask is left out."""
    for row in range(len(z)):
        for column in range(0, z.shape[1], LANES):
            scaled = load(z, (row, column)) * load(stats, (_SCALE, column))
            y = maximum(scaled + load(stats, (_SHIFT, column)), 0)
            store(out, (row, column), y * gain * load(mask, (row, column)) if len(mask) else y)


@Kernel
def _activate_backward(
    out: np.ndarray,
    grad_out: np.ndarray,
    gain: float,
    z: np.ndarray,
    grad_z: np.ndarray,
    stats: np.ndarray,
    grad_bias: np.ndarray,
    is_normalised: bool,
) -> None:
    """Propagate back through dropout and the ReLU, which both pass a gradient where the output is positive.

        g = d(out) * gain * [out > 0]          [rows, units], written to `grad_z`
        d(bias) += sum_rows g                  [1, units]
        second sum = sum_rows g (z - mean)     [units], only if the layer is normalised

    Without normalisation, g is the gradient of z. With it, `_normalise_backward` goes on from here.
    """
    for column in range(0, z.shape[1], LANES):
        store(stats, (_SECOND_SUM, column), splat(0))
    for row in range(len(z)):
        for column in range(0, z.shape[1], LANES):
            grad = where_positive(load(out, (row, column)), load(grad_out, (row, column)) * gain)
            store(grad_z, (row, column), grad)
            add_to(grad_bias, (0, column), grad)
            if is_normalised:
                centred = load(z, (row, column)) - load(stats, (_MEAN, column))
                add_to(stats, (_SECOND_SUM, column), grad * centred)


@Kernel
def _normalise_backward(
    z: np.ndarray, grad_z: np.ndarray, stats: np.ndarray, grad_weight: np.ndarray, grad_bias: np.ndarray
) -> None:
    """Propagate back through batch normalisation, from the g and the sums that `_activate_backward` left.

    d(weight) = inverse_std * sum_rows g (z - mean)                                   [1, units]
    dz = scale * (g - d(bias) / rows - (z - mean) inverse_std d(weight) / rows)       [rows, units]
    """
    rows = len(z)
    for column in range(0, z.shape[1], LANES):
        inverse_std = load(stats, (_INVERSE_STD, column))
        grad = load(stats, (_SECOND_SUM, column)) * inverse_std
        store(grad_weight, (0, column), grad)
        store(stats, (_FIRST_SUM, column), load(grad_bias, (0, column)) / rows)
        store(stats, (_SECOND_SUM, column), grad * inverse_std / rows)
    for row in range(rows):
        for column in range(0, z.shape[1], LANES):
            centred = load(z, (row, column)) - load(stats, (_MEAN, column))
            through_variance = load(stats, (_SECOND_SUM, column)) * centred
            through_mean = load(stats, (_FIRST_SUM, column))
            grad = load(grad_z, (row, column)) - through_mean - through_variance
            store(grad_z, (row, column), load(stats, (_SCALE, column)) * grad)
