"""How long a planned network takes to predict, by the clock."""

import statistics
import timeit
from dataclasses import replace

import torch

from autoctr_cli.model.batch import Batch
from autoctr_cli.model.network import Network
from autoctr_cli.space.plan import Plan

BATCH = 256
_TABLE_ROWS = 10_000  # per field at most, since filling a large table would take longer than the measuring
_ROW_RUNS, _BATCH_RUNS = 25, 5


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
