"""Fit a network: under a given recipe, or under the best that the time allows finding."""

import time
from collections.abc import Sequence

from autoctr_cli.config.limits import Limits
from autoctr_cli.evaluation.cost_model import CostModel
from autoctr_cli.members.base import Fitted, Member, StoredMember
from autoctr_cli.members.derived import DerivedMember
from autoctr_cli.members.network import NetworkMember
from autoctr_cli.model.derivation import Derivation
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.model.network import Network
from autoctr_cli.search.recipe_tuning import tune_recipe
from autoctr_cli.space.architecture import Architecture
from autoctr_cli.space.plan import Candidate
from autoctr_cli.training.candidate import start_training, train_candidate
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.loop import Rung, Trained, train
from autoctr_cli.training.recipe_space import RecipeSpace


def fit_network(
    candidate: Candidate,
    data: TrainingData,
    hardware: Hardware,
    seed: int,
    seconds: float,
    bars: Sequence[float | None] = (),
    start: StoredMember | None = None,
) -> Fitted:
    """With `bars`, halving may stop it. It goes on from the weights of `start`, which has its plan."""
    deadline, (state, rows) = time.monotonic() + seconds, start_training(candidate, data, hardware, seed)
    if start:
        earlier = start.load(data.store.encoder, data.types).core
        state.network.load_state_dict(earlier.get_submodule("network").state_dict())
    rungs = list(map(Rung, data.fidelity.rungs, bars if data.fold is None else ()))
    return as_fitted(candidate, train(state, rows, deadline - time.monotonic(), rungs), data)


def as_member(candidate: Candidate, network: Network, derivation: Derivation) -> Member:
    member = NetworkMember(candidate, network, derivation.encoder)
    return DerivedMember(member, derivation, {}) if derivation.features else member


def as_fitted(candidate: Candidate, trained: Trained, data: TrainingData) -> Fitted:
    member = as_member(
        candidate, trained.best_network(), data.under(candidate.architecture.features).derivation
    )
    epochs, needed = trained.rows_seen / data.train_rows, trained.seconds_needed
    note = f", cut to {epochs:.2g} epochs for lack of time" * (needed is not None)
    return Fitted(
        member, note, needed, trained.best.valid_logits, trained.rows_seen, trained.rungs, trained.stopped
    )


def fit_tuned_network(
    architecture: Architecture,
    recipes: RecipeSpace,
    cost_model: CostModel,
    data: TrainingData,
    hardware: Hardware,
    seed: int,
    seconds: float,
) -> Fitted:
    """A hand-designed network, tuned and trained as a searched one is."""
    first = Candidate(architecture, recipes.portfolio(data.train_rows)[0])
    scoring = cost_model.seconds(data, first, data.held_out_rows) / 2
    seconds = max(0.9 * seconds - scoring, seconds / 2)
    deadline = time.monotonic() + seconds
    # A large log is tuned on a subsample, and half of the time is kept for training on all of it.
    share = 0.4 if cost_model.seconds(data, first) > seconds / 4 and data.train_rows > 50_000 else 0.9
    tuned = tune_recipe(architecture, recipes, Limits(), cost_model, data, hardware, seed, share * seconds)
    candidate = Candidate(architecture, tuned.recipe)
    trained = tuned.trained or train_candidate(candidate, data, hardware, seed, deadline - time.monotonic())
    fitted = as_fitted(candidate, trained, data)
    note = f"the best of {tuned.trials} recipes" if tuned.trials else "the given recipe"
    needed = fitted.seconds_needed and max(2 * fitted.seconds_needed, 1.5 * seconds)  # tuning takes its share
    return Fitted(fitted.member, note + fitted.note, needed)  # its logits may be those of a subsample
