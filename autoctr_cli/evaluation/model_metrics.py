"""A model's metrics.json."""

from dataclasses import dataclass, field
from pathlib import Path

from autoctr_cli import formats
from autoctr_cli.core.checked import plain
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.evaluation.baselines import Scores
from autoctr_cli.evaluation.verdict import Verdict

_FILE = "metrics.json"
_USELESS_ENTROPY = 0.9995
_USELESS = "On the test rows, the model is no better than their click rate alone. Do not rely on it."
_SUSPECTED = (
    "Left out as suspected leaks: {}. To keep a column that is known before the click, give it a role, "
    "as in dataset.numeric=[NAME] or dataset.categorical=[NAME]."
)
_SUSPECTED_BUT_USED = (
    "Used although suspected of leaking: {}. These scores will not hold unless each is known before the "
    "click. To leave one out, add it to dataset.drop."
)
_SHORTENED = "Training was shortened to keep to the time. A larger budget.minutes may do better."
_REFIT = "The model was then trained again on all the rows. Every score is from before that."
_PARTLY = " The time was enough for {:.0%} of it by weight, and the other members are as they were."


@dataclass(frozen=True)
class ModelMetrics:
    """The content of metrics.json."""

    valid: Metrics
    test: Metrics
    macs: int
    params: int
    networks: int
    best_possible_test_logloss: float | None  # known for generated data
    verdict: Verdict | None
    left_out: tuple[str, ...] = ()  # columns that no network reads
    negative_rate: float = 1.0  # the scores are those of the sampled rows; predictions are corrected
    shortened: bool = False  # whether the time limit cut a network's schedule
    latency_ms: float | None = None  # of one raw row in the runtime, where there is a limit on it
    refit: float | None = None  # the weight of the members that were trained again on all the rows
    contradictions: int | None = None  # in `labels`: the rows that have it without the label that it follows
    suspected: tuple[str, ...] = ()  # columns that may leak a label, and were left out for it
    suspected_but_used: tuple[str, ...] = ()  # those that stayed, since they have a role
    labels: dict[str, "ModelMetrics"] = field(default_factory=dict)  # the rest is of the main one

    @property
    def scores(self) -> Scores:
        return Scores(self.valid, self.test, self.macs, "")

    @property
    def leak_sentences(self) -> list[str]:
        """Return what has to be said beside the verdict about the columns that may leak a label."""
        cases = ((_SUSPECTED, self.suspected), (_SUSPECTED_BUT_USED, self.suspected_but_used))
        return [sentence.format(", ".join(map(repr, names))) for sentence, names in cases if names]

    @property
    def warnings(self) -> list[str]:
        judged = {f"{name}: ": each for name, each in self.labels.items()} or {"": self}
        found = [
            name + _USELESS for name, x in judged.items() if x.test.normalised_entropy >= _USELESS_ENTROPY
        ]
        found += [_SHORTENED] * self.shortened
        if self.refit is not None:
            found.append(_REFIT + _PARTLY.format(self.refit) * (self.refit < 0.999))
        return found


def write_metrics(folder: Path, report: ModelMetrics) -> None:
    formats.METRICS.write(folder / _FILE, plain(report))


def read_metrics(folder: Path) -> ModelMetrics | None:
    """None until the final fit has ended."""
    path = folder / _FILE
    return formats.METRICS.load(ModelMetrics, path) if path.exists() else None
