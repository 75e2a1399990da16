"""What a feature family is told about a data set when it proposes features, and the keys worth proposing."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from autoctr_cli.features.pace import Pace

if TYPE_CHECKING:
    from autoctr_cli.features.encoding import derived
    from autoctr_cli.features.number_survey import NumberSummary
    from autoctr_cli.features.readings.content import Content

Key = tuple[str, ...]  # columns whose values together pick one state; the empty key stands for all rows

MAX_KEY_COLUMNS = 3
_PAIRED_COLUMNS = 16  # only the strongest columns are combined, since the pairs grow with their square


class DateColumn(NamedTuple):
    """A column of dates before their row's time, and the range of their ages in training, in seconds."""

    name: str
    youngest: float
    oldest: float


@dataclass(frozen=True)
class Schema:
    """A data set's columns, side tables included. Each list begins with those that predict the label best.

    >>> schema = Schema(categories=("user", "item", "brand"), numbers=("price",), user="user", item="item")
    >>> list(schema.longer_keys(("item",), schema.categories))
    [('user', 'item'), ('item', 'brand')]
    """

    categories: tuple[str, ...] = ()  # categorical columns with one value in a cell
    lists: tuple[str, ...] = ()  # categorical columns with several values in a cell
    texts: tuple[str, ...] = ()  # columns of free text, which are categories too if their cells recur
    numbers: tuple[str, ...] = ()  # numeric columns with one number in a cell
    user: str | None = None  # the columns of `dataset.user` and `dataset.item`, unless they are dropped
    item: str | None = None
    time: str | None = None
    lag: float | None = None  # the seconds of `dataset.refresh`, or None if the memory is frozen
    span: float = 0.0  # the seconds that the training rows span, or 0 without a time
    click_rate: float = 0.5
    ranking: tuple[str, ...] = ()  # the categories, lists and numbers together
    dependencies: frozenset[tuple[str, str]] = frozenset()  # the pairs for which `describes` holds
    has_requests: bool = False  # whether the log has a `dataset.request`
    contents: tuple["Content", ...] = ()  # the columns by which two rows can be compared
    sequences: tuple["derived.Sequence", ...] = ()  # those of `dataset.sequences`
    # The name of a side column's table, by that column and its key, if one column alone finds the side row.
    side_tables: Mapping[tuple[str, str], str] = field(default_factory=dict)
    # The numbers that are left out because they seem to follow the click. Only earlier rows' may be read.
    outcomes: tuple["NumberSummary", ...] = ()
    varying_numbers: tuple["NumberSummary", ...] = ()  # the first `numbers` that do not follow the date
    pace: Pace = field(default_factory=Pace)
    has_minutes: bool = False  # whether the rows' times are dates whose time of day is finer than the hour
    dates: tuple[DateColumn, ...] = ()

    @property
    def item_contents(self) -> list["Content"]:
        """The `contents` that describe the item. Any vector is taken to, unless it is known as the user's."""
        return [
            content
            for content in self.contents
            if self.describes(content.column, self.item)
            or (content.kind == "vector" and not self.describes(content.column, self.user))
        ]

    def unset(self, *roles: Literal["user", "item", "time"]) -> list[str]:
        """Return the `dataset` keys of those of these roles that no column has.

        >>> Schema(user="reader").unset("user", "time")
        ['dataset.time']
        """
        return [f"dataset.{role}" for role in roles if not getattr(self, role)]

    def half_lives(self, key: Key) -> tuple[int, ...]:
        """Return ascending half-lives in seconds that suit a key in this log, or none if it has no time."""
        return self.pace.half_lives(of_user=self.user in key)

    def describes(self, column: str, other: str | None) -> bool:
        """Tell whether a value of `other` nearly always has one value of `column`, as an item has a brand."""
        return (column, other) in self.dependencies

    def key(self, columns: Iterable[str]) -> Key:
        """Return these columns in the one order in which keys are proposed: user, item, and then by name."""
        return tuple(sorted(set(columns), key=lambda name: (name != self.user, name != self.item, name)))

    def keys(self, columns: Sequence[str]) -> list[Key]:
        """Return each of these columns as a key, and then the pairs of the first, strongest pairs first."""
        leaders = columns[:_PAIRED_COLUMNS]
        pairs = [(earlier, later) for position, later in enumerate(leaders) for earlier in leaders[:position]]
        return [(name,) for name in columns] + [self.key(pair) for pair in pairs if self._all_add(pair)]

    def longer_keys(self, key: Key, columns: Sequence[str]) -> Iterable[Key]:
        """Yield the keys that have one of the first of these columns beside those of `key`."""
        if not 0 < len(key) < MAX_KEY_COLUMNS:
            return
        for name in columns[:_PAIRED_COLUMNS]:
            if name not in key and self._all_add((*key, name)):
                yield self.key((*key, name))

    def _all_add(self, key: Key) -> bool:
        """Tell whether each column divides the rows further than any one of the others does."""
        return not any(self.describes(*pair) for pair in itertools.permutations(key, 2))


def key_name(key: Key) -> str:
    """Return a key as people read it, such as `user & item`."""
    return " & ".join(key) or "all rows"
