"""Learn the default search's portfolio: train many designs on each data set, and order them by what they add.

    python scripts/learn_portfolio.py frappe=SEARCH kuairand=SEARCH ... --out runs/portfolio

Each SEARCH is a search's folder, which stands for its data and for the features that it selected first. The
script writes `portfolio.json`, learnt from them all, and `without-NAME.json` for each. If they are all logs
of requests, it chooses among the designs for those. It reads no test row, and goes on where it stopped.
"""

import argparse
import hashlib
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from portfolio_designs import BASELINE_TREES, DESIGNS, REQUEST_DESIGNS
from scipy.optimize import nnls
from scipy.special import expit

from autoctr_cli.config.limits import Limits
from autoctr_cli.config.recipe import AUTO_TRAINER, Recipe
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import LINEAR, NETWORK, TREES
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.model.blend import Blender, Offer
from autoctr_cli.model.entries import LibraryEntry, fit_entry
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.blocks.catalogue import buildable_types
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.recipe_space import RecipeSpace
from autoctr_cli.runs.run_data import read_run_data
from autoctr_cli.search.journal import read_selections
from autoctr_cli.search.portfolio import Design, save_portfolio
from autoctr_cli.search.proposers.searching import REQUIRED_BASELINES
from autoctr_cli.search.stored import StoredSearch
from autoctr_cli.search.training import learner_of
from autoctr_cli.search.trial import Trial
from autoctr_cli.search.widening import widened_store
from autoctr_cli.store.variants import Variants

# The first three are as in a fit of four minutes on one core.
TRIAL_SECONDS = 13.0
SEARCH_SECONDS = 190.0
PORTFOLIO_SHARE = 0.5  # of the designs
SMALL_ROWS = 50_000  # with fewer training rows, the designs are cross-validated
MAX_REGRET = 2.0  # so that one data set on which a design fails cannot outweigh the others
OVERHEAD_SHARE = 0.03  # of the search's time is added to each design's, so that none counts as free


def searched_data(run: StoredSearch) -> tuple[TrainingData, FeatureSet]:
    """Return a search's data with the features that it selected first, and those features."""
    settings = run.settings
    variants = Variants(
        settings.dataset, settings.features, Path(settings.cache), 1, read_run_data(run.folder)
    )
    store = run.store()
    selected = [feature for selection in read_selections(run.folder)[:1] for feature in selection.features]
    features = FeatureSet.of_memory(store.encoder.derived.memory).with_features(selected)
    return TrainingData(widened_store(variants, store, features), buildable_types({})), features


def trial_of(design: Design, features: FeatureSet, data: TrainingData, run: StoredSearch) -> Trial:
    """Return the trial of a design on this data. A network's epochs are cut to fit into its time."""
    encoder = data.store.encoder
    if design.kind != LINEAR:
        features = features.for_requests(encoder)
    if design.kind != NETWORK:
        return Trial.of_kind("study", design.kind, features, options=design.options)
    recipes = RecipeSpace.from_settings(AUTO_TRAINER, rare_below=2, encoder=encoder)
    recipe: Recipe = recipes.start(data.train_rows, design.options, design.passes)
    architecture = design.architecture
    if design.across and encoder.allows_looking_across:
        space = run.space.spec(run.settings.blocks).space(data.features(recipe).columns)
        architecture = space.with_block_on_top(architecture, design.across)
    architecture = replace(architecture, features=replace(features, ramps=architecture.features.ramps))
    cost_model = parse(CostModel, run.manifest["cost_model"], "")
    epoch_seconds = cost_model.seconds(data, Candidate(architecture, recipe), data.train_rows)
    epochs = max(1, min(recipe.epochs, int(design.length * TRIAL_SECONDS / epoch_seconds)))
    return Trial.of_network("study", Candidate(architecture, replace(recipe, epochs=epochs)))


def train_all(
    run: StoredSearch, designs: list[Design], folder: Path
) -> tuple[Validation, list[LibraryEntry]]:
    """Train each design on a search's data, unless `folder` has its result already.

    Return the held-out rows, and each design's entry with its logits of those rows.
    """
    data, features = searched_data(run)
    hardware = Hardware.choose("cpu", "auto", 1)
    validation = Validation(data, data.train_rows < SMALL_ROWS)
    entries: list[LibraryEntry] = []
    for number, design in enumerate(designs):
        path = folder / f"{hashlib.sha256(repr(plain(design)).encode()).hexdigest()[:12]}.safetensors"
        if not path.exists():
            learner = learner_of(trial_of(design, features, data, run))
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
        """Return the regret of the best blend of the designs at these positions."""
        if not chosen:
            return MAX_REGRET
        return min((self._loss(chosen) - self._best) / self._unit, MAX_REGRET)

    def _loss(self, chosen: list[int]) -> float:
        """Return the squared error of these designs' best blend, in which no weight is negative."""
        return nnls(self._factor[:, chosen], self._factor[:, -1])[1] ** 2


def choose_portfolio(designs: list[Design], regrets: list[Regret]) -> list[Design]:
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
            number for number, design in enumerate(designs) if number not in chosen and design.kind in kinds
        ]
        chosen.append(max(eligible, key=gain_for_time))

    add_best_of(NETWORK)
    chosen.append(designs.index(BASELINE_TREES))
    while len(chosen) < PORTFOLIO_SHARE * len(designs):
        add_best_of(NETWORK, TREES, LINEAR)
    for kind, least in REQUIRED_BASELINES.items():
        while sum(designs[number].kind == kind for number in chosen) < least:
            add_best_of(kind)
    curve = [np.mean([regret(chosen[:size]) for regret in regrets]) for size in range(1, len(chosen) + 1)]
    print(chosen, [f"{mean_regret:.2f}" for mean_regret in curve])
    return [designs[number] for number in chosen]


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
    have_requests = all(run.store().encoder.allows_looking_across for run in runs.values())
    designs = REQUEST_DESIGNS if have_requests else DESIGNS
    regrets = {name: Regret(*train_all(run, designs, arguments.out / name)) for name, run in runs.items()}
    save_portfolio(arguments.out / "portfolio.json", choose_portfolio(designs, list(regrets.values())))
    if len(regrets) == 1:
        return
    for name in regrets:
        others = [regret for other, regret in regrets.items() if other != name]
        save_portfolio(arguments.out / f"without-{name}.json", choose_portfolio(designs, others))


if __name__ == "__main__":
    main()
