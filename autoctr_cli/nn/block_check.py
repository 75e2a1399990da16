"""Try out a user's own block types, so that a wrong plan is reported before any trial relies on it."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import torch

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.nn.across import SOFTMAX_COLUMNS, AcrossRequests, across_requests
from autoctr_cli.nn.blocks.base import BlockType, Option
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.nn.measure import measure_cost
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import DENSE, KINDS, SPARSE
from autoctr_cli.nn.space.plan import REQUEST, InputSizes, make_plan

# The sizes of the trial input all differ, so that mixing up two axes gives a wrong shape.
_ROWS = 2
_DENSE_VALUES = 3
_WIDTH = 4
_FIELDS = 5
_FEATURES = InputSizes(dense=_DENSE_VALUES, field_sizes=(2,) * _FIELDS, width=_WIDTH)
_RAW_INPUTS = (KINDS, (DENSE,), (SPARSE,))
_RECIPES = (Recipe(), Recipe(batch_norm=True, dropout=0.1))


def check_block_types(types: Mapping[str, BlockType]) -> None:
    """Raise a `UserError` if a block type that is not built in fails, or builds other than it plans.

    Each such type is built and run on every kind of input, and with every value of each of its options.
    """
    for name, block_type in types.items():
        if type(block_type).__module__.startswith("autoctr_cli."):
            continue
        key = f"blocks.types.{name}"
        for option, values in block_type.choices().items():
            if not values or not all(isinstance(value, Option) for value in values):
                raise UserError(f"{key}: the choices of {option!r} are numbers or text, not {values!r}.")
        for block, recipe in itertools.product(_blocks_to_try(name, block_type), _RECIPES):
            try:
                problem = _find_problem(block, block_type, recipe)
            except Exception as error:  # whatever the user's code raises
                problem = f"it raises {type(error).__name__}: {error}"
            if problem:
                raise UserError(
                    f"{key}: {problem}. That is {block.describe()} with batch_norm={recipe.batch_norm}, "
                    f"where dense is {_DENSE_VALUES} values and sparse is {_FIELDS} embeddings "
                    f"of width {_WIDTH}."
                )


def _blocks_to_try(name: str, block_type: BlockType) -> list[Block]:
    """Return a block for each kind of input, and one for each further value of each option."""
    first_options = {option: values[0] for option, values in block_type.genes.items()}
    blocks = [Block(name, raw, options=tuple(first_options.items())) for raw in _RAW_INPUTS]
    if block_type.two_sets:
        blocks += [block._replace(raw_b=(DENSE,)) for block in blocks]
    for option, values in block_type.genes.items():
        for value in values[1:]:
            options = first_options | {option: value}
            blocks.append(Block(name, KINDS, options=tuple(options.items())))
    return blocks


def _find_problem(block: Block, block_type: BlockType, recipe: Recipe) -> str | None:
    """Build and run a network of one block, and say how it differs from its plan, if it does."""
    features = replace(_FEATURES, has_requests=True)
    plan = make_plan(Architecture((block,)), {block.type: block_type}, features, recipe)
    (step,) = plan.steps
    network = Network(plan)
    block_type.check(step.options)
    planned = step.produced
    if planned.fields and planned.dense:
        return "its plan has both dense values and embeddings, and an output is one or the other"

    planned_shape = (_ROWS, planned.fields, planned.width) if planned.fields else (_ROWS, planned.dense)
    tensors = {DENSE: torch.randn(_ROWS, _DENSE_VALUES), SPARSE: torch.randn(_ROWS, _FIELDS, _WIDTH)}
    tensors[REQUEST] = torch.randn(_ROWS, SOFTMAX_COLUMNS)
    memo = {AcrossRequests: across_requests(torch.arange(_ROWS) // 2)}
    shape = tuple(network.blocks[0](Inputs(tensors, step.sources, memo, step.second_sources)).shape)
    if shape != planned_shape:
        return f"its module gives the shape {shape} for {_ROWS} rows, but its plan says {planned_shape}"

    measured = measure_cost(network)
    extra_params = measured.params - plan.cost.params
    if extra_params:
        direction = "more" if extra_params > 0 else "fewer"
        return f"its module has {abs(extra_params)} {direction} parameters than its plan says"
    # thop misses what has no `count_macs`, so only a plan that is too low is known to be wrong.
    extra_macs = measured.macs - plan.cost.macs
    return f"its module has {extra_macs} more MACs than its plan says" if extra_macs > 0 else None
