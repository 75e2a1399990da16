"""The labels of a data set: the columns that a model predicts, and how they depend on one another.

A label *follows* another if it can only be positive when the other is, as a purchase follows a click.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from autoctr_cli.core.checked import Checked, Natural, Positive
from autoctr_cli.core.errors import UserError, suggest

T = TypeVar("T")
Rule = str | tuple[str, ...]  # which values are positive: a comparison such as ">=4", or the values

MAX_LABELS = 16


@dataclass(frozen=True)
class Label(Checked):
    """A column to predict, with the rule that turns its cells into 0 and 1.

    Attributes:
        name: The name of the column.
        positive: Which values count as positive. None is for columns of 0/1, true/false and the like.
        is_count: Whether the cells are counts, of which any above 0 is positive.
        weight: The weight of this label's loss among those of a multi-label model.
        follows: The position, among the data set's labels, of the label that this one follows.

    >>> Label("action", positive=("click", "buy")).listed_positives
    ('click', 'buy')
    >>> Label("rating", positive=">=4").listed_positives
    ()
    """

    name: str
    positive: Rule | None = None
    is_count: bool = False
    weight: Positive = 1.0
    follows: Natural | None = None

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
    """Return whether a rule is a comparison such as >=4, and not a single value that counts as positive."""
    return rule.lstrip().startswith(tuple("<>=!"))


Labels = tuple[Label, ...]  # never empty, and with the main label first
Chains = tuple[tuple[int, ...], ...]  # what `chains` returns


def chains(labels: Labels) -> Chains:
    """Return for each label its own position, then that of the label which it follows, and so on.

    A label's probability is the product of the conditional probabilities along its chain. Labels that follow
    one another in a circle raise a `UserError`.

    >>> chains((Label("click"), Label("buy", follows=0)))
    ((0,), (1, 0))
    """
    all_chains = []
    for number, label in enumerate(labels):
        chain = [number]
        followed = label.follows
        while followed is not None:
            if followed in chain:
                raise UserError(f"dataset.follows: {label.name!r} leads into a circle. Remove one entry.")
            chain.append(followed)
            followed = labels[followed].follows
        all_chains.append(tuple(chain))
    return tuple(all_chains)


def label_position(name: str, names: Sequence[str], key: str) -> int:
    """Return the position of the label `name` among the labels `names`, ignoring letter case.

    `key` is the config key in which the user wrote the name. The error for an unknown label begins with it.
    """
    folded_names = [label_name.casefold() for label_name in names]
    if name.casefold() not in folded_names:
        raise UserError(f"{key}: {name!r} is not one of the labels. {suggest(name, names)}")
    return folded_names.index(name.casefold())


def by_position(given: Mapping[str, T], names: Sequence[str], key: str) -> dict[int, T]:
    """Return a mapping whose keys are names of labels with each name replaced by its `label_position`.

    >>> by_position({"Buy": 2.0}, ["click", "buy"], "dataset.label_weights")
    {1: 2.0}
    """
    return {label_position(name, names, key): value for name, value in given.items()}
