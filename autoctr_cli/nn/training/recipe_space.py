"""The training recipes that a search may try, and how a recipe is rescaled to another number of rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoctr_cli.config.recipe import GRID, Recipe, read_trainer
from autoctr_cli.features.encoding.encoder import Encoder

# How often a mutation picks each setting, against 1 for a setting that is not listed.
_MUTATION_WEIGHTS = {
    "embedding_l2": 3.0,
    "epochs": 3.0,
    "lr": 2.5,
    "width": 2.5,
    "dropout": 1.5,
    "schedule": 0.2,
}
_MAX_MUTATED_SETTINGS = 3
_GRID_MOVES = (-2, -1, -1, 1, 1, 2)  # one step along a setting's grid is twice as likely as two
_SWITCH_STEPS = 2.0  # a setting that has only two values counts as so many steps between them

# The recipe that a search tries first. Its batch size and epochs are set from the number of rows.
_FIRST_RECIPE = Recipe(
    lr=0.004,
    schedule="one_cycle",
    embedding_l2=0.003,
    weight_decay=0.3,
    dropout=0.2,
    batch_norm=True,
    bins=16,
    linear=2.0,
    id_dropout=0.5,
    base_rate_head=True,
    validate_within_epochs=True,
)
# The starting recipes, as changes to the first. After that itself come one for a weak signal, one for strong
# interactions between ids, and one for a smooth signal.
_STARTING_CHANGES: tuple[dict[str, Any], ...] = (
    {},
    {"batch_norm": False, "dropout": 0.35, "weight_decay": 1.0},
    {"width": 64, "embedding_l2": 0.01, "lr": 0.007, "weight_decay": 0.0, "linear": 1.0},
    {"lr": 0.012, "embedding_l2": 0.001, "dropout": 0.1, "width": 8, "rare_below": 10},
)
# Their batch size and epochs, each for fewer training rows than the first number.
_BATCH_SIZE_AND_EPOCHS = ((8000, 128, 6), (100_000, 512, 4), (math.inf, 1024, 8))
_MAX_UNSCALED_ROWS = 250_000  # for more rows, the starting recipes are rescaled from this many

# The changes that make a network smaller, in the order in which they are tried to meet a limit.
_REDUCTIONS = (("width", 8), ("width", 4), ("bins", 0), ("rare_below", 10), ("rare_below", 30))

# `rescale_recipe` scales each of these settings by the growth in rows to this power, or divides it by that.
_BATCH_SIZE_EXPONENT = 0.25
_WEIGHT_DECAY_EXPONENT = 0.25
_EPOCHS_EXPONENT = 0.4
# It moves no batch size beyond these bounds.
_MIN_SCALED_BATCH_SIZE = 128
_MAX_SCALED_BATCH_SIZE = 4096


@dataclass(frozen=True)
class RecipeSpace:
    """The search space of training recipes that the `trainer` config group describes.

    Attributes:
        pinned: The settings that every recipe has, by name.
        free: The names of the settings that tuning may move, each along its values in `GRID`.
        max_epochs: The most epochs of any recipe.

    Example:
        >>> space = RecipeSpace(pinned={"width": 8}, free=("lr", "dropout"), max_epochs=3)
        >>> first = space.portfolio(rows=50_000)[0]
        >>> first.width, first.epochs, first.batch_size
        (8, 3, 512)
        >>> space.mutate(first, np.random.default_rng(0)) != first
        True
    """

    pinned: Mapping[str, Any]
    free: tuple[str, ...]
    max_epochs: int

    @classmethod
    def from_settings(
        cls, trainer: Mapping[str, Any], rare_below: int, encoder: Encoder, ids_turn_over: bool = True
    ) -> "RecipeSpace":
        """Return the space of the `trainer` settings, in which no setting is free that the data cannot use.

        `rare_below` is the data set's own threshold, for which `trainer.rare_below=dataset` stands.
        `ids_turn_over` is false if the data is known to have no `TrainingData.turnovers`.
        """
        pinned, free, max_epochs = read_trainer(trainer, rare_below)
        without_effect: dict[str, float] = {}
        if not encoder.request:
            without_effect["listwise"] = Recipe.listwise
        if not ids_turn_over:
            without_effect["id_dropout"] = Recipe.id_dropout
        if not encoder.numeric:
            without_effect["bins"] = Recipe.bins
        elif not encoder.categorical:
            without_effect["rare_below"] = Recipe.rare_below
        return cls(
            without_effect | pinned, tuple(name for name in free if name not in without_effect), max_epochs
        )

    def enforce(self, recipe: Recipe) -> Recipe:
        """Return the recipe with the pinned settings, and with at most `max_epochs`."""
        recipe = replace(recipe, **self.pinned)
        return replace(recipe, epochs=min(recipe.epochs, self.max_epochs))

    def portfolio(self, rows: int) -> list[Recipe]:
        """Return the distinct recipes to start from on so many training rows, the most reliable first."""
        return list(dict.fromkeys(self.start(rows, change) for change in _STARTING_CHANGES))

    def start(self, rows: int, change: Mapping[str, Any], passes: float = 1.0) -> Recipe:
        """Return a starting recipe for so many training rows.

        It is the first recipe of the portfolio, with the settings in `change` and `passes` times the epochs.
        """
        unscaled_rows = min(rows, _MAX_UNSCALED_ROWS)
        batch_size, epochs = next(
            (batch_size, epochs)
            for limit, batch_size, epochs in _BATCH_SIZE_AND_EPOCHS
            if unscaled_rows < limit
        )
        first = replace(_FIRST_RECIPE, batch_size=batch_size, epochs=max(1, round(passes * epochs)))
        return self.enforce(rescale_recipe(replace(first, **change), unscaled_rows, rows))

    def mutate(self, recipe: Recipe, rng: np.random.Generator) -> Recipe:
        """Return the recipe with one to three free settings moved by a step or two along their grids."""
        weights = np.array([_MUTATION_WEIGHTS.get(name, 1.0) for name in self.free])
        count = min(int(rng.integers(1, _MAX_MUTATED_SETTINGS + 1)), len(self.free))
        changes = {}
        for name in rng.choice(self.free, count, replace=False, p=weights / weights.sum()).tolist():
            grid = GRID[name]
            position = _grid_position(recipe, name)
            targets = [position + move for move in _GRID_MOVES if 0 <= position + move < len(grid)]
            changes[name] = grid[rng.choice(targets)]
        return self.enforce(replace(recipe, **changes))

    def lighter(self, recipe: Recipe) -> list[Recipe]:
        """Return `recipe`, followed by versions of it that make ever smaller networks, to meet a limit."""
        recipes = [recipe]
        for name, value in _REDUCTIONS:
            current = getattr(recipes[-1], name)
            # A higher rarity threshold leaves fewer rows in the table.
            reduced: Any = max(value, current) if name == "rare_below" else min(value, current)
            recipes.append(self.enforce(replace(recipes[-1], **{name: reduced})))
        return list(dict.fromkeys(recipes))

    def vector(self, recipe: Recipe) -> list[float]:
        """Return the grid position of each free setting, as features for a model of the recipes' quality."""
        return [
            _grid_position(recipe, name) * (_SWITCH_STEPS if len(GRID[name]) == 2 else 1.0)
            for name in self.free
        ]


def rescale_recipe(recipe: Recipe, tuned_rows: int, rows: int) -> Recipe:
    """Rescale a recipe that was tuned on `tuned_rows` training rows, so that it suits `rows` of them.

    The L2 is a prior, so its weight against the summed loss stays the same. More rows need less weight decay
    and fewer epochs, down to a single one, and they allow larger batches.

    Example:
        >>> recipe = rescale_recipe(Recipe(batch_size=512, epochs=6, embedding_l2=0.16), 10_000, 160_000)
        >>> recipe.batch_size, recipe.epochs, recipe.embedding_l2
        (1024, 2, 0.01)
    """
    growth = rows / tuned_rows
    if growth == 1:
        return recipe
    doublings = round(math.log2(growth) * _BATCH_SIZE_EXPONENT)
    batch_size = int(recipe.batch_size * 2**doublings)
    batch_size = max(batch_size, min(recipe.batch_size, _MIN_SCALED_BATCH_SIZE))
    batch_size = min(batch_size, max(recipe.batch_size, _MAX_SCALED_BATCH_SIZE))
    return replace(
        recipe,
        embedding_l2=recipe.embedding_l2 / growth,
        weight_decay=recipe.weight_decay / max(growth, 1) ** _WEIGHT_DECAY_EXPONENT,
        epochs=max(1, round(recipe.epochs / growth**_EPOCHS_EXPONENT)),
        batch_size=batch_size,
    )


def _grid_position(recipe: Recipe, name: str) -> int:
    """Return the position in a setting's grid of the recipe's value, or of the nearest on a log scale."""
    value = getattr(recipe, name)
    grid = GRID[name]
    if value in grid:
        return grid.index(value)
    ratios = (np.array(grid) + 1e-9) / (value + 1e-9)  # the offset gives 0 a logarithm
    return int(np.abs(np.log(ratios)).argmin())
