"""Asynchronous successive halving: a trial goes on past a rung only if it is among the best that got there.

A *rung* is a share of a trial's epochs at which it is validated. A trial is given its pruning thresholds when
it starts, so it needs no word from the driver and leaves no checkpoint.
"""

import bisect
from collections import defaultdict
from dataclasses import replace

import numpy as np

from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.training.data import Fidelity
from autoctr_cli.search.trial import Record

_MIN_ARRIVALS = 3  # before that many trials have reached a rung, it prunes none
_MIN_MARGIN = 0.005  # the share of its parent's logloss by which a mutant may always trail at a rung


class Halving:
    """What the trials so far scored at each rung.

    >>> halving = Halving()
    >>> for loss in (0.50, 0.52, 0.54):
    ...     _ = halving.tell(Outcome("ok", loss - 0.1, rungs=(loss,)))
    >>> halving.thresholds(Fidelity(rungs=(0.5,)))
    (0.52,)
    """

    def __init__(self) -> None:
        # Each maps a rung's position to a sorted list of loglosses.
        self._arrived: dict[int, list[float]] = defaultdict(list)  # of all that reached the rung
        self._finished: dict[int, list[float]] = defaultdict(list)  # of those that were never pruned
        self._final: dict[int, list[float]] = defaultdict(list)  # of the same trials, at their end

    def tell(self, outcome: Outcome) -> Outcome:
        """Take in an outcome, and return it as a searcher should see it.

        A pruned trial gets the logloss to expect of it, had it gained what the finished ones did. That is
        never better than their median, since it was pruned for being behind them.
        """
        for rung, loss in enumerate(outcome.rungs):
            bisect.insort(self._arrived[rung], loss)
            if not outcome.stopped:
                bisect.insort(self._finished[rung], loss)
                bisect.insort(self._final[rung], outcome.valid_logloss or 0.0)
        last = len(outcome.rungs) - 1
        if not (outcome.stopped and self._finished[last]):
            return outcome
        behind = max(outcome.rungs[last] - _quantile(self._finished[last], 0.5), 0.0)
        return replace(outcome, valid_logloss=_quantile(self._final[last], 0.5) + behind)

    def thresholds(self, fidelity: Fidelity) -> tuple[float | None, ...]:
        """Return the highest validation logloss with which a new architecture passes each rung.

        Where time is short and trials are stretched, the first architecture already sets the thresholds.
        """
        least = 1 if fidelity.stretch > 1 else _MIN_ARRIVALS
        arrivals = (self._arrived[rung] for rung in range(len(fidelity.rungs)))
        return tuple(
            _quantile(losses, fidelity.keep) if len(losses) >= least else None for losses in arrivals
        )


def no_pruning(fidelity: Fidelity) -> tuple[None, ...]:
    """Return thresholds that prune nothing, but have a trial record its logloss at each rung."""
    return (None,) * len(fidelity.rungs)


def thresholds_below(parent: Record) -> tuple[float | None, ...]:
    """Return the thresholds of a mutant that has its parent's recipe.

    At each rung, it may be twice as far from the parent's final logloss as the parent was there.
    """
    final = parent.outcome.valid_logloss or 0.0
    thresholds = [loss + max(loss - final, _MIN_MARGIN * final) for loss in parent.outcome.rungs]
    unreached = len(parent.trial.thresholds) - len(thresholds)
    return (*thresholds, *[None] * unreached)


def _quantile(ordered: list[float], share: float) -> float:
    """Interpolate a quantile of a sorted list, in constant time."""
    below, rest = divmod(share * (len(ordered) - 1), 1)
    return float(np.quantile(ordered[int(below) : int(below) + 2], rest))
