"""The paper's Table 3: an architecture that was searched on one data set, trained on another."""

import math
from dataclasses import dataclass

from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.members.fitting.network import fit_network
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.space.plan import Candidate
from autoctr_cli.training.data import TrainingData


@dataclass(frozen=True)
class TransferRow:
    """A line of transfer.csv."""

    run: str
    searched_on: str
    trained_on: str
    valid_logloss: float
    test_logloss: float
    test_auc: float
    macs: int
    params: int


def train_transferred(
    names: tuple[str, str, str], candidate: Candidate, data: TrainingData, hardware: Hardware, seed: int
) -> TransferRow:
    fitted, rows = (
        fit_network(candidate, data, hardware, derive_seed(seed, "transfer"), math.inf),
        data.store.rows("test"),
    )
    member, (_, valid) = fitted.member, data.splits()
    test = rows.score(rows.predict(lambda encoded: member.logits(encoded, hardware)))
    scores = valid.logloss(fitted.logits(valid, hardware)), test.logloss, test.auc
    return TransferRow(*names, *scores, member.cost.macs, member.cost.params)
