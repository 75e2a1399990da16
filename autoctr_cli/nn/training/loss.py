"""The losses that a training step can minimise."""

import functools
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from autoctr_cli.config.labels import Chains
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.across import across_requests
from autoctr_cli.nn.batch import Batch

LEAST_MASS = 1e-12  # of a row in the listwise term, which keeps the logarithm of a row without weight finite


class Loss(Protocol):
    """A differentiable function from a batch's logits to the number that training minimises.

    A loss is a small value with no weights of its own. It sees the whole batch, so it may compare rows with
    each other. Every `TrainStep` works with every loss, and a new one needs nothing but this method.

    Example:
        >>> @dataclass(frozen=True)
        ... class SquaredError:
        ...     def __call__(self, logits, batch):
        ...         return (logits.sigmoid() - batch.labels).square().mean()
        >>> batch = Batch(torch.zeros(2, 0), torch.zeros(2, 0), labels=torch.tensor([[1.0], [0.0]]))
        >>> SquaredError()(torch.zeros(2, 1), batch)
        tensor(0.2500)
    """

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return the loss as a scalar, from the network's fp32 `logits` [rows, labels] for this batch."""


@dataclass(frozen=True)
class BinaryCrossEntropy:
    """The weighted logloss, averaged over the rows and summed over the labels. It is the default `Loss`.

        L = -(1 / rows) sum_(row, label) w (y log p + (1 - y) log(1 - p))

    The targets y are `batch.labels`. They may be soft, as a teacher's probabilities are. The weights w are
    `batch.weights`. The probability p is the sigmoid of the logit.

    The logit of a label that follows another, as a purchase follows a click, is conditional on that other
    label. Its p is then the product of the sigmoids along its chain, and is judged on all rows (the
    entire-space multi-task model, ESMM).

    Attributes:
        chains: For each label, its position and then those of the labels that it follows.

    Example:
        >>> batch = Batch(torch.zeros(1, 0), torch.zeros(1, 0), labels=torch.tensor([[1.0, 1.0]]))
        >>> loss = BinaryCrossEntropy(chains=((0,), (1, 0)))
        >>> loss(torch.zeros(1, 2), batch)  # -log(1/2) - log(1/4)
        tensor(2.0794)
    """

    chains: Chains

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        assert batch.labels is not None
        if any(len(chain) > 1 for chain in self.chains):
            logits = torch.stack([_logit_of_product(logits, chain) for chain in self.chains], 1)
        mean_loss = nn.functional.binary_cross_entropy_with_logits(logits, batch.labels, batch.weights)
        return mean_loss * len(self.chains)


@dataclass(frozen=True)
class WithListwise:
    """The logloss, plus a term that asks each request's clicks to stand out from its other rows.

        L = logloss - (weight / rows) sum_row w y log(w p / sum_request(w p))

    This is the regression-compatible listwise loss of Bai et al. (2023), on the main label. A softmax of the
    logits would have its minimum elsewhere than the logloss. This term divides the probabilities by their
    sum, so a row's true probabilities, given its request, minimise both, and the result stays calibrated.

    Example:
        >>> labels = torch.tensor([[1.0], [0.0]])
        >>> batch = Batch(torch.zeros(2, 0), torch.zeros(2, 0), labels, requests=torch.tensor([0, 0]))
        >>> WithListwise(BinaryCrossEntropy(((0,),)), weight=2.0)(torch.zeros(2, 1), batch)  # 2 * -log(1/2)
        tensor(1.3863)
    """

    logloss: BinaryCrossEntropy
    weight: float

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        assert batch.labels is not None
        loss = self.logloss(logits, batch)
        if batch.requests is None:
            return loss
        weights = 1.0 if batch.weights is None else batch.weights[:, :1]
        masses = weights * logits[:, :1].sigmoid() + LEAST_MASS
        log_shares = masses.log() - across_requests(batch.requests).sum(masses).log()
        return loss - self.weight * (weights * batch.labels[:, :1] * log_shares).mean()


def loss_of(recipe: Recipe, chains: Chains) -> Loss:
    """Return the loss that a recipe trains with, for labels with these chains."""
    logloss = BinaryCrossEntropy(chains)
    # The probability of a main label that follows another is not the sigmoid of its own logit.
    has_listwise = recipe.listwise and len(chains[0]) == 1
    return WithListwise(logloss, recipe.listwise) if has_listwise else logloss


def _logit_of_product(logits: Tensor, chain: tuple[int, ...]) -> Tensor:
    """Return the logit [rows] of the product of the probabilities of the labels in `chain`."""

    def of_two(a: Tensor, b: Tensor) -> Tensor:
        # 1 / (sigmoid(a) sigmoid(b)) - 1 = exp(-a) + exp(-b) + exp(-a - b)
        return -torch.stack([-a, -b, -a - b]).logsumexp(0)

    return functools.reduce(of_two, [logits[:, label] for label in chain])
