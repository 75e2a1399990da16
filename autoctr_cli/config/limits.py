"""The `limits` keys: no network above them is trained, and no model above them is delivered."""

from collections.abc import Sequence
from dataclasses import dataclass

from autoctr_cli.core.checked import Checked, Count, Positive
from autoctr_cli.core.cost import Cost

_MACS_A_MILLISECOND = 10_000_000


@dataclass(frozen=True)
class Limits(Checked):
    """The most that a network, or a model's members together, may cost."""

    macs: Count | None = None
    params: Count | None = None  # embeddings included
    width: Count | None = None
    latency_ms: Positive | None = None  # of one raw row in the runtime, which is measured at the end

    @property
    def _bounds(self) -> dict[str, int | None]:
        """A latency also bounds the MACs, by more than any core does in that time."""
        macs = [self.macs, self.latency_ms and round(self.latency_ms * _MACS_A_MILLISECOND)]
        return {"macs": min(filter(None, macs), default=None), "params": self.params, "width": self.width}  # type: ignore[dict-item]

    def allow(self, cost: Cost) -> bool:
        return all(limit is None or getattr(cost, name) <= limit for name, limit in self._bounds.items())

    def cure(self, costs: Sequence[Cost]) -> str:
        """What to raise, when none of these costs is allowed."""
        least = {name: min(getattr(cost, name) for cost in costs) for name in self._bounds}
        if self.latency_ms and least["macs"] > self.latency_ms * _MACS_A_MILLISECOND:
            return f"The smallest have {least['macs']:,} MACs: raise limits.latency_ms."
        keys = [name for name, limit in self._bounds.items() if limit and limit < least[name]]
        if not keys:  # each can be met, but not by one network
            keys = [name for name, limit in self._bounds.items() if limit]
            nearest = min(
                costs, key=lambda cost: max(getattr(cost, k) / (self._bounds[k] or 1) for k in keys)
            )
            return f"The nearest has {_figures(**vars(nearest))}: raise {_either(keys)}."
        return f"The smallest have {_figures(**least)}: raise {_either(keys, 'and')}."


def _figures(macs: int, params: int, width: int) -> str:
    return f"{macs:,} MACs, {params:,} parameters and a width of {width:,}"


def _either(keys: Sequence[str], word: str = "or") -> str:
    return f" {word} ".join(f"limits.{key}" for key in keys)
