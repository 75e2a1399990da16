"""Express a whole model, with its blend and calibration, as one torch module that can be exported to ONNX.

Constants are float64 tensors throughout, because the exporter rounds Python's floats to float32.
"""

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
from autoctr_cli.features.scorer import PROBABILITY_MARGIN
from autoctr_cli.model.calibration import Calibration
from autoctr_cli.model.model import Model

# The names of the inputs of `Graph`, which the exporter takes from the arguments of its `forward`.
NUMBERS = "numbers"
IDS = "ids"


class LogitGraph(nn.Module):
    """Computes conditional logits from encoded rows. This is a bundle's graph where a `Scorer` does the rest.

    The inputs are the arrays of `Encoded` that have columns, with the bins and the ids as int64. The scalar
    `together` says whether the rows are one request, and without it each is alone. The output is float64
    [rows, labels], in which each label's logit is

        sum over the members of scale * logit + shift

    where `scale` joins a member's weight with the calibration's slope, and `shift` joins the calibration's
    intercept with the correction for sampled non-clicks. Rows that are alone have their own calibration.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.members = nn.ModuleList(model.members)
        self.member_labels = [member.label for member in model.members]
        self.label_count = len(model.calibrations)
        self.scales, self.shift = _blending(model, model.calibrations)
        row_wise = [calibration.row_wise for calibration in model.calibrations]
        self.lone_scales, self.lone_shift = _blending(model, row_wise)

    def forward(
        self,
        dense: Tensor | None = None,
        bins: Tensor | None = None,
        ids: Tensor | None = None,
        together: Tensor | None = None,
    ) -> Tensor:
        # A member never reads a kind of input that it has no columns of, so an empty one stands in.
        absent = torch.empty(1, 0, dtype=torch.int64)
        encoded = Encoded(
            dense=absent.float() if dense is None else dense,
            bins=absent if bins is None else bins,
            ids=absent if ids is None else ids,
            requests=together,
        )
        scales = self.lone_scales
        shift = self.lone_shift
        if together is not None:
            scales = torch.where(together, self.scales, scales)
            shift = torch.where(together, self.shift, shift)
        return (self._member_logits(encoded) * scales).sum(1) + shift

    def _member_logits(self, encoded: Encoded) -> Tensor:
        """Return the logits of all the members as float64 [rows, members, labels]."""
        columns = []
        for member, label in zip(self.members, self.member_labels, strict=True):
            logits = member(encoded).double()
            # A member of one label has no weight in the others, so it does not matter what it gives them.
            columns.append(logits if label is None else logits.expand(-1, self.label_count))
        return torch.cat(columns, 1).unflatten(1, (len(columns), self.label_count))


class EncodedGraph(nn.Module):
    """Computes `Model.probabilities` from encoded rows, each by itself and without a position.

    This is the graph of any other bundle. The inputs are the arrays of `LogitGraph`, and the outputs are
    float64 [rows], one for each of `output_names`. For a label that follows another, such as a purchase after
    a click, the logit is conditional on that label, so its sigmoid is multiplied by that one's probability.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.logits = LogitGraph(model)
        self.chains = model.encoder.chains
        self.least = _float64(PROBABILITY_MARGIN)
        self.most = _float64(1 - PROBABILITY_MARGIN)

    def forward(
        self, dense: Tensor | None = None, bins: Tensor | None = None, ids: Tensor | None = None
    ) -> list[Tensor]:
        probabilities = self.logits(dense, bins, ids).sigmoid()
        if max(map(len, self.chains)) > 1:
            conditional = probabilities.unbind(1)
            factors = ([conditional[label] for label in chain] for chain in self.chains)
            probabilities = torch.stack([functools.reduce(torch.mul, chain) for chain in factors], 1)
        return as_outputs(probabilities.clamp(self.least, self.most))


class Graph(nn.Module):
    """Computes `Model.probabilities` from raw numbers and ids. This is the graph of `export format=onnx`.

    `numbers` is float64 [rows, numeric], with NaN for a missing value. `ids` is int64 [rows, slots], in which
    a negative id counts as unknown. Either is left out if the model has no such columns. The outputs are
    those of `EncodedGraph`.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.numeric = _NumericEncoding(model.encoder.numeric) if model.encoder.numeric else None
        self.encoded = EncodedGraph(model)

    def forward(self, numbers: Tensor | None = None, ids: Tensor | None = None) -> list[Tensor]:
        dense, bins = self.numeric(numbers) if self.numeric else (None, None)
        return self.encoded(dense, bins, None if ids is None else ids.clamp(min=UNKNOWN))


class _NumericEncoding(nn.Module):
    """Computes `NumericColumn.dense` and `NumericColumn.bins` of float64 [rows, numeric].

    The quantile transform interpolates between the normal scores of a column's quantiles. ONNX cannot
    interpolate, so each segment between two quantiles is stored as a straight line, and looked up.
    """

    def __init__(self, columns: Sequence[NumericColumn]) -> None:
        super().__init__()
        # The knots and their scores are [numeric, FINE_BINS + 1], so each column has FINE_BINS segments.
        knots = np.array([[column.low, *column.edges, column.high] for column in columns])
        scores = np.array([column.squash(row) for column, row in zip(columns, knots, strict=True)])
        widths = np.diff(knots)
        safe_widths = np.where(widths > 0, widths, 1)  # Equal quantiles must not cause a division by zero.
        segment_parts = [knots[:, :-1], safe_widths, scores[:, :-1], np.diff(scores)]
        self.segments = _float64(np.stack(segment_parts, 2).reshape(-1, len(segment_parts)))
        self.first_segments = torch.arange(len(columns)) * FINE_BINS  # each column's first row of `segments`
        self.low = _float64(knots[:, 0])
        self.edges = _float64(knots[:, 1:-1])
        self.high = _float64(knots[:, -1])
        self.cuts = _float64([column.cuts for column in columns])
        self.is_logarithmic = torch.tensor([column.transform == "log_square" for column in columns])
        self.mean = _float64([column.mean for column in columns])
        self.scale = _float64([column.scale for column in columns])
        self.least = _float64(-LARGEST)
        self.most = _float64(LARGEST)

    def forward(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Return float32 standardised values and int64 bins, both [rows, numeric]. Bin 0 means missing."""
        is_missing = numbers.isnan()
        values = numbers.masked_fill(is_missing, 0).clamp(self.least, self.most)
        normal_scores = self._normal_scores(values)
        squashed = torch.where(self.is_logarithmic, _log_square(values), normal_scores)
        dense = (squashed.masked_fill(is_missing, 0) - self.mean) / self.scale
        bins = _count_below(values, self.cuts) + 1
        return dense.clamp(-DENSE_LIMIT, DENSE_LIMIT).float(), bins.masked_fill(is_missing, 0)

    def _normal_scores(self, values: Tensor) -> Tensor:
        """Apply the quantile transform, which is constant beyond the range of the training values."""
        segment = _count_below(values, self.edges) + self.first_segments
        start, width, start_score, rise = nn.functional.embedding(segment, self.segments).unbind(2)
        return start_score + (values.clamp(self.low, self.high) - start) / width * rise


def _blending(model: Model, calibrations: Sequence[Calibration]) -> tuple[Tensor, Tensor]:
    """Return the scales [members, labels] and the shift [labels] of `LogitGraph` under these calibrations."""
    slopes = [calibration.scale for calibration in calibrations]
    shifts = [calibration.shift + math.log(model.negative_rate) for calibration in calibrations]
    return _float64(model.label_weights * slopes), _float64(shifts)


def _log_square(values: Tensor) -> Tensor:
    """Apply the transform "log_square": floor(log(x) ** 2) above 2, and x itself up to 2."""
    log = values.clamp(min=2).log()
    return torch.where(values > 2, (log * log).floor(), values)


def _count_below(values: Tensor, thresholds: Tensor) -> Tensor:
    """Count how many of its column's `thresholds` [numeric, n] lie below each of `values` [rows, numeric]."""
    return (values.unsqueeze(2) > thresholds).long().sum(2)


def _float64(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
