"""The `limits` keys: no network above them is trained, and no model above them is delivered."""

from collections.abc import Sequence
from dataclasses import dataclass

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.core.cost import Cost


@dataclass(frozen=True)
class Limits(Checked):
    """The most that a network, or a model's networks together, may cost."""

    macs: Count | None = None
    params: Count | None = None  # embeddings included
    width: Count | None = None

    def allow(self, cost: Cost) -> bool:
        pairs = (cost.macs, self.macs), (cost.params, self.params), (cost.width, self.width)
        return all(limit is None or value <= limit for value, limit in pairs)

    def cure(self, costs: Sequence[Cost]) -> str:
        """What to raise, when none of these costs is allowed."""
        least = {name: min(getattr(cost, name) for cost in costs) for name in vars(self)}
        keys = [name for name, limit in vars(self).items() if limit and limit < least[name]]
        if not keys:  # each can be met, but not by one network
            keys = [name for name, limit in vars(self).items() if limit]
            nearest = min(costs, key=lambda cost: max(getattr(cost, k) / getattr(self, k) for k in keys))
            return f"The nearest has {_figures(**vars(nearest))}: raise {_either(keys)}."
        return f"The smallest have {_figures(**least)}: raise {_either(keys, 'and')}."


def _figures(macs: int, params: int, width: int) -> str:
    return f"{macs:,} MACs, {params:,} parameters and a width of {width:,}"


def _either(keys: Sequence[str], word: str = "or") -> str:
    return f" {word} ".join(f"limits.{key}" for key in keys)
