"""Embedding lookups in a `Program`, with `Pooling`'s means and attention, straight from the table."""

from functools import partial
from typing import Any

import numpy as np

from autoctr_cli.core.compiled import Kernel
from autoctr_cli.data.schema.fields import MISSING, UNKNOWN
from autoctr_cli.nn.fused.program import Program, Value
from autoctr_cli.nn.fused.simd import LANES, add_to, exp, first_lanes, item, load, splat, store, total
from autoctr_cli.nn.network import Network

_ABSENT = -1e30


class Lookups:
    """A batch's rows of the table, and where their gradient is summed."""

    def __init__(self, network: Network, rows: int, sums: np.ndarray) -> None:
        self.ids, self.places, self.ages = np.zeros((3, rows, network.plan.features.lookups), np.int32)
        self.table, self.sums = network.table.detach().numpy(), sums  # `places` are rows of `sums`


def fuse_pooling(
    program: Program, network: Network, lookups: Lookups, out: Value, linear: np.ndarray
) -> None:
    """`linear[0]` gets each row's sum of the per-value terms, and `linear[1]` has their gradient."""
    features, width = network.plan.features, network.plan.features.width
    starts, slots = (np.cumsum([0, *sizes]) for sizes in (features.field_sizes, features.slots))
    own, table, sums, aged = features.own_fields, lookups.table[:, :width], lookups.sums[:, :width], 0
    means = []
    for field, (of, has_ages, mean) in enumerate(features.sequences, own):
        assert network.pooling
        span, count = slice(slots[field], slots[field + 1]), features.slots[field]
        if mean:
            means.append((field, span.start, span.stop, starts[of] + MISSING, 0))
            continue
        ages, aged = lookups.ages[:, aged : aged + count * has_ages], aged + count * has_ages
        ids = lookups.ids[:, span], lookups.ids[:, slots[of]], ages, int(starts[of])
        values = out.columns(of * width, width), out.columns(field * width, width)
        _attention(
            program,
            network.pooling.attention[field - own],
            table,
            ids,
            sums,
            lookups.places[:, span],
            *values,
        )
    fields, of_fields = out.as_fields(width)
    # A field, its first and its end slot, its missing id, and whether it has a linear term.
    each = np.array([*((n, slots[n], slots[n + 1], starts[n] + MISSING, 1) for n in range(own)), *means])
    single = (each[:, 2] - each[:, 1] == 1) & (each[:, 4] == 1)
    shared = lookups.ids, each[single], each[~single]
    forward = _look_up.bind(*shared, table, lookups.table[:, width:], fields, linear[0])
    backward = _sum_up.bind(*shared, lookups.places, sums, lookups.sums[:, width:], of_fields, linear[1])
    program.before([forward], [backward])


def _attention(
    program: Program,
    module: Any,
    table: np.ndarray,
    ids: tuple[Any, ...],
    sums: np.ndarray,
    places: np.ndarray,
    own: Value,
    out: Value,
) -> None:
    query, asking = program.new(own.size), program.new(own.size)
    none = (np.empty((1, 0), np.float32),) * 2
    weights = (
        none if each is None else program.weight(each) for each in (module.place, module.same, module.age)
    )
    terms, of_terms = zip(*weights, strict=True)
    shares, scratch = np.empty((2, *places.shape), np.float32)
    forward = _attend.bind(table, *ids, query.values, shares, *terms, out.values)
    backward = partial(_through_attention.bind, table, *ids, query.values, shares, *of_terms, out.grads)
    program.before([forward], [backward(query.grads, sums, places, scratch[0])])
    program.product(asking, module.query, query, transposed=True)
    program.link(own, asking)


@Kernel
def _look_up(
    ids: np.ndarray,
    singles: np.ndarray,
    lists: np.ndarray,
    table: np.ndarray,
    terms: np.ndarray,
    out: np.ndarray,
    linear: np.ndarray,
) -> None:
    for row in range(len(ids)):
        term = np.float32(0)
        for at in range(0, table.shape[1], LANES):
            for n in range(len(singles)):
                id_ = item(ids, (row, item(singles, (n, 1))))
                store(out, (row, item(singles, (n, 0)), at), load(table, (id_, at)))
                if terms.shape[1] and not at:
                    term += item(terms, (id_, 0))
        for n in range(len(lists)):
            first, end, missing, count = lists[n, 1], lists[n, 2], lists[n, 3], 0
            for slot in range(first, end):
                count += item(ids, (row, slot)) != missing
            share = np.float32(1 / (count or end - first))
            for at in range(0, table.shape[1], LANES):
                found = splat(0)
                for slot in range(first, end):
                    id_ = item(ids, (row, slot))
                    if id_ != missing or not count:
                        found += load(table, (id_, at))
                        if terms.shape[1] and lists[n, 4] and not at:
                            term += share * item(terms, (id_, 0))
                store(out, (row, lists[n, 0], at), found * share)
        linear[row] = term


@Kernel
def _sum_up(
    ids: np.ndarray,
    singles: np.ndarray,
    lists: np.ndarray,
    places: np.ndarray,
    sums: np.ndarray,
    of_terms: np.ndarray,
    of_out: np.ndarray,
    of_linear: np.ndarray,
) -> None:
    for row in range(len(ids)):
        of_term = of_linear[row]
        for at in range(0, sums.shape[1], LANES):
            for n in range(len(singles)):
                place = np.uint32(item(places, (row, item(singles, (n, 1)))))
                add_to(sums, (place, at), load(of_out, (row, item(singles, (n, 0)), at)))
                if of_terms.shape[1] and not at:
                    of_terms[place, 0] += of_term
        for n in range(len(lists)):
            first, end, missing, count = lists[n, 1], lists[n, 2], lists[n, 3], 0
            for slot in range(first, end):
                count += item(ids, (row, slot)) != missing
            share = np.float32(1 / (count or end - first))
            for slot in range(first, end):
                if item(ids, (row, slot)) != missing or not count:
                    place = np.uint32(item(places, (row, slot)))
                    for at in range(0, sums.shape[1], LANES):
                        add_to(sums, (place, at), share * load(of_out, (row, lists[n, 0], at)))
                    if of_terms.shape[1] and lists[n, 4]:
                        of_terms[place, 0] += share * of_term


@Kernel
def _attend(
    table: np.ndarray,
    ids: np.ndarray,
    own: np.ndarray,
    ages: np.ndarray,
    start: int,
    query: np.ndarray,
    shares: np.ndarray,
    by_place: np.ndarray,
    if_same: np.ndarray,
    by_age: np.ndarray,
    out: np.ndarray,
) -> None:
    """In three passes over the rows, since each would otherwise wait for the sums of the one before."""
    rows, slots = ids.shape
    for row in range(rows):
        for slot in range(slots):
            id_, score, dot = item(ids, (row, slot)), np.float32(_ABSENT), splat(0)
            if id_ != start + MISSING:
                for at in range(0, table.shape[1], LANES):
                    dot += load(table, (id_, at)) * load(query, (row, at))
                score = total(dot) + item(by_place, (0, slot))
                if id_ == own[row] and id_ != start + UNKNOWN:
                    score += if_same[0, 0]
                if ages.shape[1]:
                    score += item(by_age, (0, item(ages, (row, slot))))
            shares[row, slot] = score
    for row in range(rows):
        top, weights = np.float32(_ABSENT / 2), splat(0)
        for slot in range(slots):
            top = max(top, item(shares, (row, slot)))
        for at in range(0, slots, LANES):
            weights += first_lanes(exp(load(shares, (row, at)) - top), slots - at)
        for at in range(0, slots, LANES):
            store(shares, (row, at), exp(load(shares, (row, at)) - top) / max(total(weights), np.float32(1)))
    for row in range(rows):
        for at in range(0, table.shape[1], LANES):
            found = splat(0)
            for slot in range(slots):
                found += item(shares, (row, slot)) * load(table, (item(ids, (row, slot)), at))
            store(out, (row, at), found)


@Kernel
def _through_attention(
    table: np.ndarray,
    ids: np.ndarray,
    own: np.ndarray,
    ages: np.ndarray,
    start: int,
    query: np.ndarray,
    shares: np.ndarray,
    of_places: np.ndarray,
    of_same: np.ndarray,
    of_ages: np.ndarray,
    of_out: np.ndarray,
    of_query: np.ndarray,
    sums: np.ndarray,
    places: np.ndarray,
    of_scores: np.ndarray,
) -> None:
    rows, slots = ids.shape
    for row in range(rows):
        mean = np.float32(0)
        for slot in range(slots):
            dot = splat(0)
            for at in range(0, table.shape[1], LANES):
                dot += load(table, (item(ids, (row, slot)), at)) * load(of_out, (row, at))
            of_scores[slot] = total(dot)
            mean += item(shares, (row, slot)) * of_scores[slot]
        for at in range(0, table.shape[1], LANES):
            found, asked, given = splat(0), load(query, (row, at)), load(of_out, (row, at))
            for slot in range(slots):
                id_, share = item(ids, (row, slot)), item(shares, (row, slot))
                if id_ == start + MISSING:
                    continue
                grad = share * (of_scores[slot] - mean)
                found += grad * load(table, (id_, at))
                add_to(sums, (item(places, (row, slot)), at), share * given + grad * asked)
                if not at:
                    of_places[0, slot] += grad
                    if id_ == own[row] and id_ != start + UNKNOWN:
                        of_same[0, 0] += grad
                    if ages.shape[1]:
                        of_ages[0, item(ages, (row, slot))] += grad
            store(of_query, (row, at), found)
