"""Train one candidate on a data set, from its first step."""

import math
import time
from collections.abc import Sequence

from autoctr_cli.model.hardware import Hardware
from autoctr_cli.space.plan import Candidate
from autoctr_cli.training.data import TrainingData
from autoctr_cli.training.loop import Rung, Trained, TrainingSet, new_state, train
from autoctr_cli.training.warm import warm_table


def train_candidate(
    candidate: Candidate,
    data: TrainingData,
    hardware: Hardware,
    seed: int,
    seconds: float = math.inf,
    rungs: Sequence[Rung] = (),
) -> Trained:
    deadline, (architecture, recipe) = time.monotonic() + seconds, candidate
    view, table = data.view(recipe, architecture.drop), warm_table(data, recipe, hardware)
    rows = TrainingSet(*data.splits(), view, None if table is None else view.table(table))
    state = new_state(data.plan(*candidate), recipe, rows, hardware, seed)
    return train(state, rows, deadline - time.monotonic(), rungs)
