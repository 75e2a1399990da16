"""Whether a model beats the best baseline by more than chance."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from autoctr_cli.core.metrics import Difference, paired_bootstrap
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.evaluation.baselines import Baselines


@dataclass(frozen=True)
class Verdict:
    """A model's result against one baseline."""

    result: Literal["won", "tied", "lost"]
    baseline: str  # the best one on the validation rows
    difference: Difference  # in test logloss, the model's minus the baseline's


def judge(test: Rows, test_logits: np.ndarray, baselines: Baselines, seed: int) -> Verdict | None:
    """None if there is only the base rate, since beating that says nothing."""
    if set(baselines.trained) <= {"base_rate"}:
        return None
    name, rival = min(baselines.trained.items(), key=lambda item: item[1].scores.valid.logloss)
    rng = stream(seed, "bootstrap")
    gap = paired_bootstrap(test.labels, test_logits, rival.test_logits, rng, test.weights)
    return Verdict("won" if gap.high < 0 else "lost" if gap.low > 0 else "tied", name, gap)
