"""Compare an updated model with the old one, by their probabilities and by their order within requests."""

import logging
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.checked import Omitted
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.evaluation.intervals import (
    PairedInterval,
    RankingComparison,
    paired_interval,
    ranking_comparison,
)
from autoctr_cli.features.encoding.rows import Rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    """The scores of the old and the updated model on the newest rows, which neither had learnt from.

    Attributes:
        rows: How many rows were scored.
        old: The old model's metrics.
        new: The updated model's metrics.
        interval: The updated model's logloss minus the old one's, with its 95% interval.
        labels: The comparison of each label that has both classes among these rows, by name. The fields above
            are those of the first such label. It is empty unless the model is multi-label.
        ranking: The updated model's order within requests against the old one's, if the rows have requests.

    Example::

        model, comparison = updater.train(encoder, outline, traffic, refit=False)
        if comparison.interval.result == "lost":
            print("The old model was better.")
    """

    rows: int
    old: Metrics
    new: Metrics
    interval: PairedInterval
    labels: dict[str, "Comparison"] = field(default_factory=dict)
    ranking: Omitted[RankingComparison] = None


class Logits(NamedTuple):
    """A model's calibrated, unconditional logits of some rows."""

    as_shown: np.ndarray
    relevance: np.ndarray  # without the position's term


def compare(scored: Rows, old_logits: Logits, new_logits: Logits) -> Comparison:
    """Compare two models' logits [rows, labels] on each label that has both classes. Warn of the others."""
    comparisons = {}
    for label, spec in enumerate(scored.label_specs):
        rows = scored.of_label(label)
        if not rows.has_both_classes:
            log.warning(
                "The newest rows lack a class of %r (no positives, or no negatives), so the old and the new "
                "model are not compared on that label.",
                spec.name,
            )
            continue
        row_count, _ = rows.counts()
        is_known = scored.known(label)
        old = Logits(*(logits[is_known, label] for logits in old_logits))
        new = Logits(*(logits[is_known, label] for logits in new_logits))
        comparisons[spec.name] = Comparison(
            row_count,
            old=rows.score(old.as_shown, old.relevance),
            new=rows.score(new.as_shown, new.relevance),
            interval=paired_interval(rows, ours=new.as_shown, theirs=old.as_shown),
            ranking=ranking_comparison(rows, ours=new.relevance, theirs=old.relevance),
        )
    first = next(iter(comparisons.values()))
    return replace(first, labels=comparisons if scored.is_multi_label else {})
