"""Measure a built network, independently of its plan: its cost by thop, and its latency by the clock."""

import copy
import statistics
import timeit
import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from autoctr_cli.core.cost import Cost
from autoctr_cli.nn.batch import Batch
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import InputSizes, Plan

_BATCH_ROWS = 256  # of the batch whose latency is measured
_MAX_FIELD_ROWS = 10_000  # filling a larger table would take longer than the measuring
_ROW_RUNS = 25
_BATCH_RUNS = 5


def measure_cost(network: Network) -> Cost:
    """Return the network's parameter count, and the MACs that thop counts in a forward pass of one row."""
    features = network.plan.features
    batch = _as_one_request(torch.zeros(1, features.dense), torch.zeros(1, features.lookups).long(), features)
    rules: dict[type, Any] = {
        type(module): _count_by_method for module in network.modules() if hasattr(module, "count_macs")
    }
    rules[nn.BatchNorm1d] = _count_nothing
    with warnings.catch_warnings(action="ignore"):  # thop uses distutils, which warns
        import thop

        # thop leaves buffers on what it profiles. The copy shares the table, which can be large.
        twin = copy.deepcopy(network, {id(network.table): network.table})
        macs, _ = thop.profile(twin, (batch,), custom_ops=rules, verbose=False)
    return Cost(round(macs), sum(parameter.numel() for parameter in network.parameters()))


def _as_one_request(numbers: Tensor, ids: Tensor, features: InputSizes) -> Batch:
    """Return a batch that runs every block, also those across the request."""
    relative = torch.zeros(len(ids), features.relative)
    return Batch(numbers, ids, relative=relative, requests=torch.zeros(len(ids), dtype=torch.int32))


def _count_by_method(module: Any, arguments: tuple[Any, ...], _output: Any) -> None:
    """Add the MACs that a module reports through its `count_macs` to thop's total."""
    module.total_ops += module.count_macs(*arguments)


def _count_nothing(*_: Any) -> None:
    """Count no MACs for batch normalisation, which can be folded into a linear layer for prediction."""


def measure_latency(plan: Plan) -> tuple[float, float]:
    """Time an untrained network of this plan on random rows, in fp32 on one CPU thread.

    Returns:
        The median seconds to score one row alone, and the median seconds per row in a batch of 256.
    """
    field_sizes = tuple(min(size, _MAX_FIELD_ROWS) for size in plan.features.field_sizes)
    small_plan = replace(plan, features=replace(plan.features, field_sizes=field_sizes))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            network = Network(small_plan).eval()
            row_seconds = _median_seconds(network, 1, _ROW_RUNS)
            batch_seconds = _median_seconds(network, _BATCH_ROWS, _BATCH_RUNS)
    finally:
        torch.set_num_threads(threads)
    return row_seconds, batch_seconds / _BATCH_ROWS


def _median_seconds(network: Network, rows: int, runs: int) -> float:
    """Return the median seconds of a forward pass over so many `rows`, after one pass to warm up."""
    features = network.plan.features
    ids = torch.randint(max(len(network.table), 1), (rows, features.lookups))
    batch = _as_one_request(torch.randn(rows, features.dense), ids, features)
    timings = timeit.repeat(lambda: network(batch), number=1, repeat=runs + 1)
    return statistics.median(timings[1:])
