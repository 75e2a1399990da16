"""Which of a data set's columns a block's raw inputs stand for."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

DENSE, SPARSE = "dense", "sparse"
KINDS = (DENSE, SPARSE)  # the raw inputs that need no groups

Grouping = tuple[tuple[str, tuple[str, ...]], ...]  # groups in order, each with its columns


def grouping(groups: Mapping[str, Iterable[str]]) -> Grouping:
    return tuple((group, tuple(groups[group])) for group in sorted(groups))


class Selection(NamedTuple):
    """Positions among the dense values and among the embeddings."""

    dense: tuple[int, ...]
    fields: tuple[int, ...]


@dataclass(frozen=True)
class Columns:
    """The column behind each dense value and each embedding. A binned number is behind one of each."""

    dense: tuple[str, ...]
    fields: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.dense + self.fields))

    def at(self, selection: Selection) -> "Columns":
        dense, fields = selection
        return Columns(tuple(self.dense[i] for i in dense), tuple(self.fields[i] for i in fields))

    def kept(self, drop: Collection[str]) -> Selection:
        """What is left without these columns. Data that has no others keeps them."""
        left = Selection(*(_positions(part, set(part) - set(drop)) for part in (self.dense, self.fields)))
        return left if any(left) else self.select(KINDS, ())

    def without(self, drop: Collection[str]) -> "Columns":
        return self.at(self.kept(drop)) if drop else self

    @functools.lru_cache(maxsize=4096)  # noqa: B019 - it only keeps tuples of names alive
    def select(self, raw: tuple[str, ...], groups: Grouping) -> Selection:
        """Each column once, however many of the `raw` inputs hold it."""
        named = {column for group, members in groups if group in raw for column in members}
        parts = (DENSE, self.dense), (SPARSE, self.fields)
        return Selection(*(_positions(part, set(part) if name in raw else named) for name, part in parts))

    def unread(self, raw: tuple[str, ...], groups: Grouping) -> Selection:
        pairs = zip(self.select(KINDS, ()), self.select(raw, groups), strict=True)
        return Selection(*(tuple(sorted(set(every) - set(read))) for every, read in pairs))

    def raw_inputs(self, groups: Grouping = ()) -> tuple[str, ...]:
        """The raw inputs that hold anything."""
        return tuple(name for name in (*KINDS, *dict(groups)) if any(self.select((name,), groups)))

    def cover(self, raw: tuple[str, ...], groups: Grouping) -> tuple[str, ...]:
        """The further raw inputs that hold only columns which `raw` does not, each column once."""
        found: tuple[str, ...] = ()
        for name in self.raw_inputs(groups):
            pairs = zip(self.select((name,), groups), self.unread(raw + found, groups), strict=True)
            found += (name,) * all(set(own) <= set(free) for own, free in pairs)
        return found

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def groups_of(self, raw: tuple[str, ...], groups: Grouping) -> frozenset[str]:
        """The groups of what these raw inputs hold."""
        whole, live = set(self.at(self.select(raw, ())).names), self.raw_inputs(groups)
        held = (group for group, members in groups if group in raw or whole & set(members))
        return frozenset(held).intersection(live)


def _positions(columns: tuple[str, ...], wanted: set[str]) -> tuple[int, ...]:
    return tuple(position for position, column in enumerate(columns) if column in wanted)
