"""One case of the contract suite."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """A feature over the columns of `log.py`, and what it should give.

    Attributes:
        name: The case's name in the ids of the tests.
        family: The key of its class in FAMILIES.
        feature: Makes the feature from the `MemoryDesign` that it will join, and the `Encoder`.
        naive: Returns the feature's columns from (feature, row, seen), with NaN for an unknown number. The
            row has neither its label nor its outcomes, and `seen` is a `log.Seen`.
        planted: Returns from (row, seen) what to add to the row's logit, with a spread of about 1, so that
            the selector should take a feature of this family. It is None if the family proposes nothing.
        needs_time: Whether the feature is left out of a log without a time.
        tolerance: How far a number may be from the naive one, in the feature's own units.
        moves_whole_requests: Whether the planted signal is the same in all the rows of a request, so that
            it is found only in a log without requests.
    """

    name: str
    family: str
    feature: Callable
    naive: Callable
    planted: Callable | None = None
    needs_time: bool = True
    tolerance: float = 1e-3
    moves_whole_requests: bool = False
