"""Measure on simulated logs how well `dataset.position` recovers the true relevance.

    python scripts/benchmark_position.py curves --out runs/curves
    python scripts/benchmark_position.py models --out runs/position budget.minutes=1

An old ranker sorts each request by its true relevance plus noise, and a slot adds a term to the log-odds of a
click. `curves` encodes several such logs, and compares the learnt terms with the true ones. `models` fits one
log in three ways, and scores each model on new requests in a random order. Further keys go to `autoctr fit`.
"""

import argparse
import contextlib
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from autoctr_cli.cli.main import run
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.metrics import auc, gauc
from autoctr_cli.store.cache import prepare

USERS = 600
ITEMS = 400
CATEGORIES = 8
INTERCEPT = -1.2
AS_FEATURE = "position as a feature"
TREATMENTS = {
    "dataset.position": ["dataset.position=position"],
    AS_FEATURE: ["dataset.categorical=[position]"],
    "position dropped": ["dataset.drop=[position]"],
}


@dataclass(frozen=True)
class Simulation:
    """A log of requests. Relevance comes from the item, the user's taste for its category and two numbers."""

    steepness: float = 0.7  # a slot's term is minus this times the logarithm of its number
    noise: float = 1.0  # the standard deviation of the old ranker's error; that of relevance is about 1.1
    favour: float = 0.0  # that of its lasting error about each item, as when some items are promoted
    unlogged: float = 0.0  # that of a part of relevance which the old ranker knows and no column shows
    sizes: tuple[int, ...] = (10,)  # of the requests; the rows of longer ones are clicked less
    requests: int = 8000

    def draw(self, seed: int, is_shuffled: bool = False) -> tuple[pd.DataFrame, np.ndarray]:
        """Return a log and each row's true relevance. The users and the items are the same for every seed."""
        world = np.random.default_rng(0)
        appeal = world.normal(0, 0.6, ITEMS)
        tastes = world.normal(0, 0.6, (USERS, CATEGORIES))
        favours = self.favour * world.normal(size=ITEMS)

        rng = np.random.default_rng([1, seed])
        sizes = rng.choice(self.sizes, self.requests)
        request = np.arange(self.requests).repeat(sizes)
        user = rng.integers(USERS, size=self.requests)[request]
        item = rng.integers(ITEMS, size=len(request))
        category = item % CATEGORIES
        quality, price = rng.normal(size=(2, len(request))).round(2)
        relevance = appeal[item] + tastes[user, category] + 0.5 * quality + 0.3 * np.sin(2 * price)
        relevance += 0.3 * quality * price + self.unlogged * rng.normal(size=len(request))
        relevance += INTERCEPT - 0.8 * np.log(sizes[request] / 10)

        errors = rng.normal(size=len(request))
        old_scores = pd.Series(errors if is_shuffled else relevance + favours[item] + self.noise * errors)
        position = old_scores.groupby(request).rank(ascending=False).to_numpy(int)
        clicks = rng.random(len(request)) < expit(relevance - self.steepness * np.log(position))
        log = {
            "request": np.char.add(f"r{seed}-", request.astype(str)),
            "user": np.char.add("u", user.astype(str)),
            "item": np.char.add("i", item.astype(str)),
            "category": np.char.add("c", category.astype(str)),
            "quality": quality,
            "price": price,
            "position": position,
            "click": clicks.astype(int),
        }
        return pd.DataFrame(log), relevance

    def curve_error(self, terms: np.ndarray) -> float:
        """Return the root mean squared error of the terms of the slots from 1 on, apart from their level."""
        return float(np.std(terms + self.steepness * np.log(np.arange(1, len(terms) + 1))))


CURVE_SIMULATIONS = {
    "noise 2": Simulation(noise=2),
    "noise 1": Simulation(),
    "noise 0.5": Simulation(noise=0.5),
    "no noise": Simulation(noise=0),
    "favoured items": Simulation(favour=2),
    "no bias": Simulation(steepness=0),
    "4 to 25 rows a request": Simulation(sizes=(4, 4, 10, 10, 25)),
    "800 requests": Simulation(requests=800),
    "unlogged relevance": Simulation(unlogged=0.5),
}


def steepness_of(terms: np.ndarray) -> float:
    """Return the steepness of the logarithmic curve that lies nearest to the terms of the slots from 1 on."""
    return float(-np.polyfit(np.log(np.arange(1, len(terms) + 1)), terms, 1)[0])


def compare_curves(out: Path, seeds: int) -> pd.DataFrame:
    """Return the true, the raw and the learnt steepness of each of CURVE_SIMULATIONS, over so many logs."""
    spec = DatasetSpec(path=str(out / "log.parquet"), label="click", request="request", position="position")
    results = []
    for name, simulation in CURVE_SIMULATIONS.items():
        for seed in range(seeds):
            log, _ = simulation.draw(seed)
            log.to_parquet(out / "log.parquet")
            store = prepare(spec, out / "cache")
            assert store.encoder.position
            terms = store.encoder.position.table[1:, 0]
            results.append(
                {
                    "log": name,
                    "true": simulation.steepness,
                    "raw": steepness_of(logit(log.groupby("position").click.mean().to_numpy().clip(1e-3))),
                    "learnt": steepness_of(terms),
                    "curve error": simulation.curve_error(terms),
                    "warned": any("position" in warning for warning in store.summary.notices.warnings),
                }
            )
    return pd.DataFrame(results).groupby("log", sort=False).mean()


def compare_models(
    simulation: Simulation, out: Path, keys: list[str], autoctr: Callable[..., object]
) -> pd.DataFrame:
    """Fit a model for each of TREATMENTS with the command `autoctr`, and return their scores."""
    log, _ = simulation.draw(seed=0)
    log.to_csv(out / "log.csv", index=False)
    shuffled, relevance = simulation.draw(seed=1, is_shuffled=True)
    clicks = shuffled.click.to_numpy()
    requests = pd.factorize(shuffled.request)[0]
    # A slot is not known while ranking. A model that demands one is told the top slot for every candidate.
    shuffled.assign(position=1).to_csv(out / "at-the-top.csv", index=False)
    shuffled.drop(columns="position").to_csv(out / "unranked.csv", index=False)
    shuffled.to_csv(out / "as-shown.csv", index=False)

    def predicted_logits(model: Path, rows: str) -> np.ndarray:
        autoctr("predict", f"model={model}", f"input={out / rows}", f"out={model}-{Path(rows).stem}")
        return logit(pd.read_csv(f"{model}-{Path(rows).stem}/probabilities.csv").probability.to_numpy())

    def scores_in_use(logits: np.ndarray) -> dict[str, float | None]:
        return {
            "AUC in use": auc(clicks, logits),
            "request AUC in use": gauc(clicks, logits, requests),
            "correlation": np.corrcoef(logits, relevance)[0, 1],
        }

    dataset = "dataset=file", f"dataset.path={out / 'log.csv'}", "dataset.label=click"
    columns = "dataset.request=request", "dataset.user=user", "dataset.item=item"
    results = {}
    for number, (name, treatment) in enumerate(TREATMENTS.items()):
        model = out / f"model-{number}"
        autoctr("fit", *dataset, *columns, *treatment, *keys, f"out={model}")
        logits = predicted_logits(model, "at-the-top.csv" if name == AS_FEATURE else "unranked.csv")
        terms = pd.Series(predicted_logits(model, "as-shown.csv") - logits).groupby(shuffled.position).mean()
        results[name] = {
            "reported AUC": json.loads((model / "metrics.json").read_text())["test"]["auc"],
            **scores_in_use(logits),
            "curve error": simulation.curve_error(terms.to_numpy()),
            "mean probability / click rate": expit(logits).mean() / log.click.mean(),
        }
    results["true relevance"] = scores_in_use(relevance)
    return pd.DataFrame(results).T


def run_autoctr(*arguments: str) -> None:
    """Run a command, and show only its errors and notices."""
    with contextlib.redirect_stdout(io.StringIO()):
        status = run(arguments)
    if status:
        raise SystemExit(status)


def main() -> None:
    """Print the table that was asked for."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["curves", "models"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3, help="how many logs `curves` averages over")
    parser.add_argument("--favour", type=float, default=2, help="the old ranker's lasting error in `models`")
    arguments, keys = parser.parse_known_args()
    out = arguments.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    if arguments.table == "curves":
        table = compare_curves(out, arguments.seeds)
    else:
        keys = ["baselines=none", "workers=1", "threads=1", f"cache={out / 'cache'}", *keys]
        table = compare_models(Simulation(favour=arguments.favour), out, keys, run_autoctr)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
