"""Every shape and cost of a network, worked out before anything is built."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from autoctr_cli.config.labels import Chains
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.features.memory.design import AGE_BINS
from autoctr_cli.nn.blocks.base import BlockType, Options, Shape, Style, linear_cost
from autoctr_cli.nn.blocks.mixture import Mixture
from autoctr_cli.nn.blocks.mlp import Mlp
from autoctr_cli.nn.blocks.outputs import plan_output
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.columns import DENSE, KINDS, SPARSE, Columns, Selection

MAX_MACS = 10**9  # per example; the paper's largest networks have five million


class Candidate(NamedTuple):
    """An architecture under one recipe."""

    architecture: Architecture
    recipe: Recipe


class Part(NamedTuple):
    """Some of the dense values, or some of the embeddings."""

    of: str
    positions: tuple[int, ...]


Source = str | Part | int  # all of `dense` or `sparse`, a part of one, or a block's position


class Attended(NamedTuple):
    """A sequence, which has the table rows of another field and is pooled by attention to that field."""

    field: int
    aged: bool  # whether its items come with their ages
    mean: bool = False  # in place of attention


@dataclass(frozen=True)
class Features:
    """What a data set offers to a network under one recipe."""

    dense: int
    field_sizes: tuple[int, ...]  # embedding rows of each field
    width: int
    linear: float = 0.0  # the scale of a per-value term added to the logit; 0 leaves it out
    names: Columns | None = None
    lists: tuple[int, ...] = ()  # the lookups of each field, if any field has several
    sequences: tuple[Attended, ...] = ()  # the last fields, which have no table rows of their own
    chains: Chains = ((0,),)  # of the labels

    @functools.cached_property
    def columns(self) -> Columns:
        return self.names or Columns(("",) * self.dense, ("",) * len(self.field_sizes))

    @property
    def slots(self) -> tuple[int, ...]:
        return self.lists or (1,) * len(self.field_sizes)

    @functools.cached_property
    def lookups(self) -> int:
        return sum(self.slots)

    @property
    def own_fields(self) -> int:
        return len(self.field_sizes) - len(self.sequences)

    @property
    def own_lookups(self) -> int:
        """Those before the sequences'."""
        return sum(self.slots[: self.own_fields])

    @property
    def pooling_cost(self) -> Cost:
        cost, width = Cost(), self.width
        for (_, aged, mean), slots in zip(self.sequences, self.slots[self.own_fields :], strict=True):
            if not mean:
                cost += Cost(width * (width + 2 * slots), width * width + slots + 1 + AGE_BINS * aged)
        return cost

    @property
    def table_shape(self) -> tuple[int, int]:
        return sum(self.field_sizes), self.width + bool(self.linear)

    def without(self, drop: Collection[str]) -> "Features":
        if not drop:
            return self
        kept = self.columns.kept(drop)
        sizes = tuple(self.field_sizes[field] for field in kept.fields)
        lists = tuple(self.lists[field] for field in kept.fields) if self.lists else ()
        linear = self.linear if sizes else 0.0
        numbered = enumerate(self.sequences, self.own_fields)  # each is named for its field, and goes with it
        sequences = tuple(
            s._replace(field=kept.fields.index(s.field)) for n, s in numbered if n in kept.fields
        )
        columns = self.columns.at(kept)
        return Features(len(kept.dense), sizes, self.width, linear, columns, lists, sequences, self.chains)


@dataclass(frozen=True)
class Step:
    """One block of a plan, with its sources and its shapes."""

    type: BlockType
    options: Options
    sources: tuple[Source, ...]
    second_sources: tuple[Source, ...]
    inputs: Shape
    produced: Shape  # by its module
    output: Shape  # in the type that later blocks get


class Head(NamedTuple):
    """What the linear layer of one label reads."""

    sources: tuple[Source, ...]
    inputs: int


@dataclass(frozen=True)
class Plan:
    """All that it takes to build a network, and what that will cost."""

    features: Features  # without the dropped columns
    style: Style
    steps: tuple[Step, ...]  # the blocks, and then the experts, gates and towers
    parts: tuple[Part, ...]
    heads: tuple[Head, ...]  # of each label
    cost: Cost


def make_plan(
    architecture: Architecture, types: Mapping[str, BlockType], features: Features, recipe: Recipe
) -> Plan:
    """Plan the blocks in their given order, without the inputs that these features lack."""
    features, style = features.without(architecture.drop), Style(recipe.batch_norm, recipe.dropout)
    columns, groups, width = features.columns, architecture.groups, features.width
    architecture = architecture.pruned(columns.raw_inputs(groups))
    shapes: dict[Source, Shape] = {}

    steps, costs = list[Step](), [Cost(0, math.prod(features.table_shape)), features.pooling_cost]

    def gather(raw: Selection, links: Collection[int]) -> tuple[Source, ...]:
        shapes.update(found := _raw_sources(raw, features))
        return (*found, *links)

    def shape(sources: tuple[Source, ...]) -> Shape:
        return sum((shapes[source] for source in sources), Shape(0, 0, width))

    def add(
        kind: BlockType, given: Options, sources: tuple[Source, ...], second: tuple[Source, ...] = ()
    ) -> tuple[Source, ...]:
        inputs = replace(shape(sources), b=shape(second)) if second else shape(sources)
        (options, output), position = kind.split_options(given), len(steps)
        produced, cost = kind.plan(inputs, options, style)
        shapes[position], output_cost = plan_output(produced, output, width)
        steps.append(Step(kind, options, sources, second, inputs, produced, shapes[position]))
        costs.extend((cost, output_cost))
        return (position,)

    for block in architecture.blocks:
        sets = ((block.raw, block.inputs), (block.raw_b, block.inputs_b))
        add(
            types[block.type],
            dict(block.options),
            *(gather(columns.select(raw, groups), links) for raw, links in sets),
        )
    sharing, unread = architecture.sharing, columns.unread(architecture.kept_from_head(), groups)
    read = [gather(unread, own) for own in sharing.blocks_read(architecture.to_head(), len(features.chains))]
    if sharing.experts:  # side by side, they are one wide layer
        experts = add(Mlp(), {"units": sharing.experts * sharing.units}, read[0])
        read = [add(Mixture(), {"experts": sharing.experts}, experts, sources) for sources in read]
    if sharing.tower:
        read = [add(Mlp(), {"units": sharing.tower}, sources) for sources in read]
    heads = tuple(Head(sources, shape(sources).flat) for sources in read)
    cost = sum([*costs, *(linear_cost(head.inputs, 1) for head in heads)], Cost())
    return Plan(features, style, tuple(steps), tuple(s for s in shapes if isinstance(s, Part)), heads, cost)


def _raw_sources(raw: Selection, features: Features) -> dict[Source, Shape]:
    sources: dict[Source, Shape] = {}
    if dense := len(raw.dense):
        whole = dense == features.dense
        sources[DENSE if whole else Part(DENSE, raw.dense)] = Shape(dense, 0, features.width)
    if fields := len(raw.fields):
        whole = fields == len(features.field_sizes)
        sources[SPARSE if whole else Part(SPARSE, raw.fields)] = Shape(0, fields, features.width)
    return sources


def check_size(plan: Plan, source: str) -> None:
    """Refuse a network from outside the search before it takes the memory."""
    if plan.cost.macs > MAX_MACS:
        size = f"the network has {plan.cost.macs:,} MACs on this data, and {MAX_MACS:,} is the most"
        raise UserError(f"{source}: {size}. Use fewer units or layers.")


def check_blocks(architecture: Architecture, types: Mapping[str, BlockType], source: str) -> None:
    """Refuse an architecture from outside the search whose blocks cannot be built."""
    known = [*KINDS, *dict(architecture.groups)]
    for position, block in enumerate(architecture.blocks):
        if block.type not in types:
            hint = suggest(block.type, types)
            raise UserError(f"{source}: block {position} has unknown type {block.type!r}. {hint}")
        place, kind = f"{source}: block {position} ({block.type})", types[block.type]
        if unknown := [name for name in (*block.raw, *block.raw_b) if name not in known]:
            raise UserError(
                f'{place} reads {unknown[0]!r}, which is neither in its "groups" nor in dataset.groups. '
                f"{suggest(unknown[0], known)}"
            )
        if (block.raw_b or block.inputs_b) and not kind.two_sets:
            raise UserError(f'{place} takes one input set. Remove "raw_b" and "inputs_b".')
        try:
            kind.check(kind.split_options(dict(block.options))[0])
        except ValueError as error:
            raise UserError(f"{place} {error}.") from None
