"""Translate the raw inputs that a block names into positions among a network's values and embeddings."""

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

DENSE = "dense"  # the raw input that holds all plain values
SPARSE = "sparse"  # the raw input that holds all embeddings
KINDS = (DENSE, SPARSE)  # the raw inputs that exist without any feature groups

Grouping = tuple[tuple[str, tuple[str, ...]], ...]  # (feature group, its columns) pairs, sorted by group


def grouping(groups: Mapping[str, Iterable[str]]) -> Grouping:
    """Return a map from feature groups to their columns in the sorted, hashable form of a `Grouping`."""
    return tuple((group, tuple(groups[group])) for group in sorted(groups))


class Selection(NamedTuple):
    """Some of a network's inputs, as positions among its plain values and among its embeddings.

    `any(selection)` tells whether it holds anything.
    """

    dense: tuple[int, ...]
    fields: tuple[int, ...]


@dataclass(frozen=True)
class InputColumns:
    """The name of the data's column behind each of a network's plain values and embeddings.

    A name can occur more than once. A binned number, for instance, is behind a plain value and an embedding.

    Example:
        >>> columns = InputColumns(dense=("age", "price"), fields=("user_id", "ad_id", "price"))
        >>> groups = grouping({"user": ["user_id", "age"], "ad": ["ad_id", "price"]})
        >>> columns.select(("ad",), groups)
        Selection(dense=(1,), fields=(1, 2))
        >>> columns.without(["price"])
        InputColumns(dense=('age',), fields=('user_id', 'ad_id'))
    """

    dense: tuple[str, ...]
    fields: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        """The distinct names of the columns, in the order of their first occurrence."""
        return list(dict.fromkeys(self.dense + self.fields))

    def subset(self, selection: Selection) -> "InputColumns":
        """Return the columns behind the selected values and embeddings."""
        return InputColumns(
            dense=tuple(self.dense[position] for position in selection.dense),
            fields=tuple(self.fields[position] for position in selection.fields),
        )

    def kept(self, drop: Collection[str]) -> Selection:
        """Return what remains when the columns in `drop` are left out, or everything if nothing would."""
        wanted = set(self.dense + self.fields) - set(drop)
        if not wanted:
            return self.select(KINDS, ())
        return Selection(_positions(self.dense, wanted), _positions(self.fields, wanted))

    def without(self, drop: Collection[str]) -> "InputColumns":
        """Return the columns that are `kept` when those in `drop` are left out."""
        return self.subset(self.kept(drop)) if drop else self

    @functools.lru_cache(maxsize=4096)  # noqa: B019 - it only keeps tuples of names alive
    def select(self, raw: tuple[str, ...], groups: Grouping) -> Selection:
        """Return the values and embeddings that the `raw` inputs hold, each once even if inputs overlap."""
        in_groups = {column for group, members in groups if group in raw for column in members}
        return Selection(
            dense=_positions(self.dense, set(self.dense) if DENSE in raw else in_groups),
            fields=_positions(self.fields, set(self.fields) if SPARSE in raw else in_groups),
        )

    def unread(self, raw: tuple[str, ...], groups: Grouping) -> Selection:
        """Return the values and embeddings that none of the `raw` inputs holds."""
        read = self.select(raw, groups)
        return Selection(
            dense=tuple(sorted(set(range(len(self.dense))) - set(read.dense))),
            fields=tuple(sorted(set(range(len(self.fields))) - set(read.fields))),
        )

    def raw_inputs(self, groups: Grouping = ()) -> tuple[str, ...]:
        """Return those of "dense", "sparse" and the feature groups that hold anything in this data."""
        return tuple(name for name in (*KINDS, *dict(groups)) if any(self.select((name,), groups)))

    def cover(self, raw: tuple[str, ...], groups: Grouping) -> tuple[str, ...]:
        """Return raw inputs that name what `raw` leaves unread, without overlapping it or each other.

        They are chosen greedily in the order of `raw_inputs`, so some columns may stay uncovered.
        """
        chosen: tuple[str, ...] = ()
        for name in self.raw_inputs(groups):
            held = self.select((name,), groups)
            unread = self.unread(raw + chosen, groups)
            if set(held.dense) <= set(unread.dense) and set(held.fields) <= set(unread.fields):
                chosen += (name,)
        return chosen

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def groups_of(self, raw: tuple[str, ...], groups: Grouping) -> frozenset[str]:
        """Return the feature groups that the `raw` inputs name, or reach through "dense" or "sparse"."""
        through_kinds = set(self.subset(self.select(raw, ())).names)
        reached = (group for group, members in groups if group in raw or through_kinds & set(members))
        return frozenset(reached).intersection(self.raw_inputs(groups))


def _positions(columns: tuple[str, ...], wanted: set[str]) -> tuple[int, ...]:
    return tuple(position for position, column in enumerate(columns) if column in wanted)
