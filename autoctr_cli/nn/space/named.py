"""Hand-designed networks as architectures."""

from pathlib import Path

from autoctr_cli.core.errors import UserError
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import DENSE, KINDS, SPARSE
from autoctr_cli.nn.space.sharing import Sharing


def _mlp(units: int, raw: tuple[str, ...] = (), inputs: tuple[int, ...] = ()) -> Block:
    return Block("mlp", raw, inputs, (("units", units),))


def _tower(first: Block, position: int, depth: int) -> tuple[Block, ...]:
    """`first`, which sits at `position`, and equally wide layers on top of it."""
    return (first, *(first._replace(raw=(), inputs=(position + i,)) for i in range(depth - 1)))


def deepfm(depth: int, units: int) -> Architecture:
    return Architecture((*_tower(_mlp(units, KINDS), 0, depth), Block("fm", KINDS)))


def product_network(units: int) -> Architecture:
    """Two layers over the raw features and the dot products of their embeddings."""
    return Architecture((Block("dp", (SPARSE,)), *_tower(_mlp(units, KINDS, (0,)), 1, 2)))


WARM_START_MLP = Architecture((_mlp(128, KINDS), _mlp(1024, (), (0,)), _mlp(128, (), (1,))))
_BOTTOM_LAYERS = _mlp(1024, (DENSE,)), _mlp(1024, (SPARSE,))
_INTERACTING_LAYERS = Block("attention", KINDS, (), (("heads", 2), ("layers", 3), ("units", 32)))

# The three networks of the paper's Appendix B.2. The sixth layer of DLRM's top is the head.
PAPER_BASELINES = {
    "deepfm": deepfm(6, 1024),
    "dlrm": Architecture((*_BOTTOM_LAYERS, *_tower(_mlp(1024, (), (0, 1)), 2, 5))),
    "autoint": Architecture((*_tower(_mlp(1024, KINDS), 0, 4), _INTERACTING_LAYERS)),
}
# For several labels, as Ma et al. (2018) compare them: one layer or gated experts, and a tower for each.
SHARING_BASELINES = {
    "shared_bottom": Architecture((_mlp(128, KINDS),), sharing=Sharing(tower=32)),
    "mmoe": Architecture((), sharing=Sharing(tower=32, experts=4, units=32)),
}
NAMED = {**PAPER_BASELINES, "deepfm_small": deepfm(3, 400), **SHARING_BASELINES}


def find_architecture(name: str, key: str = "architecture") -> Architecture:
    """What the `architecture` or `base` key stands for: a network above, or a file."""
    path = Path(name).expanduser()
    if name not in NAMED and not path.is_file():
        raise UserError(f"{key}: {name} is neither a file nor one of {', '.join(NAMED)}.")
    return NAMED[name] if name in NAMED else Architecture.load(path)
