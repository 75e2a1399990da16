"""What a user's own block type or searcher builds on. Unlike the other modules, this one is stable."""

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.blocks.base import BlockType, Shape, Style
from autoctr_cli.nn.blocks.inputs import Inputs
from autoctr_cli.search.searchers.base import Searcher

__all__ = ["BlockType", "Cost", "Inputs", "Searcher", "Shape", "Style"]
