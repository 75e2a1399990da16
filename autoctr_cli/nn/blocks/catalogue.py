"""Block types by name, as the `blocks` config group lists them."""

from collections.abc import Mapping
from typing import Any

from autoctr_cli.core.checked import find_class, parse
from autoctr_cli.nn.blocks.base import BlockType

# Stored runs and models name a built-in type by its key here, so its class is free to move.
_BUILT_IN = {
    "mlp": "autoctr_cli.nn.blocks.mlp:Mlp",
    "fm": "autoctr_cli.nn.blocks.fm:Fm",
    "dp": "autoctr_cli.nn.blocks.dp:Dp",
    "attention": "autoctr_cli.nn.blocks.attention:Attention",
    "cross": "autoctr_cli.nn.blocks.cross:Cross",
    "cat": "autoctr_cli.nn.blocks.cat:Cat",
    "outer": "autoctr_cli.nn.blocks.outer:Outer",
    "gate": "autoctr_cli.nn.blocks.gate:Gate",
}

TypeConfigs = Mapping[str, Mapping[str, Any]]


def block_types(configs: TypeConfigs) -> dict[str, BlockType]:
    """The configured types. Each entry has the class's fields, and a `kind` unless its name is one."""
    types = {}
    for name, config in configs.items():
        key, fields = f"blocks.types.{name}", dict(config)
        types[name] = parse(find_class(fields.pop("kind", name), _BUILT_IN, BlockType, key), fields, key)
    return types


def buildable_types(configs: TypeConfigs) -> dict[str, BlockType]:
    """The configured types and all built-in ones, for architectures that come from outside a search."""
    return block_types({**{name: {} for name in _BUILT_IN}, **configs})
