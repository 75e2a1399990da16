"""The kernels of what looks across a request: the softmax of the row-wise logit, and the context block.

They need the rows of a request side by side. `Program.request_ends` says where each row's request ends.
"""

import math

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.across import LEAST_OTHERS_SHARE, SOFTMAX_COLUMNS
from autoctr_cli.nn.blocks.context import PooledContext
from autoctr_cli.nn.fused.mlp import fuse_layer
from autoctr_cli.nn.fused.program import BlockSources, Buffer, Program, copy
from autoctr_cli.nn.fused.simd import LANES, load, splat, store

_FROM_MEAN = "difference from the request's mean"  # with a block, the key of a source of its own


def fuse_context(program: Program, context: PooledContext, sources: BlockSources, out: Buffer) -> None:
    """Add a `PooledContext`, whose layer reads each source, each source less its mean, and the second set."""
    from_means = [
        program.add_source((_FROM_MEAN, context, source), program.size_of(source)) for source in sources.flat
    ]
    with program.joined([*sources.flat, *from_means, *sources.second]) as x:
        fuse_layer(program, context, x, out)
    ends = program.request_ends
    for source, from_mean in zip(sources.flat, from_means, strict=True):
        values = program.buffer_of(source)
        centred = program.buffer_of(from_mean)
        # Taking away the mean is a symmetric projection, so the gradient goes back through the same one.
        backward = (
            [_centre.bind(centred.grads, ends, values.grads, True)] if program.needs_grad(source) else []
        )
        program.prepend([_centre.bind(values.values, ends, centred.values, False)], backward)


def fuse_softmax(program: Program, logits: np.ndarray, grad_logits: np.ndarray, out: Buffer) -> None:
    """Add `AcrossRequests.softmax_columns` from `logits` [rows] to the first columns of `out`.

    The backward pass adds to `grad_logits` [rows].
    """
    out = out.columns(0, SOFTMAX_COLUMNS)
    # These work on single values, so they need copies that are float32 even if the buffers are bf16.
    columns, grad_columns = np.zeros((2, program.rows, SOFTMAX_COLUMNS), np.float32)
    shares = np.zeros(program.rows, np.float32)
    ends = program.request_ends
    program.prepend(
        [_softmax.bind(logits, ends, shares, columns), copy.bind(columns, out.values)],
        [copy.bind(out.grads, grad_columns), _softmax_backward.bind(shares, ends, grad_columns, grad_logits)],
    )


def fuse_corrections(
    program: Program,
    logits: np.ndarray,
    grad_logits: np.ndarray,
    corrections: np.ndarray,
    grad_corrections: np.ndarray,
) -> None:
    """Add logits[1] = logits[0] + corrections, in which a row that is alone gets no correction.

    The logits are [2, labels, rows], and the corrections [labels, rows].
    """
    ends = program.request_ends
    program.prepend(
        [_correct.bind(logits, corrections, ends)],
        [_correct_backward.bind(grad_logits, grad_corrections, ends)],
    )


@Kernel
def find_ends(requests: np.ndarray, ends: np.ndarray) -> None:
    """Write for each row the position after its request's last row. Rows beyond `requests` are alone."""
    end = len(ends)
    for row in range(len(ends) - 1, -1, -1):
        if row + 1 >= len(requests) or requests[row] != requests[row + 1]:
            end = row + 1
        ends[row] = end


@Kernel
def _correct(logits: np.ndarray, corrections: np.ndarray, ends: np.ndarray) -> None:
    for row in range(len(ends)):
        has_company = ends[row] > row + 1 or (row > 0 and ends[row - 1] == ends[row])
        for label in range(len(corrections)):
            logits[1, label, row] = logits[0, label, row] + (corrections[label, row] if has_company else 0)


@Kernel
def _correct_backward(grad_logits: np.ndarray, grad_corrections: np.ndarray, ends: np.ndarray) -> None:
    for row in range(len(ends)):
        has_company = ends[row] > row + 1 or (row > 0 and ends[row - 1] == ends[row])
        for label in range(len(grad_corrections)):
            grad_logits[0, label, row] += grad_logits[1, label, row]
            grad_corrections[label, row] = grad_logits[1, label, row] if has_company else 0


@Kernel
def _centre(x: np.ndarray, ends: np.ndarray, out: np.ndarray, adds: bool) -> None:
    """Write x less its mean over the request into `out`, or add it to that. Both are [rows, n]."""
    start = 0
    while start < len(x):
        end = ends[start]
        for column in range(0, x.shape[1], LANES):
            total = splat(0)
            for row in range(start, end):
                total += load(x, (row, column))
            mean = total / (end - start)
            for row in range(start, end):
                centred = load(x, (row, column)) - mean
                store(out, (row, column), centred + load(out, (row, column)) if adds else centred)
        start = end


@Kernel
def _softmax(logits: np.ndarray, ends: np.ndarray, shares: np.ndarray, columns: np.ndarray) -> None:
    """Write the softmax s [rows] of the logits z over each request of n rows, and the columns [rows, 3].

    t = log(sum(exp(z)))
    columns = z - t + log(n),   -t - log(1 - s),   log(n)
    """
    start = 0
    while start < len(logits):
        end = ends[start]
        largest = logits[start:end].max()
        total = np.float32(0)
        for row in range(start, end):
            shares[row] = math.exp(logits[row] - largest)
            total += shares[row]
        log_total = largest + math.log(total)
        log_size = math.log(end - start)
        for row in range(start, end):
            shares[row] /= total
            columns[row, 0] = logits[row] - log_total + log_size
            columns[row, 1] = -log_total - math.log(np.float32(max(1 - shares[row], LEAST_OTHERS_SHARE)))
            columns[row, 2] = log_size
        start = end


@Kernel
def _softmax_backward(
    shares: np.ndarray, ends: np.ndarray, grad_columns: np.ndarray, grad_logits: np.ndarray
) -> None:
    """Propagate the gradients a and b of the first two columns back through `_softmax`.

    g = a + b s / (1 - s)                  the gradient of log(s)
    dz += g - s sum_request(g + b)
    """
    start = 0
    while start < len(shares):
        end = ends[start]
        grad_log_total = 0.0
        for row in range(start, end):
            others = 1 - shares[row]
            odds = shares[row] / others if others >= LEAST_OTHERS_SHARE else 0.0
            grad_log_share = grad_columns[row, 0] + grad_columns[row, 1] * odds
            grad_logits[row] += grad_log_share
            grad_log_total -= grad_log_share + grad_columns[row, 1]
        for row in range(start, end):
            grad_logits[row] += shares[row] * grad_log_total
        start = end
