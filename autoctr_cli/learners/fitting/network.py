"""Fit a network: under a given recipe, or under the best that the time allows finding."""

import time
from collections.abc import Sequence

from autoctr_cli.features.derivation import Derivation
from autoctr_cli.learners.base import Fitted, Member, StoredMember
from autoctr_cli.learners.derived import DerivedMember
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.candidate import start_training
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import Rung, Trained, train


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
    return DerivedMember(member, derivation, {}) if derivation.is_needed else member


def as_fitted(candidate: Candidate, trained: Trained, data: TrainingData) -> Fitted:
    member = as_member(
        candidate, trained.best_network(), data.under(candidate.architecture.features).derivation
    )
    epochs, needed = trained.rows_seen / data.train_rows, trained.seconds_needed
    note = f", cut to {epochs:.2g} epochs for lack of time" * (needed is not None)
    return Fitted(
        member, note, needed, trained.best.valid_logits, trained.rows_seen, trained.rungs, trained.stopped
    )
