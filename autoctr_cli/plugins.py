"""What a user's own feature, block type or searcher builds on. Unlike the other modules, this one is stable.

A name is imported when it is first used. So a module that defines only a feature works without torch, as it
must where a bundle is served.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autoctr_cli.core.cost import Cost
    from autoctr_cli.features.base import Reads
    from autoctr_cli.features.feature import Feature, Row
    from autoctr_cli.features.schema import Schema
    from autoctr_cli.nn.blocks.base import BlockType, Shape, Style
    from autoctr_cli.nn.blocks.inputs import Inputs
    from autoctr_cli.search.searchers.base import Searcher

__all__ = ["BlockType", "Cost", "Feature", "Inputs", "Reads", "Row", "Schema", "Searcher", "Shape", "Style"]

_MODULES = {
    "Feature": "features.feature",
    "Reads": "features.base",
    "Row": "features.feature",
    "Schema": "features.schema",
    "BlockType": "nn.blocks.base",
    "Cost": "core.cost",
    "Inputs": "nn.blocks.inputs",
    "Shape": "nn.blocks.base",
    "Style": "nn.blocks.base",
    "Searcher": "search.searchers.base",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"autoctr_cli.{_MODULES[name]}"), name)
