"""How long a training takes. Budgets are planned with this and not the clock, so a seed repeats a run."""

from dataclasses import dataclass

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.checked import Checked, NonNegative
from autoctr_cli.nn.space.plan import Candidate, Plan
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.optimisers import LazyL2, WholeTableAdam, table_optimiser_type


@dataclass(frozen=True)
class CostModel(Checked):
    """The seconds that one machine takes for each unit of a training step's work."""

    rates: dict[str, NonNegative]  # by the names of `step_work`
    set_up: NonNegative = 0.05  # seconds of each training
    forward_share: NonNegative = 0.0  # what validating a row takes, as a share of training on it

    def seconds(self, data: TrainingData, candidate: Candidate, rows_seen: int | None = None) -> float:
        """Of training on `rows_seen` rows, by default those of the recipe's usual epochs."""
        recipe = candidate.recipe
        rows = recipe.usual_epochs * data.train_rows if rows_seen is None else rows_seen
        step = sum(
            self.rates.get(k, 0) * amount for k, amount in step_work(data.plan(*candidate), recipe).items()
        )
        validations = 1 if recipe.schedule == "constant" else 0.5 + 1 / recipe.epochs  # an epoch
        validating = self.forward_share * validations * data.valid_rows / data.train_rows
        return self.set_up + rows * (1 + validating) * step / recipe.batch_size


def step_work(plan: Plan, recipe: Recipe) -> dict[str, float]:
    """How much of each kind of work one training step does. The rates depend on no data set."""
    rows, (table_rows, width) = recipe.batch_size, plan.features.table_shape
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
        "table": table_rows * width * (optimiser is WholeTableAdam),
        "lazy rows": min(lookups, table_rows) * width * (optimiser is LazyL2),
    }
