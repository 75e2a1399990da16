"""Compare the search spaces at equal time, and measure what a limit on the MACs costs.

    python scripts/benchmark_spaces.py criteo=DIR avazu=DIR kdd=DIR frappe=DIR --workers 1

Each DIR holds train, valid and test files. Finished steps are skipped, so the script can be rerun.
"""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from benchmark import DATA_SETS, data_overrides, parse_options, run_baselines
from benchmark_tables import fresh_seeds, macs, metrics, test_scores, trial_counts, valid_loss, verdicts
from stages import autoctr


class Arm(NamedTuple):
    """One of the search spaces that are compared."""

    data_sets: Collection[str]  # those that it runs on
    search_overrides: list[str]
    final_fit_overrides: list[str]


MINUTES = {"frappe": 10, "criteo": 3, "avazu": 3, "kdd": 3}  # of one search
QUARTER_MACS = 80_000  # the two upper layers of a 3 x 400 DeepFM alone cost four times this
ARMS = {
    "paper": Arm(DATA_SETS, ["blocks=paper"], []),
    "extended": Arm(DATA_SETS, ["blocks=extended"], []),
    "ungrouped": Arm(["kdd"], ["blocks=extended", "dataset.groups=null"], []),
    "limited": Arm(["frappe"], ["blocks=extended", f"limits.macs={QUARTER_MACS}"], ["ensemble=1"]),
}


def run(name: str, folder: Path, arm: str, options: argparse.Namespace) -> None:
    """Search one data set in one arm's space for each seed, and fit each search's final model."""
    data = data_overrides(name, folder, options)
    out = options.out / name
    baselines = run_baselines(name, folder, options)
    for seed in options.seeds:
        search = autoctr(
            "search",
            out / f"{arm}-search-{seed}",
            *data,
            "searcher=evo",
            f"budget.minutes={MINUTES[name]}",
            f"seed={seed}",
            *ARMS[arm].search_overrides,
        )
        overrides = [f"run={search}", f"baselines={baselines}", *ARMS[arm].final_fit_overrides]
        autoctr("final-fit", out / f"{arm}-model-{seed}", *overrides)


def row(out: Path, arm: str) -> list[str]:
    """Return the table's cells for one arm, from the runs in one data set's folder `out`."""
    search_step = f"{arm}-search"
    model_step = f"{arm}-model"
    models = metrics(out, model_step)
    return [
        out.name,
        arm,
        fresh_seeds(out, search_step),
        valid_loss(models),
        test_scores(models),
        macs(models),
        trial_counts(out, search_step),
        verdicts(out, model_step),
    ]


def main() -> None:
    """Run each arm on the data sets that it is meant for, and print the table."""
    options, folders = parse_options(__doc__, tuple(ARMS), Path("runs/spaces"))
    pairs = [(name, arm) for name in folders for arm in options.steps if name in ARMS[arm].data_sets]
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
