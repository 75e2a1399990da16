"""The `trainer` group: a recipe, and the values that tuning may give it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from autoctr_cli.core.checked import Checked, Count, NonNegative, Positive, Share, parse

AUTO = "auto"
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
}
_TYPICAL_EARLY_STOP = 4  # epochs


@dataclass(frozen=True)
class Recipe(Checked):
    """Everything about training a network other than its architecture. The defaults are the paper's."""

    lr: Positive = 0.001
    schedule: Literal["constant", "one_cycle"] = "constant"  # constant stops at the first rise
    batch_size: Annotated[int, Field(ge=2)] = 4096
    epochs: Count = 50
    embedding_l2: NonNegative = 0.0  # on the whole table, added to the mean loss as l2 / 2 * |table|^2
    weight_decay: NonNegative = 0.0  # of the blocks' matrices, decoupled as in AdamW
    dropout: Share = 0.0
    batch_norm: bool = False
    width: Annotated[int, Field(ge=1, le=1024)] = 16  # of the embeddings
    rare_below: Annotated[int, Field(ge=2)] = 2  # values seen less often share the unknown row
    bins: Annotated[int, Field(ge=0, le=64)] = 0  # quantile bins per numeric column, as extra fields
    linear: NonNegative = 0.0  # the scale of a per-value term added to the logit
    base_rate_head: bool = False  # whether the network starts by predicting the click rate
    validate_within_epochs: bool = False

    @property
    def usual_epochs(self) -> int:
        return min(self.epochs, _TYPICAL_EARLY_STOP) if self.schedule == "constant" else self.epochs


PAPER_TRAINER = {"max_epochs": Recipe.epochs, **vars(Recipe()), "rare_below": "dataset"}
AUTO_TRAINER = dict(
    max_epochs=24, **dict.fromkeys(GRID, AUTO), base_rate_head=True, validate_within_epochs=True
)


def read_trainer(trainer: Mapping[str, Any], rare_below: int) -> tuple[dict[str, Any], tuple[str, ...], int]:
    """The pinned settings, those that say `auto`, and the most epochs. `rare_below` is the data set's."""
    settings = dict(trainer)
    max_epochs = parse(Count, settings.pop("max_epochs", None), "trainer.max_epochs")
    if settings.get("rare_below") == "dataset":
        settings["rare_below"] = rare_below
    free = tuple(name for name in GRID if settings.get(name) == AUTO)
    checked = parse(Recipe, {k: v for k, v in settings.items() if k not in free}, "trainer")
    return {k: v for k, v in vars(checked).items() if k not in free}, free, max_epochs
