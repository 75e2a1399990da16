"""What a rank-consistency study trains: random architectures, each at several levels of fidelity."""

import logging
from dataclasses import dataclass, replace
from typing import Final, Literal

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.config.search import MIN_HASH_SIZE, PAPER_HASH_SIZE, Strategy, StudyOptions
from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import stream
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.space import SpaceExhausted
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.data import Fidelity, TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.store.classes import MIN_TRAIN_ROWS

log = logging.getLogger(__name__)

FULL: Final = "full"
# The paper's subsamples have 0.5, 2, 5 and 10 million rows, of which it trains on 80%.
_LARGEST = 8_000_000
_SHARES = (0.05, 0.2, 0.5, 1.0)
_SMALLEST = 1000  # rows of a subsample whose size the study chooses itself


@dataclass(frozen=True)
class Level(Checked):
    """One way of training every architecture."""

    strategy: Strategy | Literal["full"]
    rows: int
    fidelity: Fidelity
    recipe: Recipe


@dataclass(frozen=True)
class StudyDesign(Checked):
    """The architectures of a study and its levels, as its manifest keeps them."""

    architectures: tuple[Architecture, ...]
    levels: tuple[Level, ...]  # each repeat of the ground truth is a level of its own


def make_design(
    options: StudyOptions, data: TrainingData, recipes: RecipeSpace, spec: SpaceSpec, seed: int
) -> StudyDesign:
    """Draw the architectures, and list the levels: the ground truth's, and each strategy at each size.

    Each size has the recipe that a search on that many rows would start from.
    """
    total = data.train_rows
    recipe = recipes.portfolio(total)[0]
    levels = [Level(FULL, total, Fidelity(), recipe)] * options.repeats
    sizes = _sizes(options, total)
    for strategy, fidelity in _strategies(options, data, recipe, seed).items():
        if strategy == "halving":  # all the rows, stopped at the cost of a subsample
            levels += [Level(strategy, rows, Fidelity(rungs=(rows / total,)), recipe) for rows in sizes]
        else:
            levels += [
                Level(strategy, rows, replace(fidelity, rows=rows), recipes.portfolio(rows)[0])
                for rows in sizes
            ]
    space = spec.space(data.features(recipe).columns)
    drawn: dict[str, Architecture] = {}
    try:
        for number in range(options.architectures):
            architecture = space.sample(stream(seed, "study", number), drawn)
            drawn[architecture.key] = architecture
    except SpaceExhausted:
        raise UserError(
            f"study.architectures: the space gives only {len(drawn)}. Ask for fewer, or raise blocks.slots."
        ) from None
    return StudyDesign(tuple(drawn.values()), tuple(levels))


def _sizes(options: StudyOptions, total: int) -> list[int]:
    """Return the sizes of the subsamples, for data with `total` training rows."""
    if options.rows == "auto":
        sizes = [int(share * min(_LARGEST, total // 2)) for share in _SHARES]
        return [rows for rows in sizes if rows >= _SMALLEST] or [max(sizes[-1], MIN_TRAIN_ROWS)]
    for rows in options.rows:
        if not MIN_TRAIN_ROWS <= rows <= total:
            allowed = f"between {MIN_TRAIN_ROWS} and the {total:,} training rows"
            raise UserError(f"study.rows: {rows:,} is not {allowed}.")
    return sorted(set(options.rows))


def _strategies(
    options: StudyOptions, data: TrainingData, recipe: Recipe, seed: int
) -> dict[Strategy, Fidelity]:
    """Return the fidelity of each of the chosen strategies that makes a difference on this data."""
    largest = max((column.size(recipe.rare_below) for column in data.store.encoder.categorical), default=0)
    hash_size = options.hash_size
    if hash_size == "auto":
        hash_size = PAPER_HASH_SIZE if largest > PAPER_HASH_SIZE else max(largest // 4, MIN_HASH_SIZE)
    usable: dict[Strategy, Fidelity] = {"subsample": Fidelity(seed=seed), "halving": Fidelity()}
    if largest > hash_size:
        usable["hash"] = Fidelity(hash_size=hash_size, seed=seed)
    if data.features(recipe).field_sizes:
        usable["warm"] = Fidelity(seed=seed, warm=recipe)
    reasons = {"hash": f"no column has more than {hash_size:,} values", "warm": "there are no embeddings"}
    idle = [
        f"{name} would change nothing, as {reasons[name]}"
        for name in options.strategies
        if name not in usable
    ]
    if not usable.keys() & set(options.strategies):
        raise UserError(f"study.strategies: {'; '.join(idle)}. Add subsample.")
    for note in idle:
        log.warning("Left out: %s.", note)
    return {name: usable[name] for name in options.strategies if name in usable}
