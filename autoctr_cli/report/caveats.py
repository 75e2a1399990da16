"""The sentences that a reader must see before trusting a score."""

from collections.abc import Mapping

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.evaluation.drift import Drift

SYNTHETIC = "The data is synthetic, so the scores say nothing about a real log."


def data_caveats(spec: DatasetSpec) -> list[str]:
    """Return how the data set's split, sampling, labels and weights affect the meaning of its scores."""
    caveats = [SYNTHETIC if spec.generate else split_sentence(spec)]
    if spec.negative_rate < 1:
        caveats.append(downsampling_caveat(spec.negative_rate))
    if spec.is_multi_label:
        caveats.append(
            "Each label is scored on the rows in which it is known. The search's logloss is the geometric "
            "mean of the labels' loglosses, weighted by dataset.label_weights."
        )
    if spec.impressions:
        caveats.append(
            f"Each row aggregates the number of impressions in column {spec.impressions!r}. Scores and click "
            "rates are per impression, not per row."
        )
    if spec.weight:
        caveats.append(f"Every score is weighted by column {spec.weight!r}.")
    return caveats


def downsampling_caveat(negative_rate: float) -> str:
    """Return what the scores mean on a log that kept only this share of its non-clicks."""
    return (
        f"The log kept {100 * negative_rate:.3g}% of its non-clicks. Scores and click rates are those of "
        "this down-sampled log; a model's predictions are corrected for it."
    )


def drift_caveat(drift: Drift) -> str:
    """Return how the click rate has moved over time, and what calibration does about it."""
    rates = ", ".join(f"{rate:.2%}" for rate in drift.rates)
    if round(drift.persistence, 2):
        persistence = (
            f"At least {drift.persistence:.0%} of such a change has carried over to the next period, so "
            "calibration keeps that share of the latest change and treats the rest as temporary."
        )
    else:
        persistence = (
            "Such changes have not reliably carried over to the next period, so calibration treats the "
            "latest one as temporary."
        )
    return (
        f"The click rate drifts over time. In consecutive periods, ending with the validation rows, it was "
        f"{rates}. {persistence} Expect the mean prediction to be too high or too low in some periods."
    )


def by_reason(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    """Invert a mapping from names to reasons, so that each reason is given once.

    >>> by_reason({"deepfm": "no time", "dlrm": "no time"})
    {'no time': ['deepfm', 'dlrm']}
    """
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return names


def not_compared(left_out: Mapping[str, str]) -> list[str]:
    """Return a sentence for each reason why baselines were not trained. `left_out` maps names to reasons."""
    return [
        f"Baselines not trained: {', '.join(names)} ({reason}). "
        "`autoctr baselines` trains them on a budget of their own."
        for reason, names in by_reason(left_out).items()
    ]


def split_sentence(spec: DatasetSpec) -> str:
    """Say where the validation and test rows come from."""
    if spec.generate:
        return "The validation and test rows are generated like the training rows."
    paths = {"validation": spec.valid_path, "test": spec.test_path}
    files = {split: path for split, path in paths.items() if path}
    held_out = " and ".join(split for split in paths if split not in files)
    sentences = []
    if files:
        sentences.append(f"The {' and '.join(files)} rows come from files of their own.")
    if held_out and spec.splits_by_time:
        sentences.append(f"The {held_out} rows are the log's latest by column {spec.time!r}.")
    elif held_out:
        sentences.append(f"The {held_out} rows are drawn at random, so scores on later traffic may be worse.")
    if len({spec.path, *files.values()}) <= len(files):
        sentences.append("One file was given for two splits, so the scores are too optimistic.")
    return " ".join(sentences)
