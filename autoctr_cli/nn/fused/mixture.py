"""A label's gate in a `Program`."""

import math
from typing import Any

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.program import Program, Sources, Value, copy
from autoctr_cli.nn.fused.simd import LANES, add_to, load, splat, store, total


def fuse_mixture(program: Program, mixture: Any, sources: Sources, out: Value) -> None:
    experts, of_experts = program.home(*sources.dense).as_fields(out.size)
    logits = program.new(mixture.gate.out_features)
    shares, of_logits = np.zeros((2, program.rows, logits.size), np.float32)
    program.before(
        [copy.bind(logits.values, shares), _mix.bind(experts, shares, out.values)],
        [
            _through_mix.bind(experts, shares, out.grads, of_experts, of_logits),
            copy.bind(of_logits, logits.grads),
        ],
    )
    program.read(sources.second, lambda x: program.product(x, mixture.gate.weight, logits))


@Kernel
def _mix(experts: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    """`shares` come as logits."""
    for row in range(len(out)):
        top, whole = shares[row, 0], np.float32(0)
        for expert in range(shares.shape[1]):
            top = max(top, shares[row, expert])
        for expert in range(shares.shape[1]):
            shares[row, expert] = math.exp(shares[row, expert] - top)
            whole += shares[row, expert]
        for expert in range(shares.shape[1]):
            shares[row, expert] /= whole
        for at in range(0, out.shape[1], LANES):
            found = splat(0)
            for expert in range(shares.shape[1]):
                found += shares[row, expert] * load(experts, (row, expert, at))
            store(out, (row, at), found)


@Kernel
def _through_mix(
    experts: np.ndarray, shares: np.ndarray, of_out: np.ndarray, of_experts: np.ndarray, of_logits: np.ndarray
) -> None:
    for row in range(len(of_out)):
        mean = np.float32(0)
        for expert in range(shares.shape[1]):
            found = splat(0)
            for at in range(0, of_out.shape[1], LANES):
                grad = load(of_out, (row, at))
                found += grad * load(experts, (row, expert, at))
                add_to(of_experts, (row, expert, at), shares[row, expert] * grad)
            of_logits[row, expert] = total(found)
            mean += shares[row, expert] * of_logits[row, expert]
        for expert in range(shares.shape[1]):
            of_logits[row, expert] = shares[row, expert] * (of_logits[row, expert] - mean)
