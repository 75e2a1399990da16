"""The guider of Section 4.3: LambdaRank over architecture vectors."""

import lightgbm
import numpy as np
from scipy.stats import rankdata

MIN_HISTORY = 8
_MAX_HISTORY = 10_000  # LightGBM's limit on one query
_MIN_ROUNDS, _MAX_ROUNDS, _PATIENCE = 30, 100, 10
_TOP_RANKS = 100  # pairs that involve none of the top ranks are left out, which bounds the cost


def rank_candidates(vectors: np.ndarray, losses: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """A score for each candidate, higher for better, learnt from a history in order of arrival."""
    vectors, losses = vectors[-_MAX_HISTORY:], losses[-_MAX_HISTORY:]
    split = len(losses) - max(2, len(losses) // 5)
    settings = {
        "objective": "lambdarank",
        "metric": "ndcg",
        "eval_at": [3],
        "label_gain": list(range(len(losses))),
        "lambdarank_truncation_level": min(split, _TOP_RANKS),
        # LightGBM's defaults cannot make a single split on a few dozen rows.
        "min_data_in_leaf": 3,
        "min_data_in_bin": 1,
        "num_leaves": 7,
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    older = _query(vectors[:split], losses[:split], settings)
    if not any(older.construct().feature_num_bin(i) for i in range(vectors.shape[1])):
        return np.zeros(len(candidates))
    booster = lightgbm.Booster(settings, older)
    booster.add_valid(_query(vectors[split:], losses[split:], settings, older), "newest")
    # NDCG@3 is too coarse to stop on from the first round: it would keep about three trees.
    best_score, best_round = -1.0, _MIN_ROUNDS
    for done in range(1, _MAX_ROUNDS + 1):
        booster.update()
        if done >= _MIN_ROUNDS and (score := booster.eval_valid()[0][2]) > best_score:
            best_score, best_round = score, done
        if done >= best_round + _PATIENCE:
            break
    return np.asarray(booster.predict(candidates, num_iteration=best_round, num_threads=1))


def _query(
    vectors: np.ndarray, losses: np.ndarray, settings: dict, reference: lightgbm.Dataset | None = None
) -> lightgbm.Dataset:
    labels = rankdata(-losses, "min") - 1
    return lightgbm.Dataset(vectors, labels, group=[len(labels)], params=settings, reference=reference)
