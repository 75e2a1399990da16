"""Write a search's Pareto front, with the measured latency of each network on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.core.checked import plain
from autoctr_cli.core.files import write_text
from autoctr_cli.model.latency import measure_latency
from autoctr_cli.report.run_charts import pareto_chart
from autoctr_cli.report.tables import write_table
from autoctr_cli.runs.journal import Record
from autoctr_cli.search.leaderboard import ScoredCandidate, all_contenders
from autoctr_cli.search.pareto import pareto_front, trial_name
from autoctr_cli.training.data import Workbench


@dataclass(frozen=True)
class FrontRow:
    trial: str  # for `final-fit trial=`
    valid_logloss: float  # the mean over its seeds
    seeds: int
    macs: int
    params: int  # without hashing
    width: int
    latency_ms: float
    batch_us_per_row: float
    architecture: str


def write_front(folder: Path, records: Sequence[Record], bench: Workbench) -> list[FrontRow]:
    everything = all_contenders(records)
    rows = [_row(scored, bench) for scored in pareto_front(everything)]
    write_table(folder / "pareto.csv", map(plain, rows))
    write_text(folder / "pareto.svg", pareto_chart(everything))
    return rows


def _row(scored: ScoredCandidate, bench: Workbench) -> FrontRow:
    design = scored.architecture, scored.recipe
    cost, (alone, batched) = bench.final_cost(*design), measure_latency(bench.plan(*design))
    return FrontRow(
        trial_name(scored.first),
        scored.loss,
        len(scored.losses),
        cost.macs,
        cost.params,
        cost.width,
        round(1e3 * alone, 4),
        round(1e6 * batched, 4),
        scored.architecture.describe(),
    )
