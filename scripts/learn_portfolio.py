"""Learn the joint search's portfolio: train many designs on each data set, and order them by what they add.

    python scripts/learn_portfolio.py frappe=SEARCH kuairand=SEARCH ... --out runs/portfolio

Each SEARCH is a search's folder, which stands for its data. It writes `portfolio.json`, learnt from them all,
and `without-NAME.json` for each. It reads no test row, and goes on where it stopped.
"""

import argparse
import functools
import hashlib
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import AUTO_TRAINER, Recipe
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.features.families.counts import KeyCounts
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import LINEAR, NETWORK, TREES
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.fitting.trees import STARTS
from autoctr_cli.model.blend import Blender, Offer
from autoctr_cli.model.entries import LibraryEntry, fit_entry
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.block import Block
from autoctr_cli.nn.space.columns import KINDS, SPARSE
from autoctr_cli.nn.space.named import deepfm, product_network
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.search.portfolio import Design, save_portfolio
from autoctr_cli.search.proposers.searching import REQUIRED_BASELINES
from autoctr_cli.search.proposers.selection import select_on_held_out_rows
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.search.training import learner_of
from autoctr_cli.search.trial import Trial

TRIAL_SECONDS, SEARCH_SECONDS, SIZE = 13.0, 190.0, 12  # as in a fit of four minutes on one core
SMALL_ROWS = 50_000


def layer(units: int, raw: tuple[str, ...] = (), *inputs: int) -> Block:
    return Block("mlp", raw, inputs, (("units", units),))


def network(architecture: Architecture, passes: float, ramps: int = 0, **recipe: object) -> Design:
    return Design(
        "network", replace(architecture, features=parse(FeatureSet, {"ramps": ramps}, "")), recipe, passes
    )


TWO_STREAMS = Architecture(
    (layer(128, KINDS), layer(128, (), 0), layer(64, KINDS), layer(64, (), 2), layer(64, (), 3))
)
DOTS_BESIDE = Architecture((Block("dp", (SPARSE,)), layer(64, KINDS), layer(64, (), 1)))
PLAIN: dict[str, Any] = {"batch_norm": False, "dropout": 0.35, "weight_decay": 1.0}
WIDE: dict[str, Any] = {"embedding_l2": 0.01, "lr": 0.007, "weight_decay": 0.0, "linear": 1.0}
BRISK: dict[str, Any] = {"lr": 0.012, "embedding_l2": 0.001, "dropout": 0.1}
BASELINE_TREES = Design(
    "trees", options=STARTS[1]
)  # rates that follow the time: the strongest trees on a live log
DESIGNS = [
    network(deepfm(2, 64), 0.5, width=8),  # the first, by whose errors features are selected
    network(product_network(128), 1),
    network(product_network(128), 0.5, 16, embedding_l2=0.001),
    network(product_network(128), 1, **PLAIN),
    network(product_network(128), 1, width=64, **WIDE),
    network(product_network(128), 0.5, width=32, **WIDE),
    network(product_network(64), 0.5, width=8, rare_below=10, **BRISK),
    network(product_network(256), 0.25, embedding_l2=0.0003, batch_size=512),
    network(product_network(64), 2, 16, width=8, embedding_l2=0.01, bins=32),
    network(deepfm(2, 128), 1, 16, **PLAIN),
    network(deepfm(1, 64), 1, 32, width=4, bins=0, **BRISK),
    network(deepfm(1, 32), 2, width=16, embedding_l2=0.01, linear=4.0, **PLAIN),
    network(deepfm(3, 128), 1, width=8, embedding_l2=0.0003, lr=0.002, bins=64),
    network(TWO_STREAMS, 1, 16, embedding_l2=0.01),
    network(TWO_STREAMS, 0.5, width=8, embedding_l2=0.001, bins=0, dropout=0.1, weight_decay=1.0),
    network(DOTS_BESIDE, 1, width=32, embedding_l2=0.001, lr=0.002),
    network(DOTS_BESIDE, 1, 16, width=16, embedding_l2=0.03, lr=0.007, dropout=0.35),
    *(Design("trees", options=start) for start in STARTS),
    Design("trees", options=STARTS[1] | {"num_leaves": 127, "feature_fraction": 0.2, "time_ordered": False}),
    Design(
        "trees",
        options=STARTS[2]
        | {"num_leaves": 15, "min_data_in_leaf": 200, "feature_fraction": 0.2, "time_ordered": True},
    ),
    Design("linear"),
]


def train_all(run: StoredSearch, folder: Path) -> tuple[Validation, list[LibraryEntry]]:
    data, hardware = TrainingData(run.store(), buildable_types({})), Hardware.choose("cpu", "auto", 1)
    validation, recipes = (
        Validation(data, data.train_rows < SMALL_ROWS),
        RecipeSpace.of(AUTO_TRAINER, 2, data.store.encoder),
    )
    cost_model, entries = parse(CostModel, run.manifest["cost_model"], ""), list[LibraryEntry]()

    @functools.cache
    def counts() -> tuple[tuple[str, ...], ...]:
        selection = select_on_held_out_rows(validation, [entries[0].logits[:, 0]], [KeyCounts])
        return FeatureSet().with_features(selection.features).counts

    for design in DESIGNS:
        path = folder / f"{hashlib.sha256(repr(plain(design)).encode()).hexdigest()[:12]}.safetensors"
        if not path.exists():
            features = replace(design.architecture.features, counts=counts() if entries else ())
            trial = Trial.of_kind("study", design.kind, features, options=design.options)
            seconds = 2 * TRIAL_SECONDS
            if design.kind == NETWORK:
                architecture = replace(design.architecture, features=features)
                recipe: Recipe = recipes.start(data.train_rows, design.options, design.passes)
                epoch = cost_model.seconds(data, Candidate(architecture, recipe), data.train_rows)
                recipe = replace(recipe, epochs=max(1, min(recipe.epochs, int(TRIAL_SECONDS / epoch))))
                trial = Trial.of_network("study", Candidate(architecture, recipe))
                seconds = math.inf
            entry = fit_entry(
                learner_of(trial),
                data,
                hardware,
                len(entries),
                until=time.time() + seconds,
                folded=validation.folded,
            )
            entry.without_weights().save(path)
        entries.append(entry := LibraryEntry.load(path))
        loss, seconds = validation.logloss(entry.logits), entry.report.outcome.seconds
        print(folder.name, len(entries) - 1, design.kind, f"{loss:.5f} in {seconds:.1f} s", flush=True)
    return validation, entries


class Regret:
    """How far the best blend of some designs is from that of all, where the median design alone is at 1.

    The loss is taken as quadratic around the blend of all, which makes thousands of blends quick.
    """

    def __init__(self, validation: Validation, entries: list[LibraryEntry]) -> None:
        offers = {
            str(n): Offer(validation.by_label(each.logits), each.report.cost, True)
            for n, each in enumerate(entries)
        }
        blend = Blender(validation.targets, len(entries), Limits()).best(offers)
        assert blend
        predicted = expit(logits := blend.stacks[0].logits)
        curvature = validation.weights * (predicted * (1 - predicted) + 1e-9)
        target = logits + validation.weights * (validation.clicks - predicted) / curvature
        columns = np.column_stack([*(each.logits for each in entries), target])
        columns = (columns - np.average(columns, 0, curvature)) * np.sqrt(curvature)[:, None]
        self._factor = np.linalg.qr(columns).R
        self.shares = [each.report.outcome.seconds / SEARCH_SECONDS for each in entries]
        self._best = self._loss(list(range(len(entries))))
        self._unit = np.median([self._loss([number]) for number in range(len(entries))]) - self._best

    def __call__(self, chosen: list[int]) -> float:
        return min((self._loss(chosen) - self._best) / self._unit, 2.0) if chosen else 2.0

    def _loss(self, chosen: list[int]) -> float:
        return nnls(self._factor[:, chosen], self._factor[:, -1])[1] ** 2


def greedy(regrets: list[Regret]) -> list[Design]:
    """Each next design gains most for its time. The baselines of a verdict are there in any case."""
    chosen: list[int] = []

    def worth(number: int) -> float:
        gain = np.mean([regret(chosen) - regret([*chosen, number]) for regret in regrets])
        return float(gain / (0.03 + np.mean([regret.shares[number] for regret in regrets])))

    def add(*kinds: str) -> None:
        chosen.append(
            max((n for n, d in enumerate(DESIGNS) if n not in chosen and d.kind in kinds), key=worth)
        )

    add(NETWORK)
    chosen.append(DESIGNS.index(BASELINE_TREES))
    while len(chosen) < SIZE:
        add(NETWORK, TREES, LINEAR)
    for kind, least in REQUIRED_BASELINES.items():
        while sum(DESIGNS[number].kind == kind for number in chosen) < least:
            add(kind)
    print(chosen, [f"{np.mean([r(chosen[:n]) for r in regrets]):.2f}" for n in range(1, len(chosen) + 1)])
    return [DESIGNS[number] for number in chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", metavar="NAME=SEARCH")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    runs = {
        name: StoredSearch.read(Path(run)) for name, run in (each.split("=", 1) for each in arguments.data)
    }
    regrets = {name: Regret(*train_all(run, arguments.out / name)) for name, run in runs.items()}
    save_portfolio(arguments.out / "portfolio.json", greedy(list(regrets.values())))
    for name in regrets if len(regrets) > 1 else ():
        others = [regret for other, regret in regrets.items() if other != name]
        save_portfolio(arguments.out / f"without-{name}.json", greedy(others))


if __name__ == "__main__":
    main()
