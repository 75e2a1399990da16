"""The cost of a built network as thop measures it, independently of the plan."""

import copy
import warnings
from typing import Any

import torch
from torch import nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.model.batch import Batch
from autoctr_cli.model.network import Network


def measure_cost(network: Network) -> Cost:
    with warnings.catch_warnings(action="ignore"):  # thop uses distutils, which warns
        import thop

        rules: dict[type, Any] = {type(m): _own_rule for m in network.modules() if hasattr(m, "count_macs")}
        features = network.plan.features
        batch = Batch(torch.zeros(1, features.dense), torch.zeros(1, features.lookups, dtype=torch.long))
        # thop leaves buffers on what it profiles. The copy shares the table, which can be large.
        twin = copy.deepcopy(network, {id(network.table): network.table})
        macs, _ = thop.profile(twin, (batch,), custom_ops=rules | {nn.BatchNorm1d: _folded}, verbose=False)
    return Cost(round(macs), sum(parameter.numel() for parameter in network.parameters()))


def _own_rule(module: Any, arguments: tuple[Any, ...], _: Any) -> None:
    module.total_ops += module.count_macs(*arguments)


def _folded(*_: Any) -> None:
    """Batch normalisation folds into a linear layer at prediction time."""
