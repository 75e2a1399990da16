"""Relative features: a number's rank and share among the rows of its request, and the request's size."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from autoctr_cli.core.compiled import compiled
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.core.seeds import stream
from autoctr_cli.features.base import Reads
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.graph_feature import GraphFeature, GraphState
from autoctr_cli.features.layout import Column, NumberColumn

_GROUP = "relative features"
_CHOOSING_ROWS = 100_000  # the sample on which the numbers are chosen
_MAX_CORRELATION = 0.95  # a number that follows a chosen one more closely than this adds nothing to it
_MIN_SPREAD = 1e-3  # within requests; a number with less belongs to the context, and has no rank
_RANK_SCALE = 3.5  # gives the ranks of a long request about the unit variance that the other numbers have


@dataclass(frozen=True)
class RelativeNumbers(GraphFeature):
    """How some of a row's numbers compare with those of the other rows in its request.

    For a standardised number x in a request of n rows, the columns are

        rank = 3.5 (rows below - rows above) / (2 n)
        share = log(n exp(x) / sum(exp(x)))

    and one more column holds log(n). Counts and odds are encoded as logarithms, which makes the second a
    share. All three are 0 in a row that is alone. Fitting chooses the `count` numbers whose differences
    within a request go most with the clicks.

    Example::

        feature = RelativeNumbers(encoder.layout.numbers, count=16)
        state, _ = feature.fit(encoder, store.rows("train"))
        values = state(store.rows("valid").take())  # [rows, 33]
    """

    numbers: tuple[NumberColumn, ...]  # to choose among
    count: int

    @property
    def chosen_count(self) -> int:
        """How many numbers get a rank and a share."""
        return min(self.count, len(self.numbers))

    def reads(self) -> Reads:
        return Reads(numbers=list(dict.fromkeys(number.owner for number in self.numbers)))

    def describe(self) -> str:
        return "ranks and shares within the request"

    def columns(self) -> tuple[Column, ...]:
        places = range(1, self.chosen_count + 1)
        names = [f"{quantity} {place} in the request" for quantity in ("rank", "share") for place in places]
        return tuple(NumberColumn(name, _GROUP, "", is_relative=True) for name in (*names, "request size"))

    def restore(self, encoder: Encoder, tensors: Mapping[str, Tensor]) -> GraphState:
        return _RelativeState(encoder.layout.number_positions(self.numbers), tensors["chosen"])

    def fit(self, encoder: Encoder, train: Rows) -> tuple[GraphState, None]:
        sample = train.sample(_CHOOSING_ROWS, stream(0, "relative features"))
        assert sample.requests
        numbers = sample.take().dense[:, encoder.layout.number_positions(self.numbers)]
        chosen = _most_telling(numbers, sample.labels[:, 0] == 1, sample.requests)[: self.chosen_count]
        return self.restore(encoder, {"chosen": torch.tensor(chosen).long()}), None


class _RelativeState(GraphState):
    """`chosen` holds places among the feature's numbers, so it stays valid when the memory is widened."""

    def __init__(self, positions: list[int], chosen: Tensor) -> None:
        super().__init__()
        self.chosen = nn.Buffer(chosen)
        self._positions = torch.tensor(positions).long()[chosen]

    def forward(self, encoded: Encoded) -> Tensor:
        # A model without numbers is exported without that input, so the rows are counted in its ids.
        if len(self._positions):
            numbers = torch.as_tensor(encoded.dense).index_select(1, self._positions)
        else:
            numbers = None
        some_input = torch.as_tensor(encoded.ids) if numbers is None else numbers
        if encoded.requests is None or encoded.requests.ndim == 0:
            alone = torch.zeros(some_input.shape[0], 2 * len(self._positions) + 1)
            if encoded.requests is None:
                return alone
            return torch.where(encoded.requests, _within_one_request(numbers, some_input), alone)
        requests = RequestGroups.of(encoded.requests).without_oversized()
        columns = np.empty((len(some_input), 2 * len(self._positions) + 1), np.float32)
        values = np.empty((len(columns), 0), np.float32) if numbers is None else numbers.numpy()
        _within_requests(values, requests.order, requests.starts, requests.sizes, columns)
        return torch.from_numpy(columns)


def _most_telling(numbers: np.ndarray, clicks: np.ndarray, requests: RequestGroups) -> list[int]:
    """Return all the columns of `numbers` [rows, columns], those first that say most about the order.

    A column that repeats a better one comes after all those that do not.
    """
    values = np.column_stack([numbers, clicks])
    centred = values - (requests.sums(values) / requests.sizes[:, None])[requests.numbers]
    spreads = centred.std(0)
    centred /= np.where(spreads > _MIN_SPREAD, spreads, np.inf)
    correlations = np.abs(centred.T @ centred) / len(centred)
    distinct: list[int] = []
    repeating: list[int] = []
    constant: list[int] = []
    for column in np.argsort(-correlations[-1, :-1], kind="stable").tolist():
        if spreads[column] <= _MIN_SPREAD:
            constant.append(column)
        elif (correlations[column, distinct] > _MAX_CORRELATION).any():
            repeating.append(column)
        else:
            distinct.append(column)
    return distinct + repeating + constant


def _within_one_request(numbers: Tensor | None, some_input: Tensor) -> Tensor:
    """Return what `_within_requests` does if all the rows are one request, by operators that ONNX has."""
    ones = torch.ones_like(some_input[:, :1], dtype=torch.float64)
    size = ones.sum(0, keepdim=True)
    if numbers is None:
        return (ones * size.log()).float()
    values = numbers.double()
    below_less_above = (values.unsqueeze(1) - values.unsqueeze(0)).sign().sum(1)
    ranks = below_less_above * _RANK_SCALE / (2 * size)
    from_largest = values - values.amax(0, keepdim=True)
    shares = from_largest - (from_largest.exp().sum(0, keepdim=True) / size).log()
    return torch.cat([ranks, shares, ones * size.log()], 1).float()


@compiled
def _within_requests(numbers: Any, order: Any, starts: Any, sizes: Any, columns: Any) -> None:
    """Write the ranks, the shares and the size [rows, 2 * numbers + 1] for `numbers` [rows, numbers].

    Sums are in float64, so that the order of a request's rows does not show in the float32 result.
    """
    count = numbers.shape[1]
    values = np.empty(sizes.max() if len(sizes) else 0, np.float32)
    for request in range(len(sizes)):
        size = sizes[request]
        rows = order[starts[request] : starts[request] + size]
        for number in range(count):
            for place in range(size):
                values[place] = numbers[rows[place], number]
            largest = np.float64(values[:size].max())
            total = 0.0
            for place in range(size):
                total += np.exp(values[place] - largest)
            log_mean = np.log(total / size)
            for place in range(size):
                value = values[place]
                below_less_above = 0
                for other in range(size):
                    below_less_above += int(values[other] < value) - int(values[other] > value)
                columns[rows[place], number] = below_less_above * _RANK_SCALE / (2 * size)
                columns[rows[place], count + number] = (value - largest) - log_mean
        log_size = np.log(size)
        for place in range(size):
            columns[rows[place], 2 * count] = log_size
