"""Try a user's own block types, so that a wrong plan is named before any trial relies on it."""

import itertools
from collections.abc import Mapping

import torch

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.nn.blocks.base import BlockType, Option
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.measure import measure_cost
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import DENSE, KINDS, SPARSE
from autoctr_cli.nn.space.plan import Features, make_plan

_ROWS = 2
_FEATURES = Features(3, (2,) * 5, 4)
_INPUTS = (KINDS, (DENSE,), (SPARSE,))
_RECIPES = (Recipe(), Recipe(batch_norm=True, dropout=0.1))


def check_block_types(types: Mapping[str, BlockType]) -> None:
    for name, kind in types.items():
        if type(kind).__module__.startswith("autoctr_cli."):
            continue
        place = f"blocks.types.{name}"
        for option, values in kind.choices().items():
            if not values or not all(isinstance(value, Option) for value in values):
                raise UserError(f"{place}: the choices of {option!r} are numbers or text, not {values!r}.")
        for block, recipe in itertools.product(_blocks(name, kind), _RECIPES):
            try:
                problem = _problem(block, kind, recipe)
            except Exception as error:  # whatever the user's code raises
                problem = f"it raises {type(error).__name__}: {error}"
            if problem:
                raise UserError(
                    f"{place}: {problem}. That is {block.describe()} with batch_norm={recipe.batch_norm}, "
                    "where dense is 3 values and sparse is 5 embeddings of width 4."
                )


def _blocks(name: str, kind: BlockType) -> list[Block]:
    """Each kind of input, and each value of each option."""
    first = {option: values[0] for option, values in kind.genes.items()}
    blocks = [Block(name, raw, (), tuple(first.items())) for raw in _INPUTS]
    blocks += [block._replace(raw_b=(DENSE,)) for block in blocks if kind.two_sets]
    others = (first | {option: value} for option, values in kind.genes.items() for value in values[1:])
    return blocks + [Block(name, KINDS, (), tuple(options.items())) for options in others]


def _problem(block: Block, kind: BlockType, recipe: Recipe) -> str | None:
    plan = make_plan(Architecture((block,)), {block.type: kind}, _FEATURES, recipe)
    (step,) = plan.steps
    network, planned = Network(plan), step.produced
    kind.check(step.options)
    if planned.fields and planned.dense:
        return "its plan has both dense values and embeddings, and an output is one or the other"
    expected = (_ROWS, planned.fields, planned.width) if planned.fields else (_ROWS, planned.dense)
    tensors = {DENSE: torch.randn(_ROWS, 3), SPARSE: torch.randn(_ROWS, 5, 4)}
    found = tuple(network.blocks[0](Inputs(tensors, step.sources, {}, step.second_sources)).shape)
    if found != expected:
        return f"its module gives the shape {found} for {_ROWS} rows, but its plan says {expected}"
    built = measure_cost(network)
    if gap := built.params - plan.cost.params:
        return f"its module has {abs(gap)} {'more' if gap > 0 else 'fewer'} parameters than its plan says"
    # thop misses what has no `count_macs`, so only a plan that is too low is known to be wrong.
    gap = built.macs - plan.cost.macs
    return f"its module has {gap} more MACs than its plan says" if gap > 0 else None
