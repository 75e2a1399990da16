"""Work out every shape and cost of a network before anything is built."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from autoctr_cli.config.labels import Chains
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.features.layout import AGE_BINS
from autoctr_cli.nn.across import SOFTMAX_COLUMNS
from autoctr_cli.nn.blocks.base import BlockType, Options, Shape, Style, linear_cost
from autoctr_cli.nn.blocks.mixture import Mixture
from autoctr_cli.nn.blocks.mlp import Mlp
from autoctr_cli.nn.blocks.outputs import plan_output
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.columns import DENSE, KINDS, SPARSE, InputColumns, Selection
from autoctr_cli.nn.space.sharing import Sharing

MAX_MACS = 10**9  # per example. The largest networks of the AutoCTR paper have about five million.


class Candidate(NamedTuple):
    """A network to train: its architecture, and the recipe of its training.

    Example::

        candidate = Candidate(deepfm(depth=3, units=400), Recipe(lr=0.004, batch_norm=True))
    """

    architecture: Architecture
    recipe: Recipe


class Part(NamedTuple):
    """A subset of the raw features, such as a feature group's plain values or its embeddings.

    Attributes:
        of: "dense" for plain values, or "sparse" for embeddings.
        positions: The positions of the subset among all the features of that kind.
    """

    of: str
    positions: tuple[int, ...]


# What a row's request tells of it: the softmax of its row-wise logit, and then its relative features.
REQUEST = "request"

# A tensor that a block or a head reads: all of "dense" or "sparse", a `Part` of one of them, REQUEST, or the
# output of the step at this position.
Source = str | Part | int
Sources = tuple[Source, ...]


class SequenceField(NamedTuple):
    """A sequence of items, such as a user's recent ads, which the network pools into one embedding.

    Attributes:
        field: The field whose values the items are. The sequence shares that field's rows of the embedding
            table, and attention takes its query from that field's embedding.
        aged: Whether each item comes with its age.
        mean: Whether the items are averaged instead of being pooled by attention.
    """

    field: int
    aged: bool
    mean: bool = False


@dataclass(frozen=True)
class InputSizes:
    """The sizes of the inputs that a data set gives to a network under one recipe.

    Each field becomes one embedding. A plain categorical field looks up one row of the embedding table.
    A list or a sequence looks up one row for each of its slots, and pools them.

    Attributes:
        dense: The number of plain values.
        field_sizes: The number of table rows that each field owns. A sequence owns none.
        width: The size of each embedding.
        linear: The scale of the linear term, or 0 to leave it out. That term adds one learnt number for
            each looked-up value to the main label's logit, as in logistic regression.
        names: The columns behind the values and the fields. Feature groups and dropping need them.
        lists: The number of slots of each field, or empty if there are no lists or sequences.
        sequences: The sequences, which are the last fields.
        chains: For each label, its position and then those of the labels that it follows.
        has_requests: Whether the rows come in requests that a network may look across.
        relative: The number of relative features. They are not among the `dense` values.

    Example:
        Two numbers, a categorical field of 100 values, and a list of up to 3 tags out of 20:

        >>> features = InputSizes(dense=2, field_sizes=(100, 20), width=8, lists=(1, 3))
        >>> features.lookups, features.table_shape
        (4, (120, 8))
    """

    dense: int
    field_sizes: tuple[int, ...]
    width: int
    linear: float = 0.0
    names: InputColumns | None = None
    lists: tuple[int, ...] = ()
    sequences: tuple[SequenceField, ...] = ()
    chains: Chains = ((0,),)
    has_requests: bool = False
    relative: int = 0

    @functools.cached_property
    def columns(self) -> InputColumns:
        """The columns behind the values and the fields. Their names are blank if none were given."""
        return self.names or InputColumns(("",) * self.dense, ("",) * len(self.field_sizes))

    @property
    def slots(self) -> tuple[int, ...]:
        """The number of table rows that each field looks up for one example."""
        return self.lists or (1,) * len(self.field_sizes)

    @functools.cached_property
    def lookups(self) -> int:
        """The number of table rows that one example looks up in all."""
        return sum(self.slots)

    @property
    def table_fields(self) -> int:
        """The number of fields that own rows of the table, which are all the fields before the sequences."""
        return len(self.field_sizes) - len(self.sequences)

    @property
    def table_field_lookups(self) -> int:
        """The number of table rows that one example looks up for the fields before the sequences."""
        return sum(self.slots[: self.table_fields])

    @property
    def pooling_cost(self) -> Cost:
        """The cost of the attention over all sequences. Taking a mean is counted as free."""
        cost = Cost()
        query_weights = self.width**2
        for sequence, slots in zip(self.sequences, self.slots[self.table_fields :], strict=True):
            if sequence.mean:
                continue
            # A score has a bias for the item's slot, one for a match with the query, and one for its age.
            biases = slots + 1 + (AGE_BINS if sequence.aged else 0)
            cost += Cost(macs=query_weights + 2 * slots * self.width, params=query_weights + biases)
        return cost

    @property
    def table_shape(self) -> tuple[int, int]:
        """The rows and columns of the embedding table. The linear term, if any, is one more column."""
        return sum(self.field_sizes), self.width + 1 if self.linear else self.width

    def without(self, drop: Collection[str]) -> "InputSizes":
        """Return the features that remain when the columns in `drop` are left out."""
        if not drop:
            return self
        kept = self.columns.kept(drop)
        # A sequence bears the name of the field that it shares, so the two are kept or dropped together.
        sequences = tuple(
            sequence._replace(field=kept.fields.index(sequence.field))
            for field, sequence in enumerate(self.sequences, self.table_fields)
            if field in kept.fields
        )
        return replace(
            self,
            dense=len(kept.dense),
            field_sizes=tuple(self.field_sizes[field] for field in kept.fields),
            linear=self.linear if kept.fields else 0.0,
            names=self.columns.subset(kept),
            lists=tuple(self.lists[field] for field in kept.fields) if self.lists else (),
            sequences=sequences,
        )


@dataclass(frozen=True)
class Step:
    """One block of a plan, with its inputs resolved and its shapes known.

    Attributes:
        type: The block's type.
        options: The options for the type's `plan` and `build`, with the defaults filled in.
        sources: The tensors of its first input set.
        second_sources: The tensors of its second input set, or empty if it has no other.
        inputs: The shape of what it reads.
        produced: The shape that its module returns.
        output: The shape that later blocks get, after conversion to the block's output type.
        looks_across: Whether its output depends on the other rows of the request, also through its inputs.
    """

    type: BlockType
    options: Options
    sources: Sources
    second_sources: Sources
    inputs: Shape
    produced: Shape
    output: Shape
    looks_across: bool = False


class Head(NamedTuple):
    """The final linear layer of one label: the tensors that it reads, and their total number of values."""

    sources: Sources
    inputs: int


@dataclass(frozen=True)
class Plan:
    """All that it takes to build a `Network`, and what that network will cost. `make_plan` makes one.

    Attributes:
        features: The network's inputs, without the columns that the architecture drops.
        style: The recipe's batch normalisation and dropout.
        steps: The architecture's blocks, followed by the experts, gates and towers of its `Sharing`.
        parts: The subsets of the raw features that some step or head reads.
        heads: The head of each label, which gives its row-wise logit.
        cost: The MACs per example, the parameters including the embedding table, and the widest layer.
        request_heads: If the network looks across the request, the head of each label that corrects its
            row-wise logit in the rows that are not alone.

    Example:
        >>> from autoctr_cli.nn.blocks.catalogue import buildable_types
        >>> from autoctr_cli.nn.space.named import deepfm
        >>> features = InputSizes(dense=2, field_sizes=(100, 20), width=8)
        >>> plan = make_plan(deepfm(depth=1, units=32), buildable_types({}), features, Recipe())
        >>> [step.output.flat for step in plan.steps], plan.heads
        ([32, 1], (Head(sources=(0, 1), inputs=33),))
    """

    features: InputSizes
    style: Style
    steps: tuple[Step, ...]
    parts: tuple[Part, ...]
    heads: tuple[Head, ...]
    cost: Cost
    request_heads: tuple[Head, ...] = ()

    @property
    def looks_across(self) -> bool:
        """Whether a row's logits depend on the other rows of its request."""
        return bool(self.request_heads)


def make_plan(
    architecture: Architecture, types: Mapping[str, BlockType], features: InputSizes, recipe: Recipe
) -> Plan:
    """Plan the network of an architecture for data with these features.

    The blocks keep their order. They lose the raw inputs that the features lack, and a block that is
    left without any input is removed. So is one that needs requests, if the data has none.

    The blocks that do not depend on the request make a row-wise network by themselves, with heads of its own.
    """
    features = features.without(architecture.drop)
    columns = features.columns
    groups = architecture.groups
    architecture = architecture.pruned(columns.raw_inputs(groups))
    across = blocks_across(architecture, types)
    row_wise = architecture.without_blocks(across)
    if not features.has_requests:
        architecture = row_wise
        across = set()
    planner = _Planner(features, Style(recipe.batch_norm, recipe.dropout))

    for block in architecture.blocks:
        first_set = planner.sources(columns.select(block.raw, groups), block.inputs)
        second_set = planner.sources(columns.select(block.raw_b, groups), block.inputs_b)
        block_type = types[block.type]
        planner.add_step(
            block_type, dict(block.options), first_set, (REQUEST,) if block_type.looks_across else second_set
        )

    unread = columns.unread(row_wise.consumed_raw_inputs(), groups)
    steps = [position for position in range(len(architecture.blocks)) if position not in across]
    sources_by_label = [
        planner.sources(unread, [steps[block] for block in blocks])
        for blocks in row_wise.sharing.blocks_read(row_wise.head_blocks(), len(features.chains))
    ]
    request_sources: Sources = ()
    if across or features.relative:
        request_sources = (REQUEST, *(block for block in architecture.head_blocks() if block in across))
    return planner.finish(_add_sharing(planner, architecture.sharing, sources_by_label), request_sources)


def blocks_across(architecture: Architecture, types: Mapping[str, BlockType]) -> set[int]:
    """Return the positions of the blocks that look across the request, or that read one which does."""
    across: set[int] = set()
    for position, block in enumerate(architecture.blocks):
        if types[block.type].looks_across or across.intersection(block.links):
            across.add(position)
    return across


class _Planner:
    """A plan under construction, which knows the shape of every source so far."""

    def __init__(self, features: InputSizes, style: Style) -> None:
        self._features = features
        self._style = style
        self._shapes: dict[Source, Shape] = {
            REQUEST: Shape(SOFTMAX_COLUMNS + features.relative, 0, features.width)
        }
        self._across: set[Source] = {REQUEST}  # the sources that depend on the other rows of the request
        self._steps: list[Step] = []
        self._cost = Cost(params=math.prod(features.table_shape)) + features.pooling_cost

    def sources(self, raw: Selection, links: Collection[int]) -> Sources:
        """Return the sources of an input set that holds these raw features and these steps' outputs."""
        features = self._features
        shapes: dict[Source, Shape] = {}
        if raw.dense:
            is_whole = len(raw.dense) == features.dense
            shapes[DENSE if is_whole else Part(DENSE, raw.dense)] = Shape(len(raw.dense), 0, features.width)
        if raw.fields:
            is_whole = len(raw.fields) == len(features.field_sizes)
            shapes[SPARSE if is_whole else Part(SPARSE, raw.fields)] = Shape(
                0, len(raw.fields), features.width
            )
        self._shapes.update(shapes)
        return (*shapes, *links)

    def add_step(
        self, block_type: BlockType, given: Options, sources: Sources, second_sources: Sources = ()
    ) -> Sources:
        """Plan one more block with the `given` options, and return the sources by which others read it."""
        inputs = self._shape(sources)
        if second_sources:
            inputs = replace(inputs, b=self._shape(second_sources))
        options, output_type = block_type.split_options(given)
        produced, block_cost = block_type.plan(inputs, options, self._style)
        output, conversion_cost = plan_output(produced, output_type, self._features.width)
        position = len(self._steps)
        looks_across = not self._across.isdisjoint((*sources, *second_sources))
        if looks_across:
            self._across.add(position)
        self._steps.append(
            Step(block_type, options, sources, second_sources, inputs, produced, output, looks_across)
        )
        self._shapes[position] = output
        self._cost += block_cost + conversion_cost
        return (position,)

    def finish(self, sources_by_label: list[Sources], request_sources: Sources) -> Plan:
        """Return the plan, with a head for each label's sources, and another for any `request_sources`."""
        heads = tuple(Head(sources, self._shape(sources).flat) for sources in sources_by_label)
        request_head = Head(request_sources, self._shape(request_sources).flat)
        request_heads = (request_head,) * len(heads) if request_sources else ()
        cost = sum((linear_cost(head.inputs, 1) for head in (*heads, *request_heads)), self._cost)
        parts = tuple(source for source in self._shapes if isinstance(source, Part))
        return Plan(self._features, self._style, tuple(self._steps), parts, heads, cost, request_heads)

    def _shape(self, sources: Sources) -> Shape:
        return sum((self._shapes[source] for source in sources), Shape(0, 0, self._features.width))


def _add_sharing(planner: _Planner, sharing: Sharing, sources_by_label: list[Sources]) -> list[Sources]:
    """Plan the experts, gates and towers over each label's sources, and return what each head then reads."""
    if sharing.experts:
        # All labels have the same sources here, and the experts side by side are one wide layer.
        experts = planner.add_step(Mlp(), {"units": sharing.experts * sharing.units}, sources_by_label[0])
        sources_by_label = [
            planner.add_step(Mixture(), {"experts": sharing.experts}, experts, gate_sources)
            for gate_sources in sources_by_label
        ]
    if sharing.tower:
        sources_by_label = [
            planner.add_step(Mlp(), {"units": sharing.tower}, sources) for sources in sources_by_label
        ]
    return sources_by_label


def check_size(plan: Plan, source: str) -> None:
    """Raise a `UserError` if a network from outside the search is so large that it would fill the memory.

    `source` names where the network came from, such as a file, and begins the message.
    """
    if plan.cost.macs > MAX_MACS:
        size = f"the network has {plan.cost.macs:,} MACs on this data, and {MAX_MACS:,} is the most"
        raise UserError(f"{source}: {size}. Use fewer units or layers.")


def check_blocks(architecture: Architecture, types: Mapping[str, BlockType], source: str) -> None:
    """Raise a `UserError` if an architecture from outside the search has a block that cannot be built.

    `source` names where the architecture came from, such as a file, and begins the message.
    """
    raw_inputs = [*KINDS, *dict(architecture.groups)]
    for position, block in enumerate(architecture.blocks):
        if block.type not in types:
            hint = suggest(block.type, types)
            raise UserError(f"{source}: block {position} has unknown type {block.type!r}. {hint}")
        block_type = types[block.type]
        place = f"{source}: block {position} ({block.type})"
        for name in (*block.raw, *block.raw_b):
            if name not in raw_inputs:
                raise UserError(
                    f'{place} reads {name!r}, which is neither in its "groups" nor in dataset.groups. '
                    f"{suggest(name, raw_inputs)}"
                )
        if block.has_second_set and not block_type.two_sets:
            raise UserError(f'{place} takes one input set. Remove "raw_b" and "inputs_b".')
        try:
            options, _ = block_type.split_options(dict(block.options))
            block_type.check(options)
        except ValueError as error:
            raise UserError(f"{place} {error}.") from None
