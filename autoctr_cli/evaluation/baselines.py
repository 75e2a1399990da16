"""Hold the scores and test logits of trained baselines, and store them in a run's folder."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from autoctr_cli import formats
from autoctr_cli.core.checked import Checked, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import write_file
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.formats.label_axis import with_label_axis
from autoctr_cli.store.arrays import Store

log = logging.getLogger(__name__)

_SCORES_FILE = "baselines.json"
_LOGITS_FILE = "baseline-logits.safetensors"
_RELEVANCE = ".relevance"  # in that file, it follows a baseline's name in the key of its `test_relevance`


@dataclass(frozen=True)
class Scores(Checked):
    """The line of a baseline or of the model in the table of scores.

    Attributes:
        valid: The main label's metrics on the validation rows.
        test: The main label's metrics on the test rows.
        macs: The multiply-adds for scoring one row, or None for CatBoost, whose are not counted.
        note: How it was tuned, and what it had to give up for lack of time.
        cut_short: Whether it ran out of time before its training had finished.
        minutes_needed: If it was cut short, about the `budget.minutes` with which it would finish.
        still_improving: If it was cut short, whether that was before trees or a linear model had converged.
            Otherwise they converged on a sample of the rows.
        labels: The scores of each label by name. It is empty unless the data is multi-label.
        ranks_only: Whether it was made to order requests. Its logits are then only its scores on a logistic
            scale, and it is no rival in logloss.
        is_reference: Whether it is shown but is no rival at all, since it knows what a model may not use.

    >>> metrics = Metrics(logloss=0.45, auc=0.78, normalised_entropy=0.8, calibration=1.0)
    >>> Scores(valid=metrics, test=metrics, macs=900, note="120 trees").of_label(None).test.auc
    0.78
    """

    valid: Metrics
    test: Metrics
    macs: int | None
    note: str
    cut_short: bool = False
    minutes_needed: int | None = None
    labels: dict[str, "Scores"] = field(default_factory=dict)
    ranks_only: bool = False
    is_reference: bool = False
    still_improving: bool = False

    def of_label(self, name: str | None) -> "Scores":
        """Return the scores of the label with this name. None stands for the main label."""
        return self if name is None else self.labels[name]


@dataclass(frozen=True)
class Baseline:
    """A trained baseline's scores, with the test logits that a verdict compares with the model's, row by row.

    Example::

        baseline = load_baselines(folder, store).trained["lightgbm"]
        interval = paired_interval(test_rows, model_logits, baseline.test_logits[:, 0])
    """

    scores: Scores
    test_logits: np.ndarray  # [test rows, labels], as shown
    test_relevance: np.ndarray | None = None  # the same without the positions' terms, if there are any

    @property
    def relevance(self) -> np.ndarray:
        """The logits [test rows, labels] by which it orders the rows."""
        return self.test_logits if self.test_relevance is None else self.test_relevance


@dataclass(frozen=True)
class Baselines:
    """The baselines of one run: those that were trained, and why the others were not.

    Example::

        baselines = Baselines(trained={"lightgbm": baseline}, left_out={"dlrm": "too costly for this budget"})
        save_baselines(folder, baselines, store)
    """

    trained: dict[str, Baseline]
    left_out: dict[str, str]  # the reason, by the baseline's name

    def of_label(self, label: int, test: Rows) -> "Baselines":
        """Return the baselines of one label, with logits [rows, 1] of the `test` rows where it is known."""
        label_name = test.label_specs[label].name if test.is_multi_label else None
        known = test.known(label)
        trained = {
            name: Baseline(
                baseline.scores.of_label(label_name),
                baseline.test_logits[known, label : label + 1],
                None if baseline.test_relevance is None else baseline.relevance[known, label : label + 1],
            )
            for name, baseline in self.trained.items()
        }
        return Baselines(trained, self.left_out)


@dataclass(frozen=True)
class BaselineScores(Checked):
    """The content of baselines.json: the baselines' scores without their logits.

    Example::

        for name, scores in BaselineScores.read(Path("runs/model")).baselines.items():
            print(name, scores.test.logloss)
    """

    fingerprint: str = ""  # identifies the data, the split and the features that they were trained on
    baselines: Mapping[str, Scores] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # why a baseline was not trained, by its name

    def of_label(self, name: str | None) -> "BaselineScores":
        """Return each baseline's scores of the label with this name. None stands for the main label."""
        narrowed = {baseline: scores.of_label(name) for baseline, scores in self.baselines.items()}
        return replace(self, baselines=narrowed)

    @classmethod
    def read(cls, folder: Path) -> "BaselineScores":
        """Read the scores in a run's folder. A run that trained no baselines gives an empty result."""
        path = folder / _SCORES_FILE
        return formats.BASELINES.load(cls, path) if path.exists() else cls()


def save_baselines(folder: Path, baselines: Baselines, store: Store) -> None:
    """Write the baselines' test logits and scores. `store` holds the rows that they were trained on."""
    logits = {name: baseline.test_logits for name, baseline in baselines.trained.items()}
    for name, baseline in baselines.trained.items():
        if baseline.test_relevance is not None:
            logits[name + _RELEVANCE] = baseline.test_relevance
    write_file(folder / _LOGITS_FILE, safetensors.numpy.save(logits))
    scores = {name: baseline.scores for name, baseline in baselines.trained.items()}
    summary = BaselineScores(store.summary.fingerprint, scores, baselines.left_out)
    formats.BASELINES.write(folder / _SCORES_FILE, plain(summary))


def load_scores(folder: Path) -> BaselineScores:
    """Read the baselines' scores in a run's folder. Unlike `BaselineScores.read`, this requires the file."""
    return formats.BASELINES.load(BaselineScores, folder / _SCORES_FILE)


def load_baselines(folder: Path, store: Store) -> Baselines:
    """Load baselines that were trained on the rows of `store`, and warn if they had other features."""
    summary = load_scores(folder)
    if _derived_features(summary.fingerprint) != _derived_features(store.summary.fingerprint):
        log.warning(
            "The baselines in %s were trained with other derived features than this model, for example "
            "without its click counts. The comparison includes the effect of that.",
            folder,
        )
    path = folder / _LOGITS_FILE
    try:
        logits = safetensors.numpy.load(path.read_bytes())
        trained = {
            name: Baseline(scores, with_label_axis(logits[name]), logits.get(name + _RELEVANCE))
            for name, scores in summary.baselines.items()
        }
    except (FileNotFoundError, KeyError, safetensors.SafetensorError):
        raise UserError(f"{path} is missing or damaged. Run `autoctr baselines` again.") from None
    return Baselines(trained, summary.left_out)


def _derived_features(fingerprint: str) -> str:
    """Return the part of a store's fingerprint that identifies its derived features. It may be empty."""
    return fingerprint.partition("-d")[2]
