"""Correct counts for position, so that a value's rate is the one that it would have in the reference slot.

A slot whose term is t multiplies the odds of a click by exp(t). So a non-click, or *miss*, in that slot
counts as exp(t) non-clicks, and a click counts as one click. The ratio of the clicks to those weighted misses
then estimates the odds in the reference slot, however high the rate is. Weighting every impression alike, by
the slot's own click rate, would be right only for values whose rate is small or average.
"""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.config.labels import Chains


def miss_weights(offsets: np.ndarray, chains: Chains, click_rates: Sequence[float]) -> np.ndarray:
    """Return how many non-clicks each row counts as if its label is 0, as float32 [rows, labels].

    A label that follows another, as a purchase follows a click, is counted out of all the rows. So its weight
    also has the factor by which the slot raises the earlier label's rate.

    Args:
        offsets: What each row's slot adds to its conditional logits, as [rows, labels].
        chains: The funnel of each label.
        click_rates: The rate of each label. Only those of labels that another one follows are read.

    >>> miss_weights(np.log([[2.0, 1.0]]), chains=((0,), (1, 0)), click_rates=(0.25, 0.01)).round(2)
    array([[2. , 1.6]], dtype=float32)
    """
    odds_ratios = np.exp(offsets)
    weights = odds_ratios.astype(np.float32)
    for label, *earlier_labels in chains:
        for earlier in earlier_labels:
            odds_ratio = odds_ratios[:, earlier]
            weights[:, label] *= odds_ratio / (1 + click_rates[earlier] * (odds_ratio - 1))
    return weights
