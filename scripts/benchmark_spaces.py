"""Compare the search spaces at equal time, for docs/space.md. The `limited` step is for docs/benchmarks.md.

    python scripts/benchmark_spaces.py criteo=DIR avazu=DIR kdd=DIR frappe=DIR --workers 1

Each DIR holds train, valid and test files. Finished steps are skipped, so the script can be rerun.
"""

import argparse
from pathlib import Path

from benchmark import DATA_SETS, data_overrides, parse_options, run_baselines
from benchmark_tables import fresh_seeds, macs, metrics, test_scores, trial_counts, valid_loss, verdicts
from stages import autoctr

MINUTES = {"frappe": 10, "criteo": 3, "avazu": 3, "kdd": 3}  # of one search
QUARTER_MACS = 80_000  # the two upper layers of a 3 x 400 DeepFM alone cost four times this
# Per arm: the data sets that it runs on, what it adds to the search, and what to the final fit.
ARMS = {
    "paper": (DATA_SETS, ["blocks=paper"], []),
    "extended": (DATA_SETS, ["blocks=extended"], []),
    "ungrouped": (["kdd"], ["blocks=extended", "dataset.groups=null"], []),
    "limited": (["frappe"], ["blocks=extended", f"limits.macs={QUARTER_MACS}"], ["ensemble=1"]),
}


def run(name: str, folder: Path, arm: str, options: argparse.Namespace) -> None:
    data, out = data_overrides(name, folder, options), options.out / name
    baselines, (_, searching, fitting) = run_baselines(name, folder, options), ARMS[arm]
    for seed in options.seeds:
        search = autoctr(
            "search",
            out / f"{arm}-search-{seed}",
            *data,
            "searcher=evo",
            f"budget.minutes={MINUTES[name]}",
            f"seed={seed}",
            *searching,
        )
        autoctr("final-fit", out / f"{arm}-model-{seed}", f"run={search}", f"baselines={baselines}", *fitting)


def row(out: Path, arm: str) -> list[str]:
    search, models = f"{arm}-search", metrics(out, f"{arm}-model")
    scores = fresh_seeds(out, search), valid_loss(models), test_scores(models)
    return [out.name, arm, *scores, macs(models), trial_counts(out, search), verdicts(out, f"{arm}-model")]


def main() -> None:
    options, folders = parse_options(__doc__, tuple(ARMS), Path("runs/spaces"))
    pairs = [(name, arm) for name in folders for arm in options.steps if name in ARMS[arm][0]]
    for name, arm in pairs:
        run(name, folders[name], arm, options)
    header = [
        "Data",
        "Space",
        "Best network, valid",
        "Model, valid",
        "Model, test / AUC",
        "MACs",
        "Trials",
        "Verdicts",
    ]
    for line in (header, ["---"] * len(header), *(row(options.out / name, arm) for name, arm in pairs)):
        print(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main()
