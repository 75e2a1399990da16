"""The raw inputs that a feature-aware search space offers, and the columns that it may leave out."""

import functools
import itertools
from dataclasses import dataclass

from autoctr_cli.nn.space.columns import Grouping, InputColumns, Selection

Raw = tuple[str, ...]  # the raw inputs of one input set, such as ("dense", "sparse") or ("ad", "user")

# Subsets grow exponentially. With more groups than this, a block reads one, two, or all but one of them.
_MAX_GROUPS_FOR_ALL_SUBSETS = 5


@dataclass(frozen=True)
class FeatureChoices:
    """The sets of columns that a block may read, and those that an architecture may drop.

    Attributes:
        columns: The data's columns.
        groups: The feature groups that blocks may read.
        droppable: Whether an architecture may leave columns out.
    """

    columns: InputColumns
    groups: Grouping = ()
    droppable: bool = False

    @functools.cached_property
    def raw_choices(self) -> list[Raw]:
        """The raw inputs on offer for an input set, no two of which hold the same columns.

        The empty choice comes first, then the sets of "dense" and "sparse", and then sets of feature groups.
        """
        groups = [name for name in self.columns.raw_inputs(self.groups) if name in dict(self.groups)]
        if len(groups) <= _MAX_GROUPS_FOR_ALL_SUBSETS:
            sizes = list(range(1, len(groups) + 1))
        else:
            sizes = [1, 2, len(groups) - 1]
        offered = subsets(self.columns.raw_inputs())
        offered += [raw for size in sizes for raw in itertools.combinations(groups, size)]
        return list(_first_choice_by_selection(self.columns, self.groups, tuple(offered)).values())

    @functools.cached_property
    def drops(self) -> list[tuple[str, ...]]:
        """The sets of columns that one mutation may leave out: a column or a group, but never all columns."""
        if not self.droppable:
            return []
        names = self.columns.names
        single_columns = [(name,) for name in names]
        whole_groups = [tuple(name for name in members if name in names) for _, members in self.groups]
        distinct = dict.fromkeys(single_columns + whole_groups)
        return [columns for columns in distinct if 0 < len(columns) < len(names)]

    def canonical_raw(self, raw: Raw, drop: tuple[str, ...]) -> Raw:
        """Return the first of `raw_choices` that holds the same columns as `raw`, once `drop` is left out.

        If no choice holds those columns, `raw` is returned as it is.
        """
        columns = self.columns.without(drop)
        choices = _first_choice_by_selection(columns, self.groups, tuple(self.raw_choices))
        return choices.get(columns.select(raw, self.groups), raw)


def subsets(names: tuple[str, ...]) -> list[Raw]:
    """Return every subset of `names` as a sorted tuple, from the empty one to the whole."""
    return [raw for size in range(len(names) + 1) for raw in itertools.combinations(sorted(names), size)]


@functools.lru_cache(maxsize=256)
def _first_choice_by_selection(
    columns: InputColumns, groups: Grouping, choices: tuple[Raw, ...]
) -> dict[Selection, Raw]:
    """Map each set of values and embeddings that some choice holds to the first choice that holds it."""
    first: dict[Selection, Raw] = {}
    for raw in choices:
        first.setdefault(columns.select(raw, groups), raw)
    return first
