"""Print the costs of the hand-designed networks on the paper's three schemas, for docs/paper.md."""

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.space.named import PAPER_BASELINES
from autoctr_cli.nn.space.plan import Features, make_plan

# Dense columns, sparse columns and embedding rows of Criteo, Avazu and KDD, from the paper's Table 5.
SCHEMAS = ((13, 26, 998_960), (0, 23, 1_544_488), (3, 10, 6_019_086))

for name, architecture in PAPER_BASELINES.items():
    tables = (Features(dense, (rows, *[0] * (sparse - 1)), 16) for dense, sparse, rows in SCHEMAS)
    costs = [make_plan(architecture, buildable_types({}), features, Recipe()).cost for features in tables]
    params = " / ".join(f"{cost.params / 1e6:.2f}" for cost in costs)
    flops = " / ".join(f"{4 * cost.macs / 1e6:.2f}" for cost in costs)
    print(f"{name}: {params} million parameters, {flops} million FLOPs")
