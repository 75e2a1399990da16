"""The features of one candidate: what it derives for itself, and what it takes of the memory."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from autoctr_cli.core.checked import Checked, Natural, Positive
from autoctr_cli.features.memory.design import Key, key_name

MAX_KEY_COLUMNS = 3
CountedKey = Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_KEY_COLUMNS)]


@dataclass(frozen=True)
class FeatureSet(Checked):
    """By default, the encoded rows as they are. What names a column that the data lacks is left out."""

    counts: tuple[CountedKey, ...] = ()  # keys whose training rows and clicks the member keeps
    crosses: tuple[tuple[str, str], ...] = ()  # pairs with an embedding, beside `dataset.crosses`
    ramps: Literal[0, 8, 16, 32, 64] = 0  # pieces of a piecewise-linear encoding of each number
    keys: tuple[Key, ...] = ()  # of the memory; none stands for all that it has
    half_lives: tuple[Positive, ...] = ()  # likewise, as shares of the time that the training rows span
    history: Natural | None = None  # the most entries to read of each history
    pooling: Literal["attention", "mean"] = "attention"  # of histories and sequences

    def __bool__(self) -> bool:
        return self != FeatureSet()

    def parts(self) -> list[str]:
        """A few words for each choice."""
        return [
            *(f"count of {key_name(key)}" for key in self.counts),
            *(f"cross of {key_name(pair)}" for pair in self.crosses),
            *[f"{self.ramps} ramps a number"] * bool(self.ramps),
            *(f"memory of {key_name(key)}" for key in self.keys),
            *(f"half-life of 1/{1 / share:.0f} of the span" for share in self.half_lives),
            *[f"history of {self.history}" if self.history else "no history"] * (self.history is not None),
            *["mean pooling"] * (self.pooling == "mean"),
        ]

    def describe(self) -> str:
        """Such as `counts=8,ramps=16`."""
        given = {name: value for name, value in vars(self).items() if value != getattr(FeatureSet, name)}
        return ",".join(f"{k}={len(v) if isinstance(v, tuple) else v}" for k, v in given.items())
