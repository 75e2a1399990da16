"""Turn an ensemble's logits into the probabilities and the rankings that users get.

A model and a bundle share this, so that both answer alike. They differ only in what computes the logits.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autoctr_cli.config.labels import by_position
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.shortlist import Score, score_in_two_passes

# Probabilities stay this far from 0 and 1, which would give their reader an infinite logloss.
PROBABILITY_MARGIN = 1e-9
_GAP = 1e-3  # between a shortlist's worst score and the best that is left out, as a share of the former
_MAX_WEIGHT = 1e300  # of a label in a ranking; up to here, the weighted sum cannot overflow

Weights = Mapping[int, float]  # of the labels in a ranking, by their position


class Ranking(NamedTuple):
    """The best candidates of one request, with the best first.

    >>> ranking = Ranking.of(np.array([[0.1], [0.4], [0.2]]), weights=None, top=2)
    >>> ranking.order.tolist(), ranking.scores.tolist()
    ([1, 2], [0.4, 0.2])
    """

    order: np.ndarray  # their positions among the candidates, as [top]
    scores: np.ndarray  # [top], descending
    probabilities: np.ndarray  # [top, labels]

    @classmethod
    def of(cls, probabilities: np.ndarray, weights: Weights | None, top: int | None) -> "Ranking":
        """Rank rows by the weighted sum of their probabilities [rows, labels], or else by the main label."""
        return cls.by(_weighted_sums(probabilities, weights), probabilities, top)

    @classmethod
    def by(cls, scores: np.ndarray, probabilities: np.ndarray, top: int | None) -> "Ranking":
        """Keep the `top` rows with the highest `scores` [rows], or all for None. Ties keep their order."""
        order = np.argsort(-scores, kind="stable")[:top]
        return cls(order, scores[order], probabilities[order])


@dataclass(frozen=True)
class Scorer:
    """Scores encoded rows under their requests and their positions.

    Attributes:
        score: Gives calibrated conditional logits [rows, labels], for requests no larger than training's.
        encoder: The model's encoder.
        looks_across: Whether a row's logits depend on the other rows of its request.

    Example::

        scorer = Scorer(graph.logits, encoder, looks_across=True)
        ranking = scorer.rank(encoded, weights=None, top=10)
    """

    score: Score
    encoder: Encoder
    looks_across: bool

    def relevance(self, encoded: Encoded) -> np.ndarray:
        """Return the conditional logits [rows, labels] of requests of any size, without their positions.

        The main label chooses a large request's shortlist.
        """
        if not self.looks_across or encoded.requests is None:
            return self.score(encoded.alone())
        passes = score_in_two_passes(self.score, encoded, self._size, self._main_log_odds)
        return passes.logits + passes.shifts

    def probabilities(self, encoded: Encoded) -> np.ndarray:
        """Return the probabilities [rows, labels] of rows as they were shown, in their positions."""
        logits = self.relevance(encoded)
        if self.encoder.position and encoded.positions is not None:
            logits = logits + self.encoder.position.table[encoded.positions]
        return self._probabilities_of(logits)

    def rank(self, encoded: Encoded, weights: Weights | None, top: int | None) -> Ranking:
        """Rank the rows as one request, whatever requests and positions they have.

        The shortlist comes first. The scores of the rows that are left out are lowered as far as that takes.
        Without `weights`, the scores also stand for the main label's probabilities.
        """
        request = encoded._replace(requests=np.ones(len(encoded.ids), np.uint64), positions=None)
        if not self.looks_across:
            return Ranking.of(self.probabilities(request), weights, top)

        def merit(logits: np.ndarray) -> np.ndarray:
            return _weighted_sums(self._probabilities_of(logits), weights)

        logits, is_left_out, _ = score_in_two_passes(self.score, request, self._size, merit)
        sums = merit(logits)
        if is_left_out.any():
            sums[is_left_out] = _below(sums[is_left_out], sums[~is_left_out].min())
        probabilities = self._probabilities_of(logits)
        if weights is None:
            probabilities[:, 0] = sums
        return Ranking.by(sums, probabilities, top)

    @property
    def _size(self) -> int:
        return self.encoder.request.size if self.encoder.request else 1

    def _probabilities_of(self, logits: np.ndarray) -> np.ndarray:
        """Return the unconditional probabilities [rows, labels] of conditional logits."""
        log_conditional = _log_sigmoid(logits)
        log_products = [log_conditional[:, chain].sum(1) for chain in self.encoder.chains]
        return np.exp(np.column_stack(log_products)).clip(PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN)

    def _main_log_odds(self, logits: np.ndarray) -> np.ndarray:
        """Return the main label's unconditional logits [rows], given the conditional ones [rows, labels]."""
        chain = self.encoder.chains[0]
        if len(chain) == 1:
            return logits[:, 0]
        return _logit_of_log(_log_sigmoid(logits[:, chain]).sum(1))


def checked_weights(weights: Any, label_names: tuple[str, ...]) -> Weights | None:
    """Return a user's ranking weights by the position of their labels, or refuse them. None stays None."""
    if weights is None:
        return None
    if not (isinstance(weights, Mapping) and weights):
        example = {label_names[0]: 1}
        raise UserError(f"weights must map labels to numbers, as in {example}.")
    named = {str(name): weight for name, weight in weights.items()}
    weight_by_label = by_position(named, list(label_names), "weights")
    for weight in weight_by_label.values():
        if not (isinstance(weight, int | float | np.number) and -_MAX_WEIGHT < weight < _MAX_WEIGHT):
            shown = str(weight)[:SHOWN_CHARACTERS]
            raise UserError(f"weights must be numbers between -1e300 and 1e300, not {shown!r}.")
    return {label: float(weight) for label, weight in weight_by_label.items()}


def _weighted_sums(probabilities: np.ndarray, weights: Weights | None) -> np.ndarray:
    """Return the scores [rows] of a ranking, which without weights are the main label's probabilities."""
    if weights is None:
        return probabilities[:, 0]
    return np.sum([weight * probabilities[:, label] for label, weight in weights.items()], 0)


def _below(sums: np.ndarray, ceiling: float) -> np.ndarray:
    """Lower weighted sums alike until all are below the `ceiling`. Positive ones stay so if they can."""
    best = sums.max()
    if best < ceiling:
        return sums
    if ceiling > 0:
        return sums * (ceiling / best * (1 - _GAP))
    return sums - best + ceiling * (1 + _GAP)


def _log_sigmoid(logits: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -logits, dtype=np.float64)


def _logit_of_log(log_probabilities: np.ndarray) -> np.ndarray:
    """Undo `_log_sigmoid`. A probability that has been rounded to 1 gets a large but finite logit."""
    return log_probabilities - np.log(np.maximum(-np.expm1(log_probabilities), np.finfo(np.float64).tiny))
