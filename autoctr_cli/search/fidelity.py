"""Size a search's trials to its budget."""

from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.space.named import product_network
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import Fidelity, TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.store.arrays import Store

_MIN_ROWS, _MAX_ROWS = 50_000, 1_600_000  # the paper trains on 80% of 2 million rows
_MIN_CLICKS, _EPOCHS = 1000, 6


def choose_fidelity(
    settings: SearchSettings, store: Store, cost_model: CostModel, recipes: RecipeSpace, workers: int
) -> Fidelity:
    """The starting network takes half of a trial's time. Halving stretches that only as far as it needs."""
    asked, data = settings.fidelity, TrainingData(store, buildable_types({}))
    starts = [Candidate(product_network(128), recipe) for recipe in recipes.portfolio(data.train_rows)]
    # An ample trial holds the subsample's few epochs twice over, and each starting recipe whole.
    rows = min(data.train_rows, _MAX_ROWS if asked.rows == "auto" else asked.rows or data.train_rows)
    whole = (each.recipe.usual_epochs * cost_model.seconds(data, each, rows) + 1e-6 for each in starts)
    ample = max(2 * rows * _row_seconds(data, cost_model, starts[0]), *whole)
    most = asked.stretch if asked.rungs and recipes.free else 1.0
    stretch = min(max(ample / settings.budget.trial_seconds(workers), 1.0), most)
    seconds = settings.budget.trial_seconds(workers, stretch) / 2
    chosen = affordable_rows(data, cost_model, starts[0], seconds) if asked.rows == "auto" else asked.rows
    warm = starts[0].recipe if asked.warm else None
    return Fidelity(chosen, asked.hash_size, settings.seed, warm, asked.rungs, asked.keep, stretch)


def affordable_rows(data: TrainingData, cost_model: CostModel, candidate: Candidate, seconds: float) -> int:
    """A subsample that takes `seconds` for a few epochs, but is large enough to rank networks on."""
    least = max(_MIN_ROWS, _MIN_CLICKS / data.store.summary.splits["train"].click_rate)
    return int(max(least, min(seconds / _row_seconds(data, cost_model, candidate) + 1e-6, _MAX_ROWS)))


def _row_seconds(data: TrainingData, cost_model: CostModel, candidate: Candidate) -> float:
    return _EPOCHS * (cost_model.seconds(data, candidate, 1_000_000) / 1_000_000)
