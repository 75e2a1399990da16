"""The networks and recipes that a search starts from, within the limits and the time."""

from dataclasses import dataclass, replace

from autoctr_cli.errors import UserError
from autoctr_cli.space.architecture import GROUPS, Architecture, Block
from autoctr_cli.space.named import deepfm, product_network
from autoctr_cli.space.plan import Limits, smallest
from autoctr_cli.space.space import Space
from autoctr_cli.training.recipe import Recipe
from autoctr_cli.training.recipe_space import RecipeSpace
from autoctr_cli.training.workbench import Workbench

_MIN_ROWS, _MAX_ROWS = 50_000, 1_600_000  # the paper trains on 80% of 2 million rows
_MIN_CLICKS, _EPOCHS = 1000, 6
_REFERENCES = (product_network(128), deepfm(2, 128), product_network(32), deepfm(1, 32))


@dataclass(frozen=True)
class Start:
    architectures: list[Architecture]  # recipes are tuned on the first
    recipes: list[Recipe]


def find_start(
    bench: Workbench, slots: int, recipes: RecipeSpace, limits: Limits, trial_seconds: float
) -> Start:
    """The hand-designed networks that the space and the limits admit, or else one cheap block."""
    first, *others = recipes.portfolio(bench.train_rows)
    costs = []
    for recipe in recipes.lighter(first):
        space = Space(bench.types, tuple(bench.features(recipe).groups), slots)
        for candidates in (_REFERENCES, _single_blocks(space)):
            admitted = [a for a in (space.express(c.blocks) for c in candidates) if space.admits(a)]
            costs += [bench.final_cost(architecture, recipe) for architecture in admitted]
            if within := [a for a in admitted if limits.allow(bench.final_cost(a, recipe))]:
                starts = [shortened(bench, within[0], r, recipes, trial_seconds) for r in (recipe, *others)]
                return Start(list(dict.fromkeys(within))[: 2 if candidates is _REFERENCES else 1], starts)
    raise UserError(f"No architecture meets the limits. {smallest(costs)}")


def shortened(
    bench: Workbench, architecture: Architecture, recipe: Recipe, recipes: RecipeSpace, seconds: float
) -> Recipe:
    """The recipe with as many of its epochs as fit into `seconds`, if they are free to change."""
    per_epoch = bench.nominal_seconds(architecture, recipe, bench.train_rows)
    return recipes.enforce(replace(recipe, epochs=max(1, int(min(recipe.epochs, seconds / per_epoch)))))


def affordable_rows(bench: Workbench, architecture: Architecture, recipe: Recipe, seconds: float) -> int:
    """A subsample that takes `seconds` for a few epochs, but is large enough to rank networks on."""
    per_row = bench.nominal_seconds(architecture, recipe, 1_000_000) / 1_000_000
    least = max(_MIN_ROWS, _MIN_CLICKS / bench.store.summary.splits["train"].click_rate)
    return int(max(least, min(seconds / (_EPOCHS * per_row), _MAX_ROWS)))


def _single_blocks(space: Space) -> list[Architecture]:
    return [
        Architecture((Block(name, raw, (), tuple(sorted((k, v[0]) for k, v in kind.choices().items()))),))
        for name, kind in space.types.items()
        for raw in (GROUPS, *space.raw_choices[1:])
    ]
