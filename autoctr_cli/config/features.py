"""The `features` group: what is derived from a click log, beside its own columns."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from autoctr_cli.core.checked import Checked, Count, Share

ALL_FAMILIES = "all"  # in `features.families`, this stands for every built-in family


@dataclass(frozen=True)
class FeatureSettings(Checked):
    """The `features` group: what is derived from the log, beside its own columns.

    Attributes:
        derive: False leaves out the memory, the sequences and the feature crosses.
        memory: Whether the model has a memory. "auto" keeps it if it helps on the validation rows.
        families: The feature families that the search may use: "all", the names of built-in ones, or a
            user's own as `module:Class`.
        history: How many of each user's latest clicks the memory keeps. It keeps as many non-clicks too.
        max_values: The most values of one key that the memory counts. Beyond that it forgets those that were
            seen longest ago, or the rarest if the log has no time.
        stale_share: The share of the training rows that see a live memory as it would be after an outage of
            its updates, so that the model learns to cope with stale counts.
        text_model: A sentence encoder for the text columns, by its Hugging Face name or as a folder. With
            none, texts are read as their words alone, and nothing is downloaded.

    Example::

        FeatureSettings(memory=True, history=20)  # always keep the memory, with longer histories
    """

    derive: bool = True
    memory: bool | Literal["auto"] = "auto"
    families: tuple[str, ...] = (ALL_FAMILIES,)
    history: Annotated[int, Field(ge=0, le=200)] = 10
    max_values: Count = 1_000_000
    stale_share: Share = 0.25
    text_model: str | None = None

    def with_absolute_paths(self) -> "FeatureSettings":
        """Return the settings with a `text_model` that is a folder named so that any folder can find it."""
        folder = Path(self.text_model or "").expanduser()
        return (
            replace(self, text_model=str(folder.absolute())) if self.text_model and folder.is_dir() else self
        )
