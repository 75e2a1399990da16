"""Race successive halving against plain evolution, and print a table of the results.

    python scripts/benchmark_halving.py frappe=DIR
    python scripts/benchmark_halving.py generated=2000000 --minutes 6

DIR holds train, valid and test files. A number stands for that many rows of the synthetic demo data.
Each search's best network is trained again on fresh seeds. Finished steps are skipped.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import NamedTuple

from benchmark import SEEDS, split_paths
from benchmark_tables import mean, trial_counts
from stages import autoctr

from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.candidate import train_candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace, rescale_recipe
from autoctr_cli.search.stored import StoredSearch


class Arm(NamedTuple):
    """One of the ways of searching that are compared."""

    overrides: list[str]
    time_factor: float  # its budget, as a multiple of --minutes


ARMS = {
    # This is no search, but the starting network under the first recipe, with all the time that it needs.
    "start": Arm(
        ["fidelity=full", "budget.trials=1", "budget.tune=0", "budget.refine=0", "budget.reseed=0"], 10
    ),
    "plain-whole": Arm(["fidelity=subsample"], 1.0),
    "plain-third": Arm(["fidelity=subsample"], 1 / 3),
    "halving-third": Arm(["fidelity=halving"], 1 / 3),
    "unstretched-third": Arm(["fidelity=halving", "fidelity.stretch=1"], 1 / 3),
    # No trial reaches this rung before its end, so the trials are stretched but never pruned.
    "unstopped-third": Arm(["fidelity=halving", "fidelity.rungs=[0.99999]"], 1 / 3),
}
FRESH_SEEDS = 2


def loss_on_fresh_seeds(folder: Path) -> float:
    """Return the mean validation logloss of a search's best network, when it is trained on fresh seeds.

    The training has all the rows, so that searches on different subsamples can be compared. Its losses are
    kept in a file beside the search's folder.
    """
    losses_file = folder.with_name(f"{folder.name}.fresh.json")
    if not losses_file.exists():
        run = StoredSearch.read(folder)
        settings = run.settings
        architecture, tuned = run.best.candidate
        data = TrainingData(run.store(), block_types(settings.blocks.types))
        recipes = RecipeSpace.from_settings(settings.trainer, settings.dataset.rare_below, data.store.encoder)
        recipe = recipes.enforce(rescale_recipe(tuned, run.train_rows, data.train_rows))
        best = Candidate(architecture, recipe)
        hardware = Hardware.choose(settings.device, settings.precision, settings.threads)
        seeds = [derive_seed(settings.seed, "fresh", number) for number in range(FRESH_SEEDS)]
        losses = [train_candidate(best, data, hardware, seed).best.loss for seed in seeds]
        losses_file.write_text(json.dumps(losses))
    return statistics.fmean(json.loads(losses_file.read_text()))


def data_overrides(source: str) -> list[str]:
    """Return the overrides for a source, which is a number of rows to generate or a folder of files."""
    if source.isdigit():
        return [f"dataset.generate={source}"]
    return ["dataset=file", *split_paths(Path(source))]


def run_arm(name: str, source: str, arm: str, options: argparse.Namespace) -> str:
    """Search one data set in one way for each seed, and return that line of the table."""
    out = options.out / name
    overrides = [
        *data_overrides(source),
        f"cache={options.out / 'cache'}",
        "workers=1",
        "searcher=evo",
        *ARMS[arm].overrides,
        f"budget.minutes={ARMS[arm].time_factor * options.minutes:g}",
    ]
    losses = []
    for seed in options.seeds:
        search = autoctr("search", out / f"{arm}-{seed}", *overrides, f"seed={seed}")
        losses.append(loss_on_fresh_seeds(search))
    return f"| {name} | {arm} | {mean(losses)} | {trial_counts(out, arm)} |"


def main() -> None:
    """Run each arm on each data set, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", metavar="NAME=SOURCE")
    parser.add_argument("--out", type=Path, default=Path("runs/halving"))
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    options = parser.parse_args()
    lines = ["| Data | Search | Valid logloss on fresh seeds | Trials |", "|---|---|---|---|"]
    for entry in options.data:
        name, _, source = entry.partition("=")
        lines += [run_arm(name, source, arm, options) for arm in options.arms]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
