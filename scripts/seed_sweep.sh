#!/usr/bin/env bash
# Search and final-fit on several seeds, and print the mean and spread of the test scores.
#
#     scripts/seed_sweep.sh runs/sweep dataset=criteo budget.minutes=30
#     SEEDS=1,2,3,4,5 scripts/seed_sweep.sh runs/sweep
set -euo pipefail
out=${1:?usage: seed_sweep.sh OUT_DIR [key=value ...]}
shift
python=${PYTHON:-python}

for seed in $(tr , ' ' <<<"${SEEDS:-42,2019,1234}"); do
    "$python" -m autoctr_cli search "$@" "seed=$seed" "out=$out/search-$seed"
    "$python" -m autoctr_cli final-fit "run=$out/search-$seed" "out=$out/model-$seed"
done

"$python" - "$out"/model-*/metrics.json <<'PYTHON'
import json, statistics, sys

tests = [json.load(open(path))["test"] for path in sys.argv[1:]]
for name in ("logloss", "auc"):
    values = [test[name] for test in tests]
    spread = statistics.stdev(values) if len(values) > 1 else 0.0
    print(f"test {name}: {statistics.fmean(values):.5f} +- {spread:.5f} over {len(values)} seeds")
PYTHON
