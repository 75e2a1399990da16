"""Run every experiment of the paper, and write each table and figure to OUT/results.

    python scripts/paper_grid.py criteo=train.txt avazu=train.gz kdd=training.txt --out runs/paper

The studies of Sections 5 and 6.5 use the first data set. Finished steps are skipped, so the script can
be rerun. For a rehearsal on samples, add `--out runs/rehearsal --seeds 42 --search budget.trials=20`.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path

from stages import autoctr

SEEDS = (42, 2019, 1234)
PARTS = ("figure-3", "table-1", "table-3", "figure-5", "figure-6", "figure-7")
SEARCHERS = {name: [f"searcher={name}"] for name in ("random", "rl", "lanas", "lanas_plus", "evo")}
BASELINES = ("deepfm", "dlrm", "autoint")
# "evo" is the default of each ablation, and is shared with Table 1.
INTENSITIES = {"evo": [], **{f"lambda-{value}": [f"searcher.intensity={value}"] for value in (1, 5, 25, 50)}}
GUIDERS = {"evo": [], **{f"guider-{name}": [f"searcher.guider={name}"] for name in ("regression", "random")}}
OBJECTIVES = {
    **{
        f"objective-{terms}": [f"searcher.objective={terms}"] for terms in ("a", "r", "ar", "ac", "rc", "arc")
    },
    "objective-arc-no-threshold": ["searcher.objective=arc", "searcher.max_age=null"],
}


class Grid:
    """The paper's experiments, as commands that run once each.

    Wherever a method takes a `name`, it is that of a data set: criteo, avazu or kdd.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.results = options.out / "results"
        self.paths = dict(entry.split("=", 1) for entry in options.data)

    def data(self, name: str) -> list[str]:
        """Return the overrides of every command that reads a data set."""
        keys = ["experiment=paper", f"dataset={name}", f"dataset.path={self.paths[name]}"]
        if name == "kdd":
            keys.append(f"dataset.profile_path={self.options.kdd_profiles}")
        return [*keys, *self.options.all]

    def search(self, name: str, variant: str, seed: int, overrides: Iterable[str]) -> Path:
        """Run one search, and return its folder, which is named after the variant and the seed."""
        keys = [*self.data(name), f"seed={seed}", *overrides, *self.options.search]
        return autoctr("search", self.options.out / name / f"{variant}-{seed}", *keys)

    def searches(self, name: str, variants: dict[str, list[str]]) -> list[Path]:
        """Search with each variant's overrides on each seed, and return the folders."""
        seeds = self.options.seeds
        return [
            self.search(name, variant, seed, keys) for variant, keys in variants.items() for seed in seeds
        ]

    def models(self, searches: Iterable[Path]) -> list[Path]:
        """Run the final fit of each search, and return the models' folders."""
        return [autoctr("final-fit", run.with_name(f"{run.name}-model"), f"run={run}") for run in searches]

    def best_evolved(self, name: str) -> Path:
        """Return the evolutionary search whose final fit has the lowest validation logloss of all seeds."""

        def loss(search: Path) -> float:
            return json.loads((self.models([search])[0] / "metrics.json").read_text())["valid"]["logloss"]

        return min(self.searches(name, {"evo": []}), key=loss)

    def report(self, command: str, title: str, runs: Iterable[Path]) -> None:
        """Run a command that sums up these runs, into the folder `title` among the results."""
        hardware = (key for key in self.options.all if key.startswith(("workers=", "threads=", "device=")))
        listed = json.dumps([*map(str, runs)], ensure_ascii=False)
        autoctr(command, self.results / title, f"runs={listed}", *hardware)

    def main_comparison(self) -> None:
        """Compare the searchers and the hand-designed networks, for Figure 4 and Tables 1 and 2."""
        searches = []
        models = []
        for name in self.paths:
            cold = self.searches(name, SEARCHERS)
            searches += cold
            models += self.models([*cold, *self.searches(name, {"warm": ["fidelity=warm"]})])
            for baseline in BASELINES:
                keys = [*self.data(name), f"architecture={baseline}"]
                models.append(autoctr("final-fit", self.options.out / name / baseline, *keys))
        self.report("compare", "figure-4-tables-1-2", searches + models)

    def ablations(self, name: str) -> None:
        """Vary the selection intensity, the guider and the survivor objective, for Figure 5 and Table 4."""
        self.report("compare", "figure-5a", self.searches(name, INTENSITIES))
        self.report("compare", "figure-5b", self.searches(name, GUIDERS))
        searches = self.searches(name, OBJECTIVES)
        self.report("compare", "figure-5c-table-4", searches + self.models(searches))

    def run(self, parts: Iterable[str]) -> None:
        """Run the experiments behind these of the paper's PARTS."""
        first = next(iter(self.paths))
        if "figure-3" in parts:
            autoctr("rank-consistency", self.results / "figure-3", *self.data(first), *self.options.study)
        if "table-1" in parts:
            self.main_comparison()
        if "table-3" in parts:
            self.report("transfer", "table-3", map(self.best_evolved, self.paths))
        if "figure-5" in parts:
            self.ablations(first)
        for name in self.paths:
            if "figure-6" in parts:
                autoctr("draw", self.results / f"figure-6-{name}", f"run={self.best_evolved(name)}")
            if "figure-7" in parts and name != "kdd":
                keys = ["searcher=random", "blocks.min_blocks=7", "budget.trials=10000"]
                sample = self.search(name, "seven-blocks", self.options.seeds[0], keys)
                autoctr("importance", self.results / f"figure-7-{name}", f"run={sample}")


def main() -> None:
    """Run the parts that the command line chooses."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", metavar="NAME=FILE", help="criteo, avazu or kdd, and its file")
    parser.add_argument("--kdd-profiles", default="null", metavar="FILE", help="KDD's userid_profile.txt")
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    for flag, where in (("all", "everything that reads data"), ("search", "searches"), ("study", "Figure 3")):
        parser.add_argument(
            f"--{flag}", nargs="+", default=[], metavar="KEY=VALUE", help=f"overrides for {where}"
        )
    options = parser.parse_args()
    if not all("=" in entry for entry in options.data):
        parser.error("name each data set and its file, as in criteo=train.txt")
    Grid(options).run(options.parts)


if __name__ == "__main__":
    main()
