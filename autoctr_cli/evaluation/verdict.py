"""Whether a model beats the best baseline by more than chance."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from autoctr_cli.core.metrics import Difference, Weights, paired_bootstrap
from autoctr_cli.core.seeds import stream
from autoctr_cli.evaluation.baselines import Baselines


@dataclass(frozen=True)
class Verdict:
    result: Literal["won", "tied", "lost"]
    baseline: str  # the best one on the validation rows
    difference: Difference  # in test logloss, the model's minus the baseline's


def judge(
    test_labels: np.ndarray, test_logits: np.ndarray, baselines: Baselines, seed: int, weights: Weights = None
) -> Verdict | None:
    """None if there is only the base rate, since beating that says nothing."""
    if set(baselines.trained) <= {"base_rate"}:
        return None
    name = min(baselines.trained, key=lambda name: baselines.trained[name].scores.valid.logloss)
    gap = paired_bootstrap(
        test_labels,
        test_logits,
        baselines.trained[name].test_logits,
        stream(seed, "bootstrap"),
        weights=weights,
    )
    return Verdict("won" if gap.high < 0 else "lost" if gap.low > 0 else "tied", name, gap)
