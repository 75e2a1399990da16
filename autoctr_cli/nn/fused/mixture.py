"""The kernels of one label's gate over a mixture of experts.

In their equations, a_k is the output of expert k, [rows, units], and g_k its share, [rows].
"""

import math

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.blocks.mixture import ExpertMixture
from autoctr_cli.nn.fused.program import BlockSources, Buffer, Program, copy
from autoctr_cli.nn.fused.simd import LANES, add_to, load, splat, store, total


def fuse_mixture(program: Program, mixture: ExpertMixture, sources: BlockSources, out: Buffer) -> None:
    """Add a gate that mixes the experts, which are its first input set, into `out`, [rows, units]."""
    experts, grad_experts = program.buffer_of(*sources.dense).as_fields(out.size)
    logits = program.new_buffer(mixture.gate.out_features)
    # The softmax works on single values, so it needs copies that are float32 even if the buffers are bf16.
    shares, grad_logits = np.zeros((2, program.rows, logits.size), np.float32)
    program.prepend(
        [copy.bind(logits.values, shares), _forward.bind(experts, shares, out.values)],
        [
            _backward.bind(experts, shares, out.grads, grad_experts, grad_logits),
            copy.bind(grad_logits, logits.grads),
        ],
    )
    with program.joined(sources.second) as x:
        program.prepend_product(x, mixture.gate.weight, logits)


@Kernel
def _forward(experts: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    """Mix the experts, [rows, experts, units]. `shares` holds the gate's logits before, and g afterwards.

    g = softmax(logits)          [rows, experts]
    out = sum_k g_k a_k          [rows, units]
    """
    expert_count = shares.shape[1]
    for row in range(len(out)):
        largest = shares[row, 0]
        for expert in range(expert_count):
            largest = max(largest, shares[row, expert])
        denominator = np.float32(0)
        for expert in range(expert_count):
            shares[row, expert] = math.exp(shares[row, expert] - largest)
            denominator += shares[row, expert]
        for expert in range(expert_count):
            shares[row, expert] /= denominator
        for column in range(0, out.shape[1], LANES):
            mixed = splat(0)
            for expert in range(expert_count):
                mixed += shares[row, expert] * load(experts, (row, expert, column))
            store(out, (row, column), mixed)


@Kernel
def _backward(
    experts: np.ndarray,
    shares: np.ndarray,
    grad_out: np.ndarray,
    grad_experts: np.ndarray,
    grad_logits: np.ndarray,
) -> None:
    """Propagate d(out), [rows, units], back to the experts and to the gate's logits.

    da_k += g_k d(out)                               [rows, units]
    dg_k = <d(out), a_k>                             [rows]
    d(logit_k) = g_k (dg_k - sum_m g_m dg_m)         [rows]
    """
    expert_count = shares.shape[1]
    for row in range(len(grad_out)):
        mean_grad = np.float32(0)
        for expert in range(expert_count):
            products = splat(0)
            for column in range(0, grad_out.shape[1], LANES):
                grad = load(grad_out, (row, column))
                products += grad * load(experts, (row, expert, column))
                add_to(grad_experts, (row, expert, column), shares[row, expert] * grad)
            grad_logits[row, expert] = total(products)  # so far dg_k
            mean_grad += shares[row, expert] * grad_logits[row, expert]
        for expert in range(expert_count):
            grad_logits[row, expert] = shares[row, expert] * (grad_logits[row, expert] - mean_grad)
