"""Hand-designed networks as architectures."""

from autoctr_cli.space.architecture import DENSE, GROUPS, SPARSE, Architecture, Block


def _mlp(units: int, raw: tuple[str, ...] = (), inputs: tuple[int, ...] = ()) -> Block:
    return Block("mlp", raw, inputs, (("units", units),))


def _tower(first: Block, position: int, depth: int) -> tuple[Block, ...]:
    """`first`, which sits at `position`, and equally wide layers on top of it."""
    return (first, *(first._replace(raw=(), inputs=(position + i,)) for i in range(depth - 1)))


def deepfm(depth: int, units: int) -> Architecture:
    return Architecture((*_tower(_mlp(units, GROUPS), 0, depth), Block("fm", GROUPS)))


def product_network(units: int) -> Architecture:
    """Two layers over the raw features and the dot products of their embeddings."""
    return Architecture((Block("dp", (SPARSE,)), *_tower(_mlp(units, GROUPS, (0,)), 1, 2)))


_INTERACTING_LAYERS = Block("attention", GROUPS, (), (("heads", 2), ("layers", 3), ("units", 32)))

# The three networks of the paper's Appendix B.2.
PAPER_BASELINES = {
    "deepfm": deepfm(6, 1024),
    "dlrm": Architecture(
        (_mlp(1024, (DENSE,)), _mlp(1024, (SPARSE,)), *_tower(_mlp(1024, (), (0, 1)), 2, 6))
    ),
    "autoint": Architecture((*_tower(_mlp(1024, GROUPS), 0, 4), _INTERACTING_LAYERS)),
}
NAMED = {**PAPER_BASELINES, "deepfm_small": deepfm(3, 400)}
