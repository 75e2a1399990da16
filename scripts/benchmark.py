"""Run the baselines, a search and a final fit as separate commands, to measure what each stage gains.

    python scripts/benchmark.py criteo=DIR avazu=DIR kdd=DIR frappe=DIR --out runs/benchmark

Each DIR holds train, valid and test files. Finished steps are skipped, so the script can be rerun.
`benchmark_tables.py` prints the results.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

from stages import autoctr


class DataSet(NamedTuple):
    """How one data set is read, and how long its commands may take."""

    config: str  # the option of `dataset=`
    search_minutes: int
    baseline_minutes: int


SEEDS = (42, 2019, 1234)
STEPS = ("baselines", "search", "ensemble")
DATA_SETS = {
    "frappe": DataSet("file", search_minutes=15, baseline_minutes=8),
    "criteo": DataSet("criteo", search_minutes=4, baseline_minutes=3),
    "avazu": DataSet("avazu", search_minutes=4, baseline_minutes=3),
    "kdd": DataSet("kdd", search_minutes=4, baseline_minutes=3),
}


def split_paths(folder: Path) -> list[str]:
    """Return the overrides that name the train, valid and test files in a folder."""
    keys = {"path": "train", "valid_path": "valid", "test_path": "test"}
    return [f"dataset.{key}={folder / split}.*" for key, split in keys.items()]


def data_overrides(name: str, folder: Path, options: argparse.Namespace) -> list[str]:
    """Return the overrides of every command that reads the data set `name` from `folder`."""
    return [
        f"dataset={DATA_SETS[name].config}",
        *split_paths(folder),
        f"cache={options.out / 'cache'}",
        f"workers={options.workers}",
    ]


def run_baselines(name: str, folder: Path, options: argparse.Namespace) -> Path:
    """Fit the baselines of one data set, which all its seeds share, and return their folder."""
    return autoctr(
        "baselines",
        options.out / name / "baselines",
        *data_overrides(name, folder, options),
        "models=[lightgbm,logistic,deepfm_small]",
        f"budget.minutes={DATA_SETS[name].baseline_minutes}",
    )


def run(name: str, folder: Path, options: argparse.Namespace) -> None:
    """Run the chosen steps on one data set, for each seed."""
    data = data_overrides(name, folder, options)
    budget = f"budget.minutes={DATA_SETS[name].search_minutes}"
    out = options.out / name
    if "baselines" in options.steps:
        run_baselines(name, folder, options)
    for seed in options.seeds:
        search = out / f"evo-{seed}"
        if "search" in options.steps:
            autoctr("search", search, *data, budget, f"seed={seed}", "searcher=evo")
        if "ensemble" in options.steps:
            autoctr("final-fit", out / f"ensemble-{seed}", f"run={search}", f"baselines={out / 'baselines'}")


def parse_options(
    description: str, steps: tuple[str, ...], out: Path
) -> tuple[argparse.Namespace, dict[str, Path]]:
    """Return the command line's options, and the folder of each data set by its name.

    `steps` are the choices of `--steps`, and `out` is the default of `--out`.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="+", metavar="NAME=DIR")
    parser.add_argument("--out", type=Path, default=out)
    parser.add_argument("--workers", default="auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    options = parser.parse_args()
    folders = {}
    for entry in options.data:
        name, _, folder = entry.partition("=")
        if name not in DATA_SETS or not Path(folder).is_dir():
            parser.error(f"{name}={folder} is not one of {', '.join(DATA_SETS)} with a folder")
        folders[name] = Path(folder)
    return options, folders


def main() -> None:
    """Run the steps on each data set of the command line."""
    options, folders = parse_options(__doc__, STEPS, Path("runs/benchmark"))
    for name, folder in folders.items():
        run(name, folder, options)


if __name__ == "__main__":
    main()
