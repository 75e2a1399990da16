"""Print how far a search's cost model was from the seconds of its trials.

    python scripts/cost_model_error.py RUN [RUN ...]

Each RUN is a search with `workers=1` on an idle core, or a folder that holds some.
"""

import argparse
import statistics
from dataclasses import replace

from autoctr_cli.core.checked import parse
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.training.data import Fidelity, TrainingData
from autoctr_cli.runs.directory import find_runs
from autoctr_cli.search.journal import searched_networks
from autoctr_cli.search.stored import StoredSearch


def table_row(run: StoredSearch) -> str:
    """Return the table's line for one search, over the networks that it trained without a failure."""
    data = TrainingData(run.store(), buildable_types(run.settings.blocks.types))
    data = replace(data, fidelity=parse(Fidelity, run.manifest["fidelity"], str(run.folder)))
    cost_model = parse(CostModel, run.manifest["cost_model"], str(run.folder))
    records = [record for record in searched_networks(run.records) if record.outcome.status == "ok"]
    real = [record.outcome.seconds for record in records]
    planned = [
        cost_model.seconds(data, record.trial.candidate, record.outcome.rows_seen) for record in records
    ]
    error = statistics.median(abs(plan / seconds - 1) for plan, seconds in zip(planned, real, strict=True))
    return f"| {run.folder} | {len(real)} | {error:.0%} | {sum(planned) / sum(real):.2f} |"


def main() -> None:
    """Print the table, with a line for each search."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    options = parser.parse_args()
    print("| Search | Trials | Median error | Planned over real seconds |")
    print("|---|---|---|---|")
    for folder in find_runs(options.runs, "search"):
        print(table_row(StoredSearch.read(folder)))


if __name__ == "__main__":
    main()
