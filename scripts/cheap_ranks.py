"""Compare cheap ways to rank networks, by how well each agrees with training them in full.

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
FOLDS = 6  # of the cross-validation of the guider
RESAMPLES = 2000  # of the bootstrap behind each interval
TRUTH_RUNS = ("truth 0", "truth 1")
WHOLE_RUN = "A whole run"  # a third one, which shows how far the seed alone changes the ranks
# This bounds the size of the sampled architectures. Calibrated rates would give each machine another sample.
COST_MODEL = CostModel(
    {"steps": 2.5e-3, "rows": 2e-6, "lookups": 1.2e-8, "macs": 1e-10, "overhead": 1, "weights": 3e-9}
)
Scores = dict[str, tuple[float, float]]  # by method: the validation logloss and its seconds


def train_separately(whole: TrainingData, hardware: Hardware, candidate: Candidate, table: Tensor) -> Scores:
    """Score one candidate by each method that trains it on its own, and by the runs that give the truth.

    `table` is the embedding table of a trained network, from which one of the methods starts.
    """
    plan = whole.plan(*candidate)
    recipe = candidate.recipe
    data = TrainingSet(*whole.splits(), whole.view(recipe))
    short = {share: replace(recipe, epochs=max(1, round(share * recipe.epochs))) for share in (1 / 8, 1 / 4)}
    runs = {
        **dict.fromkeys((*TRUTH_RUNS, WHOLE_RUN), (recipe, data)),
        "A schedule of a quarter": (short[1 / 4], data),
        "Inherited table, an eighth": (short[1 / 8], replace(data, table=table)),
    }
    scores = {}
    for seed, (name, (run_recipe, rows)) in enumerate(runs.items()):
        started = time.perf_counter()
        rungs = [Rung(share, None) for share in RUNGS] if name == WHOLE_RUN else []
        trained = train(new_state(plan, run_recipe, rows, hardware, seed), rows, rungs=rungs)
        seconds = time.perf_counter() - started
        scores[name] = (trained.best.loss, seconds)
        for share, loss in zip(RUNGS, trained.rung_losses, strict=False):
            scores[f"Halving's rung at {share}"] = (loss, share * seconds)
    return scores


def train_on_shared_table(
    whole: TrainingData, hardware: Hardware, candidates: list[Candidate]
) -> list[Scores]:
    """Score the candidates as a supernet would: they train one table in turn, for 1/8 of their steps."""
    started = time.perf_counter()
    recipe = candidates[0].recipe
    data = TrainingSet(*whole.splits(), whole.view(recipe))
    states = [
        new_state(whole.plan(*candidate), recipe, data, hardware, seed)
        for seed, candidate in enumerate(candidates)
    ]
    for state in states:
        state.network.table = states[0].network.table
        state.train_step.table_optimiser = states[0].train_step.table_optimiser
    batches = shuffled_batches(data.train, data.view, recipe.batch_size, stream(0), hardware.device)
    rounds = math.ceil(recipe.epochs * batches_per_epoch(data.train, recipe.batch_size) / 8)
    for done in range(rounds):
        for state in states:
            state.step(next(batches), learning_rate(recipe, (done + 0.5) / rounds))
    losses = [validate(state, data).loss for state in states]
    seconds_per_network = (time.perf_counter() - started) / len(losses)
    return [{"Shared table, an eighth": (loss, seconds_per_network)} for loss in losses]


def guider_places(vectors: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """Return each network's place from 0 (best) to 1, by a guider that has not seen that network's loss.

    `vectors` are the architecture vectors [networks, entries], and `losses` has the shape [networks].
    """
    places = np.empty(len(losses))
    for fold in range(FOLDS):
        held = np.arange(len(losses)) % FOLDS == fold
        scores = fit_guider(vectors[~held], losses[~held]).scores(vectors)
        places[held] = (scores[None, ~held] > scores[held, None]).mean(1)
    return places


def score_random_networks(setup: Setup, spec: SpaceSpec, count: int) -> dict[str, np.ndarray]:
    """Sample `count` networks, and return by method their scores and seconds as an array [networks, 2]."""
    data = setup.data
    hardware = setup.workers.hardware
    recipe = setup.recipes.portfolio(data.train_rows)[0]

    def planned_seconds(architecture: Architecture) -> float:
        return COST_MODEL.seconds(data, Candidate(architecture, recipe))

    most_seconds = 2 * planned_seconds(START)  # as a search on a small budget allows
    space = spec.space(data.features(recipe).columns)
    space = replace(space, affordable=lambda architecture: planned_seconds(architecture) <= most_seconds)
    architectures: list[Architecture] = []
    for number in range(count):
        taken = [architecture.key for architecture in architectures]
        architectures.append(space.sample(stream(0, "cheap", number), taken))

    table = train_candidate(Candidate(START, recipe), data, hardware, 0).best_network().table.detach()
    candidates = [Candidate(architecture, recipe) for architecture in architectures]
    tasks: list[Task] = [partial(train_on_shared_table, data, hardware, candidates)]
    tasks += [partial(train_separately, data, hardware, candidate, table) for candidate in candidates]
    (shared, *separate), _ = run_all(setup.workers.executor, tasks)
    by_network = [alone | together for alone, together in zip(separate, shared, strict=True)]
    by_method = {name: np.array([scores[name] for scores in by_network]) for name in by_network[0]}

    vectors = np.array([space.vector(architecture) for architecture in architectures])
    places = guider_places(vectors, by_method[WHOLE_RUN][:, 0])
    return by_method | {"The guider": np.column_stack([places, np.zeros(len(places))])}


def print_agreements(by_method: dict[str, np.ndarray]) -> None:
    """Print each method's cost and its agreement with the truth, given `score_random_networks`' result."""
    truth = np.mean([by_method[name][:, 0] for name in TRUTH_RUNS], axis=0)
    whole_seconds = by_method[WHOLE_RUN][:, 1].sum()
    resamples = stream(0, "resamples").multinomial(len(truth), np.full(len(truth), 1 / len(truth)), RESAMPLES)
    print("| Ranked by | Share of a whole run's time | Tau-b (95% interval) | NDCG@3 |\n|---|---|---|---|")
    for name, results in by_method.items():
        if name in TRUTH_RUNS:
            continue
        scores, seconds = results.T
        low, high = np.percentile(tau_b(truth, scores, resamples), [2.5, 97.5])
        tau = f"{tau_b(truth, scores):.2f} ({low:.2f} to {high:.2f})"
        print(f"| {name} | {seconds.sum() / whole_seconds:.0%} | {tau} | {ndcg(truth, scores)[2]:.2f} |")


def main() -> None:
    """Score random networks on the data set by every method, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--architectures", type=int, default=24)
    options = parser.parse_args()
    training, valid, test = (f"{options.data / split}.*" for split in ("train", "valid", "test"))
    dataset = DatasetSpec(path=training, valid_path=valid, test_path=test)
    settings = SearchSettings(dataset=dataset, device="cpu")
    with training_setup(settings, settings.blocks.types) as setup:
        spec = SpaceSpec(block_types(settings.blocks.types))
        print_agreements(score_random_networks(setup, spec, options.architectures))


if __name__ == "__main__":
    # Worker processes do not import `__main__`, so the tasks must come from this module under its own name.
    import cheap_ranks

    cheap_ranks.main()
