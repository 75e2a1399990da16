"""The networks and recipes that a search starts from, within the limits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.errors import UserError
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.blocks.base import Option
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS, SPARSE
from autoctr_cli.nn.space.named import deepfm, product_network
from autoctr_cli.nn.space.plan import Candidate, InputSizes
from autoctr_cli.nn.space.space import Space
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace

_DROP_STEPS = 16  # in which ever more columns are left out to meet the limits
_HEAVY_MACS = 20_000_000  # a network with more, such as the dot products of hundreds of columns, starts last
_STARTS = 2  # networks that open the initial sample
_FEATURE_AWARE_STARTS = 3  # a feature-aware space is larger
_CONTEXT = "context"
_DOTS_ALONE = Architecture(  # layers over the dot products alone, and the features straight to the head
    (Block("dp", (SPARSE,)), Block("mlp", (), (0,), (("layers", 2), ("units", 128))), Block("cat", KINDS))
)
_CROSS = Architecture((Block("cross", KINDS, (), (("units", 32),)),))
_REFERENCES = (product_network(128), _DOTS_ALONE, _CROSS, deepfm(2, 128), product_network(32), deepfm(1, 32))


@dataclass(frozen=True)
class StartingPoint:
    """The first architectures and recipes of a search, the soundest first. Tuning uses the first network.

    Example::

        start = find_start(data, space_spec, recipes, Limits()).within(30, data, cost_model, recipes)
    """

    architectures: list[Architecture]
    recipes: list[Recipe]

    @property
    def candidate(self) -> Candidate:
        """The first architecture under the first recipe."""
        return Candidate(self.architectures[0], self.recipes[0])

    def within(
        self, seconds: float, data: TrainingData, cost_model: CostModel, space: RecipeSpace
    ) -> "StartingPoint":
        """Return it with as many of each recipe's epochs as fit into `seconds`, if those may change."""
        recipes = []
        for recipe in self.recipes:
            epoch_seconds = cost_model.seconds(
                data, Candidate(self.architectures[0], recipe), data.train_rows
            )
            epochs = max(1, int(min(recipe.epochs, seconds / epoch_seconds)))
            recipes.append(space.enforce(replace(recipe, epochs=epochs)))
        return replace(self, recipes=recipes)


def find_start(data: TrainingData, spec: SpaceSpec, recipes: RecipeSpace, limits: Limits) -> StartingPoint:
    """Return the well-known networks that the space and the limits admit, or else one cheap block.

    To meet the limits, the recipe is lightened first, and then columns are left out. If nothing meets them,
    a `UserError` says which to raise.
    """
    first_recipe, *other_recipes = recipes.portfolio(data.train_rows)
    costs: list[Cost] = []
    for recipe, drop in _reductions(data, spec, recipes.lighter(first_recipe)):
        space = replace(spec, min_blocks=1).space(data.features(recipe).columns)
        for networks, count in _networks(space):
            adopted = dict.fromkeys(space.adopt(replace(network, drop=drop)) for network in networks)
            priced = {
                network: data.final_cost(network, recipe) for network in adopted if space.admits(network)
            }
            costs += [cost for network, cost in priced.items() if network != space.root]
            allowed = [network for network, cost in priced.items() if limits.allow(cost)]
            allowed.sort(key=lambda network: priced[network].macs > _HEAVY_MACS and not space.base)
            # A base that leaves no room for a block is no start for a search.
            if any(network != space.root for network in allowed):
                return StartingPoint(allowed[:count], [recipe, *other_recipes])
    subject = "No addition to the base" if spec.base else "No architecture"
    raise UserError(f"{subject} meets the limits. {limits.advice_to_raise(costs)}")


def _reductions(
    data: TrainingData, spec: SpaceSpec, lighter: list[Recipe]
) -> Iterator[tuple[Recipe, tuple[str, ...]]]:
    """Yield ever lighter recipes, and then the lightest with ever more columns to leave out."""
    for recipe in lighter:
        yield recipe, ()
    if spec.drop_features and not spec.base:
        for drop in _drop_steps(data.features(lighter[-1])):
            yield lighter[-1], drop


def _networks(space: Space) -> Iterator[tuple[list[Architecture], int]]:
    """Yield lists of ever cheaper networks, each with how many to start from. A base alone comes first."""
    base_alone = [Architecture(())] if space.base else []
    references = list(_REFERENCES)
    if _CONTEXT in space.types:  # the log has requests
        references[:0] = [space.with_block_on_top(network, _CONTEXT) for network in _REFERENCES]
    yield [*base_alone, *references], _FEATURE_AWARE_STARTS if space.features else _STARTS
    single_blocks = []
    for choose in (lambda values: values[0], _least):
        for name, block_type in space.types.items():
            options = tuple((option, choose(values)) for option, values in block_type.genes.items())
            for raw in (KINDS, *space.raw_choices[1:]):
                single_blocks.append(Architecture((Block(name, raw, (), options),)))
    yield [*base_alone, *single_blocks], 1


def _least(values: Sequence[Option]) -> Option:
    """Return the smallest of an option's values, or the first if they are not all numbers."""
    return values[0] if any(isinstance(value, str) for value in values) else min(values)


def _drop_steps(features: InputSizes) -> list[tuple[str, ...]]:
    """Return ever more columns to leave out, those with the largest tables first, until one is left."""
    table_rows = Counter(dict.fromkeys(features.columns.names, 0))
    for name, size in zip(features.columns.fields, features.field_sizes, strict=True):
        table_rows[name] += size
    names = [name for name, _ in table_rows.most_common()]
    counts = np.unique(np.linspace(0, len(names) - 1, _DROP_STEPS + 1).round().astype(int))
    return [tuple(names[:count]) for count in sorted({1, *counts.tolist()}) if 0 < count < len(names)]
