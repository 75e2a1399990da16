"""The labels of a data set: the columns that a model predicts, and how they depend on one another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from autoctr_cli.core.checked import Checked, Natural, Positive
from autoctr_cli.core.errors import UserError, suggest

T = TypeVar("T")
Rule = str | tuple[str, ...]  # which values are positive: ">=4", or the values

MAX_LABELS = 16


@dataclass(frozen=True)
class Label(Checked):
    """A column to predict."""

    name: str
    positive: Rule | None = None
    is_count: bool = False
    weight: Positive = 1.0  # of its loss
    follows: Natural | None = None  # the position of the label without which it cannot be positive

    @property
    def listed_positives(self) -> tuple[str, ...]:
        """The values that `positive` lists. A comparison such as >=4 lists none."""
        if isinstance(self.positive, str):
            return () if is_comparison(self.positive) else (self.positive,)
        return tuple(self.positive or ())

    def alone(self) -> "Label":
        """Return this label as the only one of a data set, where it follows none and needs no weight."""
        return replace(self, weight=1.0, follows=None)


def is_comparison(rule: str) -> bool:
    """Tell a rule such as >=4 from a single value that counts as a click."""
    return rule.lstrip().startswith(tuple("<>=!"))


Labels = tuple[Label, ...]  # never empty, and with the main label first
Chains = tuple[tuple[int, ...], ...]  # for each label: itself, the one that it follows, and so on


def chains(labels: Labels) -> Chains:
    """Return for each label its own position, then that of the label which it follows, and so on.

    >>> chains((Label("click"), Label("buy", follows=0)))
    ((0,), (1, 0))
    """
    all_chains = []
    for number, label in enumerate(labels):
        chain = [number]
        while (earlier := labels[chain[-1]].follows) is not None:
            if earlier in chain:
                raise UserError(f"dataset.follows: {label.name!r} leads into a circle. Remove one entry.")
            chain.append(earlier)
        all_chains.append(tuple(chain))
    return tuple(all_chains)


def position(name: str, names: Sequence[str], key: str) -> int:
    """Of the label that `key` names, in any letter case."""
    folded = [each.casefold() for each in names]
    if name.casefold() not in folded:
        raise UserError(f"{key}: {name!r} is not one of the labels. {suggest(name, names)}")
    return folded.index(name.casefold())


def by_position(given: Mapping[str, T], names: Sequence[str], key: str) -> dict[int, T]:
    return {position(name, names, key): value for name, value in given.items()}
