"""Everything about training a network other than its architecture."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from autoctr_cli.blocks.base import Style
from autoctr_cli.core.checked import Checked, Count, NonNegative, Positive, Share

_TYPICAL_EARLY_STOP = 4  # epochs


@dataclass(frozen=True)
class Recipe(Checked):
    """The defaults are the paper's recipe."""

    lr: Positive = 0.001
    schedule: Literal["constant", "one_cycle"] = "constant"  # constant stops at the first rise
    batch_size: Annotated[int, Field(ge=2)] = 4096
    epochs: Count = 50
    embedding_l2: NonNegative = 0.0  # on the whole table, added to the mean loss as l2 / 2 * |table|^2
    weight_decay: NonNegative = 0.0  # of the blocks' matrices, decoupled as in AdamW
    dropout: Share = 0.0
    batch_norm: bool = False
    width: Annotated[int, Field(ge=1, le=1024)] = 16
    rare_below: Annotated[int, Field(ge=2)] = 2
    bins: Annotated[int, Field(ge=0, le=64)] = 0  # quantile bins per numeric column, as extra fields
    linear: NonNegative = 0.0  # the scale of a per-value term added to the logit
    base_rate_head: bool = False  # whether the network starts by predicting the click rate
    validate_within_epochs: bool = False

    @property
    def usual_epochs(self) -> int:
        return min(self.epochs, _TYPICAL_EARLY_STOP) if self.schedule == "constant" else self.epochs

    @property
    def style(self) -> Style:
        return Style(self.batch_norm, self.dropout)
