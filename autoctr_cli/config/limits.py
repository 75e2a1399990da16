"""The `limits` keys, which cap the size of each network that is trained and of the model that is written."""

from collections.abc import Sequence
from dataclasses import dataclass

from autoctr_cli.core.checked import Checked, Count, Positive
from autoctr_cli.core.cost import Cost

# More than any core does, so a latency limit rules out only the networks that cannot possibly meet it.
_MACS_PER_MILLISECOND = 10_000_000


@dataclass(frozen=True)
class Limits(Checked):
    """The most that a network, or a model's members together, may cost. None sets no limit.

    Attributes:
        macs: Multiply-accumulate operations for scoring one row.
        params: Parameters, including the embeddings.
        width: Values for one row in the widest layer.
        latency_ms: Milliseconds in which the runtime scores one raw row. It is measured on the finished
            model. Until then it only acts as a generous limit on the MACs.

    >>> limits = Limits(macs=1000)
    >>> cost = Cost(macs=2500, params=300, width=16)
    >>> limits.allow(cost)
    False
    >>> limits.advice_to_raise([cost])
    'The smallest networks have 2,500 MACs, 300 parameters and a width of 16: raise limits.macs.'
    """

    macs: Count | None = None
    params: Count | None = None
    width: Count | None = None
    latency_ms: Positive | None = None

    @property
    def _bounds(self) -> dict[str, int]:
        """The limits that are set, by their field in `Cost`. A latency counts as a limit on the MACs."""
        macs_within_latency = round((self.latency_ms or 0) * _MACS_PER_MILLISECOND)
        macs = min(filter(None, [self.macs, macs_within_latency]), default=None)
        limits = {"macs": macs, "params": self.params, "width": self.width}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def allow(self, cost: Cost) -> bool:
        """Return whether a cost is within all the limits."""
        return all(getattr(cost, name) <= limit for name, limit in self._bounds.items())

    def advice_to_raise(self, costs: Sequence[Cost]) -> str:
        """Return a sentence that tells the user which limits to raise, when none of `costs` is allowed."""
        smallest = Cost(
            macs=min(cost.macs for cost in costs),
            params=min(cost.params for cost in costs),
            width=min(cost.width for cost in costs),
        )
        if self.latency_ms and smallest.macs > self.latency_ms * _MACS_PER_MILLISECOND:
            return f"The smallest networks have {smallest.macs:,} MACs: raise limits.latency_ms."

        bounds = self._bounds
        never_met = [f"limits.{name}" for name, limit in bounds.items() if limit < getattr(smallest, name)]
        if never_met:
            return f"The smallest networks have {_in_words(smallest)}: raise {' and '.join(never_met)}."

        # Each limit is met by some network, but no network meets them all.
        def worst_ratio(cost: Cost) -> float:
            return max(getattr(cost, name) / limit for name, limit in bounds.items())

        keys = " or ".join(f"limits.{name}" for name in bounds)
        return f"The network nearest to them has {_in_words(min(costs, key=worst_ratio))}: raise {keys}."


def _in_words(cost: Cost) -> str:
    return f"{cost.macs:,} MACs, {cost.params:,} parameters and a width of {cost.width:,}"
