"""Compute a loss and its gradient with respect to the logits, between the forward and backward pass."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.fused.across import find_ends
from autoctr_cli.nn.training.loss import LEAST_MASS, BinaryCrossEntropy, Loss, WithListwise
from autoctr_cli.nn.training.step import loss_terms

# Returns a batch's loss from the logits of the last forward pass, and writes the gradient of those logits.
LossGradient = Callable[[Batch], float]

_NO_LABEL = -1
_MIN_PROBABILITY = 1e-30  # keeps a logarithm finite


def fuse_losses(loss: Loss, logits: np.ndarray, grad_logits: np.ndarray) -> LossGradient:
    """Return what `fuse_loss` does for all the outputs of a network, which are [outputs, labels, rows].

    It adds the batch's offsets to the `logits`, and weighs the outputs' losses as `AutogradStep` does.
    """
    by_output = [fuse_loss(loss, *buffers) for buffers in zip(logits, grad_logits, strict=True)]

    def differentiate(batch: Batch) -> float:
        if batch.offsets is not None:
            np.add(logits, batch.offsets.numpy().T, out=logits)
        total = 0.0
        for output, (share, judged) in enumerate(loss_terms(len(logits), batch)):
            total += share * by_output[output](judged)
            grad_logits[output] *= share
        return total

    return differentiate


def fuse_loss(loss: Loss, logits: np.ndarray, grad_logits: np.ndarray) -> LossGradient:
    """Return a function that evaluates `loss` on the buffer `logits`, and overwrites `grad_logits`.

    Both buffers are float32 [labels, rows]. A kernel does the work if there is one for exactly the type of
    this loss, and autograd does it for any other.
    """
    bind = _LOSS_KERNELS.get(type(loss), _bind_autograd)
    return bind(loss, logits, grad_logits)


def _bind_autograd(loss: Loss, logits: np.ndarray, grad_logits: np.ndarray) -> LossGradient:
    """Differentiate any loss by autograd. Its graph begins at the logits, so it is small."""

    def differentiate(batch: Batch) -> float:
        leaf = torch.from_numpy(logits.T.copy()).requires_grad_()
        value = loss(leaf, batch)
        (grad,) = torch.autograd.grad(value, leaf)
        grad_logits[:] = grad.numpy().T
        return value.item()

    return differentiate


def _bind_cross_entropy(
    loss: BinaryCrossEntropy, logits: np.ndarray, grad_logits: np.ndarray
) -> LossGradient:
    if len(loss.chains) != len(logits):  # the kernel would read beyond its arrays
        raise ValueError(f"the loss has {len(loss.chains)} labels, but the network has {len(logits)}")
    labels, weights = np.zeros((2, *logits.shape), np.float32)
    follows = np.array([chain[1] if len(chain) > 1 else _NO_LABEL for chain in loss.chains])
    run_kernel = _cross_entropy.bind(logits, labels, weights, follows, grad_logits)

    def differentiate(batch: Batch) -> float:
        assert batch.labels is not None
        labels[:] = batch.labels.numpy().T
        weights[:] = 1 if batch.weights is None else batch.weights.numpy().T
        return run_kernel()

    return differentiate


def _bind_listwise(loss: WithListwise, logits: np.ndarray, grad_logits: np.ndarray) -> LossGradient:
    differentiate_logloss = _bind_cross_entropy(loss.logloss, logits, grad_logits)
    labels, weights = np.zeros((2, logits.shape[1]), np.float32)
    ends = np.zeros(logits.shape[1], np.int64)
    run_kernel = _add_listwise.bind(logits[0], labels, weights, ends, float(loss.weight), grad_logits[0])

    def differentiate(batch: Batch) -> float:
        assert batch.labels is not None
        logloss = differentiate_logloss(batch)
        if batch.requests is None:
            return logloss
        labels[:] = batch.labels.numpy()[:, 0]
        weights[:] = 1 if batch.weights is None else batch.weights.numpy()[:, 0]
        find_ends(batch.requests.numpy(), ends)
        return logloss + run_kernel()

    return differentiate


_LOSS_KERNELS: dict[type, Callable[[Any, np.ndarray, np.ndarray], LossGradient]] = {
    BinaryCrossEntropy: _bind_cross_entropy,
    WithListwise: _bind_listwise,
}


@Kernel
def _add_listwise(
    logits: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    ends: np.ndarray,
    weight: float,
    grad_logits: np.ndarray,
) -> float:
    """Return the listwise term of `WithListwise`, and add its gradient. All the arrays are [rows].

    With s = weight / rows, p = sigmoid(z), m = w p, and sums over a request:

        L -= s w y log(m / sum(m))
        dz += s (sum(w y) / sum(m) - w y / m) m (1 - p)
    """
    scale = weight / len(logits)
    loss = 0.0
    start = 0
    while start < len(logits):
        end = ends[start]
        clicks = 0.0
        total = 0.0
        for row in range(start, end):
            clicks += weights[row] * labels[row]
            total += weights[row] / (1 + math.exp(-logits[row])) + LEAST_MASS
        for row in range(start, end if clicks else start):
            probability = 1 / (1 + math.exp(-logits[row]))
            mass = weights[row] * probability + LEAST_MASS
            click = weights[row] * labels[row]
            if click:
                loss -= scale * click * math.log(mass / total)
            slope = weights[row] * probability * (1 - probability)
            grad_logits[row] += scale * (clicks / total - click / mass) * slope
        start = end
    return loss


@Kernel
def _cross_entropy(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, follows: np.ndarray, grad_logits: np.ndarray
) -> float:
    """Return `BinaryCrossEntropy`, and write its gradient. All arrays but `follows` are [labels, rows].

    `follows` [labels] holds the label that each one follows. With s = weight / rows, a label y that follows
    none and has the logit z contributes:

        L += s (max(z, 0) - z y + log(1 + exp(-|z|)))
        dz += s (sigmoid(z) - y)

    Any other label has p = prod_k sigmoid(z_k), over the labels k of its chain, and contributes:

        L -= s (y log p + (1 - y) log(1 - p))
        dz_k += s ((1 - y) p / (1 - p) - y) (1 - sigmoid(z_k))
    """
    loss = 0.0
    grad_logits[:] = 0
    rows = logits.shape[1]
    for label in range(len(logits)):
        for row in range(rows):
            share = weights[label, row] / rows
            target = labels[label, row]
            if follows[label] == _NO_LABEL:
                logit = logits[label, row]
                odds = math.exp(-abs(logit))  # of the less likely outcome, so that it cannot overflow
                loss += share * (max(logit, 0) - logit * target + math.log(np.float32(1) + odds))
                probability = (1 if logit > 0 else odds) / (1 + odds)
                grad_logits[label, row] += np.float32(share * (probability - target))
                continue

            log_product = 0.0
            factor = label
            while factor != _NO_LABEL:
                logit = logits[factor, row]
                log_product -= max(-logit, 0) + math.log1p(math.exp(-abs(float(logit))))
                factor = follows[factor]
            complement = max(-math.expm1(log_product), _MIN_PROBABILITY)
            loss -= share * (target * log_product + (1 - target) * math.log(complement))
            grad_log_product = share * ((1 - target) * math.exp(log_product) / complement - target)
            factor = label
            while factor != _NO_LABEL:
                grad_logits[factor, row] += grad_log_product / (1 + math.exp(float(logits[factor, row])))
                factor = follows[factor]
    return loss
