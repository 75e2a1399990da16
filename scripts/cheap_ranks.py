"""Compare cheap ways to rank networks, for the figures in docs/fidelity.md.

    python scripts/cheap_ranks.py DIR

DIR holds train, valid and test files with a `label` column. The truth is the mean of two whole runs.
"""

import argparse
import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from speed_setup import run_all
from torch import Tensor

from autoctr_cli.config.commands import SearchSettings
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.seeds import stream
from autoctr_cli.executors.base import Task
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.blocks.catalogue import block_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.named import product_network
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.space.spec import SpaceSpec
from autoctr_cli.nn.training.batches import batches_per_epoch, shuffled_batches
from autoctr_cli.nn.training.candidate import train_candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import Rung, TrainingSet, learning_rate, new_state, train, validate
from autoctr_cli.search.searchers.guider import fit_guider
from autoctr_cli.studies.agreement import ndcg, tau_b
from autoctr_cli.workflows.setup import Setup, training_setup

RUNGS = (0.125, 0.25, 0.5)
START = product_network(128)
FOLDS = 6
# It bounds the size of the sampled architectures. Gauged rates would give each machine another sample.
COST_MODEL = CostModel(
    {"steps": 2.5e-3, "rows": 2e-6, "lookups": 1.2e-8, "macs": 1e-10, "overhead": 1, "weights": 3e-9}
)
Scores = dict[str, tuple[float, float]]  # by method: the validation logloss and its seconds


def proxies(whole: TrainingData, hardware: Hardware, candidate: Candidate, table: Tensor) -> Scores:
    plan, recipe, found = whole.plan(*candidate), candidate.recipe, {}
    data = TrainingSet(*whole.splits(), whole.view(recipe))
    short = {share: replace(recipe, epochs=max(1, round(share * recipe.epochs))) for share in (1 / 8, 1 / 4)}
    runs = {
        "truth 0": (recipe, data),
        "truth 1": (recipe, data),
        "A whole run": (recipe, data),
        "A schedule of a quarter": (short[1 / 4], data),
        "Inherited table, an eighth": (short[1 / 8], replace(data, table=table)),
    }
    for seed, (name, (own, rows)) in enumerate(runs.items()):
        started = time.perf_counter()
        rungs = [Rung(share, None) for share in RUNGS] * (seed == 2)
        trained = train(new_state(plan, own, rows, hardware, seed), rows, rungs=rungs)
        found[name] = trained.best.loss, time.perf_counter() - started
        for rung, loss in zip(RUNGS, trained.rungs, strict=False):
            found[f"Halving's rung at {rung}"] = loss, rung * found[name][1]
    return found


def shared_table(whole: TrainingData, hardware: Hardware, candidates: list[Candidate]) -> list[Scores]:
    """All the networks train one table in turn, each for an eighth of its steps, as a supernet would."""
    started, recipe = time.perf_counter(), candidates[0].recipe
    data = TrainingSet(*whole.splits(), whole.view(recipe))
    states = [new_state(whole.plan(*each), recipe, data, hardware, n) for n, each in enumerate(candidates)]
    for state in states:
        state.network.table, state.trainer.table = states[0].network.table, states[0].trainer.table
    batches = shuffled_batches(data.train, data.view, recipe.batch_size, stream(0), hardware.device)
    rounds = math.ceil(recipe.epochs * batches_per_epoch(len(data.train), recipe.batch_size) / 8)
    for done in range(rounds):
        for state in states:
            state.step(next(batches), learning_rate(recipe, (done + 0.5) / rounds))
    losses = [validate(state, data).loss for state in states]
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


def compare(setup: Setup, spec: SpaceSpec, count: int) -> None:
    data, hardware = setup.data, setup.workers.hardware
    recipe = setup.recipes.portfolio(data.train_rows)[0]
    seconds = partial(COST_MODEL.seconds, data)
    most = 2 * seconds(Candidate(START, recipe))  # as a search on a small budget allows
    space = spec.space(data.features(recipe).columns)
    space = replace(space, affordable=lambda each: seconds(Candidate(each, recipe)) <= most)
    architectures: list[Architecture] = []
    for number in range(count):
        architectures.append(space.sample(stream(0, "cheap", number), [each.key for each in architectures]))
    table = train_candidate(Candidate(START, recipe), data, hardware, 0).best_network().table.detach()
    candidates = [Candidate(each, recipe) for each in architectures]
    tasks: list[Task] = [partial(proxies, data, hardware, each, table) for each in candidates]
    tasks.insert(0, partial(shared_table, data, hardware, candidates))
    shared, *own = run_all(setup.workers.executor, tasks)[0]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--architectures", type=int, default=24)
    options = parser.parse_args()
    training, valid, test = (f"{options.data / split}.*" for split in ("train", "valid", "test"))
    dataset = DatasetSpec(path=training, valid_path=valid, test_path=test)
    settings = SearchSettings(dataset=dataset, device="cpu")
    with training_setup(settings, settings.blocks.types) as setup:
        compare(setup, SpaceSpec(block_types(settings.blocks.types)), options.architectures)


if __name__ == "__main__":
    main()
