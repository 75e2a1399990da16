"""Small pieces of text that the terminal and the pages share, so that both say a thing the same way."""

from autoctr_cli.core.metrics import Difference, Metrics
from autoctr_cli.evaluation.intervals import RankingComparison

IMPORTANCE_CAVEAT = "A column that is correlated with others may look less important than it is."
_BASELINE_NAMES = {
    "logistic": "logistic regression",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "base_rate": "the base rate",
    "lambdamart": "LambdaMART",
    "live_rate": "the live click rate",
    "logged_order": "the logged order",
}
_SMALL_SCORE = 0.1  # up to here, a score needs a fifth decimal to keep four significant digits


def baseline_name(key: str) -> str:
    """Return the name by which a sentence calls a baseline, such as LightGBM for `lightgbm`."""
    return _BASELINE_NAMES.get(key, key)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, which gets a plural s where it needs one.

    >>> counted(1, "trial"), counted(1200, "row")
    ('1 trial', '1,200 rows')
    """
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def score_text(score: float) -> str:
    """Return a score with four decimals, or with five if it is small."""
    return f"{score:.4f}" if score > _SMALL_SCORE else f"{score:.5f}"


def interval_text(difference: Difference) -> str:
    """Return the ends of a difference's 95% confidence interval, such as `-0.00208 to +0.00019`."""
    return f"{difference.low:+.5f} to {difference.high:+.5f}"


def difference_text(difference: Difference) -> str:
    """Return a difference with its interval, such as `-0.00088 (95% CI -0.00208 to +0.00019)`."""
    return f"{difference.mean:+.5f} (95% CI {interval_text(difference)})"


def ranking_text(comparison: RankingComparison) -> str:
    """Return the differences in both ranking metrics, each with the ends of its 95% interval."""
    auc = comparison.request_auc.difference
    ndcg = comparison.ndcg.difference
    return (
        f"request AUC {auc.mean:+.4f} (95% CI {auc.low:+.4f} to {auc.high:+.4f}), "
        f"NDCG@10 {ndcg.mean:+.4f} ({ndcg.low:+.4f} to {ndcg.high:+.4f})"
    )


def relative_change(difference: Difference, reference: float) -> str:
    """Return a difference as a share of the `reference` score, such as `0.15% lower`."""
    direction = "lower" if difference.mean < 0 else "higher"
    return f"{abs(difference.mean) / reference:.2%} {direction}"


def named_metrics(metrics: Metrics) -> dict[str, float]:
    """Return the metrics under their column headings, without those that were not measured."""
    named = {
        "logloss": metrics.logloss,
        "AUC": metrics.auc,
        "GAUC": metrics.gauc,
        "request AUC": metrics.request_auc,
        "NDCG@10": metrics.ndcg,
        "MRR": metrics.mrr,
        "NE": metrics.normalised_entropy,
        "calibration": metrics.calibration,
    }
    return {name: value for name, value in named.items() if value is not None}
