"""Well-known networks as architectures: the baselines, and the networks from which a search starts."""

from pathlib import Path

from autoctr_cli.core.errors import UserError
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import DENSE, KINDS, SPARSE
from autoctr_cli.nn.space.sharing import Sharing


def _mlp(units: int, raw: tuple[str, ...] = (), inputs: tuple[int, ...] = ()) -> Block:
    return Block("mlp", raw, inputs, (("units", units),))


def _tower(first: Block, position: int, depth: int) -> tuple[Block, ...]:
    """Return a chain of `depth` equally wide layers whose `first` will sit at `position`."""
    above = (first._replace(raw=(), inputs=(below,)) for below in range(position, position + depth - 1))
    return (first, *above)


def deepfm(depth: int, units: int) -> Architecture:
    """Return DeepFM (Guo et al., 2017): an MLP and a factorisation machine over the same embeddings.

    Example:
        >>> deepfm(depth=2, units=64).describe()
        '0=mlp[64](dense,sparse) 1=mlp[64](0) 2=fm(dense,sparse)'
    """
    return Architecture((*_tower(_mlp(units, KINDS), position=0, depth=depth), Block("fm", KINDS)))


def product_network(units: int) -> Architecture:
    """Return an inner-product network: two layers over the raw features and their embeddings' dot products.

    Example:
        >>> product_network(units=64).describe()
        '0=dp(sparse) 1=mlp[64](dense,sparse,0) 2=mlp[64](1)'
    """
    first_layer = _mlp(units, KINDS, inputs=(0,))
    return Architecture((Block("dp", (SPARSE,)), *_tower(first_layer, position=1, depth=2)))


# The network under which AutoCTR pretrains the embeddings for its warm start (Song et al., 2020, Section 5).
WARM_START_MLP = Architecture((_mlp(128, KINDS), _mlp(1024, inputs=(0,)), _mlp(128, inputs=(1,))))

_DLRM_BOTTOM = (_mlp(1024, (DENSE,)), _mlp(1024, (SPARSE,)))
_DLRM_TOP = _tower(_mlp(1024, inputs=(0, 1)), position=2, depth=5)  # its sixth layer is the head
_AUTOINT_ATTENTION = Block("attention", KINDS, options=(("heads", 2), ("layers", 3), ("units", 32)))

# The hand-designed networks with which AutoCTR is compared (Appendix B.2).
PAPER_BASELINES = {
    "deepfm": deepfm(depth=6, units=1024),
    "dlrm": Architecture((*_DLRM_BOTTOM, *_DLRM_TOP)),
    "autoint": Architecture((*_tower(_mlp(1024, KINDS), position=0, depth=4), _AUTOINT_ATTENTION)),
}
# The multi-label baselines of Ma et al. (2018). The labels share one layer, or else a mixture of experts,
# and each label has a tower of its own.
SHARING_BASELINES = {
    "shared_bottom": Architecture((_mlp(128, KINDS),), sharing=Sharing(tower=32)),
    "mmoe": Architecture((), sharing=Sharing(tower=32, experts=4, units=32)),
}
NAMED = {**PAPER_BASELINES, "deepfm_small": deepfm(depth=3, units=400), **SHARING_BASELINES}


def find_architecture(name: str, key: str = "architecture") -> Architecture:
    """Return the architecture that `name` stands for: one of `NAMED`, or else the path of a JSON file.

    `key` is the setting that gave the name, for the message if it is neither.
    """
    if name in NAMED:
        return NAMED[name]
    path = Path(name).expanduser()
    if not path.is_file():
        raise UserError(f"{key}: {name} is neither a file nor one of {', '.join(NAMED)}.")
    return Architecture.load(path)
