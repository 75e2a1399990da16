"""The designs among which `learn_portfolio.py` chooses: for any log, and for logs of requests."""

from dataclasses import replace
from typing import Any

from autoctr_cli.core.checked import parse
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.fitting.trees import STARTS
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import DENSE, KINDS, SPARSE
from autoctr_cli.nn.space.named import deepfm, product_network
from autoctr_cli.search.portfolio import Design


def layer(units: int, raw: tuple[str, ...] = (), *inputs: int) -> Block:
    """Return an MLP block that reads these raw inputs, and the blocks at the positions `inputs`."""
    return Block("mlp", raw, inputs, (("units", units),))


def network(architecture: Architecture, passes: float, pieces: int = 0, **recipe: object) -> Design:
    """Return a network's design, with this many `pieces` in the piecewise-linear encoding of its numbers."""
    features = parse(FeatureSet, {"ramps": pieces}, "")
    return Design("network", replace(architecture, features=features), recipe, passes)


TWO_STREAMS = Architecture(
    (layer(128, KINDS), layer(128, (), 0), layer(64, KINDS), layer(64, (), 2), layer(64, (), 3))
)
DOTS_BESIDE = Architecture((Block("dp", (SPARSE,)), layer(64, KINDS), layer(64, (), 1)))
PLAIN: dict[str, Any] = {"batch_norm": False, "dropout": 0.35, "weight_decay": 1.0}
WIDE: dict[str, Any] = {"embedding_l2": 0.01, "lr": 0.007, "weight_decay": 0.0, "linear": 1.0}
BRISK: dict[str, Any] = {"lr": 0.012, "embedding_l2": 0.001, "dropout": 0.1}
# Their rates follow the time, which makes them the strongest trees on a live log.
BASELINE_TREES = Design("trees", options=STARTS[1])
SMALL_TREES = STARTS[2] | {
    "num_leaves": 15,
    "min_data_in_leaf": 200,
    "feature_fraction": 0.2,
    "time_ordered": True,
}
DESIGNS = [
    network(deepfm(2, 64), 0.5, width=8),
    network(product_network(128), 1),
    network(product_network(128), 0.5, 16, embedding_l2=0.001),
    network(product_network(128), 1, **PLAIN),
    network(product_network(128), 1, width=64, **WIDE),
    network(product_network(128), 0.5, width=32, **WIDE),
    network(product_network(64), 0.5, width=8, rare_below=10, **BRISK),
    network(product_network(256), 0.25, embedding_l2=0.0003, batch_size=512),
    network(product_network(64), 2, 16, width=8, embedding_l2=0.01, bins=32),
    network(deepfm(2, 128), 1, 16, **PLAIN),
    network(deepfm(1, 64), 1, 32, width=4, bins=0, **BRISK),
    network(deepfm(1, 32), 2, width=16, embedding_l2=0.01, linear=4.0, **PLAIN),
    network(deepfm(3, 128), 1, width=8, embedding_l2=0.0003, lr=0.002, bins=64),
    network(TWO_STREAMS, 1, 16, embedding_l2=0.01),
    network(TWO_STREAMS, 0.5, width=8, embedding_l2=0.001, bins=0, dropout=0.1, weight_decay=1.0),
    network(DOTS_BESIDE, 1, width=32, embedding_l2=0.001, lr=0.002),
    network(DOTS_BESIDE, 1, 16, width=16, embedding_l2=0.03, lr=0.007, dropout=0.35),
    *(Design("trees", options=start) for start in STARTS),
    Design("trees", options=STARTS[1] | {"num_leaves": 127, "feature_fraction": 0.2, "time_ordered": False}),
    Design("trees", options=SMALL_TREES),
    Design("linear"),
]

NUMBERS_ALONE = Architecture((layer(128, (DENSE,)), layer(64, (), 0)))  # which has no use for any id
ONE_STREAM = Architecture((layer(64, KINDS), layer(64, (), 0)))
QUICK: dict[str, Any] = {"lr": 0.007, "dropout": 0.0}
REQUEST_DESIGNS = [
    replace(network(product_network(128), 0.625, embedding_l2=0.0015, **QUICK), length=2.0),
    replace(
        network(product_network(128), 0.5, width=32, embedding_l2=0.001, listwise=0.5, **QUICK), length=2.5
    ),
    replace(network(product_network(128), 0.5, 16, embedding_l2=0.01, listwise=2.0), length=1.5),
    network(product_network(64), 0.5, 16, width=8, embedding_l2=0.03, listwise=2.0),
    network(product_network(64), 0.5, width=8, rare_below=10, **BRISK),
    network(product_network(64), 0.5, width=8, embedding_l2=0.0003, id_dropout=0.75, listwise=1.0, **QUICK),
    network(ONE_STREAM, 0.5, width=8, embedding_l2=0.03, id_dropout=0.9, listwise=2.0, bins=0),
    network(ONE_STREAM, 1, width=4, embedding_l2=0.1, listwise=1.0, **PLAIN),
    network(NUMBERS_ALONE, 0.5, width=4, embedding_l2=0.03, listwise=2.0, bins=0),
    network(NUMBERS_ALONE, 1, 16, width=4, embedding_l2=0.03, listwise=1.0, bins=0, **PLAIN),
    network(DOTS_BESIDE, 0.5, width=16, embedding_l2=0.01, lr=0.007, listwise=1.0),
    BASELINE_TREES,
    Design("trees", options=SMALL_TREES),
    Design("trees", options=SMALL_TREES | {"num_leaves": 7, "learning_rate": 0.1, "lambda_l2": 100}),
    Design("linear"),
]
