"""Turn the entries of the `blocks.types` setting into block types."""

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
    "context": "autoctr_cli.nn.blocks.context:Context",
    "request_attention": "autoctr_cli.nn.blocks.request_attention:RequestAttention",
}
ACROSS_REQUESTS = ("context", "request_attention")  # the types that join the space on a log of requests

TypeConfigs = Mapping[str, Mapping[str, Any]]  # the content of `blocks.types`: each type's settings, by name


def block_types(configs: TypeConfigs) -> dict[str, BlockType]:
    """Return the configured block types by name, in the order of `configs`.

    An entry's `kind` is the name of a built-in type, or `module:Class` for a user's own. It defaults to
    the entry's name. The entry's other keys fill the fields of that class.

    Example:
        >>> types = block_types({"fm": {}, "wide": {"kind": "mlp", "units": [512, 1024]}})
        >>> types["wide"].genes
        {'units': (512, 1024)}
    """
    types = {}
    for name, config in configs.items():
        key = f"blocks.types.{name}"
        settings = dict(config)
        block_class = find_class(settings.pop("kind", name), _BUILT_IN, BlockType, key)
        types[name] = parse(block_class, settings, key)
    return types


def buildable_types(configs: TypeConfigs) -> dict[str, BlockType]:
    """Return the configured block types, together with every built-in type that is not configured.

    An architecture that comes from outside a search, such as a baseline or a user's file, may use them all.
    """
    built_in: TypeConfigs = {name: {} for name in _BUILT_IN}
    return block_types({**built_in, **configs})
