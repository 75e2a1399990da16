"""Asynchronous successive halving: a trial goes on past a rung only if it is among the best that got there.

A trial is given its bars when it starts, so it needs no word from the driver and leaves no checkpoint.
"""

import bisect
from collections import defaultdict
from dataclasses import replace

import numpy as np

from autoctr_cli.nn.training.data import Fidelity
from autoctr_cli.search.journal import Record

_MIN_ARRIVALS = 3  # before that many have reached a rung, it stops nobody


class Halving:
    """What the trials so far scored at each rung, in sorted lists."""

    def __init__(self) -> None:
        self._arrived, self._finished, self._final = (defaultdict[int, list[float]](list) for _ in range(3))

    def tell(self, record: Record) -> Record:
        """The record as a searcher should see it.

        A stopped trial gets the loss to expect of it, had it gained what the finished ones did. That is
        never better than their median: it was stopped for being behind them.
        """
        outcome, last = record.outcome, len(record.outcome.rungs) - 1
        for rung, loss in enumerate(outcome.rungs):
            bisect.insort(self._arrived[rung], loss)
            if not outcome.stopped:
                bisect.insort(self._finished[rung], loss)
                bisect.insort(self._final[rung], outcome.valid_logloss or 0.0)
        if not (outcome.stopped and self._finished[last]):
            return record
        behind = max(outcome.rungs[last] - _quantile(self._finished[last], 0.5), 0.0)
        expected = _quantile(self._final[last], 0.5) + behind
        return replace(record, outcome=replace(outcome, valid_logloss=expected))

    def bars(self, fidelity: Fidelity) -> tuple[float | None, ...]:
        """The highest validation logloss with which an architecture passes each rung.

        Where time is short and trials are stretched, the first architecture already sets the bars.
        """
        least = 1 if fidelity.stretch > 1 else _MIN_ARRIVALS
        arrivals = (self._arrived[rung] for rung in range(len(fidelity.rungs)))
        return tuple(_quantile(each, fidelity.keep) if len(each) >= least else None for each in arrivals)


def _quantile(ordered: list[float], share: float) -> float:
    below, rest = divmod(share * (len(ordered) - 1), 1)
    return float(np.quantile(ordered[int(below) : int(below) + 2], rest))
