"""The kernels that look up embeddings and pool them by their mean, straight from the table.

Unlike the torch modules, they never gather the looked-up rows into a tensor of their own.
"""

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.nn.fused.attention import SequenceArrays, fuse_attention
from autoctr_cli.nn.fused.program import Buffer, Program
from autoctr_cli.nn.fused.simd import LANES, add_to, item, load, splat, store
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.pooling import AttentionPooling, FieldLayout, field_layouts

# The kernels get each field as a line of integers, which has these columns.
_FIELD = 0
_FIRST_SLOT = 1
_END_SLOT = 2
_MISSING_ID = 3
_HAS_LINEAR_TERM = 4  # a sequence has none


class Lookups:
    """The arrays through which a batch reads the embedding table, and returns its gradient.

    Attributes:
        table: The network's table, [table rows, columns]. A column after the embeddings is the linear term's.
        table_grads: The array [any rows, columns] to which the gradient of the looked-up rows is added.
        ids: The rows of the table that the batch looks up, as int32 [rows, lookups].
        grad_rows: The row of `table_grads` for each of those lookups. The table's optimiser writes them.
        ages: The batch's age bins, in the first columns of an int32 array [rows, lookups].
        linear: Each row's sum of its values' linear weights, and then the gradient of that sum: [2, rows].
    """

    def __init__(self, network: Network, rows: int, table_grads: np.ndarray) -> None:
        self.table = network.table.detach().numpy()
        self.table_grads = table_grads
        self.ids, self.grad_rows, self.ages = np.zeros((3, rows, network.plan.features.lookups), np.int32)
        self.linear = np.zeros((2, rows), np.float32)


def fuse_lookups(program: Program, network: Network, lookups: Lookups, out: Buffer) -> None:
    """Add the lookups and the pooling of all fields, which write `out`, [rows, fields * width]."""
    features = network.plan.features
    width = features.width
    sequence_modules = (
        dict(enumerate(network.pooling.attention, features.table_fields)) if network.pooling else {}
    )
    layouts = field_layouts(features)
    mean_fields = []
    for field, layout in enumerate(layouts):
        module = sequence_modules.get(field)
        if isinstance(module, AttentionPooling):
            sequence = _sequence(lookups, width, layout, layouts[layout.owner])
            target = out.columns(layout.owner * width, width)
            fuse_attention(program, module, sequence, target, out.columns(field * width, width))
        else:
            slots = layout.slots
            has_linear_term = module is None
            mean_fields.append((field, slots.start, slots.stop, layout.first_row + MISSING, has_linear_term))

    # Most fields have a single slot, for which there is a shorter path.
    lines = np.array(mean_fields)
    is_single = (lines[:, _END_SLOT] - lines[:, _FIRST_SLOT] == 1) & (lines[:, _HAS_LINEAR_TERM] == 1)
    where = (lookups.ids, lines[is_single], lines[~is_single])
    embeddings, grad_embeddings = out.as_fields(width)
    table, linear_weights = np.hsplit(lookups.table, [width])
    grad_table, grad_linear_weights = np.hsplit(lookups.table_grads, [width])
    linear, grad_linear = lookups.linear
    program.prepend(
        [_forward.bind(*where, table, linear_weights, embeddings, linear)],
        [
            _backward.bind(
                *where, lookups.grad_rows, grad_table, grad_linear_weights, grad_embeddings, grad_linear
            )
        ],
    )


def _sequence(lookups: Lookups, width: int, layout: FieldLayout, owner_layout: FieldLayout) -> SequenceArrays:
    """Return views of the arrays that belong to one sequence."""
    return SequenceArrays(
        table=lookups.table[:, :width],
        ids=lookups.ids[:, layout.slots],
        target_ids=lookups.ids[:, owner_layout.slots.start],
        ages=lookups.ages[:, layout.ages],
        first_row=int(layout.first_row),
        grad_table=lookups.table_grads[:, :width],
        grad_rows=lookups.grad_rows[:, layout.slots],
    )


@Kernel
def _forward(
    ids: np.ndarray,
    singles: np.ndarray,
    lists: np.ndarray,
    table: np.ndarray,
    linear_weights: np.ndarray,
    out: np.ndarray,
    linear: np.ndarray,
) -> None:
    """Look up the ids [rows, lookups] of the fields in `singles`, which have one slot, and in `lists`.

        out[field] = the mean of table[id] over the field's items                  [rows, fields, width]
        linear = sum_fields (the mean of linear_weights[id] over its items)        [rows]

    A list's items are its slots that are not missing. If all are missing, they all count. `linear_weights` is
    [table rows, 1], or has no column if the network has no linear term.
    """
    for row in range(len(ids)):
        linear_sum = np.float32(0)
        for column in range(0, table.shape[1], LANES):
            for line in range(len(singles)):
                id_ = item(ids, (row, item(singles, (line, _FIRST_SLOT))))
                store(out, (row, item(singles, (line, _FIELD)), column), load(table, (id_, column)))
                if linear_weights.shape[1] and column == 0:
                    linear_sum += item(linear_weights, (id_, 0))
        for line in range(len(lists)):
            first_slot = lists[line, _FIRST_SLOT]
            end_slot = lists[line, _END_SLOT]
            missing_id = lists[line, _MISSING_ID]
            item_count = 0
            for slot in range(first_slot, end_slot):
                item_count += item(ids, (row, slot)) != missing_id
            share = np.float32(1 / (item_count or end_slot - first_slot))
            for column in range(0, table.shape[1], LANES):
                item_sum = splat(0)
                for slot in range(first_slot, end_slot):
                    id_ = item(ids, (row, slot))
                    if id_ != missing_id or item_count == 0:
                        item_sum += load(table, (id_, column))
                        if linear_weights.shape[1] and lists[line, _HAS_LINEAR_TERM] and column == 0:
                            linear_sum += share * item(linear_weights, (id_, 0))
                store(out, (row, lists[line, _FIELD], column), item_sum * share)
        linear[row] = linear_sum


@Kernel
def _backward(
    ids: np.ndarray,
    singles: np.ndarray,
    lists: np.ndarray,
    grad_rows: np.ndarray,
    grad_table: np.ndarray,
    grad_linear_weights: np.ndarray,
    grad_out: np.ndarray,
    grad_linear: np.ndarray,
) -> None:
    """Add the gradient of `_forward` to the row that `grad_rows` [rows, lookups] names for each lookup.

    Each of a field's n items gets:

        d(table[id]) += d(out[field]) / n                [width], from d(out) [rows, fields, width]
        d(linear_weights[id]) += d(linear) / n           [1], from d(linear) [rows]
    """
    for row in range(len(ids)):
        grad_linear_sum = grad_linear[row]
        for column in range(0, grad_table.shape[1], LANES):
            for line in range(len(singles)):
                # An unsigned index spares numba's check for a negative one.
                grad_row = np.uint32(item(grad_rows, (row, item(singles, (line, _FIRST_SLOT)))))
                grad = load(grad_out, (row, item(singles, (line, _FIELD)), column))
                add_to(grad_table, (grad_row, column), grad)
                if grad_linear_weights.shape[1] and column == 0:
                    grad_linear_weights[grad_row, 0] += grad_linear_sum
        for line in range(len(lists)):
            first_slot = lists[line, _FIRST_SLOT]
            end_slot = lists[line, _END_SLOT]
            missing_id = lists[line, _MISSING_ID]
            item_count = 0
            for slot in range(first_slot, end_slot):
                item_count += item(ids, (row, slot)) != missing_id
            share = np.float32(1 / (item_count or end_slot - first_slot))
            for slot in range(first_slot, end_slot):
                if item(ids, (row, slot)) != missing_id or item_count == 0:
                    grad_row = np.uint32(item(grad_rows, (row, slot)))
                    for column in range(0, grad_table.shape[1], LANES):
                        grad = load(grad_out, (row, lists[line, _FIELD], column))
                        add_to(grad_table, (grad_row, column), share * grad)
                    if grad_linear_weights.shape[1] and lists[line, _HAS_LINEAR_TERM]:
                        grad_linear_weights[grad_row, 0] += share * grad_linear_sum
