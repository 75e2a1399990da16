"""The torch module that a plan describes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from autoctr_cli.nn.across import AcrossRequests, across_requests
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.outputs import OutputAdapter
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.pooling import Pooling
from autoctr_cli.nn.space.columns import DENSE, SPARSE
from autoctr_cli.nn.space.plan import REQUEST, Head, Plan, Source

_EMBEDDING_STD = 0.01  # of the initial embeddings, as in the AutoCTR paper
_MAX_DRAWS = 1 << 20  # the random numbers that are drawn for a table. A larger table repeats them.
_QUIET_WEIGHT_SCALE = 0.1  # of the initial weights of a head across the request
_PREDICT_ROWS = {"cpu": 1024, "cuda": 8192}  # in one forward pass, by the kind of device


class Network(nn.Module):
    """A click model built from a `Plan`, which maps a `Batch` to logits [rows, labels].

        ids [rows, lookups] -> table -> pooling -> embeddings [rows, fields, width]
        numbers and embeddings -> blocks -> a linear head for each label -> logits

    All fields share one embedding table. If the plan has a linear term, the table's last column holds one
    weight for each value, and the scaled sum of a row's weights is added to the main label's logit.
    The logit of a label that follows another is conditional on that other label being positive.

    A network that looks across the request has a second part, which runs only on a batch with `requests`:

        row-wise logits -> softmax over the request, beside the relative features -> REQUEST
        REQUEST and the first part's blocks -> blocks across the request -> a second head for each label

    That head's result is added to the row-wise logit, unless the row is alone in its request.

    Example:
        >>> from autoctr_cli.config.recipe import Recipe
        >>> from autoctr_cli.nn.blocks.catalogue import buildable_types
        >>> from autoctr_cli.nn.space.named import deepfm
        >>> from autoctr_cli.nn.space.plan import InputSizes, make_plan
        >>> features = InputSizes(dense=2, field_sizes=(10, 5), width=4)
        >>> network = Network(make_plan(deepfm(depth=1, units=8), buildable_types({}), features, Recipe()))
        >>> batch = Batch(numbers=torch.zeros(3, 2), ids=torch.tensor([[2, 12], [3, 14], [9, 10]]))
        >>> network.predict(batch, Hardware()).shape
        (3, 1)
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        # Stored models have their weights under the names of these attributes.
        table = _random_table(*plan.features.table_shape)
        table[:, plan.features.width :] = 0
        # The table has an optimiser of its own, which takes the gradient of the looked-up rows alone.
        self.table = nn.Parameter(table, requires_grad=False)
        self.blocks = nn.ModuleList(
            step.type.build(step.inputs, step.options, plan.style) for step in plan.steps
        )
        self.outlets = nn.ModuleList(OutputAdapter(step.produced, step.output) for step in plan.steps)
        self.head = LinearHead(plan.heads[0].inputs, 1)
        self.other_heads = nn.ModuleList(LinearHead(head.inputs, 1) for head in plan.heads[1:])
        self.parts = nn.ModuleList(_SelectPart(part.positions) for part in plan.parts)
        self.pooling = Pooling(plan.features) if plan.features.lists else None
        self.request_heads = nn.ModuleList(_quiet_head(head.inputs) for head in plan.request_heads)

    @property
    def heads(self) -> list[Any]:
        """The `LinearHead` of each label, beginning with that of the main label."""
        return [self.head, *self.other_heads]

    @torch.no_grad()
    def predict(self, batch: Batch, hardware: Hardware) -> np.ndarray:
        """Switch to evaluation mode, and return the logits [rows, labels] of a batch of any size."""
        self.eval()
        with hardware.autocast():
            logits = torch.cat([self(part) for part in batch.split(_PREDICT_ROWS[hardware.kind])])
        return logits.cpu().numpy()

    def forward(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """Return the logits [rows, labels]."""
        return self.all_logits(batch, embeddings)[-1]

    def all_logits(self, batch: Batch, embeddings: Tensor | None = None) -> list[Tensor]:
        """Return the row-wise logits [rows, labels], and then those across the request if there are any.

        Training looks up the table's rows itself, so that it gets their gradient, and passes them as
        `embeddings`: [rows, lookups, columns of the table].
        """
        features = self.plan.features
        if embeddings is None:
            embeddings = nn.functional.embedding(batch.ids, self.table)
        if self.pooling:
            embeddings = self.pooling(batch, embeddings)
        if features.linear:
            embeddings, linear_weights = embeddings.split([features.width, 1], 2)
        tensors: dict[Source, Tensor] = {DENSE: batch.numbers, SPARSE: embeddings.contiguous()}
        for part, select in zip(self.plan.parts, self.parts, strict=True):
            tensors[part] = select(tensors[part.of])
        memo: dict[Any, Any] = {}
        self._run_blocks(tensors, memo, looking_across=False)
        logits = _run_heads(self.heads, self.plan.heads, tensors, memo)
        if features.linear:
            logits[0] = logits[0] + features.linear * linear_weights.sum((1, 2))
        row_wise = torch.stack(logits, 1)
        if batch.requests is None or not self.plan.looks_across:
            return [row_wise]

        requests = across_requests(batch.requests)
        memo[AcrossRequests] = requests
        softmax = requests.softmax_columns(row_wise[:, :1])
        tensors[REQUEST] = softmax if batch.relative is None else torch.cat([softmax, batch.relative], 1)
        self._run_blocks(tensors, memo, looking_across=True)
        corrections = torch.stack(_run_heads(self.request_heads, self.plan.request_heads, tensors, memo), 1)
        # In an export, this lets the graph skip all that only the corrections need.
        has_company = batch.requests if batch.requests.ndim == 0 else requests.sizes(row_wise) > 1
        return [row_wise, torch.where(has_company, row_wise + corrections, row_wise)]

    def _run_blocks(self, tensors: dict[Source, Tensor], memo: dict[Any, Any], looking_across: bool) -> None:
        """Add to `tensors` the outputs of the blocks that depend on the request, or of those that do not."""
        steps = zip(self.plan.steps, self.blocks, self.outlets, strict=True)
        for position, (step, block, outlet) in enumerate(steps):
            if step.looks_across == looking_across:
                tensors[position] = outlet(block(Inputs(tensors, step.sources, memo, step.second_sources)))


def _run_heads(
    heads: Iterable[nn.Module], planned: Iterable[Head], tensors: dict[Source, Tensor], memo: dict[Any, Any]
) -> list[Tensor]:
    """Return the logits [rows] of each head."""
    pairs = zip(heads, planned, strict=True)
    return [head(*Inputs(tensors, plan.sources, memo).parts(1)) for head, plan in pairs]


def _quiet_head(inputs: int) -> "LinearHead":
    """Return a head whose results start near 0, so that training begins with the row-wise network."""
    head = LinearHead(inputs, 1)
    with torch.no_grad():
        head.weight.mul_(_QUIET_WEIGHT_SCALE)
        head.bias.zero_()
    return head


class LinearHead(nn.Linear):
    """The final layer of one label: logit = <w, [x_1, ..., x_k]> + b.

    Each part x_i is [rows, n_i]. The result is [rows], and is fp32 even if the parts are bf16.
    """

    def forward(self, *parts: Tensor) -> Tensor:
        weights = self.weight[0].to(parts[0].dtype).split([part.shape[1] for part in parts])
        # On a CPU, `mv` is the faster in fp32, and `linear` in bf16.
        if parts[0].dtype != torch.bfloat16:
            return sum(map(torch.mv, parts, weights), self.bias)
        products = (nn.functional.linear(x, w.unsqueeze(0)) for x, w in zip(parts, weights, strict=True))
        return sum(products, self.bias).squeeze(1)

    def count_macs(self, *parts: Tensor) -> int:
        return sum(part.numel() for part in parts)


class _SelectPart(nn.Module):
    """The selection of some plain values or some embeddings: x[:, positions]."""

    positions: Tensor

    def __init__(self, positions: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("positions", torch.tensor(positions), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.positions)


def _random_table(rows: int, columns: int) -> Tensor:
    """Return an embedding table of small, normally distributed values.

    Drawing every value of a large table would be most of a trial's set-up time. So only its beginning is
    drawn, and the rest is filled with stretches of those draws from random offsets.
    """
    table = torch.empty(rows, columns)
    values = table.view(-1)
    draws = values[:_MAX_DRAWS].normal_(std=_EMBEDDING_STD)
    stretch_length = _MAX_DRAWS // 2
    for start in range(_MAX_DRAWS, len(values), stretch_length):
        stretch = values[start : start + stretch_length]
        offset = int(torch.randint(stretch_length, ()))
        stretch.copy_(draws[offset : offset + len(stretch)])
    return table


def dump_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    """Return named tensors from any device as the content of a safetensors file."""
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
