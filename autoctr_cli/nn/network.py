"""The torch module that a plan describes."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.blocks.outputs import OutputAdapter
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.pooling import Pooling
from autoctr_cli.nn.space.columns import DENSE, SPARSE
from autoctr_cli.nn.space.plan import Plan, Source

_EMBEDDING_STD = 0.01
_DRAWS = 1 << 20
_PREDICT_ROWS = {"cpu": 1024, "cuda": 8192}


class Network(nn.Module):
    """A planned network: a `Batch` to logits [rows, labels].

    All fields share one table. Its last column holds the main label's per-value term, if there is one.
    The logit of a label that follows another is conditional on that.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        # The table has an optimiser of its own, which takes the gradient of the looked-up rows.
        table = _random_table(*plan.features.table_shape)
        table[:, plan.features.width :] = 0
        self.table = nn.Parameter(table, requires_grad=False)
        self.blocks = nn.ModuleList(
            step.type.build(step.inputs, step.options, plan.style) for step in plan.steps
        )
        self.outlets = nn.ModuleList(OutputAdapter(step.produced, step.output) for step in plan.steps)
        self.head, *others = (_Head(head.inputs, 1) for head in plan.heads)
        self.other_heads = nn.ModuleList(others)
        self.parts = nn.ModuleList(_Part(part.positions) for part in plan.parts)
        self.pooling = Pooling(plan.features) if plan.features.lists else None

    @property
    def heads(self) -> list[Any]:
        return [self.head, *self.other_heads]

    @torch.no_grad()
    def predict(self, batch: Batch, hardware: Hardware) -> np.ndarray:
        self.eval()
        with hardware.autocast():
            return torch.cat([self(part) for part in batch.split(_PREDICT_ROWS[hardware.kind])]).cpu().numpy()

    def forward(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """Training passes the `embeddings` of the batch's ids, to get their gradient."""
        features = self.plan.features
        if embeddings is None:
            embeddings = nn.functional.embedding(batch.ids, self.table)
        if self.pooling:
            embeddings = self.pooling(batch, embeddings)
        if features.linear:
            embeddings, weights = embeddings.split([features.width, 1], 2)
        tensors: dict[Source, Tensor] = {DENSE: batch.numbers, SPARSE: embeddings.contiguous()}
        memo: dict[Any, Any] = {}
        for part, select in zip(self.plan.parts, self.parts, strict=True):
            tensors[part] = select(tensors[part.of])
        steps = zip(self.plan.steps, self.blocks, self.outlets, strict=True)
        for position, (step, block, outlet) in enumerate(steps):
            tensors[position] = outlet(block(Inputs(tensors, step.sources, memo, step.second_sources)))
        heads = zip(self.heads, self.plan.heads, strict=True)
        logits, *others = (head(*Inputs(tensors, each.sources, memo).parts(1)) for head, each in heads)
        logits = logits + features.linear * weights.sum((1, 2)) if features.linear else logits
        return torch.stack([logits, *others], 1)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """The sum of the labels' mean losses. That of a follower is of the product, over all rows (ESMM)."""
        assert batch.labels is not None
        chains = self.plan.features.chains
        if max(map(len, chains)) > 1:
            logits = torch.stack([_of_product([logits[:, n] for n in chain]) for chain in chains], 1)
        mean_loss = nn.functional.binary_cross_entropy_with_logits(logits, batch.labels, batch.weights)
        return mean_loss * len(chains)


def _of_product(logits: list[Tensor]) -> Tensor:
    """The logit of the product of their probabilities."""
    return functools.reduce(lambda a, b: -torch.stack([-a, -b, -a - b]).logsumexp(0), logits)


def _random_table(rows: int, columns: int) -> Tensor:
    """A large table repeats its draws from random offsets. Drawing them all is most of a trial's set-up."""
    table = torch.empty(rows, columns)
    drawn = table.view(-1)[:_DRAWS].normal_(std=_EMBEDDING_STD)
    for part in table.view(-1)[_DRAWS:].split(_DRAWS // 2) if table.numel() > _DRAWS else ():
        start = int(torch.randint(_DRAWS // 2, ()))
        part.copy_(drawn[start : start + len(part)])
    return table


class _Part(nn.Module):
    """x[:, positions]."""

    positions: Tensor

    def __init__(self, positions: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("positions", torch.tensor(positions), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.positions)


class _Head(nn.Linear):
    """A linear layer to one fp32 logit. On a CPU, `mv` is the faster in fp32 and `linear` in bf16."""

    def forward(self, *parts: Tensor) -> Tensor:
        weights = self.weight[0].to(parts[0].dtype).split([part.shape[1] for part in parts])
        if parts[0].dtype != torch.bfloat16:
            return sum(map(torch.mv, parts, weights), self.bias)
        products = (nn.functional.linear(x, w.unsqueeze(0)) for x, w in zip(parts, weights, strict=True))
        return sum(products, self.bias).squeeze(1)

    def count_macs(self, *parts: Tensor) -> int:
        return sum(part.numel() for part in parts)


def dump_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
