"""The MLP block in a `Program`: a product, and then normalisation, ReLU and dropout in one pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.blocks.layers import kept
from autoctr_cli.nn.fused.program import Program, Sources, Value
from autoctr_cli.nn.fused.simd import LANES, add_to, load, maximum, splat, sqrt, store, where_positive

# The rows of a layer's statistics. Its output is relu(_SCALE * z + _SHIFT).
_SCALE, _SHIFT, _MEAN, _INVERSE, _FIRST, _SECOND = range(6)
_NO_MASK = np.empty((0, 0), np.uint8)


def fuse_mlp(program: Program, tower: Any, sources: Sources, out: Value) -> None:
    for layer in reversed(tower.above):
        _layer(program, layer, out, below := program.new(layer.linear.in_features))
        out = below
    program.read(sources.flat, partial(_layer, program, tower, out))


def read_fields(
    program: Program, project: nn.Linear | None, sources: Sources, reader: Callable[..., None]
) -> None:
    """Add a `reader` of the embeddings, their gradient, that of `dense_as_field`, and its gradient.

    Each is [rows, fields, width], perhaps of no fields. It adds to the first gradient, and writes the second.
    """
    fields = program.home(*sources.fields) if sources.fields else program.new(0)
    extra = program.new(sources.width if project else 0)
    reader(*fields.as_fields(sources.width), *extra.as_fields(sources.width))
    if project:
        bias, of_bias = program.weight(project.bias)
        program.before([_add_row.bind(bias, extra.values)], [_sum_rows.bind(extra.grads, of_bias)])
        program.read(sources.dense, lambda x: program.product(x, project.weight, extra))


def _layer(program: Program, layer: Any, out: Value, x: Value) -> None:
    z, norm, rate = program.new(out.size), layer.norm, layer.dropout.rate
    stats, gain = np.ones((6, out.size), np.float32), 1 / (1 - rate)
    activation = _activate.bind(z.values, stats, out.values, _NO_MASK, 1.0)
    dropping = partial(activation.func, *activation.args[:3])  # type: ignore[attr-defined]

    def activate() -> None:
        if not (rate and program.training):
            return activation()
        length, start = layer.dropout.draw(size := program.rows * out.size)
        dropping(kept(rate, length).numpy().view(np.uint8)[start : start + size].reshape(-1, out.size), gain)

    gate = partial(_gate.bind, out.values, out.grads, gain, z.values, z.grads, stats)
    if isinstance(norm, nn.BatchNorm1d):
        (weight, of_weight), (bias, of_bias) = program.weight(norm.weight), program.weight(norm.bias)
        means, variances, count = (each.numpy()[None] for each in norm.buffers())
        normalise = partial(
            _normalise.bind, z.values, stats, weight, bias, means, variances, count, norm.momentum
        )
        by_mode = [normalise(norm.eps, training) for training in (False, True)]
        backward = [gate(of_bias, True), _through_norm.bind(z.values, z.grads, stats, of_weight, of_bias)]
        program.before([lambda: by_mode[program.training](), activate], backward)
    else:
        bias, of_bias = program.weight(layer.linear.bias)
        program.before([partial(np.copyto, stats[_SHIFT], bias[0]), activate], [gate(of_bias, False)])
    program.product(x, layer.linear.weight, z)


@Kernel
def _normalise(
    z: np.ndarray,
    stats: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    count: np.ndarray,
    momentum: float,
    eps: float,
    training: bool,
) -> None:
    """Find the scale and the shift. Sums are taken about the first row, so that they do not cancel."""
    rows = len(z)
    count[0] += training
    for at in range(0, z.shape[1], LANES):
        store(stats, (_FIRST, at), splat(0))
        store(stats, (_SECOND, at), splat(0))
    for row in range(rows * training):
        for at in range(0, z.shape[1], LANES):
            x = load(z, (row, at)) - load(z, (0, at))
            add_to(stats, (_FIRST, at), x)
            add_to(stats, (_SECOND, at), x * x)
    for at in range(0, z.shape[1], LANES):
        mean, variance = load(means, (0, at)), load(variances, (0, at))
        if training:
            offset = load(stats, (_FIRST, at)) / rows
            now, spread = (
                load(z, (0, at)) + offset,
                maximum(load(stats, (_SECOND, at)) / rows - offset * offset, 0),
            )
            store(means, (0, at), mean + momentum * (now - mean))
            store(variances, (0, at), variance + momentum * (spread * (rows / (rows - 1)) - variance))
            mean, variance = now, spread
        inverse = 1 / sqrt(variance + eps)
        scale = load(weight, (0, at)) * inverse
        store(stats, (_MEAN, at), mean)
        store(stats, (_INVERSE, at), inverse)
        store(stats, (_SCALE, at), scale)
        store(stats, (_SHIFT, at), load(bias, (0, at)) - scale * mean)


@Kernel
def _activate(z: np.ndarray, stats: np.ndarray, out: np.ndarray, mask: np.ndarray, gain: float) -> None:
    for row in range(len(z)):
        for at in range(0, z.shape[1], LANES):
            y = maximum(load(z, (row, at)) * load(stats, (_SCALE, at)) + load(stats, (_SHIFT, at)), 0)
            store(out, (row, at), y * gain * load(mask, (row, at)) if len(mask) else y)


@Kernel
def _gate(
    out: np.ndarray,
    of_out: np.ndarray,
    gain: float,
    z: np.ndarray,
    of_z: np.ndarray,
    stats: np.ndarray,
    of_bias: np.ndarray,
    normalised: bool,
) -> None:
    """Back through dropout and ReLU, which both let a gradient pass where the output is above zero."""
    for at in range(0, z.shape[1], LANES):
        store(stats, (_SECOND, at), splat(0))
    for row in range(len(z)):
        for at in range(0, z.shape[1], LANES):
            grad = where_positive(load(out, (row, at)), load(of_out, (row, at)) * gain)
            store(of_z, (row, at), grad)
            add_to(of_bias, (0, at), grad)
            if normalised:
                add_to(stats, (_SECOND, at), grad * (load(z, (row, at)) - load(stats, (_MEAN, at))))


@Kernel
def _through_norm(
    z: np.ndarray, of_z: np.ndarray, stats: np.ndarray, of_weight: np.ndarray, of_bias: np.ndarray
) -> None:
    for at in range(0, z.shape[1], LANES):
        inverse = load(stats, (_INVERSE, at))
        grad = load(stats, (_SECOND, at)) * inverse
        store(of_weight, (0, at), grad)
        store(stats, (_FIRST, at), load(of_bias, (0, at)) / len(z))
        store(stats, (_SECOND, at), grad * inverse / len(z))
    for row in range(len(z)):
        for at in range(0, z.shape[1], LANES):
            slope = load(stats, (_SECOND, at)) * (load(z, (row, at)) - load(stats, (_MEAN, at)))
            store(
                of_z,
                (row, at),
                load(stats, (_SCALE, at)) * (load(of_z, (row, at)) - load(stats, (_FIRST, at)) - slope),
            )


@Kernel
def _add_row(bias: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for at in range(0, out.shape[1], LANES):
            add_to(out, (row, at), load(bias, (0, at)))


@Kernel
def _sum_rows(rows: np.ndarray, out: np.ndarray) -> None:
    for at in range(0, rows.shape[1], LANES):
        found = splat(0)
        for row in range(len(rows)):
            found += load(rows, (row, at))
        store(out, (0, at), found)
