"""The networks and recipes that a search starts from, within the limits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.errors import UserError
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.blocks.base import Option
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS, SPARSE
from autoctr_cli.nn.space.named import deepfm, product_network
from autoctr_cli.nn.space.plan import Candidate, Features
from autoctr_cli.nn.space.space import Space
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace

_REDUCTIONS = 16
_HEAVY_MACS = 20_000_000  # as the dot products of some hundreds of columns are
_DOTS_ALONE = Architecture(  # layers over the dot products alone, and the features straight to the head
    (Block("dp", (SPARSE,)), Block("mlp", (), (0,), (("layers", 2), ("units", 128))), Block("cat", KINDS))
)
_CROSS = Architecture((Block("cross", KINDS, (), (("units", 32),)),))
_REFERENCES = (product_network(128), _DOTS_ALONE, _CROSS, deepfm(2, 128), product_network(32), deepfm(1, 32))


@dataclass(frozen=True)
class StartingPoint:
    """The first architectures and recipes of a search."""

    architectures: list[Architecture]  # recipes are tuned on the first
    recipes: list[Recipe]

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.architectures[0], self.recipes[0])

    def within(
        self, seconds: float, data: TrainingData, cost_model: CostModel, space: RecipeSpace
    ) -> "StartingPoint":
        """Each recipe with as many of its epochs as fit into `seconds`, if they are free to change."""
        recipes = []
        for recipe in self.recipes:
            epoch = cost_model.seconds(data, Candidate(self.architectures[0], recipe), data.train_rows)
            epochs = max(1, int(min(recipe.epochs, seconds / epoch)))
            recipes.append(space.enforce(replace(recipe, epochs=epochs)))
        return replace(self, recipes=recipes)


def find_start(data: TrainingData, spec: SpaceSpec, recipes: RecipeSpace, limits: Limits) -> StartingPoint:
    """The hand-designed networks that the space and the limits admit, or else one cheap block.

    To meet the limits, the recipe is lightened first, and then columns are left out.
    """
    first, *others = recipes.portfolio(data.train_rows)
    lighter, costs = recipes.lighter(first), []
    drop_steps = _drop_steps(data.features(lighter[-1])) if spec.drop_features and not spec.base else []
    steps = [*((recipe, ()) for recipe in lighter), *((lighter[-1], drop) for drop in drop_steps)]
    for recipe, drop in steps:
        space = replace(spec, min_blocks=1).space(data.features(recipe).columns)
        for candidates, count in _candidates(space):
            adopted = dict.fromkeys(space.adopt(replace(each, drop=drop)) for each in candidates)
            priced = {each: data.final_cost(each, recipe) for each in adopted if space.admits(each)}
            costs += [cost for architecture, cost in priced.items() if architecture != space.root]
            within = [architecture for architecture, cost in priced.items() if limits.allow(cost)]
            within.sort(key=lambda architecture: priced[architecture].macs > _HEAVY_MACS and not space.base)
            # A base that leaves no room for a block is no start for a search.
            if any(architecture != space.root for architecture in within):
                return StartingPoint(within[:count], [recipe, *others])
    subject = "No addition to the base" if spec.base else "No architecture"
    raise UserError(f"{subject} meets the limits. {limits.cure(costs)}")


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
