"""The learner of a neural network with a given architecture and recipe."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from autoctr_cli.core.cost import Cost
from autoctr_cli.features.derivation import Derivation
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.learners.base import FittedMember, Member, StoredMember
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.learners.derived import DerivedMember
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.network import NetworkMember
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.network import Network
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.candidate import start_training
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import Rung, TrainingResult, train
from autoctr_cli.nn.training.warm import warm_table
from autoctr_cli.nn.view import FeatureView


@dataclass(frozen=True)
class NetworkLearner(Learner):
    """A network, which is trained for its recipe's epochs at the fidelity of the data.

    Attributes:
        candidate: The architecture, with its features, and the recipe.
        thresholds: The pruning thresholds. Training stops at a rung of the data's fidelity if the validation
            logloss is above that rung's threshold. A threshold of None only measures the logloss there.
        start: A network of the same plan, from whose weights training goes on.

    Example::

        fitted = NetworkLearner(Candidate(deepfm(2, 64), recipe)).fit(data, hardware, 0, math.inf)
    """

    candidate: Candidate
    thresholds: Sequence[float | None] = ()
    start: StoredMember | None = None

    def fit(self, data: TrainingData, hardware: Hardware, seed: int, seconds: float) -> FittedMember:
        deadline = time.monotonic() + seconds
        state, rows = start_training(self.candidate, data, hardware, seed)
        if self.start:
            earlier = self.start.load(data.store.encoder, data.types).core
            state.network.load_state_dict(earlier.get_submodule("network").state_dict())
        thresholds = self.thresholds if data.fold is None else ()  # a fold's training always finishes
        rungs = list(map(Rung, data.fidelity.rungs, thresholds))
        return as_fitted(self.candidate, train(state, rows, deadline - time.monotonic(), rungs), data)

    def seconds(self, data: TrainingData, cost_model: CostModel, rows_seen: int | None = None) -> float:
        return cost_model.seconds(data, self.candidate, rows_seen)

    def planned_cost(self, data: TrainingData) -> Cost:
        return data.plan(*self.candidate).cost

    def prepare(self, data: TrainingData, hardware: Hardware) -> None:
        """Pretrain the embeddings of `fidelity=warm`, unless they are in the cache.

        They are pretrained on the store's rows as they are, so one table serves every set of features.
        """
        memory = data.store.encoder.derived.memory
        all_columns = FeatureSet(added=tuple(memory.added) if memory else ())
        warm_table(data.with_features(all_columns), self.candidate.recipe, hardware)


def as_member(
    candidate: Candidate, network: Network, derivation: Derivation, hash_size: int | None = None
) -> Member:
    """Return a trained network as a member that takes the store's rows.

    A network that was trained on hashed ids needs their `hash_size`. It can score rows, but not be stored.
    """
    member = NetworkMember(candidate, network, derivation.encoder)
    if hash_size:
        member.view = FeatureView(
            derivation.encoder, candidate.recipe, hash_size, candidate.architecture.drop
        )
    return DerivedMember(member, derivation, {}) if derivation.is_needed else member


def as_fitted(candidate: Candidate, trained: TrainingResult, data: TrainingData) -> FittedMember:
    """Return the result of a training on `data` as a member, with the weights that validated best."""
    derivation = data.with_features(candidate.architecture.features).derivation
    member = as_member(candidate, trained.best_network(), derivation, data.fidelity.hash_size)
    note = ""
    if trained.seconds_needed is not None:
        note = f", cut to {trained.rows_seen / data.train_rows:.2g} epochs for lack of time"
    return FittedMember(
        member,
        note,
        seconds_needed=trained.seconds_needed,
        valid_logits=trained.best.valid_logits,
        rows_seen=trained.rows_seen,
        rungs=trained.rung_losses,
        stopped=trained.pruned,
    )
