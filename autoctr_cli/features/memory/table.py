"""The states that one feature keeps for the values of its key."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Cap = tuple[int, Callable[[np.ndarray], np.ndarray]]  # the most values, and how fresh each state is


class Table(NamedTuple):
    """States in the order of their values' hashes. A value that was never seen has a state of zeros."""

    hashes: np.ndarray
    states: np.ndarray

    def gather(self, hashes: np.ndarray) -> np.ndarray:
        """Return a copy of the states of the values with these hashes."""
        if not len(self.hashes):
            return np.zeros((len(hashes), *self.states.shape[1:]), self.states.dtype)
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        states = self.states.take(places, 0)
        states[self.hashes[places] != hashes] = 0
        return states

    def only(self, hashes: np.ndarray) -> "Table":
        """Return a table of the states of these values, which may repeat or be new."""
        distinct = np.unique(hashes)
        return Table(distinct, self.gather(distinct))

    def updated(self, newer: "Table", cap: Cap | None = None) -> "Table":
        """Return the table with the `newer` states, and without the stalest values that exceed the `cap`."""
        hashes = np.concatenate([newer.hashes, self.hashes])
        order = np.argsort(hashes, kind="stable")  # which merges the two runs
        order = order[np.diff(hashes[order], prepend=np.uint64(0)) > 0]  # nor is the missing value kept
        if cap and len(order) > cap[0]:
            most, freshness = cap
            fresh = np.concatenate([freshness(newer.states), freshness(self.states)])[order]
            order = order[np.sort(np.argpartition(fresh, -most)[-most:])]
        if not len(self.hashes):
            return Table(hashes[order], newer.states.take(order, 0))
        states = self.states.take(order - len(newer.hashes), 0, mode="clip")
        changed = np.flatnonzero(order < len(newer.hashes))
        states[changed] = newer.states.take(order[changed], 0)
        return Table(hashes[order], states)
