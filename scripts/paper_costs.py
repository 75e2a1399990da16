"""Print the costs of the hand-designed networks on the paper's three schemas, for docs/paper.md."""

import argparse

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.space.named import PAPER_BASELINES
from autoctr_cli.nn.space.plan import InputSizes, make_plan

# Dense columns, sparse columns and embedding rows of Criteo, Avazu and KDD, from the paper's Table 5.
SCHEMAS = ((13, 26, 998_960), (0, 23, 1_544_488), (3, 10, 6_019_086))
EMBEDDING_WIDTH = 16
FLOPS_PER_MAC = 4  # as the paper counts them


def input_sizes(dense: int, sparse: int, embedding_rows: int) -> InputSizes:
    """Return the inputs of a schema. Only the total of embedding rows matters, so one field has them all."""
    field_sizes = (embedding_rows, *[0] * (sparse - 1))
    return InputSizes(dense, field_sizes, EMBEDDING_WIDTH)


def main() -> None:
    """Print a line for each network, with its parameters and FLOPs on each schema."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    types = buildable_types({})
    for name, architecture in PAPER_BASELINES.items():
        costs = [make_plan(architecture, types, input_sizes(*schema), Recipe()).cost for schema in SCHEMAS]
        params = " / ".join(f"{cost.params / 1e6:.2f}" for cost in costs)
        flops = " / ".join(f"{FLOPS_PER_MAC * cost.macs / 1e6:.2f}" for cost in costs)
        print(f"{name}: {params} million parameters, {flops} million FLOPs")


if __name__ == "__main__":
    main()
