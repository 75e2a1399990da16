"""The plain eager trainer that the paper describes, as a yardstick. It shares no arithmetic with ours.

One sparse `nn.Embedding` per field, `SparseAdam` and `AdamW`, fp32, and batches that are in memory.
It has no L2 or linear term, and pools every list and history by its mean, all of which flatters its time.
"""

import time

import numpy as np
import torch
from speed_setup import Timed, sampled
from torch import Tensor, nn

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.metrics import logloss
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.plan import Candidate, Features
from autoctr_cli.nn.training.data import TrainingData


class PlainNetwork(nn.Module):
    """An architecture of `blocks=paper`."""

    def __init__(self, architecture: Architecture, features: Features, recipe: Recipe) -> None:
        super().__init__()
        dense, sizes, width, self.slots = features.dense, features.field_sizes, features.width, features.slots
        self.owners = [*range(features.own_fields), *(each.field for each in features.sequences)]
        self.blocks, self.layers = architecture.blocks, nn.ModuleList()
        self.tables = nn.ModuleList(nn.Embedding(size, width, sparse=True) for size in sizes if size)
        for weight in self.tables.parameters():
            nn.init.normal_(weight, std=0.01)
        flat: dict[str | int, int] = {"dense": dense, "sparse": len(sizes) * width}
        for position, block in enumerate(self.blocks):
            values = sum(flat[source] for source in _sources(block) if source != "sparse")
            fields = len(sizes) * ("sparse" in block.raw)
            if block.type == "mlp":
                flat[position] = int(dict(block.options)["units"])
                linear = nn.Linear(values + fields * width, flat[position])
                norm = nn.BatchNorm1d(flat[position]) if recipe.batch_norm else nn.Identity()
                self.layers.append(nn.Sequential(linear, norm, nn.ReLU(), nn.Dropout(recipe.dropout)))
                continue
            projects = values and (fields or block.type == "fm")
            self.layers.append(nn.Linear(values, width) if projects else nn.Identity())
            count = fields + bool(values)
            flat[position] = 1 if block.type == "fm" else count * (count + 1) // 2 if fields else values
        read = {source for block in self.blocks for source in _sources(block)}
        self.unread = [source for source in flat if source not in read]
        self.head = nn.Linear(sum(flat[source] for source in self.unread), 1)

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        looked_up = (self.tables[n](x) for n, x in zip(self.owners, ids.split(self.slots, 1), strict=True))
        sparse = torch.cat([x if x.shape[1] == 1 else x.mean(1, keepdim=True) for x in looked_up], 1)
        flat: dict[str | int, Tensor] = {"dense": dense, "sparse": sparse.flatten(1)}
        for position, (block, layer) in enumerate(zip(self.blocks, self.layers, strict=True)):
            sources = _sources(block)
            if block.type == "mlp":
                flat[position] = layer(torch.cat([flat[source] for source in sources], 1))
                continue
            values = [flat[source] for source in sources if source != "sparse"]
            projected = [layer(torch.cat(values, 1)).unsqueeze(1)] if values else []
            if "sparse" not in block.raw:
                x = projected[0].squeeze(1)
                flat[position] = x.sum(1, keepdim=True) if block.type == "fm" else x * x
                continue
            fields = torch.cat([sparse, *projected], 1)
            if block.type == "fm":
                pairs = 0.5 * (fields.sum(1).square() - fields.square().sum(1))
                flat[position] = (fields.sum(1) + pairs).sum(1, keepdim=True)
            else:
                rows, columns = torch.triu_indices(fields.shape[1], fields.shape[1])
                flat[position] = torch.bmm(fields, fields.mT)[:, rows, columns]
        return self.head(torch.cat([flat[source] for source in self.unread], 1)).squeeze(1)


def _sources(block: Block) -> list[str | int]:
    return [*block.raw, *block.inputs]


def train_plainly(
    whole: TrainingData, hardware: Hardware, candidate: Candidate, rows: int, seed: int
) -> Timed:
    """The validation logloss after one epoch, and the seconds from building the network to that figure."""
    torch.set_num_threads(hardware.threads)
    (architecture, recipe), device = candidate, hardware.device
    data = sampled(whole, recipe, rows)
    train, valid = (each.take(np.arange(len(each))) for each in (data.train, data.valid))
    torch.manual_seed(seed)
    order = torch.randperm(len(data.train))
    arrays = (train.dense, data.view.ids(train).long(), data.train.clicks.astype(np.float32))
    batches = [torch.as_tensor(each)[order].to(device).split(recipe.batch_size) for each in arrays]
    inputs = torch.from_numpy(valid.dense), data.view.ids(valid)
    held_out = [each.to(device).split(recipe.batch_size) for each in inputs]
    started = time.perf_counter()
    network = PlainNetwork(architecture, data.view.features, recipe).to(device)
    weights = [*network.layers.parameters(), *network.head.parameters()]
    optimisers = (
        torch.optim.SparseAdam(list(network.tables.parameters()), recipe.lr),
        torch.optim.AdamW(weights, recipe.lr, weight_decay=recipe.weight_decay),
    )
    for dense, ids, labels in zip(*batches, strict=True):
        network.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(network(dense, ids), labels).backward()
        for optimiser in optimisers:
            optimiser.step()
    network.eval()
    with torch.no_grad():
        logits = torch.cat([network(*batch) for batch in zip(*held_out, strict=True)]).cpu().numpy()
    return logloss(data.valid.clicks, logits), time.perf_counter() - started
