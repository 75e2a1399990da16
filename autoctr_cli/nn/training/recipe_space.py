"""The recipes that the `trainer` config group allows, and how one moves to more rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoctr_cli.config.recipe import GRID, Recipe, read_trainer
from autoctr_cli.features.encoding.encoder import Encoder

# How often a mutation picks each setting, against 1 for the others.
_ATTENTION = {"embedding_l2": 3.0, "epochs": 3.0, "lr": 2.5, "width": 2.5, "dropout": 1.5, "schedule": 0.2}

_FIRST = Recipe(
    lr=0.004,
    schedule="one_cycle",
    embedding_l2=0.003,
    weight_decay=0.3,
    dropout=0.2,
    batch_norm=True,
    bins=16,
    linear=2.0,
    base_rate_head=True,
    validate_within_epochs=True,
)
# Starting points for weak signal, for strong interactions between ids, and for smooth signal.
_DEPARTURES: tuple[dict[str, Any], ...] = (
    {},
    {"batch_norm": False, "dropout": 0.35, "weight_decay": 1.0},
    {"width": 64, "embedding_l2": 0.01, "lr": 0.007, "weight_decay": 0.0, "linear": 1.0},
    {"lr": 0.012, "embedding_l2": 0.001, "dropout": 0.1, "width": 8, "rare_below": 10},
)
_REDUCTIONS = (("width", 8), ("width", 4), ("bins", 0), ("rare_below", 10), ("rare_below", 30))
_PORTFOLIO_ROWS = 250_000  # up to here the starting points hold as they are


@dataclass(frozen=True)
class RecipeSpace:
    """The settings that are pinned, and those that tuning may move."""

    pinned: Mapping[str, Any]
    free: tuple[str, ...]
    max_epochs: int

    @classmethod
    def of(cls, trainer: Mapping[str, Any], rare_below: int, encoder: Encoder) -> "RecipeSpace":
        """What the `trainer` group allows, without the settings that have no effect on this data."""
        pinned, free, max_epochs = read_trainer(trainer, rare_below)
        idle = {"bins": 0} if not encoder.numeric else {"rare_below": 2} if not encoder.categorical else {}
        return cls(idle | pinned, tuple(name for name in free if name not in idle), max_epochs)

    def enforce(self, recipe: Recipe) -> Recipe:
        recipe = replace(recipe, **self.pinned)
        return replace(recipe, epochs=min(recipe.epochs, self.max_epochs))

    def portfolio(self, rows: int) -> list[Recipe]:
        """Recipes to start from, the soundest first."""
        return list(dict.fromkeys(self.start(rows, change) for change in _DEPARTURES))

    def start(self, rows: int, change: Mapping[str, Any], passes: float = 1.0) -> Recipe:
        """The first recipe with that `change` and `passes` times its epochs, for so many training rows."""
        size = min(rows, _PORTFOLIO_ROWS)
        batch_size, epochs = (128, 6) if size < 8000 else (512, 4) if size < 100_000 else (1024, 8)
        first = replace(_FIRST, batch_size=batch_size, epochs=max(1, round(passes * epochs)))
        return self.enforce(carry_over(replace(first, **change), size, rows))

    def mutate(self, recipe: Recipe, rng: np.random.Generator) -> Recipe:
        """Move one to three settings a step or two along their grids."""
        weights = np.array([_ATTENTION.get(name, 1.0) for name in self.free])
        count = min(int(rng.integers(1, 4)), len(self.free))
        changes = {}
        for name in rng.choice(self.free, count, replace=False, p=weights / weights.sum()).tolist():
            grid, at = GRID[name], _position(recipe, name)
            moves = [at + step for step in (-2, -1, -1, 1, 1, 2) if 0 <= at + step < len(grid)]
            changes[name] = grid[rng.choice(moves)]
        return self.enforce(replace(recipe, **changes))

    def lighter(self, recipe: Recipe) -> list[Recipe]:
        """`recipe`, and then ever smaller tables and fewer inputs, for meeting a limit."""
        steps = [recipe]
        for name, value in _REDUCTIONS:
            tighter = max if name == "rare_below" else min
            steps.append(self.enforce(replace(steps[-1], **{name: tighter(value, getattr(steps[-1], name))})))
        return list(dict.fromkeys(steps))

    def vector(self, recipe: Recipe) -> list[float]:
        """Grid positions of the free settings. A switch counts as two steps."""
        return [_position(recipe, name) * (2.0 if len(GRID[name]) == 2 else 1.0) for name in self.free]


def carry_over(recipe: Recipe, tuned_rows: int, rows: int) -> Recipe:
    """The recipe for `rows` training rows that matches one tuned on `tuned_rows`.

    The L2 is a prior whose weight against the summed loss stays the same. More rows need fewer
    passes and allow larger batches, down to a single epoch.
    """
    growth = rows / tuned_rows
    if growth == 1:
        return recipe
    batch_size = int(recipe.batch_size * 2 ** round(math.log2(growth) / 4))
    return replace(
        recipe,
        embedding_l2=recipe.embedding_l2 / growth,
        weight_decay=recipe.weight_decay / max(growth, 1) ** 0.25,
        epochs=max(1, round(recipe.epochs / growth**0.4)),
        batch_size=min(max(batch_size, min(recipe.batch_size, 128)), max(recipe.batch_size, 4096)),
    )


def _position(recipe: Recipe, name: str) -> int:
    value, grid = getattr(recipe, name), GRID[name]
    if value in grid:
        return grid.index(value)
    return int(np.abs(np.log((np.array(grid) + 1e-9) / (value + 1e-9))).argmin())
