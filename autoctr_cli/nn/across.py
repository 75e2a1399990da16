"""The operations by which a row reads the other rows of its request.

None of them depends on the order of the rows. They work in fp32, also under autocast.
"""

import functools
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

SOFTMAX_COLUMNS = 3  # that `AcrossRequests.softmax_columns` returns
LEAST_OTHERS_SHARE = 1e-4  # of a softmax; keeps a logarithm finite where one row has it all


class AcrossRequests(ABC):
    """Sums and attention within each request of a batch. Every result has a row for each of the batch's.

    Example:
        >>> requests = across_requests(torch.tensor([0, 0, 1]))
        >>> requests.mean(torch.tensor([[1.0], [3.0], [7.0]])).flatten().tolist()
        [2.0, 2.0, 7.0]
    """

    @abstractmethod
    def sum(self, x: Tensor) -> Tensor:
        """Return the sum of x [rows, n] over each row's request."""

    @abstractmethod
    def max(self, x: Tensor) -> Tensor:
        """Return the maximum of x [rows, n] over each row's request, without a gradient."""

    @abstractmethod
    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Return scaled dot-product attention within each request. All are [rows, heads, units]."""

    def sizes(self, x: Tensor) -> Tensor:
        """Return the number of rows in each row's request, as [rows, 1], given any x [rows, n]."""
        return self.sum(torch.ones_like(x[:, :1]))

    def mean(self, x: Tensor) -> Tensor:
        """Return the mean of x [rows, n] over each row's request."""
        return self.sum(x) / self.sizes(x)

    def softmax_columns(self, logits: Tensor) -> Tensor:
        """Return what a softmax over the request makes of the logits z [rows, 1], as [rows, 3].

            log(n softmax(z))                how far the row stands out among the n rows
            -log(sum of the others' e^z)     what z lacks of the logit of its softmax
            log(n)

        Where every request has one click, adding the second to z gives the right probability.
        """
        logits = logits.float()
        sizes = self.sizes(logits)
        largest = self.max(logits)
        log_total = largest + self.sum((logits - largest).exp()).log()
        log_shares = logits - log_total
        log_others = log_total + (1 - log_shares.exp()).clamp(min=LEAST_OTHERS_SHARE).log()
        return torch.cat([log_shares + sizes.log(), -log_others, sizes.log()], 1)


def across_requests(requests: Tensor) -> AcrossRequests:
    """Return the operations for a batch with these `Batch.requests`."""
    return _OneRequest() if requests.ndim == 0 else _ManyRequests(requests)


class _OneRequest(AcrossRequests):
    """All the rows are one request. An exported graph runs this, so it keeps to ONNX's operators."""

    def sum(self, x: Tensor) -> Tensor:
        return x.float().sum(0, keepdim=True).expand_as(x)

    def max(self, x: Tensor) -> Tensor:
        return x.detach().amax(0, keepdim=True).expand_as(x)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        scores = queries.transpose(0, 1) @ keys.permute(1, 2, 0) / queries.shape[2] ** 0.5
        return (scores.softmax(2) @ values.transpose(0, 1)).transpose(0, 1)


class _ManyRequests(AcrossRequests):
    """The rows belong to any number of requests, in any order."""

    def __init__(self, requests: Tensor) -> None:
        self._numbers = (requests - requests.min()).long()  # fewer than the rows, since they have no gaps

    def sum(self, x: Tensor) -> Tensor:
        x = x.float()
        return torch.zeros_like(x).index_add(0, self._numbers, x).index_select(0, self._numbers)

    def max(self, x: Tensor) -> Tensor:
        x = x.detach()
        targets = self._numbers.unsqueeze(1).expand_as(x)
        largest = torch.zeros_like(x).scatter_reduce(0, targets, x, "amax", include_self=False)
        return largest.index_select(0, self._numbers)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        inputs = torch.stack([queries, keys, values]).float()
        outputs = []
        for rows, is_real in self._padded:
            padded = inputs.index_select(1, rows.flatten()).unflatten(1, rows.shape).transpose(2, 3)
            is_visible = is_real[:, None, None]
            with torch.autocast(inputs.device.type, enabled=False):
                attended = nn.functional.scaled_dot_product_attention(
                    padded[0], padded[1], padded[2], is_visible
                )
            outputs.append(attended.transpose(1, 2)[is_real])
        positions = torch.cat([rows[is_real] for rows, is_real in self._padded])
        return torch.cat(outputs).index_select(0, positions.argsort())

    @functools.cached_property
    def _padded(self) -> list[tuple[Tensor, Tensor]]:
        """Requests of similar sizes as tables [requests, longest] of their rows, and masks of the real ones.

        Attention costs the square of a size, so padding all requests to the longest would waste most of it.
        """
        order = self._numbers.argsort(stable=True)
        sizes = self._numbers.bincount()
        starts = sizes.cumsum(0) - sizes
        size_classes = sizes.float().log2().ceil()
        tables = []
        for size_class in size_classes.unique():
            members = size_classes == size_class
            places = torch.arange(int(sizes[members].max()), device=sizes.device)
            rows = order[(starts[members, None] + places).clamp(max=len(order) - 1)]
            tables.append((rows, places < sizes[members, None]))
        return tables
