"""The table from a torch module's type to its kernels.

Types are matched exactly. A subclass may compute something else, so it never gets its parent's kernels.
"""

from collections.abc import Callable
from typing import Any

from torch import nn

from autoctr_cli.nn.blocks.context import PooledContext
from autoctr_cli.nn.blocks.dp import DotProcessor, PairwiseDots, Square
from autoctr_cli.nn.blocks.fm import FactorisationMachine, FmValue
from autoctr_cli.nn.blocks.layers import ConcatLinear, Dropout, Product
from autoctr_cli.nn.blocks.mixture import ExpertMixture
from autoctr_cli.nn.blocks.mlp import MlpLayer, MlpTower
from autoctr_cli.nn.blocks.outputs import OutputAdapter
from autoctr_cli.nn.fused.across import fuse_context
from autoctr_cli.nn.fused.dp import fuse_dot_processor, fuse_square
from autoctr_cli.nn.fused.fm import fuse_fm
from autoctr_cli.nn.fused.mixture import fuse_mixture
from autoctr_cli.nn.fused.mlp import fuse_mlp
from autoctr_cli.nn.fused.program import BlockSources, Buffer, Program
from autoctr_cli.nn.network import LinearHead, Network
from autoctr_cli.nn.pooling import AttentionPooling, MeanPooling, Pooling

# Each function adds to a program the kernels by which a block's module maps its sources to its output.
BLOCK_KERNELS: dict[type[nn.Module], Callable[[Program, Any, BlockSources, Buffer], None]] = {
    MlpTower: fuse_mlp,
    FactorisationMachine: fuse_fm,
    DotProcessor: fuse_dot_processor,
    Square: fuse_square,
    ExpertMixture: fuse_mixture,
    PooledContext: fuse_context,
}

# The modules inside those blocks, whose work the blocks' kernels do too.
_INSIDE_BLOCKS = {MlpLayer, ConcatLinear, nn.BatchNorm1d, Dropout, FmValue, PairwiseDots, Product}
# The modules around the blocks, whose kernels `FusedNetwork` adds.
_AROUND_BLOCKS = {Network, Pooling, MeanPooling, AttentionPooling, OutputAdapter, LinearHead}
_WITHOUT_ARITHMETIC = {nn.ModuleList, nn.Sequential, nn.Identity}


def has_kernels(network: Network) -> bool:
    """Tell whether kernels exist for every module of the network, and for the way in which they are wired.

    The kernels read whole raw inputs and no feature groups, and no block may put out embeddings.
    """
    covered = {*BLOCK_KERNELS, *_INSIDE_BLOCKS, *_AROUND_BLOCKS, *_WITHOUT_ARITHMETIC}
    return (
        all(type(block) in BLOCK_KERNELS for block in network.blocks)
        and all(type(module) in covered for module in network.modules())
        and not network.plan.parts
        and not any(step.output.fields for step in network.plan.steps)
    )
