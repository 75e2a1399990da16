"""Write a search's Pareto front, with the measured latency of each network on it."""

from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.core.files import write_file
from autoctr_cli.nn.measure import measure_latency
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.report.run_charts import pareto_chart
from autoctr_cli.report.tables import write_table
from autoctr_cli.search.leaderboard import Leaderboard, ScoredCandidate


@dataclass(frozen=True)
class FrontRow:
    """One network of the Pareto front, as a line of pareto.csv."""

    trial: str  # for `final-fit trial=`
    valid_logloss: float  # the mean over its seeds
    seeds: int
    macs: int
    params: int  # without hashing
    width: int
    latency_ms: float  # to score one row alone
    batch_us_per_row: float  # microseconds per row, when a batch is scored
    architecture: str


def write_front(folder: Path, leaderboard: Leaderboard, data: TrainingData) -> list[FrontRow]:
    """Time each network of the front, write pareto.csv and pareto.svg in `folder`, and return the rows."""
    rows = [_row(scored, data) for scored in leaderboard.pareto_front()]
    write_table(folder / "pareto.csv", rows)
    write_file(folder / "pareto.svg", pareto_chart(leaderboard))
    return rows


def _row(scored: ScoredCandidate, data: TrainingData) -> FrontRow:
    cost = data.final_cost(*scored.candidate)
    seconds_alone, seconds_batched = measure_latency(data.plan(*scored.candidate))
    return FrontRow(
        trial=scored.first.short_name,
        valid_logloss=scored.loss,
        seeds=len(scored.losses),
        macs=cost.macs,
        params=cost.params,
        width=cost.width,
        latency_ms=round(1e3 * seconds_alone, 4),
        batch_us_per_row=round(1e6 * seconds_batched, 4),
        architecture=scored.first.architecture.describe(),
    )
