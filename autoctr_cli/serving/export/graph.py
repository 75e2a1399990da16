"""A whole model, from encoded rows or from raw numbers and ids, as modules that torch can export."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from autoctr_cli.data.io.cells import LARGEST
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.features.encoding.columns import DENSE_LIMIT, FINE_BINS, NumericColumn
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.intake import as_outputs
from autoctr_cli.model.model import MARGIN, Model

NUMBERS, IDS = "numbers", "ids"


class EncodedGraph(nn.Module):
    """`Model.probabilities` of the parts of `Encoded` that have columns, with int64 bins and ids.

    Constants are float64 tensors throughout, because the exporter rounds Python's floats to float32.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.members = nn.ModuleList(model.members)
        self.member_labels = [member.label for member in model.members]
        self.chains, calibrations = model.encoder.chains, model.calibrations
        self.scales = _exact(model.label_weights * [each.scale for each in calibrations])
        self.shift = _exact([each.shift + math.log(model.negative_rate) for each in calibrations])
        self.least, self.most = _exact(MARGIN), _exact(1 - MARGIN)

    def forward(
        self, dense: Tensor | None = None, bins: Tensor | None = None, ids: Tensor | None = None
    ) -> list[Tensor]:
        # A member never reads a kind of input that it has no columns of, so an empty one stands in.
        absent = torch.empty(1, 0, dtype=torch.int64)
        encoded = Encoded(
            absent.float() if dense is None else dense, *(absent if x is None else x for x in (bins, ids))
        )
        label_count = len(self.chains)
        columns = []
        for member, label in zip(self.members, self.member_labels, strict=True):
            logits = member(encoded).double()
            # A member of one label has no weight in the others, so it does not matter what it gives them.
            columns.append(logits if label is None else logits.expand(-1, label_count))
        by_member = torch.cat(columns, 1).unflatten(1, (len(columns), label_count))
        probabilities = ((by_member * self.scales).sum(1) + self.shift).sigmoid()
        if max(map(len, self.chains)) > 1:
            given = probabilities.unbind(1)
            factors = ([given[label] for label in chain] for chain in self.chains)
            probabilities = torch.stack([functools.reduce(torch.mul, chain) for chain in factors], 1)
        return as_outputs(probabilities.clamp(self.least, self.most))


class Graph(nn.Module):
    """`Model.probabilities` of float64 numbers [rows, numeric] and int64 ids [rows, slots]."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.numeric = _Numeric(model.encoder.numeric) if model.encoder.numeric else None
        self.encoded = EncodedGraph(model)

    def forward(self, numbers: Tensor | None = None, ids: Tensor | None = None) -> list[Tensor]:
        dense, bins = self.numeric(numbers) if self.numeric else (None, None)
        return self.encoded(dense, bins, None if ids is None else ids.clamp(min=UNKNOWN))


class _Numeric(nn.Module):
    """`NumericColumn.dense` and `bins`. ONNX cannot interpolate, so a straight line joins each two edges."""

    def __init__(self, columns: Sequence[NumericColumn]) -> None:
        super().__init__()
        knots = np.array([[column.low, *column.edges, column.high] for column in columns])
        scores = np.array([column.squash(each) for column, each in zip(columns, knots, strict=True)])
        widths = np.diff(knots)
        lines = knots[:, :-1], np.where(widths > 0, widths, 1), scores[:, :-1], np.diff(scores)
        self.lines = _exact(np.stack(lines, 2).reshape(-1, len(lines)))
        self.first_lines = torch.arange(len(columns)) * FINE_BINS
        self.low, self.edges, self.high = _exact(knots[:, 0]), _exact(knots[:, 1:-1]), _exact(knots[:, -1])
        self.cuts = _exact([column.cuts for column in columns])
        self.logarithmic = torch.tensor([column.transform == "log_square" for column in columns])
        self.mean, self.scale = _exact([c.mean for c in columns]), _exact([c.scale for c in columns])
        self.least, self.most = _exact(-LARGEST), _exact(LARGEST)

    def forward(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        missing = numbers.isnan()
        x = numbers.masked_fill(missing, 0).clamp(self.least, self.most)
        below = (x.unsqueeze(2) > self.edges).long().sum(2)
        start, width, score, rise = nn.functional.embedding(below + self.first_lines, self.lines).unbind(2)
        normal = score + (x.clamp(self.low, self.high) - start) / width * rise
        log = x.clamp(min=2).log()
        squashed = torch.where(self.logarithmic, torch.where(x > 2, (log * log).floor(), x), normal)
        dense = (squashed.masked_fill(missing, 0) - self.mean) / self.scale
        bins = (x.unsqueeze(2) > self.cuts).long().sum(2) + 1
        return dense.clamp(-DENSE_LIMIT, DENSE_LIMIT).float(), bins.masked_fill(missing, 0)


def _exact(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
