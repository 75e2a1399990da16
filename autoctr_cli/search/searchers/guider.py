"""The guider of Section 4.3: boosted trees over architecture vectors."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.stats import rankdata

from autoctr_cli.config.searchers import Objective
from autoctr_cli.learners.boosting import lightgbm
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.search.searchers.base import Searcher

Guidance = Objective | Literal["random"]
MIN_HISTORY = 8
_MAX_HISTORY = 10_000  # LightGBM's limit on one query
_MIN_ROUNDS, _MAX_ROUNDS, _PATIENCE = 30, 100, 10
_TOP_RANKS = 100  # pairs that involve none of the top ranks are left out, which bounds the cost
_REFITS = 100  # a guide refits once the history has grown by this part of itself
_TREES = {
    # LightGBM's defaults cannot make a single split on a few dozen rows.
    "min_data_in_leaf": 3,
    "min_data_in_bin": 1,
    "num_leaves": 7,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class Guider:
    """Boosted trees that score architecture vectors."""

    booster: lightgbm.Booster | None  # None if the history's vectors do not differ enough to split
    rounds: int
    width: int

    def scores(self, candidates: np.ndarray) -> np.ndarray:
        """Higher for better."""
        if self.booster is None:
            return np.zeros(len(candidates))
        return np.asarray(self.booster.predict(candidates, num_iteration=self.rounds, num_threads=1))

    def gains(self) -> np.ndarray:
        """What the splits on each entry of the vector add to the fit."""
        return self.booster.feature_importance("gain", self.rounds) if self.booster else np.zeros(self.width)


class GuidedSearcher(Searcher):
    """A searcher that picks among its candidates with a guider, which keeps up with its history."""

    _fitted: tuple[int, Guider] | None = None

    def best_of(self, candidates: list[Architecture], objective: Guidance) -> Architecture:
        """The candidates come in random order, which breaks ties."""
        count = len(self.scored)
        if objective == "random" or count < MIN_HISTORY:
            return candidates[0]
        count -= count % max(1, count // _REFITS)
        if not self._fitted or self._fitted[0] != count:
            self._fitted = count, fit_guider(self.vectors()[:count], self.losses()[:count], objective)
        vectors = np.array([self.space.vector(candidate) for candidate in candidates])
        return candidates[self._fitted[1].scores(vectors).argmax()]


def fit_guider(vectors: np.ndarray, losses: np.ndarray, objective: Objective = "rank") -> Guider:
    """Learn from a history in order of arrival. Its newest fifth decides when to stop."""
    vectors, losses = vectors[-_MAX_HISTORY:], losses[-_MAX_HISTORY:]
    split = len(losses) - max(2, len(losses) // 5)
    settings: dict[str, Any] = _TREES | {"objective": "regression", "metric": "l2"}
    if objective == "rank":
        settings |= {"objective": "lambdarank", "metric": "ndcg", "eval_at": [3]}
        settings["label_gain"] = list(range(len(losses)))
        settings["lambdarank_truncation_level"] = min(split, _TOP_RANKS)

    def part(rows: slice, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        if objective == "rank":
            targets = rankdata(-losses[rows], "min") - 1
        else:  # in float32, close losses would round to the same target
            targets = (losses.mean() - losses[rows]) / (losses.std() or 1)
        return lightgbm.Dataset(vectors[rows], targets, reference, group=[len(targets)], params=settings)

    older = part(slice(split))
    if not any(older.construct().feature_num_bin(i) for i in range(vectors.shape[1])):
        return Guider(None, 0, vectors.shape[1])
    booster = lightgbm.Booster(settings, older)
    booster.add_valid(part(slice(split, None), older), "newest")
    return Guider(booster, _boost(booster), vectors.shape[1])


def _boost(booster: lightgbm.Booster) -> int:
    """The best round. NDCG@3 is too coarse to stop on from the first: it would keep about three trees."""
    best_score, best_round = -np.inf, _MIN_ROUNDS
    for done in range(1, _MAX_ROUNDS + 1):
        booster.update()
        if done >= _MIN_ROUNDS:
            _, _, value, higher_is_better, *_ = booster.eval_valid()[0]
            if (score := value if higher_is_better else -value) > best_score:
                best_score, best_round = score, done
        if done >= best_round + _PATIENCE:
            break
    return best_round
