"""Learn the default search's portfolio: train many designs on each data set, and order them by what they add.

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

# The first three are as in a fit of four minutes on one core.
TRIAL_SECONDS = 13.0
SEARCH_SECONDS = 190.0
PORTFOLIO_SIZE = 12
SMALL_ROWS = 50_000  # with fewer training rows, the designs are cross-validated
MAX_REGRET = 2.0  # so that one data set on which a design fails cannot outweigh the others
OVERHEAD_SHARE = 0.03  # of the search's time is added to each design's, so that none counts as free


def layer(units: int, raw: tuple[str, ...] = (), *inputs: int) -> Block:
    """Return an MLP block that reads these raw inputs, and the blocks at the positions `inputs`."""
    return Block("mlp", raw, inputs, (("units", units),))


def network(architecture: Architecture, passes: float, pieces: int = 0, **recipe: object) -> Design:
    """Return a network's design, with this many `pieces` in the piecewise-linear encoding of its numbers."""
    features = parse(FeatureSet, {"ramps": pieces}, "")
    return Design("network", replace(architecture, features=features), recipe, passes)


TWO_STREAMS = Architecture(
    (layer(128, KINDS), layer(128, (), 0), layer(64, KINDS), layer(64, (), 2), layer(64, (), 3))
)
DOTS_BESIDE = Architecture((Block("dp", (SPARSE,)), layer(64, KINDS), layer(64, (), 1)))
PLAIN: dict[str, Any] = {"batch_norm": False, "dropout": 0.35, "weight_decay": 1.0}
WIDE: dict[str, Any] = {"embedding_l2": 0.01, "lr": 0.007, "weight_decay": 0.0, "linear": 1.0}
BRISK: dict[str, Any] = {"lr": 0.012, "embedding_l2": 0.001, "dropout": 0.1}
# Their rates follow the time, which makes them the strongest trees on a live log.
BASELINE_TREES = Design("trees", options=STARTS[1])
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


def trial_of(design: Design, features: FeatureSet, data: TrainingData, cost_model: CostModel) -> Trial:
    """Return the trial of a design on this data. A network's epochs are cut to fit into TRIAL_SECONDS."""
    if design.kind != NETWORK:
        return Trial.of_kind("study", design.kind, features, options=design.options)
    architecture = replace(design.architecture, features=features)
    recipes = RecipeSpace.from_settings(AUTO_TRAINER, rare_below=2, encoder=data.store.encoder)
    recipe: Recipe = recipes.start(data.train_rows, design.options, design.passes)
    epoch_seconds = cost_model.seconds(data, Candidate(architecture, recipe), data.train_rows)
    epochs = max(1, min(recipe.epochs, int(TRIAL_SECONDS / epoch_seconds)))
    return Trial.of_network("study", Candidate(architecture, replace(recipe, epochs=epochs)))


def train_all(run: StoredSearch, folder: Path) -> tuple[Validation, list[LibraryEntry]]:
    """Train each of DESIGNS on a search's data, unless `folder` has its result already.

    Return the held-out rows, and each design's entry with its logits of those rows.
    """
    data = TrainingData(run.store(), buildable_types({}))
    hardware = Hardware.choose("cpu", "auto", 1)
    validation = Validation(data, data.train_rows < SMALL_ROWS)
    cost_model = parse(CostModel, run.manifest["cost_model"], "")
    entries: list[LibraryEntry] = []

    @functools.cache
    def selected_counts() -> tuple[tuple[str, ...], ...]:
        """Return the keys whose counts explain the first design's errors. All later designs get them."""
        selection = select_on_held_out_rows(validation, [entries[0].logits[:, 0]], [KeyCounts])
        return FeatureSet().with_features(selection.features).counts

    for number, design in enumerate(DESIGNS):
        path = folder / f"{hashlib.sha256(repr(plain(design)).encode()).hexdigest()[:12]}.safetensors"
        if not path.exists():
            features = replace(design.architecture.features, counts=selected_counts() if entries else ())
            learner = learner_of(trial_of(design, features, data, cost_model))
            deadline = math.inf if design.kind == NETWORK else time.time() + 2 * TRIAL_SECONDS
            entry = fit_entry(learner, data, hardware, number, until=deadline, folded=validation.folded)
            entry.without_weights().save(path)
        entry = LibraryEntry.load(path)
        entries.append(entry)
        result = f"{validation.logloss(entry.logits):.5f} in {entry.report.outcome.seconds:.1f} s"
        print(folder.name, number, design.kind, result, flush=True)
    return validation, entries


class Regret:
    """Measures on one data set how much worse the best blend of some designs is than the blend of all.

    The blend of all has a regret of 0, and the median design alone has 1. The logloss is taken as quadratic
    around the blend of all. A blend is then a small least-squares problem, so thousands of them are quick.

    Attributes:
        time_shares: Each design's training time, as a share of a search's.
    """

    def __init__(self, validation: Validation, entries: list[LibraryEntry]) -> None:
        offers = {
            str(number): Offer(validation.by_label(entry.logits), entry.report.cost, True)
            for number, entry in enumerate(entries)
        }
        blend = Blender(validation.targets, len(entries), Limits()).best(offers)
        assert blend
        logits = blend.stacks[0].logits
        predicted = expit(logits)
        # These are the weights and the target of one Newton step of logistic regression.
        curvature = validation.weights * (predicted * (1 - predicted) + 1e-9)
        target = logits + validation.weights * (validation.clicks - predicted) / curvature
        columns = np.column_stack([*(entry.logits for entry in entries), target])
        # Centring stands for a free intercept, and the QR factor replaces the rows with one for each column.
        columns = (columns - np.average(columns, 0, curvature)) * np.sqrt(curvature)[:, None]
        self._factor = np.linalg.qr(columns).R
        self.time_shares = [entry.report.outcome.seconds / SEARCH_SECONDS for entry in entries]
        self._best = self._loss(list(range(len(entries))))
        self._unit = np.median([self._loss([number]) for number in range(len(entries))]) - self._best

    def __call__(self, chosen: list[int]) -> float:
        """Return the regret of the best blend of the designs at these positions in DESIGNS."""
        if not chosen:
            return MAX_REGRET
        return min((self._loss(chosen) - self._best) / self._unit, MAX_REGRET)

    def _loss(self, chosen: list[int]) -> float:
        """Return the squared error of these designs' best blend, in which no weight is negative."""
        return nnls(self._factor[:, chosen], self._factor[:, -1])[1] ** 2


def choose_portfolio(regrets: list[Regret]) -> list[Design]:
    """Choose designs one by one, each time the one that lowers the mean regret most for its time.

    `regrets` has one for each data set. The baselines that a verdict needs are chosen in any case.
    """
    chosen: list[int] = []

    def gain_for_time(number: int) -> float:
        gain = np.mean([regret(chosen) - regret([*chosen, number]) for regret in regrets])
        time_share = np.mean([regret.time_shares[number] for regret in regrets])
        return float(gain / (OVERHEAD_SHARE + time_share))

    def add_best_of(*kinds: str) -> None:
        eligible = [
            number for number, design in enumerate(DESIGNS) if number not in chosen and design.kind in kinds
        ]
        chosen.append(max(eligible, key=gain_for_time))

    add_best_of(NETWORK)
    chosen.append(DESIGNS.index(BASELINE_TREES))
    while len(chosen) < PORTFOLIO_SIZE:
        add_best_of(NETWORK, TREES, LINEAR)
    for kind, least in REQUIRED_BASELINES.items():
        while sum(DESIGNS[number].kind == kind for number in chosen) < least:
            add_best_of(kind)
    curve = [np.mean([regret(chosen[:size]) for regret in regrets]) for size in range(1, len(chosen) + 1)]
    print(chosen, [f"{mean_regret:.2f}" for mean_regret in curve])
    return [DESIGNS[number] for number in chosen]


def main() -> None:
    """Train the designs on each data set, and write the portfolios."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", metavar="NAME=SEARCH")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    runs = {}
    for entry in arguments.data:
        name, folder = entry.split("=", 1)
        runs[name] = StoredSearch.read(Path(folder))
    regrets = {name: Regret(*train_all(run, arguments.out / name)) for name, run in runs.items()}
    save_portfolio(arguments.out / "portfolio.json", choose_portfolio(list(regrets.values())))
    if len(regrets) == 1:
        return
    for name in regrets:
        others = [regret for other, regret in regrets.items() if other != name]
        save_portfolio(arguments.out / f"without-{name}.json", choose_portfolio(others))


if __name__ == "__main__":
    main()
