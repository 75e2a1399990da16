"""Predict how long a network takes to train.

Budgets are planned with this model and not with the clock, so that a seed repeats a run.
"""

from dataclasses import dataclass

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.checked import Checked, NonNegative
from autoctr_cli.nn.space.plan import Candidate, Plan
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.optimisers import LazyL2, WholeTableAdam, table_optimiser_type


@dataclass(frozen=True)
class CostModel(Checked):
    """A linear model of the seconds that one machine takes for a training step.

    Attributes:
        rates: The seconds for one unit of each kind of work that `step_work` names.
        set_up: The seconds that every training takes before its first step.
        forward_share: The time to validate on a row, as a share of the time to train on it.

    Example::

        cost_model = CostModel({"steps": 1e-3, "macs": 1e-10})
        seconds = cost_model.seconds(data, Candidate(deepfm(2, 64), recipe))
    """

    rates: dict[str, NonNegative]
    set_up: NonNegative = 0.05
    forward_share: NonNegative = 0.0

    def seconds(self, data: TrainingData, candidate: Candidate, rows_seen: int | None = None) -> float:
        """Predict the seconds to train on `rows_seen` rows, by default for the recipe's usual epochs."""
        recipe = candidate.recipe
        rows = recipe.usual_epochs * data.train_rows if rows_seen is None else rows_seen
        work = step_work(data.plan(*candidate), recipe)
        step_seconds = sum(self.rates.get(kind, 0) * amount for kind, amount in work.items())
        # A one-cycle schedule validates only in its second half, and once more at its end.
        validations_per_epoch = 1 if recipe.schedule == "constant" else 0.5 + 1 / recipe.epochs
        validating = self.forward_share * validations_per_epoch * data.valid_rows / data.train_rows
        return self.set_up + rows * (1 + validating) * step_seconds / recipe.batch_size


def step_work(plan: Plan, recipe: Recipe) -> dict[str, float]:
    """Return how much of each kind of work one training step does. No kind's rate depends on the data set."""
    rows = recipe.batch_size
    table_rows, width = plan.features.table_shape
    lookups = rows * plan.features.lookups
    optimiser = table_optimiser_type(table_rows, recipe.embedding_l2, lookups)
    return {
        "steps": 1,
        "layers": sum(int(step.options.get("layers", 1)) for step in plan.steps),
        "weights": plan.cost.macs,  # Adam visits about one weight per MAC
        "rows": rows,
        "macs": rows * plan.cost.macs,
        "inputs": rows * sum(step.inputs.flat for step in plan.steps),
        "outputs": rows * sum(step.produced.flat * int(step.options.get("layers", 1)) for step in plan.steps),
        "overhead": rows * sum(step.type.overhead(step.inputs, step.options) for step in plan.steps),
        "lookups": lookups * width,
        "table": table_rows * width if optimiser is WholeTableAdam else 0,
        "lazy rows": min(lookups, table_rows) * width if optimiser is LazyL2 else 0,
    }
