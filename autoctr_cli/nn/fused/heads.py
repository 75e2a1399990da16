"""A network's heads and its loss in a `Program`."""

import math
from functools import partial

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.fused.program import Program, Value
from autoctr_cli.nn.fused.simd import LANES, add_to, load, splat, store, total
from autoctr_cli.nn.network import Network


class FusedHeads:
    """The buffers of each label, as [labels, rows], and the per-value term with its gradient."""

    def __init__(self, program: Program, network: Network) -> None:
        self._program, self._network, chains = program, network, network.plan.features.chains
        self.logits, self.labels, self.weights, self._errors = np.zeros(
            (4, len(chains), program.rows), np.float32
        )
        self.linear, self.loss = np.zeros((2, program.rows), np.float32), np.zeros(1)
        follows = np.array([chain[1] if chain[1:] else -1 for chain in chains])
        program.before(
            [], [_loss.bind(self.logits, self.labels, self.weights, follows, self.loss, self._errors)]
        )

    def add(self, label: int, x: Value) -> None:
        head, program = self._network.heads[label], self._program
        (weight, of_weight), (bias, of_bias) = program.weight(head.weight), program.weight(head.bias)
        linear = self.linear if label == 0 else np.zeros_like(self.linear)
        shared = x.values, weight, linear, float(self._network.plan.features.linear)
        backward = partial(_through_head.bind, *shared, self._errors[label])
        program.before(
            [_head.bind(*shared, self.logits[label], bias)], [backward(x.grads, of_weight, of_bias)]
        )


@Kernel
def _head(
    x: np.ndarray, weight: np.ndarray, linear: np.ndarray, scale: float, logits: np.ndarray, bias: np.ndarray
) -> None:
    for row in range(len(x)):
        found = splat(0)
        for at in range(0, x.shape[1], LANES):
            found += load(x, (row, at)) * load(weight, (0, at))
        logits[row] = total(found) + bias[0, 0] + scale * linear[0, row]


@Kernel
def _loss(
    logits: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    follows: np.ndarray,
    loss: np.ndarray,
    errors: np.ndarray,
) -> None:
    """The mean over the rows, and its gradient. A label that follows another has the product's loss."""
    loss[0], errors[:], rows = 0, 0, logits.shape[1]
    for label in range(len(logits)):
        for row in range(rows):
            logit, share, seen = logits[label, row], weights[label, row] / rows, labels[label, row]
            if follows[label] < 0:
                odds = math.exp(-abs(logit))
                loss[0] += share * (max(logit, 0) - logit * seen + math.log(np.float32(1) + odds))
                errors[label, row] += np.float32(share * ((1 if logit > 0 else odds) / (1 + odds) - seen))
                continue
            of_hit, factor = 0.0, label  # the logarithm of the product
            while factor >= 0:
                of_hit -= max(-logits[factor, row], 0) + math.log1p(
                    math.exp(-abs(float(logits[factor, row])))
                )
                factor = follows[factor]
            miss, factor = max(-math.expm1(of_hit), 1e-30), label
            loss[0] -= share * (seen * of_hit + (1 - seen) * math.log(miss))
            pull = share * ((1 - seen) * math.exp(of_hit) / miss - seen)
            while factor >= 0:
                errors[factor, row] += pull / (1 + math.exp(float(logits[factor, row])))
                factor = follows[factor]


@Kernel
def _through_head(
    x: np.ndarray,
    weight: np.ndarray,
    linear: np.ndarray,
    scale: float,
    errors: np.ndarray,
    of_x: np.ndarray,
    of_weight: np.ndarray,
    of_bias: np.ndarray,
) -> None:
    for row in range(len(x)):
        error = errors[row]
        of_bias[0, 0] += error
        linear[1, row] = scale * error
        for at in range(0, x.shape[1], LANES):
            store(of_x, (row, at), error * load(weight, (0, at)))
            add_to(of_weight, (0, at), error * load(x, (row, at)))
