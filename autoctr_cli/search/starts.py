"""The networks and recipes that a search starts from, within the limits and the time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.blocks.base import Option
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.block import Block
from autoctr_cli.space.columns import KINDS, SPARSE
from autoctr_cli.space.limits import Limits
from autoctr_cli.space.named import deepfm, product_network
from autoctr_cli.space.plan import Features
from autoctr_cli.space.space import Space
from autoctr_cli.space.spec import SpaceSpec
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.recipe_space import RecipeSpace

_MIN_ROWS, _MAX_ROWS = 50_000, 1_600_000  # the paper trains on 80% of 2 million rows
_MIN_CLICKS, _EPOCHS = 1000, 6
_REDUCTIONS = 16
_HEAVY_MACS = 20_000_000  # as the dot products of some hundreds of columns are
_DOTS_ALONE = Architecture(  # layers over the dot products alone, and the features straight to the head
    (Block("dp", (SPARSE,)), Block("mlp", (), (0,), (("layers", 2), ("units", 128))), Block("cat", KINDS))
)
_CROSS = Architecture((Block("cross", KINDS, (), (("units", 32),)),))
_REFERENCES = (product_network(128), _DOTS_ALONE, _CROSS, deepfm(2, 128), product_network(32), deepfm(1, 32))


@dataclass(frozen=True)
class StartingPoint:
    architectures: list[Architecture]  # recipes are tuned on the first
    recipes: list[Recipe]


def find_start(
    bench: Workbench, outline: SpaceSpec, recipes: RecipeSpace, limits: Limits, trial_seconds: float
) -> StartingPoint:
    """The hand-designed networks that the space and the limits admit, or else one cheap block.

    To meet the limits, the recipe is lightened first, and then columns are left out.
    """
    first, *others = recipes.portfolio(bench.train_rows)
    lighter, costs = recipes.lighter(first), []
    drop_steps = (
        _drop_steps(bench.features(lighter[-1])) if outline.drop_features and not outline.base else []
    )
    for recipe, drop in [
        *((recipe, ()) for recipe in lighter),
        *((lighter[-1], drop) for drop in drop_steps),
    ]:
        space = replace(outline, min_blocks=1).space(bench.features(recipe).columns)
        for candidates, count in _candidates(space):
            adopted = dict.fromkeys(space.adopt(replace(each, drop=drop)) for each in candidates)
            priced = {each: bench.final_cost(each, recipe) for each in adopted if space.admits(each)}
            costs += [cost for architecture, cost in priced.items() if architecture != space.root]
            within = [architecture for architecture, cost in priced.items() if limits.allow(cost)]
            within.sort(key=lambda architecture: priced[architecture].macs > _HEAVY_MACS and not space.base)
            # A base that leaves no room for a block is no start for a search.
            if any(architecture != space.root for architecture in within):
                starts = [
                    fewer_epochs(bench, within[0], r, recipes, trial_seconds) for r in (recipe, *others)
                ]
                return StartingPoint(within[:count], starts)
    subject = "No addition to the base" if outline.base else "No architecture"
    raise UserError(f"{subject} meets the limits. {limits.cure(costs)}")


def fewer_epochs(
    bench: Workbench, architecture: Architecture, recipe: Recipe, recipes: RecipeSpace, seconds: float
) -> Recipe:
    """The recipe with as many of its epochs as fit into `seconds`, if they are free to change."""
    per_epoch = bench.nominal_seconds(architecture, recipe, bench.train_rows)
    return recipes.enforce(replace(recipe, epochs=max(1, int(min(recipe.epochs, seconds / per_epoch)))))


def affordable_rows(bench: Workbench, architecture: Architecture, recipe: Recipe, seconds: float) -> int:
    """A subsample that takes `seconds` for a few epochs, but is large enough to rank networks on."""
    least = max(_MIN_ROWS, _MIN_CLICKS / bench.store.summary.splits["train"].click_rate)
    return int(max(least, min(seconds / _row_seconds(bench, architecture, recipe) + 1e-6, _MAX_ROWS)))


def ample_seconds(
    bench: Workbench, architecture: Architecture, portfolio: Sequence[Recipe], rows: int | None
) -> float:
    """A trial long enough for those epochs twice over, and for each starting recipe whole.

    It trains on `rows`, or on as many as a subsample would like to have.
    """
    rows = min(bench.train_rows, rows or _MAX_ROWS)
    whole = (r.usual_epochs * bench.nominal_seconds(architecture, r, rows) + 1e-6 for r in portfolio)
    return max(2 * rows * _row_seconds(bench, architecture, portfolio[0]), *whole)


def _row_seconds(bench: Workbench, architecture: Architecture, recipe: Recipe) -> float:
    return _EPOCHS * (bench.nominal_seconds(architecture, recipe, 1_000_000) / 1_000_000)


def _candidates(space: Space) -> Iterator[tuple[list[Architecture], int]]:
    """Ever cheaper networks, and how many of them to start from. A base by itself always comes first."""
    alone = [Architecture(())] * bool(space.base)
    yield [*alone, *_REFERENCES], 3 if space.features else 2
    singles = [
        Architecture((Block(name, raw, (), tuple((k, choose(values)) for k, values in kind.genes.items())),))
        for choose in (lambda values: values[0], _least)
        for name, kind in space.types.items()
        for raw in (KINDS, *space.raw_choices[1:])
    ]
    yield [*alone, *singles], 1


def _least(values: Sequence[Option]) -> Option:
    return values[0] if any(isinstance(value, str) for value in values) else min(values)


def _drop_steps(features: Features) -> list[tuple[str, ...]]:
    """Ever more columns to leave out, those with the largest tables first, until one is left."""
    rows = Counter(dict.fromkeys(features.columns.names, 0))
    for name, size in zip(features.columns.fields, features.field_sizes, strict=True):
        rows[name] += size
    names = [name for name, _ in rows.most_common()]
    counts = np.unique(np.linspace(0, len(names) - 1, _REDUCTIONS + 1).round().astype(int))
    return [tuple(names[:count]) for count in sorted({1, *counts.tolist()}) if 0 < count < len(names)]
