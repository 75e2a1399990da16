"""Write a search's Pareto front, with the measured latency of each network on it."""

from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.core.files import write_file
from autoctr_cli.nn.measure import measure_latency
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.report.run_charts import pareto_chart
from autoctr_cli.report.tables import write_table
from autoctr_cli.search.journal import trial_name
from autoctr_cli.search.leaderboard import Leaderboard, ScoredCandidate


@dataclass(frozen=True)
class FrontRow:
    """A line of pareto.csv."""

    trial: str  # for `final-fit trial=`
    valid_logloss: float  # the mean over its seeds
    seeds: int
    macs: int
    params: int  # without hashing
    width: int
    latency_ms: float
    batch_us_per_row: float
    architecture: str


def write_front(folder: Path, leaderboard: Leaderboard, data: TrainingData) -> list[FrontRow]:
    rows = [_row(scored, data) for scored in leaderboard.pareto_front()]
    write_table(folder / "pareto.csv", rows)
    write_file(folder / "pareto.svg", pareto_chart(leaderboard))
    return rows


def _row(scored: ScoredCandidate, data: TrainingData) -> FrontRow:
    cost, (alone, batched) = data.final_cost(*scored.candidate), measure_latency(data.plan(*scored.candidate))
    name, text = trial_name(scored.first), scored.first.architecture.describe()
    sizes, latencies = (cost.macs, cost.params, cost.width), (round(1e3 * alone, 4), round(1e6 * batched, 4))
    return FrontRow(name, scored.loss, len(scored.losses), *sizes, *latencies, text)
