"""The raw inputs that a feature-aware space offers, and the columns that it may leave out."""

import functools
import itertools
from dataclasses import dataclass

from autoctr_cli.nn.space.columns import Columns, Grouping, Selection

Raw = tuple[str, ...]

_ALL_SUBSETS = 5  # groups; of more, blocks read one, two, or all but one


@dataclass(frozen=True)
class FeatureChoices:
    """The sets of columns that a block may read, and those that an architecture may drop."""

    columns: Columns
    groups: Grouping = ()
    droppable: bool = False

    @functools.cached_property
    def raw_choices(self) -> list[Raw]:
        """Distinct sets of columns: none, those without groups, and then those of some groups."""
        names = [group for group in self.columns.raw_inputs(self.groups) if group in dict(self.groups)]
        sizes = range(1, len(names) + 1) if len(names) <= _ALL_SUBSETS else (1, 2, len(names) - 1)
        offered = subsets(self.columns.raw_inputs())
        offered += [raw for size in sizes for raw in itertools.combinations(names, size)]
        return list(_by_selection(self.columns, self.groups, tuple(offered)).values())

    @functools.cached_property
    def drops(self) -> list[tuple[str, ...]]:
        """What one step may leave out: a column, or a whole group."""
        names = self.columns.names
        groups = [tuple(name for name in members if name in names) for _, members in self.groups]
        steps = dict.fromkeys([*((name,) for name in names), *groups]) if self.droppable else {}
        return [step for step in steps if 0 < len(step) < len(names)]

    def usual_name(self, raw: Raw, drop: tuple[str, ...]) -> Raw:
        """The first choice that holds the same columns as `raw`, once some are dropped."""
        columns = self.columns.without(drop)
        choices = _by_selection(columns, self.groups, tuple(self.raw_choices))
        return choices.get(columns.select(raw, self.groups), raw)


def subsets(names: tuple[str, ...]) -> list[Raw]:
    return [raw for size in range(len(names) + 1) for raw in itertools.combinations(sorted(names), size)]


@functools.lru_cache(maxsize=256)
def _by_selection(columns: Columns, groups: Grouping, choices: tuple[Raw, ...]) -> dict[Selection, Raw]:
    first: dict[Selection, Raw] = {}
    for raw in choices:
        first.setdefault(columns.select(raw, groups), raw)
    return first
