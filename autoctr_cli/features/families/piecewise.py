"""Piecewise-linear encoding: each number as how far it has passed through each of its quantile bins."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from autoctr_cli.features.base import Reads
from autoctr_cli.features.encoding.columns import FINE_BINS
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.graph_feature import GraphFeature, GraphState
from autoctr_cli.features.layout import Column, NumberColumn


class Piece(NamedTuple):
    """One input, which rises from 0 at `start` to 1 at `start + width` of a standardised number."""

    number: NumberColumn
    start: float
    width: float


@dataclass(frozen=True)
class PiecewiseLinear(GraphFeature):
    """Inputs with which one linear layer can give any piecewise-linear function of each number.

    Example::

        feature = PiecewiseLinear.of(encoder, count=16)
        values = feature.restore(encoder, {})(rows.take())  # [rows, at most 16 for each number]
    """

    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, encoder: Encoder, count: int) -> Self:
        """Cut each of the log's numbers at `count` quantiles. Equal quantiles leave it fewer pieces."""
        pieces = []
        for column, number in zip(encoder.numeric, encoder.layout.numbers, strict=False):
            quantiles = np.array([column.low, *column.edges, column.high])[:: FINE_BINS // count]
            knots = np.unique(column.dense(quantiles).round(3))
            for start, width in zip(knots.tolist(), np.diff(knots).tolist(), strict=False):
                pieces.append(Piece(number, start, width))
        return cls(tuple(pieces))

    def reads(self) -> Reads:
        return Reads(numbers=list(dict.fromkeys(piece.number.owner for piece in self.pieces)))

    def describe(self) -> str:
        return "piecewise-linear encoding of the numbers"

    def columns(self) -> tuple[Column, ...]:
        return tuple(
            NumberColumn(f"{number.name}: from {start:g}", number.group, number.owner)
            for number, start, _ in self.pieces
        )

    def restore(self, encoder: Encoder, tensors: Mapping[str, Tensor]) -> GraphState:
        return _PiecewiseState(self.pieces, encoder)


class _PiecewiseState(GraphState):
    def __init__(self, pieces: tuple[Piece, ...], encoder: Encoder) -> None:
        super().__init__()
        self._positions = torch.tensor(encoder.layout.number_positions(piece.number for piece in pieces))
        self._starts = torch.tensor([piece.start for piece in pieces]).float()
        self._widths = torch.tensor([piece.width for piece in pieces]).float()

    def forward(self, encoded: Encoded) -> Tensor:
        numbers = torch.as_tensor(encoded.dense).index_select(1, self._positions)
        return ((numbers - self._starts) / self._widths).clamp(0, 1)
