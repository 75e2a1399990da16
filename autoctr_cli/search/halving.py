"""Asynchronous successive halving: a trial goes on past a rung only if it is among the best that got there.

A trial is given its bars when it starts, so it needs no word from the driver and leaves no checkpoint.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autoctr_cli.runs.journal import Record
from autoctr_cli.training.trial import Outcome

_MIN_ARRIVALS = 3  # before that many have reached a rung, it stops nobody


def bars(earlier: Sequence[Record], rungs: int, keep: float) -> tuple[float | None, ...]:
    """The highest validation logloss that passes each rung."""
    arrivals = ([r.outcome.rungs[k] for r in earlier if len(r.outcome.rungs) > k] for k in range(rungs))
    return tuple(float(np.quantile(each, keep)) if len(each) >= _MIN_ARRIVALS else None for each in arrivals)


def projected(outcome: Outcome, earlier: Sequence[Record]) -> Outcome:
    """A stopped trial's outcome with the loss to expect of it, had it gained what the finished ones did.

    That is never better than their median: it was stopped for being behind them.
    """
    if not outcome.stopped:
        return outcome
    rung = len(outcome.rungs) - 1
    finished = [r.outcome for r in earlier if not r.outcome.stopped and len(r.outcome.rungs) > rung]
    if not finished:
        return outcome
    behind = outcome.rungs[rung] - statistics.median(each.rungs[rung] for each in finished)
    typical = statistics.median(each.valid_logloss or 0.0 for each in finished)
    return replace(outcome, valid_logloss=typical + max(behind, 0.0))


def as_projected(records: Sequence[Record]) -> list[Record]:
    """The records as the searcher was told them."""
    return [
        replace(record, outcome=projected(record.outcome, records[:n])) if record.outcome.stopped else record
        for n, record in enumerate(records)
    ]
