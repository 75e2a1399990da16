"""The `trainer` group: a network's training hyperparameters, and the values that tuning may give them.

One setting of all the hyperparameters is called a *recipe*. In the group, a hyperparameter is either *pinned*
to a value or set to `auto`, which leaves it to be tuned.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from autoctr_cli.core.checked import Checked, Count, NonNegative, Positive, Share, parse

AUTO = "auto"
# The values that tuning tries for each hyperparameter that is set to `auto`.
GRID: dict[str, tuple[Any, ...]] = {
    "lr": (0.0005, 0.001, 0.002, 0.004, 0.007, 0.012, 0.02),
    "schedule": ("one_cycle", "constant"),
    "batch_size": (128, 256, 512, 1024, 2048, 4096),
    "epochs": (1, 2, 3, 4, 6, 8, 12, 16, 24),
    "embedding_l2": (1e-6, 1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1),
    "weight_decay": (0.0, 0.3, 1.0, 3.0),
    "dropout": (0.0, 0.1, 0.2, 0.35, 0.5),
    "batch_norm": (False, True),
    "width": (4, 8, 16, 32, 64, 128),
    "rare_below": (2, 3, 5, 10, 30),
    "bins": (0, 8, 16, 32, 64),
    "linear": (0.0, 1.0, 2.0, 4.0),
    "listwise": (0.0, 0.25, 0.5, 1.0, 2.0),
    "id_dropout": (0.0, 0.25, 0.5, 0.75, 0.9),
}
_TYPICAL_EARLY_STOP = 4  # the epochs after which early stopping is expected to end the training


@dataclass(frozen=True)
class Recipe(Checked):
    """The hyperparameters of a network: everything but its architecture. The defaults are the paper's.

    Attributes:
        lr: Adam's learning rate, or its peak under the one-cycle schedule.
        schedule: "constant" keeps the rate and stops at the first rise in validation logloss. "one_cycle"
            warms the rate up and then lowers it to zero over all the epochs.
        batch_size: The rows in one training step.
        epochs: The most passes over the training rows.
        embedding_l2: The L2 penalty on the whole embedding table, which is added to the mean loss as
            embedding_l2 / 2 * |table|^2.
        weight_decay: The decay of the blocks' weight matrices, decoupled from the loss as in AdamW.
        dropout: The dropout rate after each MLP block.
        batch_norm: Whether each MLP block has batch normalisation.
        width: The dimension of the embeddings.
        rare_below: Categorical values that occur less often than this share the embedding of unknown values.
        bins: The number of quantile bins by which each numeric column is also embedded, or 0 for none.
        linear: The scale of a learnt term for each categorical value that is added to the logit, like the
            first-order term of a factorisation machine, or 0 for none.
        listwise: The weight of a listwise term beside the logloss, on a log of requests, or 0 for none.
        id_dropout: How often training hides the ids of a column whose values turn over, as a multiple of
            that column's share of new values, or 0 for never.
        base_rate_head: Whether the network is initialised to predict the click rate.
        validate_within_epochs: Whether a large data set is validated several times an epoch, and not once.

    >>> Recipe(epochs=12).usual_epochs
    4
    >>> Recipe(epochs=12, schedule="one_cycle").usual_epochs
    12
    """

    lr: Positive = 0.001
    schedule: Literal["constant", "one_cycle"] = "constant"
    batch_size: Annotated[int, Field(ge=2)] = 4096
    epochs: Count = 50
    embedding_l2: NonNegative = 0.0
    weight_decay: NonNegative = 0.0
    dropout: Share = 0.0
    batch_norm: bool = False
    width: Annotated[int, Field(ge=1, le=1024)] = 16
    rare_below: Annotated[int, Field(ge=2)] = 2
    bins: Annotated[int, Field(ge=0, le=64)] = 0
    linear: NonNegative = 0.0
    listwise: NonNegative = 0.0
    id_dropout: Share = 0.0
    base_rate_head: bool = False
    validate_within_epochs: bool = False

    @property
    def usual_epochs(self) -> int:
        """The number of epochs to plan for, which is less than `epochs` if early stopping is likely."""
        return min(self.epochs, _TYPICAL_EARLY_STOP) if self.schedule == "constant" else self.epochs


# The keys of `trainer=paper`, which pins everything, and of `trainer=auto`, which tunes all that is in GRID.
PAPER_TRAINER = {"max_epochs": Recipe.epochs, **vars(Recipe()), "rare_below": "dataset"}
AUTO_TRAINER = dict(
    max_epochs=24, **dict.fromkeys(GRID, AUTO), base_rate_head=True, validate_within_epochs=True
)


def read_trainer(trainer: Mapping[str, Any], rare_below: int) -> tuple[dict[str, Any], tuple[str, ...], int]:
    """Check the keys of the `trainer` group, and separate the pinned hyperparameters from the tuned ones.

    Args:
        trainer: The group's keys, which are the fields of `Recipe` and `max_epochs`.
        rare_below: The value of `dataset.rare_below`, for which `trainer.rare_below=dataset` stands.

    Returns:
        The values of the pinned hyperparameters, the names of those that are set to `auto`, and `max_epochs`.

    >>> pinned, tuned, max_epochs = read_trainer(PAPER_TRAINER | {"lr": AUTO}, rare_below=5)
    >>> pinned["rare_below"], tuned, max_epochs
    (5, ('lr',), 50)
    """
    settings = dict(trainer)
    max_epochs = parse(Count, settings.pop("max_epochs", None), "trainer.max_epochs")
    if settings.get("rare_below") == "dataset":
        settings["rare_below"] = rare_below
    tuned = tuple(name for name in GRID if settings.get(name) == AUTO)
    recipe = parse(Recipe, {name: value for name, value in settings.items() if name not in tuned}, "trainer")
    pinned = {name: value for name, value in vars(recipe).items() if name not in tuned}
    return pinned, tuned, max_epochs
