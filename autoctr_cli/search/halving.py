"""Asynchronous successive halving: a trial goes on past a rung only if it is among the best that got there.

A trial is given its bars when it starts, so it needs no word from the driver and leaves no checkpoint.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autoctr_cli.evaluation.trial import Outcome, StageName
from autoctr_cli.runs.journal import FILES, TRIALS, Record
from autoctr_cli.training.data import Fidelity

_MIN_ARRIVALS = 3  # before that many have reached a rung, it stops nobody


def bars(stage: StageName, earlier: Sequence[Record], fidelity: Fidelity) -> tuple[float | None, ...]:
    """The highest validation logloss that passes each rung.

    Recipes have none: one with a stronger L2 can be far behind at half time and still end ahead.
    Where time is short and trials are stretched, the first architecture already sets the bars.
    """
    if FILES[stage] != TRIALS:
        return ()
    least, rungs = 1 if fidelity.stretch > 1 else _MIN_ARRIVALS, range(len(fidelity.rungs))
    arrivals = ([r.outcome.rungs[k] for r in earlier if len(r.outcome.rungs) > k] for k in rungs)
    return tuple(float(np.quantile(each, fidelity.keep)) if len(each) >= least else None for each in arrivals)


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
