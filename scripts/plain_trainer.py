"""The plain eager trainer that the paper describes, as a yardstick. It shares no arithmetic with ours.

One sparse `nn.Embedding` per field, `SparseAdam` and `AdamW`, fp32, and batches that are in memory.
It has no L2 or linear term, and pools every list and history by its mean, all of which saves it time.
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
from autoctr_cli.nn.space.plan import Candidate, InputSizes
from autoctr_cli.nn.training.data import TrainingData


class PlainNetwork(nn.Module):
    """An architecture of `blocks=paper` in plain torch modules: MLP, FM and dot-processor blocks.

    A *source* is what a block reads: "dense", "sparse" or the position of an earlier block.
    """

    def __init__(self, architecture: Architecture, features: InputSizes, recipe: Recipe) -> None:
        super().__init__()
        self.slots = features.slots
        # A sequence looks its items up in the table of its column's field.
        self.table_of_field = [*range(features.table_fields)]
        self.table_of_field += [sequence.field for sequence in features.sequences]
        self.blocks = architecture.blocks
        self.layers = nn.ModuleList()
        self.tables = nn.ModuleList(
            nn.Embedding(size, features.width, sparse=True) for size in features.field_sizes if size
        )
        for weight in self.tables.parameters():
            nn.init.normal_(weight, std=0.01)

        field_count = len(features.field_sizes)
        widths: dict[str | int, int] = {"dense": features.dense, "sparse": field_count * features.width}
        for position, block in enumerate(self.blocks):
            values = sum(widths[source] for source in _sources(block) if source != "sparse")
            fields = field_count if "sparse" in block.raw else 0
            layer, widths[position] = _layer(block, values, fields, features.width, recipe)
            self.layers.append(layer)
        read = {source for block in self.blocks for source in _sources(block)}
        self.unread = [source for source in widths if source not in read]
        self.head = nn.Linear(sum(widths[source] for source in self.unread), 1)

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        """Return the logits [rows], given the numbers [rows, numbers] and the ids [rows, lookups]."""
        embeddings = self._embed(ids)
        outputs: dict[str | int, Tensor] = {"dense": dense, "sparse": embeddings.flatten(1)}
        for position, (block, layer) in enumerate(zip(self.blocks, self.layers, strict=True)):
            sources = _sources(block)
            if block.type == "mlp":
                outputs[position] = layer(torch.cat([outputs[source] for source in sources], 1))
            else:
                values = [outputs[source] for source in sources if source != "sparse"]
                projected = [layer(torch.cat(values, 1)).unsqueeze(1)] if values else []
                outputs[position] = _interact(block, embeddings, projected)
        return self.head(torch.cat([outputs[source] for source in self.unread], 1)).squeeze(1)

    def _embed(self, ids: Tensor) -> Tensor:
        """Return each field's embedding [rows, fields, width]. A list gets the mean of its items'."""
        fields = []
        for table, field_ids in zip(self.table_of_field, ids.split(self.slots, 1), strict=True):
            items = self.tables[table](field_ids)
            fields.append(items if items.shape[1] == 1 else items.mean(1, keepdim=True))
        return torch.cat(fields, 1)


def _layer(block: Block, values: int, fields: int, width: int, recipe: Recipe) -> tuple[nn.Module, int]:
    """Return a block's module and the width of its output.

    The block reads `values` plain numbers, and `fields` embeddings of this `width`. The module of an FM or a
    dot processor only projects the plain numbers to one more embedding.
    """
    if block.type == "mlp":
        units = int(dict(block.options)["units"])
        linear = nn.Linear(values + fields * width, units)
        norm = nn.BatchNorm1d(units) if recipe.batch_norm else nn.Identity()
        return nn.Sequential(linear, norm, nn.ReLU(), nn.Dropout(recipe.dropout)), units
    projects = values and (fields or block.type == "fm")
    projection = nn.Linear(values, width) if projects else nn.Identity()
    if block.type == "fm":
        return projection, 1
    if not fields:
        return projection, values
    vectors = fields + 1 if values else fields
    return projection, vectors * (vectors + 1) // 2


def _interact(block: Block, embeddings: Tensor, projected: list[Tensor]) -> Tensor:
    """Return the output [rows, outputs] of an FM or a dot processor.

    `projected` holds the block's plain numbers as one tensor [rows, 1, width], or nothing if it reads none.
    """
    if "sparse" not in block.raw:
        values = projected[0].squeeze(1)
        return values.sum(1, keepdim=True) if block.type == "fm" else values * values
    fields = torch.cat([embeddings, *projected], 1)
    if block.type == "fm":
        pairs = 0.5 * (fields.sum(1).square() - fields.square().sum(1))
        return (fields.sum(1) + pairs).sum(1, keepdim=True)
    rows, columns = torch.triu_indices(fields.shape[1], fields.shape[1])
    return torch.bmm(fields, fields.mT)[:, rows, columns]


def _sources(block: Block) -> list[str | int]:
    return [*block.raw, *block.inputs]


def train_plainly(
    whole: TrainingData, hardware: Hardware, candidate: Candidate, rows: int, seed: int
) -> Timed:
    """Train a candidate for one epoch on a sample of `rows` rows.

    Return the validation logloss, and the seconds from building the network to that figure.
    """
    torch.set_num_threads(hardware.threads)
    architecture, recipe = candidate
    device = hardware.device
    data = sampled(whole, recipe, rows)
    train, valid = (split.take(np.arange(len(split))) for split in (data.train, data.valid))
    torch.manual_seed(seed)
    order = torch.randperm(len(data.train))
    arrays = (train.dense, data.view.ids(train).long(), data.train.clicks.astype(np.float32))
    batches = [torch.as_tensor(array)[order].to(device).split(recipe.batch_size) for array in arrays]
    inputs = torch.from_numpy(valid.dense), data.view.ids(valid)
    held_out = [tensor.to(device).split(recipe.batch_size) for tensor in inputs]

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
