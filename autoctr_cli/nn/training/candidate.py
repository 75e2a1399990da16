"""Train one candidate on a data set, from its first step."""

import math
import time

from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.space.plan import Candidate
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import Trained, TrainingSet, new_state, train
from autoctr_cli.nn.training.state import TrainingState
from autoctr_cli.nn.training.warm import warm_table


def start_training(
    candidate: Candidate, data: TrainingData, hardware: Hardware, seed: int
) -> tuple[TrainingState, TrainingSet]:
    (architecture, recipe), data = candidate, data.under(candidate.architecture.features)
    view, table = data.view(recipe, architecture.drop), warm_table(data, recipe, hardware)
    rows = TrainingSet(*data.splits(), view, None if table is None else view.table(table))
    return new_state(data.plan(*candidate), recipe, rows, hardware, seed), rows


def train_candidate(
    candidate: Candidate, data: TrainingData, hardware: Hardware, seed: int, seconds: float = math.inf
) -> Trained:
    deadline = time.monotonic() + seconds
    return train(*start_training(candidate, data, hardware, seed), deadline - time.monotonic())
