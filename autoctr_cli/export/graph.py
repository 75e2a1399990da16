"""A whole model, from raw numbers and ids to probabilities, as one module that torch can export."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from autoctr_cli.data.features.encoder import DENSE_LIMIT, FINE_BINS, NumericColumn
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.ensemble.model import MARGIN, Model
from autoctr_cli.model.network import Network
from autoctr_cli.model.view import FeatureView

NUMBERS, IDS = "numbers", "ids"
_LARGEST = 1e30  # as in a file, where infinity is read as this


class Graph(nn.Module):
    """`Model.probabilities` of float64 numbers [rows, numeric] and int64 ids [rows, slots].

    Constants are float64 tensors throughout, because the exporter rounds Python's floats to float32.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.numeric = _Numeric(model.encoder.numeric) if model.encoder.numeric else None
        self.members = nn.ModuleList(map(_Member, model.networks, model.views))
        self.scale = _exact(model.calibration.scale / len(model.networks))
        self.shift = _exact(model.calibration.shift + math.log(model.negative_rate))
        self.least, self.most = _exact(MARGIN), _exact(1 - MARGIN)

    def forward(self, numbers: Tensor | None = None, ids: Tensor | None = None) -> Tensor:
        dense, bins = self.numeric(numbers) if self.numeric else (None, None)
        total = torch.stack([member(dense, bins, ids) for member in self.members]).double().sum(0)
        return (total * self.scale + self.shift).sigmoid().clamp(self.least, self.most)


class _Numeric(nn.Module):
    """`NumericColumn.dense` and `bins`. ONNX cannot interpolate, so each bin has its own straight line."""

    def __init__(self, columns: Sequence[NumericColumn]) -> None:
        super().__init__()
        knots = np.array([[column.low, *column.edges, column.high] for column in columns])
        scores = np.array([column.squash(each) for column, each in zip(columns, knots, strict=True)])
        widths = np.diff(knots)
        lines = knots[:, :-1], np.where(widths > 0, widths, 1), scores[:, :-1], np.diff(scores)
        self.lines = _exact(np.stack(lines, 2).reshape(-1, len(lines)))
        self.first_lines = torch.arange(len(columns)) * FINE_BINS
        self.low, self.edges, self.high = _exact(knots[:, 0]), _exact(knots[:, 1:-1]), _exact(knots[:, -1])
        self.logarithmic = torch.tensor([column.transform == "log_square" for column in columns])
        self.mean, self.scale = _exact([c.mean for c in columns]), _exact([c.scale for c in columns])
        self.least, self.most = _exact(-_LARGEST), _exact(_LARGEST)

    def forward(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        missing = numbers.isnan()
        x = numbers.masked_fill(missing, 0).clamp(self.least, self.most)
        below = (x.unsqueeze(2) > self.edges).long().sum(2)
        start, width, score, rise = nn.functional.embedding(below + self.first_lines, self.lines).unbind(2)
        normal = score + (x.clamp(self.low, self.high) - start) / width * rise
        log = x.clamp(min=2).log()
        squashed = torch.where(self.logarithmic, torch.where(x > 2, (log * log).floor(), x), normal)
        dense = (squashed.masked_fill(missing, 0) - self.mean) / self.scale
        return dense.clamp(-DENSE_LIMIT, DENSE_LIMIT).float(), (below + 1).masked_fill(missing, 0)


class _Member(nn.Module):
    """One network behind its `View`."""

    def __init__(self, network: Network, view: FeatureView) -> None:
        super().__init__()
        self.network, self.bins = network, view.bins
        self.known, self.offsets, self.kept_dense, self.kept_slots = (
            torch.tensor(each, dtype=torch.int64)
            for each in (view.known, view.offsets, view.kept_dense, view.kept_slots)
        )

    def forward(self, dense: Tensor | None, bins: Tensor | None, ids: Tensor | None) -> Tensor:
        fields = [] if ids is None else [ids.masked_fill((ids < 0) | (ids >= self.known), UNKNOWN)]
        if self.bins and bins is not None:
            fields.append((bins * self.bins + (FINE_BINS - 1)) // FINE_BINS)
        # A network never reads a kind of input that it has no columns of, so an empty one stands in.
        rows = torch.cat(fields, 1).index_select(1, self.kept_slots) if fields else self.kept_slots[None]
        values = torch.empty(1, 0) if dense is None else dense.index_select(1, self.kept_dense)
        return self.network(values, rows + self.offsets)


def _exact(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
