"""Train one candidate, an architecture with its recipe, on a data set."""

import math
import time

from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import TrainingResult, TrainingSet, new_state, train
from autoctr_cli.nn.training.state import TrainingState
from autoctr_cli.nn.training.warm import warm_table


def start_training(
    candidate: Candidate, data: TrainingData, hardware: Hardware, seed: int
) -> tuple[TrainingState, TrainingSet]:
    """Return the arguments for `train`: the candidate's untrained state, and the rows with its features."""
    architecture, recipe = candidate
    data = data.with_features(architecture.features)
    view = data.view(recipe, architecture.drop)
    pretrained = warm_table(data, recipe, hardware)
    table = None if pretrained is None else view.table(pretrained)
    rows = TrainingSet(*data.splits(), view, table, data.turnovers)
    return new_state(data.plan(architecture, recipe), recipe, rows, hardware, seed), rows


def train_candidate(
    candidate: Candidate, data: TrainingData, hardware: Hardware, seed: int, seconds: float = math.inf
) -> TrainingResult:
    """Train a candidate from its first step to its last. The limit of `seconds` includes the set-up."""
    deadline = time.monotonic() + seconds
    state, rows = start_training(candidate, data, hardware, seed)
    return train(state, rows, deadline - time.monotonic())
