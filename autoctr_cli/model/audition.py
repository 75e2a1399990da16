"""Try a user's own block types once, so that a wrong plan is named before any trial fails on it."""

from collections.abc import Mapping

import torch

from autoctr_cli.blocks.base import BlockType, Shape, Style
from autoctr_cli.blocks.inputs import Inputs
from autoctr_cli.errors import UserError

_ROWS = 2
# A search gives a block dense values, embeddings, or both.
_SHAPES = (Shape(3, 5, 4), Shape(3, 0, 4), Shape(0, 5, 4))


def try_out(types: Mapping[str, BlockType]) -> None:
    for name, kind in types.items():
        if type(kind).__module__.startswith("autoctr_cli."):
            continue
        for shape in _SHAPES:
            try:
                problem = _problem(kind, shape)
            except Exception as error:  # whatever the user's code raises
                problem = f"it raises {type(error).__name__}: {error}"
            if problem:
                raise UserError(
                    f"blocks.types.{name}: on {shape.dense} dense values and {shape.fields} embeddings "
                    f"of width {shape.width}, {problem}."
                )


def _problem(kind: BlockType, inputs: Shape) -> str | None:
    options, _ = kind.split_options({name: values[0] for name, values in kind.genes.items()})
    (planned, cost), module = kind.plan(inputs, options, Style()), kind.build(inputs, options, Style())
    tensors = {
        "dense": torch.ones(_ROWS, inputs.dense),
        "sparse": torch.ones(_ROWS, inputs.fields, inputs.width),
    }
    found = tuple(module(Inputs(tensors, [name for name in tensors if tensors[name].numel()], {})).shape)
    expected = (_ROWS, planned.fields, planned.width) if planned.fields else (_ROWS, planned.dense)
    params = sum(parameter.numel() for parameter in module.parameters())
    if planned.fields and planned.dense:
        return "its plan has both dense values and embeddings, and an output is one or the other"
    if found != expected:
        return f"its module gives the shape {found} for {_ROWS} rows, but its plan says {expected}"
    return (
        None
        if params == cost.params
        else f"its module has {params} parameters, but its plan says {cost.params}"
    )
