"""Measure a built network, independently of its plan: its cost by thop, and its latency by the clock."""

import copy
import statistics
import timeit
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import Plan

BATCH = 256
_TABLE_ROWS = 10_000  # per field at most, since filling a large table would take longer than the measuring
_ROW_RUNS, _BATCH_RUNS = 25, 5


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


def measure_latency(plan: Plan) -> tuple[float, float]:
    """Median seconds for one encoded row alone, and for each row of a batch, in fp32 on one CPU thread."""
    sizes = tuple(min(size, _TABLE_ROWS) for size in plan.features.field_sizes)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            network = Network(replace(plan, features=replace(plan.features, field_sizes=sizes))).eval()
            return _seconds(network, 1, _ROW_RUNS), _seconds(network, BATCH, _BATCH_RUNS) / BATCH
    finally:
        torch.set_num_threads(threads)


def _seconds(network: Network, rows: int, runs: int) -> float:
    features = network.plan.features
    ids = torch.randint(max(len(network.table), 1), (rows, features.lookups))
    batch = Batch(torch.randn(rows, features.dense), ids)
    return statistics.median(timeit.repeat(lambda: network(batch), number=1, repeat=runs + 1)[1:])
