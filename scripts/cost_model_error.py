"""Print how far a search's cost model was from the seconds of its trials, for docs/benchmarks.md.

    python scripts/cost_model_error.py RUN [RUN ...]

Each RUN is a search with `workers=1` on an idle core, or a folder that holds some.
"""

import statistics
import sys
from dataclasses import replace

from autoctr_cli.core.checked import parse
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.training.data import Fidelity, TrainingData
from autoctr_cli.runs.directory import find_runs
from autoctr_cli.search.stored import StoredSearch

print("| Search | Trials | Median error | Planned over real seconds |")
print("|---|---|---|---|")
for run in map(StoredSearch.read, find_runs(sys.argv[1:], "search")):
    data = TrainingData(run.store(), buildable_types(run.settings.blocks.types))
    data = replace(data, fidelity=parse(Fidelity, run.manifest["fidelity"], str(run.folder)))
    records = [record for record in run.records if record.outcome.status == "ok"]
    real = [record.outcome.seconds for record in records]
    cost_model = parse(CostModel, run.manifest["cost_model"], str(run.folder))
    planned = [cost_model.seconds(data, r.trial.candidate, r.outcome.rows_seen) for r in records]
    error = statistics.median(abs(p / r - 1) for p, r in zip(planned, real, strict=True))
    print(f"| {run.folder} | {len(real)} | {error:.0%} | {sum(planned) / sum(real):.2f} |")
