"""What a reader must know before trusting a score."""

from collections.abc import Mapping

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.evaluation.drift import Drift

SYNTHETIC = "The data is synthetic, so the scores say nothing about a real log."


def data_caveats(spec: DatasetSpec) -> list[str]:
    caveats = [SYNTHETIC] if spec.generate else [split_sentence(spec)]
    if spec.negative_rate < 1:
        caveats.append(
            f"The log kept {100 * spec.negative_rate:.3g}% of its non-clicks. Scores and click rates are "
            "those of this down-sampled log; a model's predictions are corrected for it."
        )
    if spec.several:
        caveats.append(
            "Each label is scored on the rows in which it is known. The logloss of a trial or a blend is the "
            "geometric mean of the labels', under dataset.label_weights."
        )
    if spec.impressions:
        caveats.append(
            f"The label counts clicks out of column {spec.impressions!r}. Scores and click rates are those "
            "of the single impressions."
        )
    if spec.weight:
        caveats.append(f"Every score is weighted by column {spec.weight!r}.")
    return caveats


def drift_caveat(drift: Drift) -> str:
    rates = ", ".join(f"{rate:.3g}" for rate in drift.rates)
    return (
        f"The click rate drifts. In windows of time, of which validation is the last, it was {rates}. "
        f"A window's departure from the past can be counted on to {drift.persistence:.0%} in the next, and "
        "calibration follows the validation rows' level only so far. Expect the level to be off at times."
    )


def not_compared(left_out: Mapping[str, str]) -> list[str]:
    """A sentence for each reason why baselines were left out."""
    return [
        f"Not compared: {', '.join(name for name, why in left_out.items() if why == reason)} ({reason}). "
        "`autoctr baselines` trains them on a budget of their own."
        for reason in dict.fromkeys(left_out.values())
    ]


def split_sentence(spec: DatasetSpec) -> str:
    """Say where the validation and test rows come from."""
    if spec.generate:
        return "The validation and test rows are generated like the training rows."
    paths = {"validation": spec.valid_path, "test": spec.test_path}
    own, drawn = (" and ".join(n for n, path in paths.items() if bool(path) == has) for has in (True, False))
    how = (
        f"the log's latest by column {spec.time!r}"
        if spec.splits_by_time
        else "drawn at random, not by time, so scores on later traffic may be worse"
    )
    parts = [f"The {own} rows come from files of their own."] * bool(own)
    parts += [f"The {drawn} rows are {how}."] * bool(drawn)
    if len({spec.path, *filter(None, paths.values())}) <= sum(map(bool, paths.values())):
        parts.append("One file was given for two splits, so the scores flatter.")
    return " ".join(parts)
