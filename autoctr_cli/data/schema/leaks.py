"""Find columns that give the label away, from training rows alone."""

from collections.abc import Iterable

import numpy as np

from autoctr_cli.core.metrics import auc
from autoctr_cli.core.seeds import stream

_TOO_GOOD = 0.95  # AUC of one column
_SURE, _MIN_SURE_ROWS, _MIN_SURE_SHARE = 0.995, 30, 0.1


def find_leaks(levels: Iterable[tuple[str, np.ndarray]], labels: np.ndarray) -> dict[str, str]:
    """By column. Each value's click rate is learnt on half of the rows, and tried on the other half."""
    learn = stream(0, "leak halves").random(len(labels)) < 0.5
    if not all(0 < labels[half].mean() < 1 for half in (learn, ~learn)):
        return {}
    signs = {name: sign for name, each in levels if (sign := _sign(each, labels, learn))}
    cure = "If it is not known before the click, add it to dataset.drop."
    return {name: f"Column {name!r} may leak the label: {sign}. {cure}" for name, sign in signs.items()}


def _sign(levels: np.ndarray, labels: np.ndarray, learn: np.ndarray) -> str | None:
    """`levels` is [rows, slots]."""
    seen, size, rate = levels[learn].ravel(), int(levels.max()) + 1, labels[learn].mean()
    counts = np.bincount(seen, minlength=size)
    clicks = np.bincount(seen, np.repeat(labels[learn], levels.shape[1]), size)
    levels, labels = levels[~learn], labels[~learn]
    if (alone := auc(labels, ((clicks + rate) / (counts + 1))[levels].max(1))) >= _TOO_GOOD:
        return f"by itself it has an AUC of {alone:.3f}"
    sure = labels[((clicks == counts) & (counts >= 5))[levels].any(1)]
    enough = len(sure) >= max(_MIN_SURE_ROWS, _MIN_SURE_SHARE * labels.sum())
    if rate < 0.5 and enough and sure.mean() >= _SURE:
        return f"some values come only with a click, and mark {sure.sum() / labels.sum():.0%} of the clicks"
    return None
