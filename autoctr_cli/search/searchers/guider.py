"""The guider of Section 4.3: gradient-boosted trees that predict which architectures are worth training.

It learns from the vectors (Section 3.2) and the validation loglosses of finished trials, and scores untried
candidates. Section 6.5.2 compares three kinds, and all are here: "rank" learns the order of the trials with
LambdaRank, "regression" learns their loglosses, and "random" learns nothing.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.stats import rankdata

from autoctr_cli.config.searchers import Objective
from autoctr_cli.learners.boosting import lightgbm
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.search.searchers.base import Searcher

Guidance = Objective | Literal["random"]

MIN_HISTORY = 8  # scored trials that a guider needs: two to validate on, and six to fill two leaves
_MAX_HISTORY = 10_000  # LightGBM's limit on the rows of one query; older trials are left out
_VALIDATION_DIVISOR = 5  # the newest fifth of the trials decides how many trees to keep
_MIN_VALIDATION_TRIALS = 2  # a ranking needs a pair
_NDCG_DEPTH = 3  # early stopping watches NDCG@3, as in Appendix C.2
_MIN_ROUNDS = 30  # NDCG@3 is coarse: stopping on it from the first round would keep about three trees
_MAX_ROUNDS = 100
_PATIENCE = 10  # rounds without a better validation score, after which boosting stops
_TOP_RANKS = 100  # LambdaRank skips the pairs that involve none of so many top ranks, which bounds its cost
_REFIT_DIVISOR = 100  # fitting is most of a searcher's time, so it is repeated for every 1% of new trials
_LIGHTGBM_SETTINGS = {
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
    """Fitted trees that score architecture vectors. `fit_guider` makes them.

    >>> vectors = np.random.default_rng(0).integers(2, size=(40, 3)).astype(float)
    >>> losses = 0.5 - 0.1 * vectors[:, 1]  # only the second entry matters
    >>> guider = fit_guider(vectors, losses)
    >>> int(guider.scores(np.eye(3)).argmax())
    1
    """

    booster: lightgbm.Booster | None  # None if the trials' vectors differ too little for any split
    rounds: int  # how many of the booster's trees to use
    width: int  # the number of entries in an architecture vector

    def scores(self, candidates: np.ndarray) -> np.ndarray:
        """Return a score [candidates] for each of the vectors [candidates, width]. Higher is better."""
        if self.booster is None:
            return np.zeros(len(candidates))
        return np.asarray(self.booster.predict(candidates, num_iteration=self.rounds, num_threads=1))

    def gains(self) -> np.ndarray:
        """Return the importance [width] of each entry of the vector: the total gain of the splits on it.

        Section 6.6.2 and Figure 7 use it to show which block types matter at which position.
        """
        if self.booster is None:
            return np.zeros(self.width)
        return self.booster.feature_importance("gain", self.rounds)


class GuidedSearcher(Searcher):
    """A base class for searchers that generate many candidates and let a guider pick the one to train."""

    _guider: Guider | None = None
    _guider_trials = 0  # how many scored trials `_guider` was fitted on

    def best_of(self, candidates: list[Architecture], objective: Guidance) -> Architecture:
        """Return the candidate that a guider of this kind, fitted on the scored trials, ranks highest.

        The candidates must be in random order. The first one wins a tie, and is also returned under the
        objective "random" and while fewer than `MIN_HISTORY` trials are scored.
        """
        if objective == "random" or len(self.scored) < MIN_HISTORY:
            return candidates[0]
        guider = self._current_guider(objective)
        vectors = np.array([self.space.vector(candidate) for candidate in candidates])
        return candidates[guider.scores(vectors).argmax()]

    def _current_guider(self, objective: Objective) -> Guider:
        """Return the guider, which is refitted first if enough trials have been scored since its last fit."""
        # The trials to fit on depend on their number alone, so a resumed search arrives at the same guider.
        refit_every = max(1, len(self.scored) // _REFIT_DIVISOR)
        count = len(self.scored) - len(self.scored) % refit_every
        if self._guider is None or self._guider_trials != count:
            self._guider = fit_guider(self.vectors()[:count], self.losses()[:count], objective)
            self._guider_trials = count
        return self._guider


def fit_guider(vectors: np.ndarray, losses: np.ndarray, objective: Objective = "rank") -> Guider:
    """Fit a guider to finished trials. The older four fifths train it, and the rest stop it early.

    Args:
        vectors: The trials' architecture vectors [trials, width], from the oldest trial to the newest.
        losses: Their validation loglosses [trials].
        objective: "rank" for LambdaRank with all trials as one query, or "regression" for least squares.
    """
    vectors = vectors[-_MAX_HISTORY:]
    losses = losses[-_MAX_HISTORY:]
    width = vectors.shape[1]
    training_count = len(losses) - max(_MIN_VALIDATION_TRIALS, len(losses) // _VALIDATION_DIVISOR)
    settings = _settings(objective, len(losses), training_count)

    def dataset(rows: slice, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        targets = _targets(losses, rows, objective)
        return lightgbm.Dataset(vectors[rows], targets, reference, group=[len(targets)], params=settings)

    training = dataset(slice(training_count)).construct()
    if not any(training.feature_num_bin(entry) for entry in range(width)):
        return Guider(None, 0, width)
    booster = lightgbm.Booster(settings, training)
    booster.add_valid(dataset(slice(training_count, None), training), "newest")
    return Guider(booster, _boost(booster), width)


def _settings(objective: Objective, trial_count: int, training_count: int) -> dict[str, Any]:
    """Return LightGBM's parameters for so many trials, of which `training_count` are trained on."""
    if objective == "regression":
        return _LIGHTGBM_SETTINGS | {"objective": "regression", "metric": "l2"}
    return _LIGHTGBM_SETTINGS | {
        "objective": "lambdarank",
        "metric": "ndcg",
        "eval_at": [_NDCG_DEPTH],
        "label_gain": list(range(trial_count)),  # linear in the rank, where the default is exponential
        "lambdarank_truncation_level": min(training_count, _TOP_RANKS),
    }


def _targets(losses: np.ndarray, rows: slice, objective: Objective) -> np.ndarray:
    """Return what the trees should predict for the trials at `rows`. Higher is better."""
    if objective == "rank":
        return rankdata(-losses[rows], "min") - 1  # the worst of these rows has rank 0
    # They are standardised because LightGBM holds targets in float32, where close losses would become equal.
    return (losses.mean() - losses[rows]) / (losses.std() or 1)


def _boost(booster: lightgbm.Booster) -> int:
    """Add trees until the validation score stops improving, and return the best number of rounds."""
    best_score = -np.inf
    best_rounds = _MIN_ROUNDS
    for rounds in range(1, _MAX_ROUNDS + 1):
        booster.update()
        if rounds >= _MIN_ROUNDS:
            _, _, value, higher_is_better, *_ = booster.eval_valid()[0]
            score = value if higher_is_better else -value
            if score > best_score:
                best_score = score
                best_rounds = rounds
        if rounds >= best_rounds + _PATIENCE:
            break
    return best_rounds
