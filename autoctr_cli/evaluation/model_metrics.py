"""Read and write a model's metrics.json, and word the warnings that go with its scores."""

from dataclasses import dataclass, field
from pathlib import Path

from autoctr_cli import formats
from autoctr_cli.core.checked import plain
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.evaluation.baselines import Scores
from autoctr_cli.evaluation.verdict import Verdict

_FILE = "metrics.json"
_USELESS_ENTROPY = 0.9995  # a normalised entropy that prints as 1.000
_MISCALIBRATION = 0.1  # a share of the observed clicks, by which the predicted ones are clearly off
_USEFUL_AUC = 0.53  # which chance seldom reaches on both the validation and the test rows
_WHOLE_WEIGHT = 0.999  # the members' weights add up to 1 only within rounding

_USELESS = "On the test rows, the model is no better than predicting their average rate. Do not rely on it."
_OFF_LEVEL = (
    "On the test rows, the model predicts {:.2f} times the clicks that came, and its logloss is no better "
    "than that of their average rate. Do not rely on it for probabilities. With an AUC of {:.3f}, its order "
    "may still be of use."
)
_SUSPECTED = (
    "Left out as suspected leaks: {}. To keep a column that is known before the click, list it in "
    "dataset.numeric=[NAME] or dataset.categorical=[NAME]."
)
_SUSPECTED_BUT_USED = (
    "Used although suspected of leaking: {}. These scores will not hold unless each is known before the "
    "click. To leave one out, add it to dataset.drop."
)
_SHORTENED = "Training was shortened to stay within the time budget. A larger budget.minutes may do better."
_REFIT = "The model was then retrained on all rows, including the test rows. Every score is from before that."
_PARTLY_REFIT = "Members with {:.0%} of the ensemble's weight were retrained in time. The rest are unchanged."


@dataclass(frozen=True)
class ModelMetrics:
    """The content of metrics.json. The scores and the verdict outside `labels` are those of the main label.

    Attributes:
        valid: The metrics on the validation rows. These rows chose the model, so the metrics are optimistic.
        test: The metrics on the test rows.
        macs: The multiply-adds that all the members need to score one row.
        params: The number of parameters of all the members.
        networks: How many of the members are neural networks.
        best_possible_test_logloss: The logloss of the true probabilities. Only generated data has one.
        verdict: The comparison with the best baseline, or None if there was none to compare with.
        left_out: The columns that no member reads.
        negative_rate: The share of non-clicks that the log kept. The scores are those of the sampled rows,
            whereas predictions are corrected to the whole traffic.
        shortened: Whether the time budget cut the networks' training short.
        latency_ms: The time to score one raw row in the runtime, measured if `limits.latency_ms` is set.
        refit: The total weight of the members that were retrained on all rows, or None without `refit=true`.
        contradictions: How many rows have this label without the label that it follows. It is set only in
            the entries of `labels`.
        suspected: The columns that may leak a label, and were left out for that reason.
        suspected_but_used: The columns that may leak a label, but were kept because the user listed them.
        labels: The metrics of each label by name. It is empty unless the model is multi-label.

    Example::

        metrics = read_metrics(Path("runs/model"))
        print(metrics.test.logloss, *metrics.warnings)
    """

    valid: Metrics
    test: Metrics
    macs: int
    params: int
    networks: int
    best_possible_test_logloss: float | None
    verdict: Verdict | None
    left_out: tuple[str, ...] = ()
    negative_rate: float = 1.0
    shortened: bool = False
    latency_ms: float | None = None
    refit: float | None = None
    contradictions: int | None = None
    suspected: tuple[str, ...] = ()
    suspected_but_used: tuple[str, ...] = ()
    labels: dict[str, "ModelMetrics"] = field(default_factory=dict)

    @property
    def scores(self) -> Scores:
        """The model's line in the table that compares it with the baselines."""
        return Scores(self.valid, self.test, self.macs, note="")

    @property
    def leak_sentences(self) -> list[str]:
        """The warnings about columns that may leak a label, which are shown beside the verdict."""
        cases = ((_SUSPECTED, self.suspected), (_SUSPECTED_BUT_USED, self.suspected_but_used))
        return [sentence.format(", ".join(map(repr, names))) for sentence, names in cases if names]

    @property
    def warnings(self) -> list[str]:
        """The warnings that the model is useless, was trained too briefly, or changed after it was scored."""
        by_prefix = {f"{name}: ": metrics for name, metrics in self.labels.items()} or {"": self}
        warnings = [
            prefix + _worthless_logloss(metrics)
            for prefix, metrics in by_prefix.items()
            if metrics.test.normalised_entropy >= _USELESS_ENTROPY
        ]
        if self.shortened:
            warnings.append(_SHORTENED)
        if self.refit is not None:
            is_partial = self.refit < _WHOLE_WEIGHT
            warnings.append(f"{_REFIT} {_PARTLY_REFIT.format(self.refit)}" if is_partial else _REFIT)
        return warnings


def _worthless_logloss(metrics: ModelMetrics) -> str:
    """Word the warning for a test logloss that is no better than the average rate's.

    Where the click rate drifts, a wrong level can cost more than a good order gains.
    """
    test = metrics.test
    is_off_level = abs(test.calibration - 1) > _MISCALIBRATION
    if is_off_level and min(metrics.valid.auc, test.auc) >= _USEFUL_AUC:
        return _OFF_LEVEL.format(test.calibration, test.auc)
    return _USELESS


def write_metrics(folder: Path, report: ModelMetrics) -> None:
    """Write metrics.json into a model's folder."""
    formats.METRICS.write(folder / _FILE, plain(report))


def read_metrics(folder: Path) -> ModelMetrics | None:
    """Read a model's metrics.json. Return None if it is missing, as it is until the final fit has ended."""
    path = folder / _FILE
    return formats.METRICS.load(ModelMetrics, path) if path.exists() else None
