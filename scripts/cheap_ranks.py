"""Compare cheap ways to rank networks, and print the table of docs/benchmarks.md.

    python scripts/cheap_ranks.py DIR

DIR holds train, valid and test files with a `label` column. The truth is the mean of two whole runs.
"""

import argparse
import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from benchmark import split_paths
from speed_setup import run_all
from torch import Tensor

from autoctr_cli.blocks.catalogue import block_types
from autoctr_cli.cli.commands import COMMANDS
from autoctr_cli.cli.config import build_config
from autoctr_cli.cli.overrides import read_overrides
from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.checked import parse
from autoctr_cli.core.metrics import logloss
from autoctr_cli.core.seeds import stream
from autoctr_cli.executors.base import Task
from autoctr_cli.search.adaptation import StoredSpace
from autoctr_cli.searchers.guider import fit_guider
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.named import product_network
from autoctr_cli.studies.agreement import ndcg, tau_b
from autoctr_cli.training.batches import batches_per_epoch, shuffled_batches
from autoctr_cli.training.data import Workbench
from autoctr_cli.training.loop import Rung, learning_rate, new_network, train, validate
from autoctr_cli.training.state import Stepper

RUNGS = (0.125, 0.25, 0.5)
START = product_network(128)
FOLDS = 6
Scores = dict[str, tuple[float, float]]  # by method: the validation logloss and its seconds


def proxies(bench: Workbench, architecture: Architecture, recipe: Recipe, table: Tensor) -> Scores:
    bench.hardware.activate()
    plan, data, found = bench.plan(architecture, recipe), bench.data(recipe), {}
    brief = {share: replace(recipe, epochs=max(1, round(share * recipe.epochs))) for share in (1 / 8, 1 / 4)}
    runs = {
        "truth 0": (recipe, data),
        "truth 1": (recipe, data),
        "A whole run": (recipe, data),
        "A schedule of a quarter": (brief[1 / 4], data),
        "Inherited table, an eighth": (brief[1 / 8], replace(data, table=table)),
    }
    for seed, (name, (own, rows)) in enumerate(runs.items()):
        started = time.perf_counter()
        trained = train(
            plan, own, rows, bench.hardware, seed, rungs=[Rung(r, None) for r in RUNGS] * (seed == 2)
        )
        found[name] = logloss(data.valid.labels, trained.valid_logits), time.perf_counter() - started
        for rung, loss in zip(RUNGS, trained.rungs, strict=False):
            found[f"Halving's rung at {rung}"] = loss, rung * found[name][1]
    return found


def shared_table(bench: Workbench, architectures: Sequence[Architecture], recipe: Recipe) -> list[Scores]:
    """All the networks train one table in turn, each for an eighth of its steps, as a supernet would."""
    bench.hardware.activate()
    started, data = time.perf_counter(), bench.data(recipe)
    torch.manual_seed(0)
    networks = [new_network(bench.plan(each, recipe), recipe, data) for each in architectures]
    steppers = [Stepper(network, recipe, bench.hardware) for network in networks]
    for network, stepper in zip(networks, steppers, strict=True):
        network.table, stepper.table = networks[0].table, steppers[0].table
    batches = shuffled_batches(data.train, data.view, recipe.batch_size, stream(0), bench.hardware.device)
    rounds = math.ceil(recipe.epochs * batches_per_epoch(len(data.train), recipe.batch_size) / 8)
    for done in range(rounds):
        for stepper in steppers:
            stepper(*next(batches), learning_rate(recipe, (done + 0.5) / rounds))
    steppers[0].flush()
    losses = [validate(network, data, bench.hardware)[0] for network in networks]
    return [
        {"Shared table, an eighth": (loss, (time.perf_counter() - started) / len(losses))} for loss in losses
    ]


def guided(vectors: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """Each network's place among the others, by a guider that has not seen its score."""
    places = np.empty(len(losses))
    for fold in range(FOLDS):
        held = np.arange(len(losses)) % FOLDS == fold
        scores = fit_guider(vectors[~held], losses[~held]).scores(vectors)
        places[held] = (scores[None, ~held] > scores[held, None]).mean(1)
    return places


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("overrides", nargs="*", help="keys of `autoctr search`")
    parser.add_argument("--architectures", type=int, default=24)
    options = parser.parse_intermixed_args()
    keys = ["dataset=file", *split_paths(options.data), "blocks=paper", "device=cpu", *options.overrides]
    (overrides,) = read_overrides(keys, sweep=False)
    settings = parse(SearchSettings, build_config(COMMANDS["search"], overrides), "config")
    bench = Workbench(settings.store(), block_types(settings.blocks.types), settings.hardware())
    recipe = settings.recipes().fitted_to(bench.store.encoder).portfolio(bench.train_rows)[0]
    outline = StoredSpace.find(settings.blocks, None, settings.dataset, bench).outline(settings.blocks)
    most = 2 * bench.nominal_seconds(START, recipe)  # as a search on a small budget allows
    space = replace(outline, drop_features=False).space(bench.features(recipe).columns)
    space = replace(space, affordable=lambda each: bench.nominal_seconds(each, recipe) <= most)
    architectures: list[Architecture] = []
    for number in range(options.architectures):
        architectures.append(space.sample(stream(0, "cheap", number), [each.key for each in architectures]))
    table = bench.train(START, recipe, 0).network.table.detach()
    tasks: list[Task] = [
        partial(shared_table, bench, architectures, recipe),
        *(partial(proxies, bench, each, recipe, table) for each in architectures),
    ]
    with closing(settings.new_executor()) as executor:
        shared, *own = run_all(executor, tasks)[0]
    found = {
        name: np.array([(a | b)[name] for a, b in zip(own, shared, strict=True)])
        for name in own[0] | shared[0]
    }
    truth, whole = (found.pop("truth 0")[:, 0] + found.pop("truth 1")[:, 0]) / 2, found["A whole run"]
    places = guided(np.array([space.vector(each) for each in architectures]), whole[:, 0])
    found["The guider"] = np.column_stack([places, np.zeros(len(places))])
    counts = stream(0, "resamples").multinomial(len(truth), np.full(len(truth), 1 / len(truth)), 2000)
    print("| Ranked by | Share of a whole run's time | Tau-b (95% interval) | NDCG@3 |\n|---|---|---|---|")
    for name, each in found.items():
        low, high = np.percentile(tau_b(truth, each[:, 0], counts), [2.5, 97.5])
        agreement = (
            f"{tau_b(truth, each[:, 0]):.2f} ({low:.2f} to {high:.2f}) | {ndcg(truth, each[:, 0])[2]:.2f}"
        )
        print(f"| {name} | {each[:, 1].sum() / whole[:, 1].sum():.0%} | {agreement} |")


if __name__ == "__main__":
    main()
