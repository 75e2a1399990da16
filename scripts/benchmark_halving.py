"""Race halving against plain evolution, and print the table of docs/benchmarks.md.

    python scripts/benchmark_halving.py frappe=DIR
    python scripts/benchmark_halving.py generated=2000000 --minutes 6

DIR holds train, valid and test files. A number stands for that many rows of the synthetic demo data.
Each search's named best is trained again on fresh seeds. Finished steps are skipped.
"""

import argparse
import json
import statistics
from pathlib import Path

from benchmark import SEEDS, split_paths
from benchmark_tables import mean, trial_counts
from stages import autoctr

from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.candidate import train_candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace, carry_over
from autoctr_cli.search.stored import StoredSearch

# Per arm: its keys, and its share of --minutes.
ARMS = {
    # No search: the starting network under the first recipe.
    "start": (
        ["fidelity=full", "budget.trials=1", *(f"budget.{s}=0" for s in ("tune", "refine", "reseed"))],
        10,
    ),
    "plain-whole": (["fidelity=subsample"], 1.0),
    "plain-third": (["fidelity=subsample"], 1 / 3),
    "halving-third": (["fidelity=halving"], 1 / 3),
    "unstretched-third": (["fidelity=halving", "fidelity.stretch=1"], 1 / 3),
    # No trial reaches this rung before its end, which leaves the stretching alone.
    "unstopped-third": (["fidelity=halving", "fidelity.rungs=[0.99999]"], 1 / 3),
}
FRESH_SEEDS = 2


def reseeded(folder: Path) -> float:
    """On all the rows, so that searches on different subsamples can be compared."""
    kept = folder.with_name(f"{folder.name}.fresh.json")
    if not kept.exists():
        run = StoredSearch.read(folder)
        settings, (architecture, tuned) = run.settings, run.best.candidate
        data = TrainingData(run.store(), block_types(settings.blocks.types))
        recipes = RecipeSpace.of(settings.trainer, settings.dataset.rare_below, data.store.encoder)
        best = Candidate(architecture, recipes.enforce(carry_over(tuned, run.train_rows, data.train_rows)))
        hardware = Hardware.choose(settings.device, settings.precision, settings.threads)
        seeds = (derive_seed(settings.seed, "fresh", n) for n in range(FRESH_SEEDS))
        kept.write_text(json.dumps([train_candidate(best, data, hardware, seed).best.loss for seed in seeds]))
    return statistics.fmean(json.loads(kept.read_text()))


def data_keys(source: str) -> list[str]:
    return (
        [f"dataset.generate={source}"] if source.isdigit() else ["dataset=file", *split_paths(Path(source))]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", metavar="NAME=SOURCE")
    parser.add_argument("--out", type=Path, default=Path("runs/halving"))
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    options = parser.parse_args()
    lines = ["| Data | Search | Valid logloss on fresh seeds | Trials |", "|---|---|---|---|"]
    for name, _, source in (entry.partition("=") for entry in options.data):
        for arm in options.arms:
            fidelity, share = ARMS[arm]
            keys = [
                *data_keys(source),
                f"cache={options.out / 'cache'}",
                "workers=1",
                "searcher=evo",
                *fidelity,
            ]
            keys.append(f"budget.minutes={share * options.minutes:g}")
            losses = [
                reseeded(autoctr("search", options.out / name / f"{arm}-{seed}", *keys, f"seed={seed}"))
                for seed in options.seeds
            ]
            lines.append(f"| {name} | {arm} | {mean(losses)} | {trial_counts(options.out / name, arm)} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
