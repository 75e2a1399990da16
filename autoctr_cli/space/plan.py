"""Every shape and cost of a network, worked out before anything is built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autoctr_cli.blocks.base import BlockType, Cost, Option, Shape, Style, linear_cost
from autoctr_cli.errors import UserError, suggest
from autoctr_cli.schema import Checked, Count
from autoctr_cli.space.architecture import DENSE, SPARSE, Architecture

Source = str | int  # a raw group's name, or a block's position


@dataclass(frozen=True)
class Features:
    """What a data set offers to a network under one recipe."""

    dense: int
    field_sizes: tuple[int, ...]  # embedding rows of each field
    width: int
    linear: float = 0.0  # the scale of a per-value term added to the logit; 0 leaves it out

    @property
    def groups(self) -> dict[str, Shape]:
        shapes = {
            DENSE: Shape(self.dense, 0, self.width),
            SPARSE: Shape(0, len(self.field_sizes), self.width),
        }
        return {name: shape for name, shape in shapes.items() if shape.flat}

    @property
    def table_shape(self) -> tuple[int, int]:
        return sum(self.field_sizes), self.width + bool(self.linear)


@dataclass(frozen=True)
class Limits(Checked):
    macs: Count | None = None
    params: Count | None = None

    def allow(self, cost: Cost) -> bool:
        return cost.macs <= (self.macs or cost.macs) and cost.params <= (self.params or cost.params)


def smallest(costs: Sequence[Cost]) -> str:
    """The cure for limits that none of these costs meets."""
    macs, params = min(cost.macs for cost in costs), min(cost.params for cost in costs)
    return f"The smallest have {macs:,} MACs and {params:,} parameters: raise limits.macs or limits.params."


@dataclass(frozen=True)
class Step:
    type: BlockType
    options: Mapping[str, Option]
    sources: tuple[Source, ...]
    inputs: Shape
    output: Shape


@dataclass(frozen=True)
class Plan:
    features: Features
    style: Style
    steps: tuple[Step, ...]
    head_sources: tuple[Source, ...]  # whatever no block reads
    head_inputs: int
    cost: Cost


def make_plan(
    architecture: Architecture, types: Mapping[str, BlockType], features: Features, style: Style
) -> Plan:
    """Plan the blocks in their given order, without the inputs that these features lack."""
    nothing = Shape(0, 0, features.width)
    shapes: dict[Source, Shape] = dict(features.groups.items())
    rows, columns = features.table_shape
    steps, cost = [], Cost(0, rows * columns)
    for position, block in enumerate(architecture.pruned(features.groups).blocks):
        sources: tuple[Source, ...] = (*block.raw, *block.inputs)
        inputs, options = sum((shapes[source] for source in sources), nothing), dict(block.options)
        shapes[position], block_cost = types[block.type].plan(inputs, options, style)
        steps.append(Step(types[block.type], options, sources, inputs, shapes[position]))
        cost += block_cost
    read = {source for step in steps for source in step.sources}
    head = tuple(source for source in shapes if source not in read)
    head_inputs = sum(shapes[source].flat for source in head)
    return Plan(features, style, tuple(steps), head, head_inputs, cost + linear_cost(head_inputs, 1))


def check_blocks(architecture: Architecture, types: Mapping[str, BlockType], source: str) -> None:
    """Refuse an architecture from outside the search whose blocks cannot be built."""
    for position, block in enumerate(architecture.blocks):
        if block.type not in types:
            raise UserError(
                f"{source}: block {position} has unknown type {block.type!r}. {suggest(block.type, types)}"
            )
        try:
            types[block.type].check(dict(block.options))
        except ValueError as error:
            raise UserError(f"{source}: block {position} ({block.type}) {error}.") from None
