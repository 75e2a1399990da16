"""Run the stages one by one, to measure what each gains. `benchmark_tables.py` prints that.

    python scripts/benchmark.py criteo=DIR avazu=DIR kdd=DIR frappe=DIR --out runs/benchmark

Each DIR holds train, valid and test files. Finished steps are skipped, so the script can be rerun.
"""

import argparse
from pathlib import Path

from stages import autoctr

SEEDS = (42, 2019, 1234)
STEPS = ("baselines", "search", "ensemble")
# Per data set: its config, the minutes of one search, and the minutes of the baselines.
DATA_SETS = {
    "frappe": ("file", 15, 8),
    "criteo": ("criteo", 4, 3),
    "avazu": ("avazu", 4, 3),
    "kdd": ("kdd", 4, 3),
}


def split_paths(folder: Path) -> list[str]:
    keys = {"path": "train", "valid_path": "valid", "test_path": "test"}
    return [f"dataset.{key}={folder / split}.*" for key, split in keys.items()]


def data_overrides(name: str, folder: Path, options: argparse.Namespace) -> list[str]:
    return [
        f"dataset={DATA_SETS[name][0]}",
        *split_paths(folder),
        f"cache={options.out / 'cache'}",
        f"workers={options.workers}",
    ]


def run_baselines(name: str, folder: Path, options: argparse.Namespace) -> Path:
    keys = "models=[lightgbm,logistic,deepfm_small]", f"budget.minutes={DATA_SETS[name][2]}"
    return autoctr(
        "baselines", options.out / name / "baselines", *data_overrides(name, folder, options), *keys
    )


def run(name: str, folder: Path, options: argparse.Namespace) -> None:
    data, minutes, out = data_overrides(name, folder, options), DATA_SETS[name][1], options.out / name
    if "baselines" in options.steps:
        run_baselines(name, folder, options)
    for seed in options.seeds:
        search = [*data, f"budget.minutes={minutes}", f"seed={seed}"]
        final = [f"run={out / f'evo-{seed}'}", f"baselines={out / 'baselines'}"]
        if "search" in options.steps:
            autoctr("search", out / f"evo-{seed}", *search, "searcher=evo")
        if "ensemble" in options.steps:
            autoctr("final-fit", out / f"ensemble-{seed}", *final)


def parse_options(
    description: str, steps: tuple[str, ...], out: Path
) -> tuple[argparse.Namespace, dict[str, Path]]:
    """The options, and the folder of each data set."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="+", metavar="NAME=DIR")
    parser.add_argument("--out", type=Path, default=out)
    parser.add_argument("--workers", default="auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    options, folders = parser.parse_args(), {}
    for name, _, folder in (entry.partition("=") for entry in options.data):
        if name not in DATA_SETS or not Path(folder).is_dir():
            parser.error(f"{name}={folder} is not one of {', '.join(DATA_SETS)} with a folder")
        folders[name] = Path(folder)
    return options, folders


def main() -> None:
    options, folders = parse_options(__doc__, STEPS, Path("runs/benchmark"))
    for name, folder in folders.items():
        run(name, folder, options)


if __name__ == "__main__":
    main()
