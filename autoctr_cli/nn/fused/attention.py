"""The kernels that pool a sequence by attention, straight from the embedding table.

In their equations, k_j is the embedding of the item in slot j, [width]. The query q = t W, [rows, width], is
a matrix product of the embedding t of the row's own item, the target.
"""

from typing import NamedTuple

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.data.schema.fields import MISSING, UNKNOWN
from autoctr_cli.nn.fused.program import Buffer, Program
from autoctr_cli.nn.fused.simd import LANES, add_to, exp, first_lanes, item, load, splat, store, total
from autoctr_cli.nn.pooling import AttentionPooling

_PADDING_SCORE = -1e30


class SequenceArrays(NamedTuple):
    """One sequence's part of a batch's lookups.

    Attributes:
        table: The embeddings, [table rows, width].
        ids: The table rows of the items, [rows, slots].
        target_ids: The table row of each row's own item, [rows].
        ages: The items' age bins, [rows, slots], or [rows, 0] if the sequence has none.
        first_row: The table row from which the ids MISSING and UNKNOWN count.
        grad_table: The array [any rows, width] to which the items' gradients are added.
        grad_rows: The row of `grad_table` for each item, [rows, slots].
    """

    table: np.ndarray
    ids: np.ndarray
    target_ids: np.ndarray
    ages: np.ndarray
    first_row: int
    grad_table: np.ndarray
    grad_rows: np.ndarray


def fuse_attention(
    program: Program, pooling: AttentionPooling, sequence: SequenceArrays, target: Buffer, out: Buffer
) -> None:
    """Add the attention of `target` over a sequence, which writes `out`. Both buffers are [rows, width]."""
    place, grad_place = program.small_weight(pooling.place)
    same, grad_same = program.small_weight(pooling.same)
    if pooling.age is None:
        age = grad_age = np.empty((1, 0), np.float32)
    else:
        age, grad_age = program.small_weight(pooling.age)
    query = program.new_buffer(target.size)
    shares = np.empty(sequence.ids.shape, np.float32)
    grad_shares = np.empty(sequence.ids.shape[1], np.float32)

    items = (sequence.table, sequence.ids, sequence.target_ids, sequence.ages, sequence.first_row)
    forward = _forward.bind(*items, query.values, shares, place, same, age, out.values)
    backward = _backward.bind(
        *items,
        query.values,
        shares,
        out.grads,
        query.grads,
        grad_place,
        grad_same,
        grad_age,
        sequence.grad_table,
        sequence.grad_rows,
        grad_shares,
    )
    program.prepend([forward], [backward])
    # A product overwrites its input's gradient, but blocks read the target too. So it gets a copy.
    target_copy = program.new_buffer(target.size)
    program.prepend_product(target_copy, pooling.query, query, transposed=True)
    program.prepend_copy(target, target_copy)


@Kernel
def _forward(
    table: np.ndarray,
    ids: np.ndarray,
    target_ids: np.ndarray,
    ages: np.ndarray,
    first_row: int,
    query: np.ndarray,
    shares: np.ndarray,
    place: np.ndarray,
    same: np.ndarray,
    age: np.ndarray,
    out: np.ndarray,
) -> None:
    """Pool each row's items. The weights `place`, `same` and `age` are each [1, size].

        score_j = <q, k_j> + place[j] + same * [k_j is the target] + age[ages_j]     [rows, slots]
        a = softmax(score), over the slots that hold an item                         [rows, slots]
        out = sum_j a_j k_j                                                          [rows, width]

    The shares a are kept in `shares`. Each equation is a pass of its own over all rows, because in a single
    pass each would wait for the sums of the one before.
    """
    rows, slots = ids.shape
    for row in range(rows):
        for slot in range(slots):
            id_ = item(ids, (row, slot))
            score = np.float32(_PADDING_SCORE)
            if id_ != first_row + MISSING:
                products = splat(0)
                for column in range(0, table.shape[1], LANES):
                    products += load(table, (id_, column)) * load(query, (row, column))
                score = total(products) + item(place, (0, slot))
                if id_ == target_ids[row] and id_ != first_row + UNKNOWN:
                    score += same[0, 0]
                if ages.shape[1]:
                    score += item(age, (0, item(ages, (row, slot))))
            shares[row, slot] = score

    for row in range(rows):
        largest = np.float32(_PADDING_SCORE / 2)  # so that padding gets 0 even if there is nothing else
        for slot in range(slots):
            largest = max(largest, item(shares, (row, slot)))
        exponentials = splat(0)
        for slot in range(0, slots, LANES):
            exponentials += first_lanes(exp(load(shares, (row, slot)) - largest), slots - slot)
        denominator = max(total(exponentials), np.float32(1))  # it is less only for an empty sequence
        for slot in range(0, slots, LANES):
            store(shares, (row, slot), exp(load(shares, (row, slot)) - largest) / denominator)

    for row in range(rows):
        for column in range(0, table.shape[1], LANES):
            pooled = splat(0)
            for slot in range(slots):
                pooled += item(shares, (row, slot)) * load(table, (item(ids, (row, slot)), column))
            store(out, (row, column), pooled)


@Kernel
def _backward(
    table: np.ndarray,
    ids: np.ndarray,
    target_ids: np.ndarray,
    ages: np.ndarray,
    first_row: int,
    query: np.ndarray,
    shares: np.ndarray,
    grad_out: np.ndarray,
    grad_query: np.ndarray,
    grad_place: np.ndarray,
    grad_same: np.ndarray,
    grad_age: np.ndarray,
    grad_table: np.ndarray,
    grad_rows: np.ndarray,
    grad_shares: np.ndarray,
) -> None:
    """Propagate d(out), [rows, width], back to the items, the query and the three biases of a score.

        da_j = <d(out), k_j>                             [slots] for each row, in `grad_shares`
        d(score_j) = a_j (da_j - sum_m a_m da_m)         [slots] for each row
        dk_j += a_j d(out) + d(score_j) q                [width]
        dq = sum_j d(score_j) k_j                        [rows, width]

    Each bias that entered score_j has d(score_j) added to its gradient.
    """
    rows, slots = ids.shape
    for row in range(rows):
        mean_grad = np.float32(0)
        for slot in range(slots):
            products = splat(0)
            for column in range(0, table.shape[1], LANES):
                products += load(table, (item(ids, (row, slot)), column)) * load(grad_out, (row, column))
            grad_shares[slot] = total(products)
            mean_grad += item(shares, (row, slot)) * grad_shares[slot]
        for column in range(0, table.shape[1], LANES):
            row_query = load(query, (row, column))
            grad_pooled = load(grad_out, (row, column))
            grad_row_query = splat(0)
            for slot in range(slots):
                id_ = item(ids, (row, slot))
                if id_ == first_row + MISSING:
                    continue
                share = item(shares, (row, slot))
                grad_score = share * (grad_shares[slot] - mean_grad)
                grad_row_query += grad_score * load(table, (id_, column))
                grad_item = share * grad_pooled + grad_score * row_query
                add_to(grad_table, (item(grad_rows, (row, slot)), column), grad_item)
                if column == 0:
                    grad_place[0, slot] += grad_score
                    if id_ == target_ids[row] and id_ != first_row + UNKNOWN:
                        grad_same[0, 0] += grad_score
                    if ages.shape[1]:
                        grad_age[0, item(ages, (row, slot))] += grad_score
            store(grad_query, (row, column), grad_row_query)
