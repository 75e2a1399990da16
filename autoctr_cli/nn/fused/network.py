"""Assemble the forward and backward pass of a whole network from the kernels of its modules."""

from typing import cast

import numpy as np

from autoctr_cli.nn.across import SOFTMAX_COLUMNS
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.fused.across import find_ends, fuse_corrections, fuse_softmax
from autoctr_cli.nn.fused.heads import fuse_head
from autoctr_cli.nn.fused.lookups import Lookups, fuse_lookups
from autoctr_cli.nn.fused.program import BlockSources, Program, copy
from autoctr_cli.nn.fused.registry import BLOCK_KERNELS
from autoctr_cli.nn.network import LinearHead, Network
from autoctr_cli.nn.space.columns import DENSE, SPARSE
from autoctr_cli.nn.space.plan import REQUEST, Plan, Source, Sources

_NO_REQUESTS = np.empty(0, np.int32)


class FusedNetwork:
    """The two passes of a `Network` that `has_kernels`, for batches of a fixed number of rows.

    It reads the network's own weights. To get their gradients, call `load` and `forward`, write the loss's
    gradient into `grad_logits`, and call `backward`.

    Args:
        network: The network, on the CPU.
        rows: The number of rows in a batch.
        bf16: Whether activations and matrix products are in bfloat16.
        table_grads: The array to which `backward` adds the table's gradient, as `Lookups` describes.

    Attributes:
        logits: The result of `forward`, as float32 [outputs, labels, rows]. The outputs are those of
            `Network.all_logits`.
        grad_logits: The input of `backward`, in the same layout.
        weight_grads: The result of `backward`: the gradient of each weight outside the table. Some are added
            to, so they must be cleared before the next pass.
        lookups: The batch's ids, and the rows of `table_grads` that get their gradients.
    """

    def __init__(self, network: Network, rows: int, bf16: bool, table_grads: np.ndarray) -> None:
        plan = network.plan
        program = Program(rows, bf16, _source_sizes(plan), constant_source=DENSE)
        self._program = program
        self.weight_grads = program.weight_grads
        self.lookups = Lookups(network, rows, table_grads)
        outputs = 2 if plan.looks_across else 1
        self.logits, self.grad_logits = np.zeros((2, outputs, len(plan.heads), rows), np.float32)
        self._relative: np.ndarray | None = None

        # A program is assembled backwards: first the heads, then the blocks, and last the lookups.
        if plan.looks_across:
            self._add_request_heads(network)
            self._add_blocks(network, looking_across=True)
            of_request = program.buffer_of(REQUEST)
            self._relative = of_request.values[:, SOFTMAX_COLUMNS:]
            fuse_softmax(program, self.logits[0, 0], self.grad_logits[0, 0], of_request)
        self._add_heads(network)
        self._add_blocks(network, looking_across=False)
        if plan.features.lookups:
            fuse_lookups(program, network, self.lookups, program.buffer_of(SPARSE))
        self._numbers = program.buffer_of(DENSE).values

    def load(self, batch: Batch) -> None:
        """Copy a batch's inputs into the buffers. A shorter batch leaves the last rows as they were.

        The rows of each request must be neighbours.
        """
        rows = len(batch)
        copy(batch.numbers.contiguous().numpy(), self._numbers)
        self.lookups.ids[:rows] = batch.ids.numpy()
        if batch.ages is not None:
            self.lookups.ages[:rows, : batch.ages.shape[1]] = batch.ages.numpy()
        if self._relative is not None:
            find_ends(
                _NO_REQUESTS if batch.requests is None else batch.requests.numpy(), self._program.request_ends
            )
            if batch.relative is not None:
                copy(batch.relative.contiguous().numpy(), self._relative)

    def forward(self, training: bool) -> None:
        """Compute the `logits` of the loaded batch. In training, that batch must fill all the rows."""
        self._program.training = training
        for call in self._program.forward:
            call()

    def backward(self) -> None:
        """Propagate `grad_logits` back to the weights, after a `forward` in training."""
        for call in self._program.backward:
            call()

    def predict(self, batch: Batch) -> np.ndarray:
        """Return the logits [rows, labels] of a batch of at most its number of rows, in evaluation mode."""
        self.load(batch)
        self.forward(training=False)
        return self.logits[-1, :, : len(batch)].T.copy()

    def _add_blocks(self, network: Network, looking_across: bool) -> None:
        plan = network.plan
        for position, step in reversed(list(enumerate(plan.steps))):
            if step.looks_across == looking_across:
                block = network.blocks[position]
                sources = _block_sources(plan, step.sources, step.second_sources)
                BLOCK_KERNELS[type(block)](self._program, block, sources, self._program.buffer_of(position))

    def _add_heads(self, network: Network) -> None:
        plan = network.plan
        for label, head in enumerate(network.heads):
            # Only the main label has the linear term.
            linear = self.lookups.linear if label == 0 else np.zeros_like(self.lookups.linear)
            with self._program.joined(_block_sources(plan, plan.heads[label].sources).flat) as x:
                logits = self.logits[0, label]
                grad_logits = self.grad_logits[0, label]
                fuse_head(self._program, head, x, linear, plan.features.linear, logits, grad_logits)

    def _add_request_heads(self, network: Network) -> None:
        program = self._program
        corrections, grad_corrections = np.zeros_like(self.logits)
        fuse_corrections(program, self.logits, self.grad_logits, corrections, grad_corrections)
        no_linear_term = np.zeros_like(self.lookups.linear)
        for label, planned in enumerate(network.plan.request_heads):
            head = cast("LinearHead", network.request_heads[label])
            with program.joined(_block_sources(network.plan, planned.sources).flat) as x:
                fuse_head(program, head, x, no_linear_term, 0.0, corrections[label], grad_corrections[label])


def _source_sizes(plan: Plan) -> dict[Source, int]:
    """Return the number of values that each source has in one row."""
    features = plan.features
    sizes: dict[Source, int] = {DENSE: features.dense, SPARSE: len(features.field_sizes) * features.width}
    sizes[REQUEST] = SOFTMAX_COLUMNS + features.relative
    return sizes | {position: step.output.flat for position, step in enumerate(plan.steps)}


def _block_sources(plan: Plan, sources: Sources, second_sources: Sources = ()) -> BlockSources:
    """Sort a block's sources into plain values and embeddings, of which the table is the only source."""
    return BlockSources(
        dense=tuple(source for source in sources if source != SPARSE),
        fields=(SPARSE,) if SPARSE in sources else (),
        width=plan.features.width,
        second=_block_sources(plan, second_sources).flat if second_sources else (),
    )
